//go:build e2e

package templates

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	oci "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
	tt "github.com/brig-sandbox/brig/internal/template/tartest"
)

func TestAnImageRunsAsItsLayersSay(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		id := strings.TrimSpace(brig(t, s, "create", "--image", busyboxRef).stdout)
		defer brig(t, s, "rm", id)
		expect(t, shell(t, s, id, `echo $(id -un) $PWD $FROM_IMAGE; find . /usr/bin/through-link | sort | xargs
			stat -c '%h %i' original twin | uniq | cut -d' ' -f1; stat -c %u:%g /run/app; grep -c BEGIN /etc/ssl/certs/ca-certificates.crt`),
			"root /srv yes\n. ./marked ./opaque ./opaque/shown ./original ./twin /usr/bin/through-link\n2\n1234:4321\n1\n")
		expect(t, xattr(t, s, id, "/srv/marked"), "image")

		if again := brig(t, s, "run", "--image", busyboxRef, "--", "echo", "hi"); again.stdout != "hi\n" || again.stderr != "" {
			t.Errorf("the second use gave %+v", again)
		}
	})
}

func multiPlatform(image oci.Image) oci.ImageIndex {
	return mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: emptyImage("s390x"), Descriptor: oci.Descriptor{Platform: &oci.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: image, Descriptor: oci.Descriptor{Platform: &oci.Platform{OS: "linux", Architecture: runtime.GOARCH}}})
}

func dockerSave(image oci.Image) []byte {
	var archive bytes.Buffer
	check(tarball.Write(must(name.NewTag("saved")), image, &archive))
	return archive.Bytes()
}

func TestEverySourceOfOneImageGivesOneDigest(t *testing.T) {
	s, dir, image := harness.Shared(t), t.TempDir(), busybox()
	check(remote.WriteIndex(must(name.ParseReference(registry+"/multi")), multiPlatform(image), registryLogin))
	check(must(layout.Write(filepath.Join(dir, "layout"), empty.Index)).AppendIndex(multiPlatform(image)))
	check(exec.Command("tar", "-czf", filepath.Join(dir, "oci.tgz"), "-C", filepath.Join(dir, "layout"), ".").Run())
	check(os.WriteFile(filepath.Join(dir, "saved.tar"), dockerSave(image), 0o644))

	want := brig(t, s, "template", "build", "same", "--image", busyboxRef).stdout
	for _, source := range [][]string{
		{"--image", registry + "/multi"}, {"--image", registry + "/tools/busybox@" + must(image.Digest()).String()},
		{"--archive", filepath.Join(dir, "oci.tgz")}, {"--archive", filepath.Join(dir, "saved.tar")}, {"--template", "same"},
	} {
		got := brig(t, s, append([]string{"template", "build", "same"}, source...)...)
		if got.stdout != want || strings.Contains(got.stderr, "Fetching") {
			t.Errorf("%v: want %s from the cache, got %+v", source, want, got)
		}
	}
}

func layerBytes(s *harness.Server) (total int64) {
	for _, file := range must(os.ReadDir(filepath.Join(s.DataDir, "layers"))) {
		total += must(file.Info()).Size()
	}
	return total
}

func TestATemplateFromASandbox(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		id := strings.TrimSpace(brig(t, s, "create", "--image", busyboxRef).stdout)
		defer brig(t, s, "rm", id)
		shell(t, s, id, `rm -r opaque marked; echo file > opaque; mkdir new; echo x > new/a; ln new/a new/b; chown -R app new; chmod 600 twin`)
		before := layerBytes(s)
		brig(t, s, "template", "build", "saved", "--sandbox", id)
		if added := layerBytes(s) - before; added > 32<<10 {
			t.Errorf("a few small changes made a layer of %d bytes", added)
		}
		expect(t, run(t, s, "saved", `find . | sort | xargs; cat opaque; stat -c '%h %U' new/b; stat -c %a twin`),
			". ./new ./new/a ./new/b ./opaque ./original ./twin\nfile\n2 app\n600\n")
	})
}

