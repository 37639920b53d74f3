package microvmtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/microvm/workingset"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// suite is a rig, what it is opened with, and a snapshot that the cases start from.
type suite struct {
	*drivertest.Rig
	monitor  microvm.Monitor
	options  microvm.Options
	template string
}

// Run checks what a microVM promises beyond what every runtime does.
func Run(t *testing.T, monitor microvm.Monitor) {
	s := &suite{monitor: monitor, options: Options}
	s.Rig = drivertest.NewRig(t, func(cfg driver.Config) (driver.Driver, error) { return Open(t, cfg, s.options, s.monitor) })
	s.template = s.SnapshotDir(t)
	booted := t.Run("Boot", func(t *testing.T) {
		g := s.Ready(t, s.Spec(t, ""))
		if release := g.Sh(t, "uname -r"); !strings.HasSuffix(release, "-cloud-amd64") {
			t.Errorf("the guest runs the kernel %s", release)
		}
		if monitor.Traits().Emulated {
			g.Expect(t, "grep -cw cx16 /proc/cpuinfo; /lib64/ld-linux-x86-64.so.2 --help | grep -c 'x86-64-v2 (supported'", "0\n1")
		}
		_, err := g.Snapshot(s.Context(t), s.template)
		check(t, err)
		// A booted Firecracker's memory is no file's, so a clone's shows it.
		if touched, err := workingset.Read(filepath.Join(s.clone(t).Save(t), "working-set")); err != nil || len(touched) == 0 {
			t.Errorf("a snapshot's working set has %d blocks (%v)", len(touched), err)
		}
	})
	if !booted {
		return
	}
	t.Run("RealRoot", s.realRoot)
	if monitor.Traits().Emulated {
		t.Run("KernelPatchesItself", s.kernelPatchesItself)
	}
	t.Run("Confinement", s.confinement)
	t.Run("Storage", s.storage)
	t.Run("FullMemory", s.fullMemory)
	t.Run("StoppedMonitor", s.stoppedMonitor)
	t.Run("Endings", s.endings)
	t.Run("Upgrade", s.upgrade)
}

func (s *suite) clone(t *testing.T) *drivertest.Guest {
	t.Helper()
	return s.Ready(t, s.Spec(t, s.template))
}

// container does what a container runtime does: an overlay, a cgroup, namespaces and a root of its own.
const container = `set -e
cd /.brig/disk; mkdir lower upper work root
mkdir -p lower/{usr,proc,old}; cp -P /bin /lib /lib64 lower
mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work root
mount --bind /usr root/usr
mkdir /sys/fs/cgroup/container; echo $$ >/sys/fs/cgroup/container/cgroup.procs
unshare --mount --pid --net --cgroup --fork sh -ec '
  cd root; mount -t proc proc proc; pivot_root . old; umount -l /old; echo $$ /*'`

// fuse mounts a FUSE file system and prints the opcode of the kernel's first request, FUSE_INIT.
const fuse = `exec 3<>/dev/fuse; mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 test /mnt
dd bs=1M count=1 status=none <&3 | od -An -tu4 -j4 -N4`

func (s *suite) realRoot(t *testing.T) {
	g := s.clone(t)
	g.Expect(t, container, "1 /bin /lib /lib64 /old /proc /usr")
	g.Expect(t, fuse, 26)
	// The kernel loads the first module itself, and root the second.
	g.Expect(t, ": </dev/net/tun; /.brig/modprobe veth; cd /sys/module; echo tun* veth*/", "tun veth/")
	g.Expect(t, "cat /sys/module/tun/initstate", "live")
	if out, exit := g.Try(t, "root", "/.brig/modprobe nonesuch"); exit.Code != 1 || !strings.Contains(out, "no module nonesuch") {
		t.Errorf("an unknown module gave %q and %+v", out, exit)
	}
}

// trace has one CPU patch every function of the kernel while the other runs them.
const trace = `set -e
mount -t tracefs tracefs /mnt; cd /mnt; echo 0 >tracing_on
taskset 2 sh -c 'while :; do ls -lR /etc | wc; done' >/dev/null 2>&1 &
taskset 1 sh -c 'echo function >current_tracer'
kill $!; grep -qx function current_tracer`

