//go:build full

package firecracker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm/firecracker"
	"github.com/brig-sandbox/brig/internal/driver/microvm/microvmtest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestMain(m *testing.M) {
	runFake()
	microvmtest.Main(m)
}

// rig is the real driver, with real jails, disks and cgroups, around the fake.
type rig struct{ *drivertest.Rig }

func (r rig) pool() string { return filepath.Dir(r.Info().Storage) }

func (r rig) inJail(g *drivertest.Guest, name string) string {
	return filepath.Join(r.pool(), "machines", g.ID, "firecracker", g.ID, "root", name)
}

func (r rig) tell(t *testing.T, g *drivertest.Guest, file, content string) {
	t.Helper()
	must(t, os.WriteFile(r.inJail(g, file), []byte(content), 0o644))
}

// expectRequests checks all that the fake received since the last call. Each
// wanted request is a method and path, and then pieces of its body.
func (r rig) expectRequests(t *testing.T, g *drivertest.Guest, want ...string) {
	t.Helper()
	log, err := os.ReadFile(r.inJail(g, fakeLog))
	must(t, errors.Join(err, os.Remove(r.inJail(g, fakeLog))))
	if !slices.EqualFunc(slices.Collect(strings.Lines(string(log))), want, func(got, want string) bool {
		return !slices.ContainsFunc(strings.Fields(want), func(piece string) bool { return !strings.Contains(got, piece) })
	}) {
		t.Errorf("got the requests\n%swant\n%s", log, strings.Join(want, "\n"))
	}
}

func expectMemory(t *testing.T, dir string, words map[int]string) {
	t.Helper()
	memory, err := os.Open(filepath.Join(dir, "memory"))
	must(t, err)
	defer memory.Close()
	for offset, want := range words {
		got := make([]byte, 16)
		_, err := memory.ReadAt(got, int64(offset))
		if got = bytes.TrimRight(got, "\x00"); err != nil || string(got) != want {
			t.Errorf("the memory at %d is %q (%v), want %q", offset, got, err, want)
		}
	}
}

const (
	pause, resume = "PATCH /vm Paused", "PATCH /vm Resumed"
	diff, full    = "PUT /snapshot/create Diff", "PUT /snapshot/create Full"
	diskLimits    = `"size":524288000 "size":20000`
	linkLimits    = `rx_rate_limiter tx_rate_limiter "size":1048576000`
)

