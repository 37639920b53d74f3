package rootfs

import (
	"bytes"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
	tt "github.com/brig-sandbox/brig/internal/template/tartest"
)

func storeWith(t *testing.T, entries ...tt.Entry) (*Store, []sandbox.Layer) {
	layers, _ := layerstore.Open(t.TempDir())
	layer, err := layers.Import(t.Context(), bytes.NewReader(tt.Tar(entries...)))
	if err != nil {
		t.Fatal(err)
	}
	roots, err := Open(Config{Dir: t.TempDir(), Layers: layers, Gateway: Gateway{CA: []byte("CA\n"), DNS: netip.MustParseAddr("192.0.0.1")}})
	if err != nil {
		t.Fatal(err)
	}
	return roots, []sandbox.Layer{layer}
}

func TestTopLayer(t *testing.T) {
	const redHat = "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
	for name, c := range map[string]struct {
		image []tt.Entry
		want  map[string]string
	}{
		"empty":  {nil, map[string]string{BundlePath: "CA\n", CAPath: "CA\n", "/etc/resolv.conf": "nameserver 192.0.0.1\n"}},
		"Alpine": {[]tt.Entry{tt.File(BundlePath, "own"), tt.Symlink("etc/ssl/cert.pem", "certs/ca-certificates.crt")}, map[string]string{BundlePath: "own\nCA\n"}},
		"Red Hat": {
			[]tt.Entry{tt.File(redHat, "own"), tt.Symlink("etc/pki/tls/certs/ca-bundle.crt", "/"+redHat), tt.Symlink("etc/ssl/certs", "../pki/tls/certs")},
			map[string]string{redHat: "own\nCA\n", BundlePath: "own\nCA\n"},
		},
		"systemd": {[]tt.Entry{tt.Symlink("etc/resolv.conf", "../run/resolv.conf"), tt.File("proc", "")}, map[string]string{"/etc/resolv.conf": "nameserver 192.0.0.1\n"}},
	} {
		roots, layers := storeWith(t, c.image...)
		tree, err := roots.config.Layers.Mount(t.Context(), layers...)
		if err == nil {
			err = addTopLayer(tree.Tree, formatVersion, roots.config.Gateway)
		}
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for file, want := range c.want {
			if got, err := tree.ReadFile(file, 100); string(got) != want {
				t.Errorf("%s: %s is %q, %v; want %q", name, file, got, err, want)
			}
		}
		for _, dir := range MountPoints {
			if !tree.Lookup(dir).Mode().IsDir() {
				t.Errorf("%s: %s is no directory", name, dir)
			}
		}
		tree.Close()
	}
}

// Snapshots find their root by its digest, which is the hash of its inputs.
func TestTheSameDigestIsTheSameBytes(t *testing.T) {
	image := []tt.Entry{tt.File("a/b", "content").WithXattr("user.k", "v"), tt.Hardlink("h", "a/b"), tt.Symlink("s", "a"), tt.Dir("run/lock")}
	emptyJKS := append(slices.Clone(jksHeader), 0, 0, 0, 0)
	const emptyPKCS12 = "\x30\x16\x02\x01\x03\x30\x11\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01\xa0\x04\x04\x02\x30\x00"
	withJava := append(slices.Clone(image), tt.File("etc/environment", "PIP_CERT=own"), tt.Dir("etc/pki/trust/anchors"), tt.Dir("home/user"),
		tt.File("etc/ssl/certs/java/cacerts", string(emptyJKS)+string(jksSum(emptyJKS))), tt.File("jdk/lib/security/cacerts", emptyPKCS12))
	authority, err := os.ReadFile("testdata/authority.pem")
	check(t, err)
	for _, c := range []struct {
		version int
		image   []tt.Entry
		ca      string
		want    string
	}{
		{2, image, "CA\n", "sha256:201bb386c36a sha256:8a4c25f5e42c"},
		{3, withJava, string(authority), "sha256:3a91d3db10df sha256:ff0109aaec55"},
	} {
		roots, layers := storeWith(t, c.image...)
		r := roots.recipeOf(layers)
		r.version, r.ca = c.version, c.ca
		check(t, roots.putRecipe(r))
		root, err := roots.Find(t.Context(), r.digest())
		if got := r.digest()[:19] + " " + layerstore.Digest(contentOf(t, root, err))[:19]; got != c.want {
			t.Errorf("version %d: got %s, want %s: a change to a root's bytes needs a new formatVersion", c.version, got, c.want)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contentOf(t *testing.T, root sandbox.Root, err error) []byte {
	t.Helper()
	check(t, err)
	data, err := os.ReadFile(root.Path)
	check(t, err)
	return data
}

func TestAnEvictedRootComesBackWithItsOldAuthority(t *testing.T) {
	roots, layers := storeWith(t, tt.File("a", "content"))
	root, err := roots.Derive(t.Context(), layers)
	want := contentOf(t, root, err)
	const foreign = "sha256:0000000000000000000000000000000000000000000000000000000000000000"
	check(t, roots.Import(foreign, strings.NewReader("imported")))

	config := roots.config
	config.Gateway.CA = []byte("another\n")
	roots, err = Open(config)
	check(t, err)
	check(t, config.Cache.Drop("", func(string, time.Duration) bool { return true }))
	if _, stored := roots.Stored(root.Digest); stored {
		t.Fatal("the root was not evicted")
	}
	root, err = roots.Find(t.Context(), root.Digest)
	if !bytes.Equal(contentOf(t, root, err), want) {
		t.Error("the root came back with other bytes")
	}
	if root, err = roots.Find(t.Context(), foreign); string(contentOf(t, root, err)) != "imported" {
		t.Error("the imported root has changed")
	}
}
