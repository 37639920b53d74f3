package rootfs

import (
	"bytes"
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/template/fstree"
)

// trustVariables are those by which the agent points programs at the system's roots.
var trustVariables = []struct{ name, value string }{
	{"SSL_CERT_FILE", BundlePath}, {"REQUESTS_CA_BUNDLE", BundlePath}, {"PIP_CERT", BundlePath}, {"CURL_CA_BUNDLE", BundlePath},
	{"GIT_SSL_CAINFO", BundlePath}, {"AWS_CA_BUNDLE", BundlePath}, {"CARGO_HTTP_CAINFO", BundlePath},
	{"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", BundlePath}, {"NODE_EXTRA_CA_CERTS", CAPath}, {"DENO_CERT", CAPath},
}

// browserDirs are where the browsers built on Chromium look for their policies.
var browserDirs = []string{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing", "/etc/opt/edge"}

// spreadTrust puts the authority where programs that read neither the bundle nor the agent's variables find it,
// also those that are installed later. An image with something else in the way of a file goes without that file.
func spreadTrust(tree *fstree.Tree, ca []byte) {
	block, _ := pem.Decode(ca)
	if block == nil {
		return
	}
	put := func(name string, node *fstree.Node) { _ = tree.Put(name, node) }
	link := func(name, target string) { put(name, &fstree.Node{Kind: fstree.Symlink, Perm: 0o777, Target: target}) }

	// As update-ca-certificates would. Debian's Java reads these links when it is installed.
	link("/etc/ssl/certs/brig-egress.pem", CAPath)
	if hash, ok := subjectHash(block.Bytes); ok {
		link(fmt.Sprintf("/etc/ssl/certs/%08x.0", hash), "brig-egress.pem")
	}
	// Red Hat's and SUSE's tools write their bundles and Java's anew from these.
	for _, dir := range []string{"/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors"} {
		if tree.Lookup(dir) != nil {
			put(dir+"/brig-egress.crt", fstree.NewFile(0o644, ca))
		}
	}
	for _, name := range KeyStores(tree) {
		addToKeyStore(tree.Lookup(name), block.Bytes)
	}

	addNSSDatabases(tree, block.Bytes)
	policy := fmt.Appendf(nil, "{\"CACertificates\": [%q]}\n", base64.StdEncoding.EncodeToString(block.Bytes))
	for _, dir := range browserDirs {
		put(dir+"/policies/managed/brig-egress.json", fstree.NewFile(0o644, policy))
	}

	// sudo drops the variables that it is not told to keep, and su reads its own from /etc/environment.
	var sudoers, missing []byte
	environment, err := tree.ReadFile("/etc/environment", maxEditedBytes)
	for _, variable := range trustVariables {
		sudoers = fmt.Appendf(sudoers, "Defaults env_keep += \"%s\"\n", variable.name)
		if !bytes.Contains(environment, []byte(variable.name+"=")) {
			missing = fmt.Appendf(missing, "%s=%s\n", variable.name, variable.value)
		}
	}
	put("/etc/sudoers.d/brig-egress", fstree.NewFile(0o440, sudoers))
	if len(environment) > 0 && !bytes.HasSuffix(environment, []byte("\n")) {
		environment = append(environment, '\n')
	}
	if node := tree.Lookup("/etc/environment"); node == nil || err == nil && node.Kind == fstree.Regular {
		put("/etc/environment", fstree.NewFile(0o644, slices.Concat(environment, missing)))
	}
}

// subjectHash returns the number that OpenSSL looks a certificate up by in a directory.
func subjectHash(der []byte) (hash uint32, ok bool) {
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return 0, false
	}
	type attribute struct {
		Type  asn1.ObjectIdentifier
		Value string `asn1:"utf8"`
	}
	var canonical []byte
	for _, name := range certificate.Subject.Names {
		text, _ := name.Value.(string)
		set, _ := asn1.MarshalWithParams([]attribute{{name.Type, strings.ToLower(strings.Join(strings.Fields(text), " "))}}, "set") // It was parsed.
		canonical = append(canonical, set...)
	}
	sum := sha1.Sum(canonical)
	return binary.LittleEndian.Uint32(sum[:]), true
}
