//go:build full

// Package install tests the ways to install brig. They are built from the last
// commit, not from the working tree.
package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/server"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestInstall(t *testing.T) {
	dir := buildFromClone(t)
	t.Run("source", func(t *testing.T) {
		checkInstallation(t, filepath.Join(dir, "prefix"))
	})
	t.Run("tarball", func(t *testing.T) {
		prefix := t.TempDir()
		run(t, exec.Command("tar", "-xzf", only(t, dir, "dist/*.tar.gz"), "-C", prefix, "--strip-components=1", "--no-overwrite-dir"))
		checkInstallation(t, prefix)
	})
	t.Run("package", func(t *testing.T) { checkPackage(t, only(t, dir, "dist/*.deb")) })
}

// buildFromClone returns a directory that holds an installation in prefix/ and
// the archives in dist/. The clone that made them is gone.
func buildFromClone(t *testing.T) string {
	dir, err := os.MkdirTemp("", "brig-install-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })

	// The checkout's owner builds, so that the build caches stay theirs.
	var repo syscall.Stat_t
	must(t, syscall.Stat(testenv.Repo(), &repo))
	must(t, os.Chown(dir, int(repo.Uid), int(repo.Gid)))
	asOwner := func(program string, args ...string) {
		cmd := exec.Command(program, args...)
		cmd.Env = append(os.Environ(), "BRIG_TEST_CACHE="+testenv.Cache(), "MAKEFLAGS=", "GOPROXY=off", "npm_config_offline=true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: repo.Uid, Gid: repo.Gid}}
		run(t, cmd)
	}
	clone := filepath.Join(dir, "clone")
	asOwner("git", "clone", "--depth", "1", "file://"+testenv.Repo(), clone)
	asOwner("make", "-C", clone, "install", "dist-server", "PREFIX="+dir+"/prefix", "DIST="+dir+"/dist")
	must(t, os.RemoveAll(clone))
	return dir
}

// checkInstallation runs the main job with no server started, and purges after it.
func checkInstallation(t *testing.T, prefix string) {
	checkLicenses(t, prefix, "LICENSE")
	s := harness.Prepare(t, "")
	s.Program = filepath.Join(prefix, "bin", "brig")
	runPython(t, s)
	purge(t, s)
}

func checkLicenses(t *testing.T, prefix, own string) {
	t.Helper()
	for pattern, want := range map[string]string{
		own:                                    "Apache License",
		"licenses/go/LICENSE":                  "The Go Authors",
		"licenses/gvisor.dev/gvisor@*/LICENSE": "Apache License",
		// One that only brig links, and one that only gVisor does.
		"licenses/modernc.org/sqlite@*/LICENSE":            "Redistribution",
		"licenses/github.com/google/subcommands@*/LICENSE": "Apache License",
	} {
		if !strings.Contains(read(t, only(t, prefix, "share/doc/brig/"+pattern)), want) {
			t.Errorf("%s does not say %q", pattern, want)
		}
	}
}

func runPython(t *testing.T, s *harness.Server) {
	t.Helper()
	cmd := s.CLI("run", "--", "python", "-c", "print(6 * 7)")
	cmd.Env = append(cmd.Env, "BRIG_RUNTIME=gvisor")
	if got := run(t, cmd); got != "42\n" {
		t.Fatalf("python printed %q", got)
	}
}

func purge(t *testing.T, s *harness.Server) {
	t.Helper()
	run(t, s.CLI("purge", "--yes"))
	if left := traces(t, s); len(left) > 0 {
		t.Errorf("purge left %v", left)
	}
}

// traces lists the directory, cgroups and mounts that the host has of a server's.
func traces(t *testing.T, s *harness.Server) (found []string) {
	t.Helper()
	cgroup := (&server.Config{DataDir: s.DataDir}).DriverConfig(s.Runtime).Cgroup
	for _, pattern := range []string{s.DataDir, "/sys/fs/cgroup/" + cgroup, "/sys/fs/cgroup/*/" + cgroup} {
		matches, err := filepath.Glob(pattern)
		must(t, err)
		found = append(found, matches...)
	}
	for mount := range strings.Lines(read(t, "/proc/self/mounts")) {
		if strings.Contains(mount, s.DataDir) {
			found = append(found, mount)
		}
	}
	return found
}

// run returns the standard output of a command that must succeed.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var complaints strings.Builder
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &complaints)
	}
	return string(output)
}

// only returns the one file in dir that matches pattern.
func only(t *testing.T, dir, pattern string) string {
	t.Helper()
	matches, err := filepath.Glob(filepath.Join(dir, pattern))
	if len(matches) != 1 {
		t.Fatalf("%s in %s matches %v: %v", pattern, dir, matches, err)
	}
	return matches[0]
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
