package rootfs

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/cryptobyte"
	tags "golang.org/x/crypto/cryptobyte/asn1"

	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// Both formats are extended here and not by a library, because a root's bytes may never change.

// maxKeyStores bounds the stores of one image that get the authority.
const maxKeyStores = 32

var (
	jksHeader = []byte{0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2}

	oidData            = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}
	oidCertBag         = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 3}
	oidX509Certificate = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 22, 1}
	oidFriendlyName    = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 20}
	oidJavaTrust       = asn1.ObjectIdentifier{2, 16, 840, 1, 113894, 746875, 1, 1}
	oidAnyUsage        = asn1.ObjectIdentifier{2, 5, 29, 37, 0}

	tagExplicit = tags.Tag(0).ContextSpecific().Constructed()
)

const tagBMPString = tags.Tag(30)

// KeyStores returns the paths of the files in which the image's Java runtimes keep their roots.
func KeyStores(tree *fstree.Tree) (paths []string) {
	for name, node := range tree.Root.Walk() {
		if node.Kind == fstree.Regular && len(paths) < maxKeyStores && (strings.HasSuffix(name, "/security/cacerts") || strings.HasSuffix(name, "/java/cacerts")) {
			paths = append(paths, "/"+name)
		}
	}
	return paths
}

// addToKeyStore makes a store trust a certificate. One with a password of its own stays as it is.
func addToKeyStore(file *fstree.Node, certificate []byte) {
	store, err := file.ReadAll(maxEditedBytes)
	if err != nil || bytes.Contains(store, certificate) {
		return
	}
	add := addToPKCS12
	if bytes.HasPrefix(store, jksHeader) {
		add = addToJKS
	}
	if extended, ok := add(store, fmt.Sprintf("brig-egress-%.4x", sha256.Sum256(certificate)), certificate); ok {
		setContent(file, extended)
	}
}

// wide returns ASCII text as big-endian UTF-16.
func wide(text string) (encoded []byte) {
	for _, c := range []byte(text) {
		encoded = append(encoded, 0, c)
	}
	return encoded
}

// jksSum is what ends a store that has Java's default password.
func jksSum(body []byte) []byte {
	sum := sha1.Sum(slices.Concat(wide("changeit"), []byte("Mighty Aphrodite"), body))
	return sum[:]
}

func addToJKS(store []byte, alias string, certificate []byte) ([]byte, bool) {
	const trustedEntry = 2
	countAt, sumAt := len(jksHeader), len(store)-sha1.Size
	if sumAt < countAt+4 || !bytes.Equal(store[sumAt:], jksSum(store[:sumAt])) {
		return nil, false
	}
	b := cryptobyte.NewBuilder(slices.Clone(jksHeader))
	b.AddUint32(binary.BigEndian.Uint32(store[countAt:]) + 1)
	b.AddBytes(store[countAt+4 : sumAt])
	b.AddUint32(trustedEntry)
	b.AddUint16LengthPrefixed(constant([]byte(alias)))
	b.AddUint64(0) // When it was added.
	b.AddUint16LengthPrefixed(constant([]byte("X.509")))
	b.AddUint32LengthPrefixed(constant(certificate))
	body, err := b.Bytes()
	return append(body, jksSum(body)...), err == nil
}

// addToPKCS12 extends a store with no password, as Java has had since version 18.
func addToPKCS12(store []byte, alias string, certificate []byte) ([]byte, bool) {
	var pfx struct {
		Version int
		Safe    struct {
			Type     asn1.ObjectIdentifier
			Contents []byte `asn1:"explicit,tag:0"`
		}
		MAC asn1.RawValue `asn1:"optional"`
	}
	var parts asn1.RawValue
	if _, err := asn1.Unmarshal(store, &pfx); err != nil || len(pfx.MAC.FullBytes) > 0 {
		return nil, false
	}
	if _, err := asn1.Unmarshal(pfx.Safe.Contents, &parts); err != nil {
		return nil, false
	}
	explicitOctets := func(content part) part { return nested(tagExplicit, nested(tags.OCTET_STRING, content)) }
	data := func(contents ...part) part {
		return nested(tags.SEQUENCE, identifier(oidData), explicitOctets(nested(tags.SEQUENCE, contents...)))
	}
	attribute := func(kind asn1.ObjectIdentifier, value part) part {
		return nested(tags.SEQUENCE, identifier(kind), nested(tags.SET, value))
	}
	bag := nested(tags.SEQUENCE, identifier(oidCertBag),
		nested(tagExplicit, nested(tags.SEQUENCE, identifier(oidX509Certificate), explicitOctets(constant(certificate)))),
		nested(tags.SET, attribute(oidJavaTrust, identifier(oidAnyUsage)), attribute(oidFriendlyName, nested(tagBMPString, constant(wide(alias))))))
	var b cryptobyte.Builder
	nested(tags.SEQUENCE, func(b *cryptobyte.Builder) { b.AddASN1Int64(int64(pfx.Version)) }, data(constant(parts.Bytes), data(bag)))(&b)
	extended, err := b.Bytes()
	return extended, err == nil
}

// part writes some of an encoding.
type part = cryptobyte.BuilderContinuation

func constant(data []byte) part { return func(b *cryptobyte.Builder) { b.AddBytes(data) } }

func identifier(oid asn1.ObjectIdentifier) part {
	return func(b *cryptobyte.Builder) { b.AddASN1ObjectIdentifier(oid) }
}

func nested(tag tags.Tag, parts ...part) part {
	return func(b *cryptobyte.Builder) {
		b.AddASN1(tag, func(b *cryptobyte.Builder) {
			for _, add := range parts {
				add(b)
			}
		})
	}
}