func (s *suite) kernelPatchesItself(t *testing.T) {
	spec := s.Spec(t, "")
	spec.Resources.CPUs = 2
	g := s.Ready(t, spec)
	exit, err := g.Agent.Run(UntilDone(s.Context(t), g), agent.CommandSpec{Args: []string{"sh", "-c", trace}, User: "root"}, t.Output(), t.Output())
	if err != nil || exit.Code != 0 {
		t.Fatalf("tracing ended with %+v, %v", exit, err)
	}
}

func (s *suite) storage(t *testing.T) {
	g := s.clone(t)
	t.Run("FsyncReachesTheHost", func(t *testing.T) {
		unwritten := func() bool {
			disk := filepath.Join(filepath.Dir(s.Info().Storage), "machines", g.ID, "disk")
			extents, err := exec.Command("filefrag", "-v", disk).Output()
			check(t, err)
			return strings.Contains(string(extents), "delalloc")
		}
		// Direct I/O passes the guest's cache but not the host's. The host may write it back at any time.
		s.Eventually(t, "a write waits in the host's cache", func() bool {
			g.Sh(t, "dd if=/dev/zero of=/root/synced bs=1M count=1 oflag=direct,append conv=notrunc")
			return unwritten()
		})
		// The guest's journal may write again between an fsync and the look at it, but not every time.
		for attempt := 0; ; attempt++ {
			g.Sh(t, "dd if=/dev/zero of=/root/synced bs=4k count=1 oflag=append conv=notrunc,fsync")
			if !unwritten() {
				break
			} else if attempt == 2 {
				t.Fatal("the guest's fsync left data in the host's cache")
			}
		}
	})
	t.Run("SnapshotsHoldChanges", func(t *testing.T) {
		const sums = "cksum /dev/shm/part*"
		var dir, want string
		for i := range 3 {
			want = g.Sh(t, fmt.Sprintf("head -c 1M /dev/urandom >/dev/shm/part%d; %s", i, sums))
			before := s.written(t, g)
			dir = g.Save(t)
			if mib := (s.written(t, g) - before) >> 20; mib < 1 || mib > int64(drivertest.Size.MemoryMiB/4) {
				t.Errorf("snapshot %d wrote %d MiB", i, mib)
			}
		}
		s.Ready(t, s.Spec(t, dir)).Expect(t, sums, want)
	})
	if s.monitor.Traits().DiffsFromLastSave {
		t.Run("FreedMemoryReturns", func(t *testing.T) {
			g.Sh(t, "head -c 96M /dev/zero >/dev/shm/large")
			full := s.procField(t, g, "status", "RssAnon")
			g.Sh(t, "rm /dev/shm/large")
			s.Eventually(t, "the host has the memory back", func() bool { return s.procField(t, g, "status", "RssAnon") < full-48<<10 })
		})
	}
}

// written counts the bytes that this process and the guest's monitor have written.
func (s *suite) written(t *testing.T, g *drivertest.Guest) int64 {
	t.Helper()
	return number(t, "/proc/self/io", "wchar") + s.procField(t, g, "io", "wchar")
}

// fullMemory saves a guest that has filled its memory, while the host still caches its writes to disk.
// The memory and its copy in the host's cache are together more than Firecracker's cgroup allows.
func (s *suite) fullMemory(t *testing.T) {
	const (
		fill = "set -e; yes one | head -c 200M >/dev/shm/a; yes two | head -c 170M >/run/a; yes three | head -c 40M >/root/a"
		sums = "cksum /dev/shm/a /run/a /root/a"
		// filledMiB leaves out the guest's cache, which it may hand back.
		filledMiB = 370
	)
	start := func(from string) *drivertest.Guest {
		spec := s.Spec(t, from)
		spec.Resources.MemoryMiB = 512
		return s.Ready(t, spec)
	}
	g := start("")
	g.Sh(t, fill)
	if held := s.procField(t, g, "status", "RssAnon") >> 10; held < filledMiB {
		t.Fatalf("the guest has written to only %d MiB", held)
	}
	want, dir := g.Sh(t, sums), g.Save(t)
	check(t, g.Destroy(s.Context(t)))
	start(dir).Expect(t, sums, want)
}

