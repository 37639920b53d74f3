//go:build e2e

package templates

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	oci "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/bcrypt"

	tt "github.com/brig-sandbox/brig/internal/template/tartest"
	"github.com/brig-sandbox/brig/internal/testenv"
)

// The tests have a network namespace of their own, so the port is free.
const (
	registry         = "127.0.0.1:5000"
	registryUser     = "builder"
	registryPassword = "pass:word"
	// busyboxRef is an image with no bash and no C library.
	busyboxRef = registry + "/tools/busybox:1"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// startRegistry runs Debian's docker-registry, with a password, and pushes busyboxRef.
// It and its files end with the tests, whose mount namespace is their own.
func startRegistry() {
	dir := filepath.Join(testenv.Cache(), "registry")
	check(os.MkdirAll(dir, 0o700))
	check(syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256m"))
	hash := must(bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost))
	writeFiles(dir, map[string]string{
		"htpasswd": registryUser + ":" + string(hash),
		"config.yml": fmt.Sprintf(`{version: "0.1", storage: {filesystem: {rootdirectory: %q}}, http: {addr: %q}, auth: {htpasswd: {realm: tests, path: %q}}}`,
			dir, registry, filepath.Join(dir, "htpasswd")),
	})
	cmd := exec.Command("docker-registry", "serve", filepath.Join(dir, "config.yml"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // Pdeathsig follows the thread.
	check(cmd.Start())
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		conn, err := net.Dial("tcp", registry)
		if err == nil || time.Now().After(deadline) {
			must(conn, err).Close()
			break
		}
	}
	push(busyboxRef, busybox())
}

var registryLogin = remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})

func push(ref string, image oci.Image) {
	check(remote.Write(must(name.ParseReference(ref)), image, registryLogin))
}

// withLayer returns image with one more layer.
func withLayer(image oci.Image, entries ...tt.Entry) oci.Image {
	layer := tt.Tar(entries...)
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer)), nil }
	return must(mutate.AppendLayers(image, must(tarball.LayerFromOpener(open))))
}

func emptyImage(architecture string) oci.Image {
	return must(mutate.ConfigFile(empty.Image, &oci.ConfigFile{OS: "linux", Architecture: architecture, RootFS: oci.RootFS{Type: "layers"}}))
}

// busybox returns an image whose second layer uses every way that there is to change the first.
func busybox() oci.Image {
	program := must(exec.LookPath("busybox"))
	files := []tt.Entry{
		tt.File("usr/bin/busybox", string(must(os.ReadFile(program)))).WithMode(0o755), tt.Symlink("bin", "usr/bin"),
		tt.File("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:4321::/home/app:/bin/sh\n"),
		tt.File("etc/group", "root:x:0:\napp:x:4321:\nstaff:x:50:\n"),
		tt.File("etc/profile", "PATH=/usr/bin\nfor s in /etc/profile.d/*.sh; do . $s; done\n"),
		tt.Dir("root"), tt.Dir("home/app").WithOwner(1234, 4321), tt.Dir("run/app").WithOwner(1234, 4321),
		tt.File("srv/deleted", ""), tt.File("srv/opaque/hidden", ""), tt.File("srv/original", "one inode"),
	}
	for _, applet := range strings.Fields(string(must(exec.Command(program, "--list").Output()))) {
		if applet != "busybox" {
			files = append(files, tt.Symlink("usr/bin/"+applet, "busybox"))
		}
	}
	image := withLayer(withLayer(emptyImage(runtime.GOARCH), files...),
		tt.File("srv/.wh.deleted", ""), tt.File("srv/opaque/shown", ""), tt.File("srv/opaque/.wh..wh..opq", ""),
		tt.Hardlink("srv/twin", "srv/original"), tt.File("bin/through-link", ""),
		tt.File("srv/marked", "").WithXattr("user.e2b.origin", "image"))
	return must(mutate.Config(image, oci.Config{Env: []string{"PATH=/bin", "FROM_IMAGE=yes"}, WorkingDir: "/srv", Cmd: []string{"false"}}))
}

func writeFiles(dir string, files map[string]string) string {
	for name, content := range files {
		path := filepath.Join(dir, name)
		check(os.MkdirAll(filepath.Dir(path), 0o755))
		check(os.WriteFile(path, []byte(content), 0o644))
	}
	return dir
}