func TestAgainstFake(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	dir := t.TempDir()
	must(t, errors.Join(os.Symlink(self, dir+"/firecracker"), os.Symlink(self, dir+"/jailer")))
	programs, err := firecracker.Find(dir, "")
	must(t, err)
	r := rig{drivertest.NewRig(t, microvmtest.Opener(t, firecracker.New(programs)))}

	first := r.Launch(t, r.Spec(t, ""))
	r.expectRequests(t, first,
		"PUT /serial rate_limiter",
		`PUT /machine-config "mem_size_mib":256 "vcpu_count":1`,
		"PUT /boot-source reboot=k panic=-1",
		`PUT /drives/root "is_read_only":true `+diskLimits,
		"PUT /drives/disk Writeback "+diskLimits,
		`PUT /drives/modules "is_read_only":true `+diskLimits,
		"PUT /network-interfaces/link guest_mac "+linkLimits,
		"PUT /entropy rate_limiter",
		`PUT /balloon "free_page_reporting":true`,
		"PUT /actions InstanceStart",
	)
	r.tell(t, first, fakeWrites, "0 template")
	template := first.Save(t)
	r.expectRequests(t, first, pause, diff, resume)
	must(t, first.Destroy(t.Context()))

	clone := func(t *testing.T) *drivertest.Guest {
		g := r.Launch(t, r.Spec(t, template))
		r.expectRequests(t, g, "PUT /serial rate_limiter", "PUT /snapshot/load",
			"PATCH /drives/root "+diskLimits, "PATCH /drives/disk "+diskLimits, "PATCH /drives/modules "+diskLimits,
			"PATCH /network-interfaces/link "+linkLimits, resume)
		return g
	}

	t.Run("a monitor that was started ahead gets its files, and can change only its disk", func(t *testing.T) {
		spec := r.Prepared(t, template)
		before, err := r.Group(t, spec.ID).Processes()
		must(t, err)
		g := r.Launch(t, spec)
		if after, err := r.Group(t, spec.ID).Processes(); len(before) != 1 || !slices.Equal(before, after) {
			t.Fatalf("the processes %v became %v (%v)", before, after, err)
		}
		for _, name := range []string{"root.erofs", "memory", "state", "disk"} {
			err := unix.Access(fmt.Sprintf("/proc/%d/root/%s", before[0], name), unix.W_OK)
			if errors.Is(err, unix.EROFS) == (name == "disk") {
				t.Errorf("writing to %s: %v", name, err)
			}
		}
		expectMemory(t, g.Save(t), map[int]string{0: "template"})
	})

	t.Run("each diff is a whole image", func(t *testing.T) {
		g := clone(t)
		r.tell(t, g, fakeWrites, "8192 one")
		earlier := g.Save(t)
		r.tell(t, g, fakeWrites, "65536 two")
		expectMemory(t, earlier, map[int]string{0: "template", 8192: "one", 65536: ""})
		must(t, os.RemoveAll(earlier))
		expectMemory(t, g.Save(t), map[int]string{0: "template", 8192: "one", 65536: "two"})
		expectMemory(t, template, map[int]string{0: "template", 8192: "", 65536: ""})
		r.expectRequests(t, g, pause, diff, resume, pause, diff, resume)
	})

	t.Run("a lost diff is followed by a full snapshot", func(t *testing.T) {
		g := clone(t)
		r.tell(t, g, fakeWrites, "8192 lost")
		r.tell(t, g, fakeFaults, "fail PUT /snapshot/create")
		dir := r.SnapshotDir(t)
		_, err := g.Snapshot(t.Context(), dir)
		expectError(t, err, "injected failure")
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("the failed snapshot left %v", left)
		}
		r.tell(t, g, fakeFaults, "")
		expectMemory(t, g.Save(t), map[int]string{0: "template", 8192: "lost"})
		g.Save(t)
		r.expectRequests(t, g, pause, diff, resume, pause, full, resume, pause, diff, resume)
	})

	t.Run("a snapshot given up on still resumes", func(t *testing.T) {
		g := clone(t)
		r.tell(t, g, fakeFaults, "hang PUT /snapshot/create")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		failed, dir := make(chan error), r.SnapshotDir(t)
		go func() {
			_, err := g.Snapshot(ctx, dir)
			failed <- err
		}()
		r.Eventually(t, "the snapshot is being written", func() bool {
			log, _ := os.ReadFile(r.inJail(g, fakeLog))
			return bytes.Contains(log, []byte("/snapshot/create"))
		})
		cancel()
		r.Eventually(t, "the driver takes its files back", func() bool {
			_, err := os.Stat(r.inJail(g, "memory.new"))
			return err != nil
		})
		must(t, os.Remove(r.inJail(g, fakeFaults)))
		if err := <-failed; !errors.Is(err, context.Canceled) {
			t.Errorf("the snapshot ended with %v", err)
		}
		r.expectRequests(t, g, pause, diff, resume)
	})

	t.Run("adoption resumes a guest left in a snapshot", func(t *testing.T) {
		g := clone(t)
		r.tell(t, g, fakeFaults, `fail PATCH /vm {"state":"Resumed"}`)
		_, err := g.Snapshot(t.Context(), r.SnapshotDir(t))
		expectError(t, err, "resume the guest")
		r.Reopen(t, func() { r.tell(t, g, fakeFaults, "") })
		g.Adopt(t)
		g.Save(t)
		r.expectRequests(t, g, pause, diff, resume, resume, pause, full, resume)
	})

	t.Run("a death in a snapshot is reported", func(t *testing.T) {
		g := clone(t)
		r.tell(t, g, fakeFaults, "exit PUT /snapshot/create")
		_, err := g.Snapshot(t.Context(), r.SnapshotDir(t))
		expectError(t, err, "firecracker exited with code 148")
		g.ExpectDeath(t, sandbox.CauseRuntimeDied)
	})

	t.Run("a panic that ends in a triple fault is the guest's", func(t *testing.T) {
		g := clone(t)
		r.tell(t, g, fakeFaults, "reset PATCH /vm")
		expectError(t, g.Freeze(t.Context()), "")
		g.ExpectDeath(t, sandbox.CauseGuestPanic)
	})

	t.Run("a failure at any step of a start leaves nothing", func(t *testing.T) {
		faults := filepath.Join(r.pool(), fakeFaults)
		defer os.Remove(faults)
		for from, steps := range map[string][]string{
			"":       {"PUT /serial", "PUT /drives/disk", "PUT /actions"},
			template: {"PUT /snapshot/load", "PATCH /network-interfaces", "PATCH /vm"},
		} {
			for _, step := range steps {
				for _, fault := range []string{"fail", "exit"} {
					must(t, os.WriteFile(faults, []byte(fault+" "+step), 0o644))
					spec := r.Spec(t, from)
					_, err := r.Start(t.Context(), spec)
					expectError(t, err, "injected "+fault)
					if errors.Is(err, driver.ErrIncompatible) {
						t.Errorf("%s at %s gave up on the snapshot's memory", fault, step)
					}
					if left, _ := os.ReadDir(filepath.Join(r.pool(), "machines")); len(left) > 0 {
						t.Errorf("%s at %s left %v", fault, step, left)
					}
				}
			}
		}
	})

	t.Run("memory from elsewhere is refused", func(t *testing.T) {
		manifest, err := os.ReadFile(filepath.Join(template, "manifest.json"))
		must(t, err)
		stamp := r.Info().Stamp
		for old, other := range map[string]string{
			stamp.CPU: "another", stamp.Build: "../assets", `"runtime":"firecracker"`: `"runtime":"qemu"`,
			fmt.Sprintf(`"format":%d`, stamp.Format): `"format":99`, `"cpus":1`: `"cpus":2`,
		} {
			must(t, os.WriteFile(filepath.Join(template, "manifest.json"), bytes.Replace(manifest, []byte(old), []byte(other), 1), 0o600))
			if _, err := r.Start(t.Context(), r.Spec(t, template)); !errors.Is(err, driver.ErrIncompatible) {
				t.Errorf("a snapshot with %s gave %v", other, err)
			}
		}
		must(t, os.WriteFile(filepath.Join(template, "manifest.json"), manifest, 0o600))
	})

	t.Run("memory that another host's kernel refuses is incompatible", func(t *testing.T) {
		g := clone(t)
		dir, faults := g.Save(t), filepath.Join(r.pool(), fakeFaults)
		manifest, err := os.ReadFile(filepath.Join(dir, "manifest.json"))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, "manifest.json"), bytes.Replace(manifest, []byte("on Linux "), []byte("on Linux 0"), 1), 0o600))
		r.Launch(t, r.Spec(t, dir))
		must(t, os.WriteFile(faults, []byte("fail PUT /snapshot/load"), 0o644))
		defer os.Remove(faults)
		if _, err := r.Start(t.Context(), r.Spec(t, dir)); !errors.Is(err, driver.ErrIncompatible) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("impossible sizes are the caller's error", func(t *testing.T) {
		for _, size := range []sandbox.Resources{{CPUs: 33}, {MemoryMiB: 64}, {DiskMiB: 1}} {
			spec := r.Spec(t, "")
			spec.Resources = size.Or(drivertest.Size)
			if _, err := r.Start(t.Context(), spec); sandbox.CodeOf(err) != sandbox.CodeInvalid {
				t.Errorf("%+v gave %v", size, err)
			}
		}
	})

	t.Run("a restart of the host is told from a dead monitor", func(t *testing.T) {
		g := clone(t)
		r.Reopen(t, func() { must(t, r.Group(t, g.ID).Remove(t.Context())) })
		before, err := r.Adopt(t.Context(), bytes.Replace(g.Handle(), []byte(`"boot_id":"`), []byte(`"boot_id":"earlier`), 1))
		must(t, err)
		g.Machine = before
		g.ExpectDeath(t, sandbox.CauseHostRestarted)
		must(t, g.Salvage(t.Context(), r.SnapshotDir(t)))
	})
}