// stoppedMonitor gives up on requests, which the monitor must later take in their order.
func (s *suite) stoppedMonitor(t *testing.T) {
	g := s.clone(t)
	pid := s.monitorPID(t, g)
	check(t, syscall.Kill(pid, syscall.SIGSTOP))
	snapshot := func(ctx context.Context) error {
		_, err := g.Snapshot(ctx, s.SnapshotDir(t))
		return err
	}
	for i, call := range []func(context.Context) error{snapshot, g.Freeze, g.Thaw} {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Millisecond, cancel)
		if err := call(ctx); !errors.Is(err, context.Canceled) {
			t.Fatalf("call %d gave %v", i, err)
		}
	}
	check(t, syscall.Kill(pid, syscall.SIGCONT))
	g.Expect(t, "sleep 1; echo running", "running")
}

// starved is a monitor whose cgroup is too small for its guest.
type starved struct{ microvm.Monitor }

func (m starved) Traits() microvm.Traits {
	traits := m.Monitor.Traits()
	traits.OverheadMiB = 128 - drivertest.Size.MemoryMiB
	return traits
}

func (s *suite) endings(t *testing.T) {
	expect := func(t *testing.T, script string, cause sandbox.Cause, detail string) {
		g := s.clone(t)
		// The guest may die before it answers.
		_, _ = g.Agent.Start(UntilDone(s.Context(t), g), agent.CommandSpec{Args: []string{"sh", "-c", script}, User: "root"})
		g.ExpectDeath(t, cause)
		if got := g.Ending().Detail; !strings.Contains(got, detail) {
			t.Errorf("the detail is %q, without %q", got, detail)
		}
		if err := g.Freeze(s.Context(t)); !errors.Is(err, driver.ErrDied) {
			t.Errorf("a freeze after the death gave %v", err)
		}
	}
	t.Run("Panic", func(t *testing.T) {
		expect(t, "head -c 40k /dev/zero >/dev/console; echo c >/proc/sysrq-trigger", sandbox.CauseGuestPanic, "sysrq triggered crash")
	})
	t.Run("Reset", func(t *testing.T) { expect(t, "echo b >/proc/sysrq-trigger", sandbox.CauseGuestExited, "") })
	t.Run("KilledByTheHost", func(t *testing.T) {
		whole := s.monitor
		s.Reopen(t, func() { s.monitor = starved{whole} })
		t.Cleanup(func() { s.Reopen(t, func() { s.monitor = whole }) })
		expect(t, "head -c 100M /dev/zero >/dev/shm/a & head -c 40M /dev/zero >/run/a", sandbox.CauseOutOfMemory, "host")
	})
}

// upgrade restores the template with a new agent installed and a new rate limit set.
func (s *suite) upgrade(t *testing.T) {
	old := s.Info().Stamp.Build
	program, err := os.ReadFile(filepath.Join(s.Config.Helpers, "brig-guest"))
	check(t, err)
	s.Reopen(t, func() {
		s.Config.Helpers, s.options.Limits.DiskMiBps = t.TempDir(), 2
		check(t, os.WriteFile(filepath.Join(s.Config.Helpers, "brig-guest"), append(program, 0), 0o755))
	})
	if s.Info().Stamp.Build == old {
		t.Fatal("a new agent did not make a new build")
	}
	check(t, s.Sweep(s.Context(t), nil, map[string]bool{old: true}))
	g := s.clone(t)

	began := time.Now()
	g.Sh(t, "dd if=/dev/zero of=/root/slow bs=256k count=24 oflag=direct")
	if took := time.Since(began); took < 1500*time.Millisecond { // The first second's worth may be a burst.
		t.Errorf("6 MiB passed a limit of 2 MiB/s in %s", took)
	}

	check(t, s.Sweep(s.Context(t), map[string]bool{g.ID: true}, nil))
	if taken, err := g.Snapshot(s.Context(t), s.SnapshotDir(t)); err != nil || taken.Stamp.Build != old {
		t.Errorf("a machine of build %s took the snapshot %+v, %v", old, taken, err)
	}
	check(t, s.Launch(t, s.Spec(t, s.template)).Destroy(s.Context(t)))
	check(t, s.Sweep(s.Context(t), nil, nil))
	if _, err := s.Start(s.Context(t), s.Spec(t, s.template)); !errors.Is(err, driver.ErrIncompatible) {
		t.Errorf("a snapshot whose build is gone gave %v", err)
	}
}

// UntilDone returns a context that ends with the guest, which resets no connection when it dies.
func UntilDone(ctx context.Context, g *drivertest.Guest) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	done := g.Done()
	go func() {
		defer cancel()
		select {
		case <-done:
		case <-ctx.Done():
		}
	}()
	return ctx
}
