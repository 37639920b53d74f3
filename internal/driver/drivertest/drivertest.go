// Package drivertest is the suite that every driver must pass. It runs real
// machines on the `base` root and speaks to them through the real agent.
package drivertest

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/driver/cgroup"
)

// suite is a rig and a snapshot from which most cases start, since a boot may be slow.
type suite struct {
	*Rig
	template string
}

// Run runs the suite. The package's TestMain must call testenv.Main. The driver
// must keep each machine's host processes in the cgroup named by its id.
func Run(t *testing.T, open Opener) {
	s := &suite{Rig: NewRig(t, open)}
	s.template = s.SnapshotDir(t)
	if !t.Run("Boot", s.boot) {
		return
	}
	t.Run("Clones", s.clones)
	t.Run("SnapshotOfAClone", s.snapshotOfAClone)
	t.Run("OutputAcrossSnapshots", s.outputAcrossSnapshots)
	t.Run("FailedSnapshot", s.failedSnapshot)
	t.Run("FailedStart", s.failedStart)
	t.Run("ColdStart", s.coldStart)
	t.Run("Blanks", s.blanks)
	t.Run("LinkOutlivesServer", s.linkOutlivesServer)
	t.Run("Freeze", s.freeze)
	t.Run("Adopt", s.adopt)
	t.Run("Death", s.death)
	t.Run("Sweep", s.sweep)
	t.Run("Limits", s.limits)
	t.Run("NoRouteOut", s.noRouteOut)
}

func (s *suite) clone(t *testing.T) *Guest {
	t.Helper()
	return s.Ready(t, s.Spec(t, s.template))
}

// checkNothingLeft fails if a cgroup, file, mount or zombie remains of the machines whose ids start with prefix.
func (r *Rig) checkNothingLeft(t testing.TB, prefix string) {
	t.Helper()
	parent, err := cgroup.Open(r.Config.Cgroup)
	check(t, err)
	groups, err := parent.List()
	check(t, err)
	for _, id := range groups {
		if strings.HasPrefix(id, prefix) {
			t.Errorf("the cgroup %s is left", id)
		}
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	check(t, err)
	for _, dir := range []string{r.Config.Dir, r.Config.Pool} {
		check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			if strings.Contains(filepath.Base(path), prefix) {
				t.Errorf("%s is left", path)
			}
			return nil
		}))
		for mount := range strings.Lines(string(mounts)) {
			if strings.Contains(mount, dir) && strings.Contains(mount, prefix) {
				t.Errorf("a mount is left: %s", mount)
			}
		}
	}
	r.Eventually(t, "no child is a zombie", func() bool { return !hasZombie() })
}

func hasZombie() bool {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for _, pid := range strings.Fields(string(children)) {
			if status, _ := os.ReadFile("/proc/" + pid + "/status"); strings.Contains(string(status), "State:\tZ") {
				return true
			}
		}
	}
	return false
}
