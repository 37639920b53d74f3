//go:build full

package install

import (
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

// checkPackage follows one sandbox through the package's whole life.
func checkPackage(t *testing.T, deb string) {
	root := scratchRoot(t)
	dpkg := func(args ...string) string {
		t.Helper()
		return run(t, exec.Command("dpkg", append([]string{"--root", root, "--log", os.DevNull, "--force-unsafe-io", "--no-triggers"}, args...)...))
	}
	dpkg("--install", deb)
	checkLicenses(t, root+"/usr", "copyright")
	verify := exec.Command("systemd-analyze", "verify", "--root", root, "--recursive-errors=no", "brig.service")
	if output, err := verify.CombinedOutput(); err != nil || strings.Contains(string(output), "brig.service") {
		t.Errorf("%s: %v\n%s", verify, err, output)
	}

	// The server starts by the unit's command line.
	start := regexp.MustCompile(`(?m)^ExecStart=(\S+) serve --config (\S+)$`).FindStringSubmatch(read(t, root+"/usr/lib/systemd/system/brig.service"))
	if start == nil {
		t.Fatal("the unit does not start the server with a configuration file")
	}
	config := root + start[2]
	s := harness.Prepare(t, "", "--config", config)
	s.Program = root + start[1]
	s.Restart()
	runPython(t, s)
	run(t, s.CLI("create", "--name", "kept"))
	run(t, s.CLI("exec", "kept", "--", "sh", "-c", "echo work >/tmp/note"))

	// An upgrade under a running server keeps the operator's settings.
	const edited = "log-format: json\n"
	must(t, os.WriteFile(config, []byte(edited), 0o600))
	dpkg("--install", deb)
	s.Restart()
	if !strings.Contains(s.Log(), `"level":"INFO"`) {
		t.Errorf("the server did not take its settings from %s", config)
	}
	s.Stop()

	// The package's scripts see the data where it would be.
	data := root + "/var/lib/brig"
	must(t, os.MkdirAll(data, 0o700))
	must(t, syscall.Mount(s.DataDir, data, "", syscall.MS_BIND, ""))
	if said := dpkg("--remove", "brig"); !strings.Contains(said, "brig purge --yes") {
		t.Errorf("removal does not say how to remove the data:\n%s", said)
	}
	if got := read(t, config); got != edited {
		t.Errorf("after removal the settings are %q", got)
	}
	dpkg("--purge", "brig")
	must(t, syscall.Unmount(data, 0))
	for _, path := range []string{s.Program, config, root + "/usr/libexec/brig"} {
		if _, err := os.Stat(path); !os.IsNotExist(err) {
			t.Errorf("%s outlived the package: %v", path, err)
		}
	}

	dpkg("--install", deb)
	s.Restart()
	if got := run(t, s.CLI("exec", "kept", "--", "cat", "/tmp/note")); got != "work\n" {
		t.Errorf("the sandbox's file holds %q", got)
	}
	s.Stop()
	if found := traces(t, s); len(found) < 3 {
		t.Fatalf("a running sandbox should have a directory, a cgroup and a mount to purge: %v", found)
	}
	purge(t, s)
}

// scratchRoot returns a view of the host's root whose changes are thrown away.
// It lacks the host's other mounts, so scripts there find no running systemd.
func scratchRoot(t *testing.T) string {
	dir := t.TempDir()
	testenv.SmallDisk(t, dir, 1<<30)
	for _, name := range []string{"upper", "work", "root"} {
		must(t, os.Mkdir(filepath.Join(dir, name), 0o755))
	}
	root := filepath.Join(dir, "root")
	must(t, syscall.Mount("overlay", root, "overlay", 0, "lowerdir=/,upperdir="+dir+"/upper,workdir="+dir+"/work"))
	return root
}
