package rootfs

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// Chromium's headless shell, which Playwright and Puppeteer start, reads no policy: only the
// NSS database in its user's home. That is an SQLite file, written here because a root's bytes may never change.

const (
	maxHomes = 64
	pageSize = 4096
)

var (
	// usedAttributes are the PKCS #11 attributes that a row gives, in its order.
	usedAttributes = []uint32{
		0x0, 0x1, 0x2, 0x3, 0x81, 0x82, 0x170, // class, token, private, label, issuer, serial, modifiable
		0x11, 0x80, 0x101, 0x102, // a certificate's value, type, subject and id
		0xce536358, 0xce536359, 0xce53635a, 0xce53635b, 0xce536360, 0xce5363b4, 0xce5363b5, // the trust for four uses, step-up, and two hashes
	}
	// knownAttributes are the ranges that NSS 3.87 wants columns for, to add a certificate.
	knownAttributes = [][2]uint32{
		{0x10, 0x12}, {0x80, 0x8b}, {0x90, 0x90}, {0x100, 0x10c}, {0x110, 0x111}, {0x120, 0x129}, {0x130, 0x134}, {0x160, 0x166},
		{0x180, 0x181}, {0x200, 0x202}, {0x210, 0x210}, {0x300, 0x302}, {0x400, 0x406}, {0x480, 0x482}, {0x500, 0x503},
		{0x40000211, 0x40000212}, {0x80000001, 0x80000001}, {0xce534351, 0xce534358}, {0xce534364, 0xce534369},
		{0xce534373, 0xce534374}, {0xce536351, 0xce536360}, {0xd5a0db00, 0xd5a0db00},
	}
)

// nssTable returns the statement that makes NSS's table, which names a column by its attribute's number.
func nssTable() string {
	attributes := slices.Clone(usedAttributes)
	for _, known := range knownAttributes {
		for attribute := known[0]; attribute <= known[1]; attribute++ {
			if !slices.Contains(usedAttributes, attribute) {
				attributes = append(attributes, attribute)
			}
		}
	}
	statement := []byte("CREATE TABLE nssPublic (id INTEGER PRIMARY KEY")
	for _, attribute := range attributes {
		statement = fmt.Appendf(statement, ", a%x", attribute)
	}
	return string(statement) + ")"
}

// addNSSDatabases gives one that trusts a certificate to each home that has none.
func addNSSDatabases(tree *fstree.Tree, der []byte) {
	database, ok := nssDatabase(der)
	if !ok {
		return
	}
	homes := []string{"/root"}
	if parent := tree.Lookup("/home"); parent != nil {
		for _, name := range parent.Names() {
			homes = append(homes, "/home/"+name)
		}
	}
	for _, path := range homes[:min(len(homes), maxHomes)] {
		home := tree.Lookup(path)
		if home == nil || home.Kind != fstree.Directory || tree.Lookup(path+"/.pki") != nil || tree.Lookup(path+"/.local/share/pki") != nil {
			continue
		}
		put := func(name string, node *fstree.Node) {
			node.UID, node.GID = home.UID, home.GID
			_ = tree.Put(path+name, node) // Nothing is in the way.
		}
		put("/.pki", fstree.NewDir(0o700))
		put("/.pki/nssdb", fstree.NewDir(0o700))
		put("/.pki/nssdb/cert9.db", fstree.NewFile(0o600, database))
	}
}

func nssDatabase(der []byte) (database []byte, ok bool) {
	certificate, err := x509.ParseCertificate(der)
	if err != nil || len(der) > pageSize/3 {
		return nil, false
	}
	serial, _ := asn1.Marshal(certificate.SerialNumber) // It was parsed.
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no := []byte{1}, []byte{0}
	object := func(class uint32, attributes ...any) []any {
		return append([]any{nil, number(class), yes, no, []byte("brig-egress"), certificate.RawIssuer, serial, yes}, attributes...)
	}
	const certificateClass, trustClass, delegator, mustVerify = 1, 0xce534353, 0xce534352, 0xce534353
	bySHA1, byMD5 := sha1.Sum(der), md5.Sum(der)

	header := make([]byte, 100)
	copy(header, "SQLite format 3\x00\x10\x00\x01\x01\x00\x40\x20\x20")
	header[47], header[59] = 4, 1 // The schema's format, and UTF-8.
	return slices.Concat(
		leafPage(header, []any{"table", "nssPublic", "nssPublic", byte(2), nssTable()}),
		leafPage(nil,
			object(certificateClass, der, number(0), certificate.RawSubject, bySHA1[:]),
			object(trustClass, nil, nil, nil, nil, number(delegator), number(mustVerify), number(mustVerify), number(mustVerify), no, bySHA1[:], byMD5[:])),
	), true
}

// leafPage returns a page of an SQLite table whose rows are numbered from 1.
func leafPage(header []byte, rows ...[]any) []byte {
	var pointers, cells []byte
	for i, row := range rows {
		payload := record(row)
		cells = slices.Concat(varint(len(payload)), varint(i+1), payload, cells)
		pointers = binary.BigEndian.AppendUint16(pointers, uint16(pageSize-len(cells)))
	}
	start := slices.Concat(header, []byte{0x0d, 0, 0, 0, byte(len(rows))}, pointers[len(pointers)-2:], []byte{0}, pointers)
	return slices.Concat(start, make([]byte, pageSize-len(start)-len(cells)), cells)
}

// record encodes a row of nulls, small numbers, blobs and text.
func record(row []any) []byte {
	var types, values []byte
	for _, value := range row {
		switch value := value.(type) {
		case nil:
			types = append(types, 0)
		case byte:
			types, values = append(types, 1), append(values, value)
		case []byte:
			types, values = append(types, varint(12+2*len(value))...), append(values, value...)
		case string:
			types, values = append(types, varint(13+2*len(value))...), append(values, value...)
		}
	}
	return slices.Concat(varint(1+len(types)), types, values)
}

// varint encodes a number below 1<<14.
func varint(n int) []byte {
	if n < 0x80 {
		return []byte{byte(n)}
	}
	return []byte{0x80 | byte(n>>7), byte(n & 0x7f)}
}