func TestRegistryFailuresAreTheRegistrys(t *testing.T) {
	s := harness.Shared(t)
	check(remote.Write(must(name.ParseReference(registry+"/foreign")), emptyImage("s390x"), registryLogin))
	for want, req := range map[string]v1.BuildRequest{
		"forbidden: registry " + registry + " denied access": {From: v1.BuildSource{Image: busyboxRef}},
		"not_found: registry " + registry + " does not have": {From: v1.BuildSource{Image: registry + "/none"}, Credentials: login},
		"unsupported: the image is for linux/s390x":          {From: v1.BuildSource{Image: registry + "/foreign"}, Credentials: login},
		// Only 127.0.0.1 is open to the server.
		"forbidden: registry 127.0.0.2:5000": {From: v1.BuildSource{Image: "127.0.0.2:5000/closed"}},
	} {
		if _, log, err := build(t, s, "failing", req); !strings.HasPrefix(coded(err), want) || strings.Contains(log, "trying again") {
			t.Errorf("got %q, want %q at the first try\n%s", coded(err), want, log)
		}
	}
}

func TestAPullOutlastsPassingFailures(t *testing.T) {
	s, image := harness.Shared(t), withLayer(busybox(), tt.File("srv/flaky", "whole"))
	push(registry+"/flaky", image)
	lastLayer := must(must(image.Layers())[2].Digest()).String()
	real := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry})
	var manifests, downloads atomic.Int32
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.Contains(r.URL.Path, "/manifests/") && manifests.Add(1) == 1:
			http.Error(w, "busy", http.StatusServiceUnavailable)
		case strings.HasSuffix(r.URL.Path, lastLayer) && downloads.Add(1) == 1:
			w.Header().Set("Content-Length", "100")
			_, _ = io.WriteString(w, "\x1f\x8b")
		default:
			real.ServeHTTP(w, r)
		}
	}))
	defer flaky.Close()
	_, log, err := build(t, s, "flaky", v1.BuildRequest{
		From:        v1.BuildSource{Image: flaky.Listener.Addr().String() + "/flaky"},
		Credentials: login,
	})
	if err != nil || strings.Count(log, "trying again") != 2 || !strings.Contains(log, "HTTP 503") {
		t.Fatalf("%v\n%s", err, log)
	}
	expect(t, run(t, s, "flaky", "cat flaky"), "whole")
}

func TestHostileArchivesAreRefused(t *testing.T) {
	s, outside := harness.Shared(t), t.TempDir()
	climb := strings.Repeat("../", 20) + outside[1:]
	var zeros bytes.Buffer
	compressor := gzip.NewWriter(&zeros)
	must(compressor.Write(make([]byte, 1<<20)))
	check(compressor.Close())
	inLayer := func(entries ...tt.Entry) []byte { return dockerSave(withLayer(emptyImage(runtime.GOARCH), entries...)) }

	for _, c := range []struct {
		want    string
		archive []byte
	}{
		{"leads outside the root", tt.Tar(tt.File(climb+"/escaped", "x"))},
		{"leads outside the root", inLayer(tt.File(climb+"/escaped", "x"))},
		{"leads outside the root", inLayer(tt.Symlink("out", climb), tt.File("out/escaped", "x"))},
		{"hard link to no file", inLayer(tt.Hardlink("shadow", "/etc/shadow"))},
		{"is a device", inLayer(tt.Special(tar.TypeBlock, "dev/sda"))},
		{"lacks its file", tt.Tar(tt.Symlink("manifest.json", "/etc/passwd"))},
		{"decompression bomb", bytes.Repeat(zeros.Bytes(), 1024)},
		{"not an image archive", tt.Tar(tt.File("readme", ""))},
	} {
		upload, err := s.Client().UploadArchive(t.Context(), bytes.NewReader(c.archive))
		if err == nil {
			_, _, err = build(t, s, "hostile", v1.BuildRequest{From: v1.BuildSource{Archive: upload.ID}})
		}
		if _, told := errors.AsType[*v1.Error](err); !told || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if escaped := must(os.ReadDir(outside)); len(escaped) > 0 {
		t.Errorf("an archive wrote %v", escaped)
	}
}
