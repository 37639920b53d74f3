//go:build cluster

package chart

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/network/egress"
)

func testGeneratedKeys(t *testing.T, r release) {
	r.apply()
	keys := r.secret("brig-keys")
	r.check(control.CheckKeySecret(string(keys["admin.key"])))
	if !regexp.MustCompile(`^[0-9a-f]{64}$`).Match(keys["secrets.key"]) {
		t.Errorf("the key of secrets is %q", keys["secrets.key"])
	}

	dir := t.TempDir()
	r.check(os.WriteFile(filepath.Join(dir, "authority.pem"), keys["authority.pem"], 0o600))
	authority, err := egress.OpenAuthority(dir)
	r.check(err)
	issued, err := authority.Issue("example.com")
	r.check(err)
	_, err = issued.Leaf.Verify(x509.VerifyOptions{DNSName: "example.com", Roots: pool(keys["authority.pem"])})
	r.check(err)
	r.checkPeers()

	other := r
	other.namespace += "-2"
	other.apply("--create-namespace")
	for name, key := range other.secret("brig-keys") {
		if bytes.Equal(key, keys[name]) {
			t.Errorf("two installations have the same %s", name)
		}
	}
}

// checkPeers verifies that each role's certificate proves that role, and no other, to the other role.
func (r release) checkPeers() {
	r.t.Helper()
	for name, peer := range map[string]string{"brig-control": "brig-node", "brig-node": "brig-control"} {
		own, roots := r.secret(name+"-tls"), pool(r.secret(peer + "-tls")["ca.crt"])
		pair, err := tls.X509KeyPair(own["tls.crt"], own["tls.key"])
		r.check(err)
		for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth} {
			_, err = pair.Leaf.Verify(x509.VerifyOptions{
				DNSName: name, Roots: roots, KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: time.Now().AddDate(9, 0, 0),
			})
			r.check(err)
		}
		if pair.Leaf.IsCA || pair.Leaf.VerifyHostname(peer) == nil {
			r.t.Errorf("%s can pass for %s", name, peer)
		}
	}
}

func pool(certificates []byte) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificates)
	return roots
}

func testUpgrade(t *testing.T, r release) {
	known := map[string]map[string][]byte{}
	expectNew := func(step string, want ...string) {
		t.Helper()
		var changed []string
		for _, name := range []string{"brig-keys", "brig-peer-ca", "brig-control-tls", "brig-node-tls"} {
			if data := r.secret(name); !reflect.DeepEqual(data, known[name]) {
				known[name], changed = data, append(changed, name)
			}
		}
		if !slices.Equal(changed, want) {
			t.Errorf("%s changed %v, want %v", step, changed, want)
		}
		r.checkPeers()
	}
	expectGeneration := func(want string) {
		t.Helper()
		r.expect("deployment/brig-control", "{.metadata.generation}", want)
		r.expect("daemonset/brig-node", "{.metadata.generation}", want)
	}

	r.apply()
	expectNew("installing", "brig-keys", "brig-peer-ca", "brig-control-tls", "brig-node-tls")
	r.apply()
	expectGeneration("1")
	r.apply("--set", "settings.log-level=debug")
	expectGeneration("2")
	expectNew("upgrading")

	r.kubectl("delete", "secret", "brig-node-tls")
	r.apply()
	expectNew("renewing a certificate", "brig-node-tls")
	r.kubectl("delete", "secret", "brig-peer-ca")
	r.apply()
	expectNew("replacing the authority", "brig-peer-ca", "brig-control-tls", "brig-node-tls")

	_, err := r.cluster.Try("helm", "uninstall", "brig", "--namespace", r.namespace)
	r.check(err)
	r.apply()
	expectNew("installing again", "brig-control-tls", "brig-node-tls")
}

func testExistingSecrets(t *testing.T, r release) {
	r.apply("--values", r.file([]byte(`
catalog: {url: "", existingSecret: my-db}
snapshotStore: {accessKeyId: "", secretAccessKey: "", existingSecret: my-s3, encryptionSecret: my-encryption}
keys: {existingSecret: my-keys}
peerTLS: {controlSecret: my-control, nodeSecret: my-node}`)))
	if made := r.kubectl("get", "secrets", "--selector", "owner!=helm", "--output", "name"); made != "" {
		t.Errorf("the chart made %s", made)
	}
	for object, want := range map[string]string{
		"deployment/brig-control": "my-control my-db my-keys",
		"daemonset/brig-node":     "my-db my-encryption my-keys my-node my-s3",
	} {
		used := strings.Fields(r.field(object, "{..secretKeyRef.name} {..secretRef.name} {..secret.name}"))
		slices.Sort(used)
		if got := strings.Join(slices.Compact(used), " "); got != want {
			t.Errorf("%s uses %s, want %s", object, got, want)
		}
	}
	// Neither role gets a key that only the other needs.
	const keys = `{..secretKeyRef.key} {..sources[?(@.secret.name=="my-keys")].secret.items[*].key}`
	r.expect("deployment/brig-control", keys, "admin.key url secrets.key")
	r.expect("daemonset/brig-node", keys, "url secrets.key authority.pem")
}
