//go:build full

package install

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv"
)

// shadow lets the test change a directory of the host, for its own mount namespace alone.
func shadow(t *testing.T, dir string) {
	changes := t.TempDir()
	testenv.SmallDisk(t, changes, 16<<20)
	must(t, errors.Join(os.Mkdir(changes+"/upper", 0o755), os.Mkdir(changes+"/work", 0o700)))
	must(t, syscall.Mount("overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+changes+"/upper,workdir="+changes+"/work"))
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

// The README's commands run as written: the demo in this checkout, and the rest as a user who has sudo.
func TestREADME(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, filepath.Join(testenv.Repo(), "README.md")), -1)
	if len(blocks) != 3 {
		t.Fatalf("the README has %d blocks of commands, and this test knows 3", len(blocks))
	}
	shadow(t, "/etc")
	shadow(t, "/var/lib")
	must(t, os.WriteFile("/etc/sudoers.d/readme", []byte("nobody ALL=(ALL) NOPASSWD: ALL\n"), 0o440))
	// A link, since the names of a server's cgroups come from its real path.
	must(t, errors.Join(os.RemoveAll("/var/lib/brig"), os.Symlink(harness.Prepare(t, "").DataDir, "/var/lib/brig")))

	// The other command of this block is what runs this test. The build is done, and other tests are using it.
	demo, _, _ := strings.Cut(blocks[0][1], "\nmake test\n")
	cmd := exec.Command("sh", "-ec", demo)
	cmd.Dir, cmd.Env = testenv.Repo(), append(os.Environ(), "MAKEFLAGS=", "MAKE=true", "GOPROXY=off")
	printed := run(t, cmd)
	for _, want := range []string{"says 6 * 7 = 42", "\n  a day of work\n  another idea\n", "refused stranger.example"} {
		if !strings.Contains(printed, want) || strings.Contains(printed, "level=") {
			t.Errorf("the demo printed a log, or not %q:\n%s", want, printed)
		}
	}

	home, err := os.MkdirTemp("", "brig-readme-")
	must(t, errors.Join(err, os.Chmod(home, 0o755)))
	t.Cleanup(func() { must(t, os.RemoveAll(home)) })
	run(t, exec.Command("sh", "-ec", `mkdir "$0/bin"; cp -R "$1/bin/brig" "$1/bin/libexec" "$0/bin"; chmod -R a+rX "$0"`, home, testenv.Repo()))
	asUser := func(commands string) *exec.Cmd {
		cmd := exec.Command("bash", "-ec", commands)
		cmd.Dir, cmd.Env = home, []string{"PATH=/usr/bin:/bin"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}, Setsid: true}
		return cmd
	}
	server := asUser("exec " + blocks[1][1])
	server.Stderr = t.Output()
	must(t, server.Start())
	t.Cleanup(func() { must(t, errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait())) })
	harness.Eventually(t, func() error {
		response, err := http.Get("http://127.0.0.1:7070/console/")
		if err == nil && response.Body.Close() == nil && response.StatusCode != http.StatusOK {
			return errors.New("the console answers " + response.Status)
		}
		return err
	})
	if printed := run(t, asUser(blocks[2][1])); printed != "42\n" {
		t.Errorf("the sandbox printed %q", printed)
	}
}
