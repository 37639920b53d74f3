package drivertest

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/builtin"
	"github.com/brig-sandbox/brig/internal/testenv"
	"github.com/brig-sandbox/brig/internal/testenv/roottest"
)

// Opener opens the driver under test.
type Opener func(driver.Config) (driver.Driver, error)

// Size is the size of a rig's machines.
var Size = sandbox.Resources{CPUs: 1, MemoryMiB: 256, DiskMiB: 128}

// Rig is an open driver with all that its machines need. Drivers use it for
// tests of their own. It needs [testenv.Main].
type Rig struct {
	driver.Driver
	Config driver.Config

	open  Opener
	root  sandbox.Root
	links *network.Manager
	// prefix starts the id of each of the rig's machines.
	prefix string
}

// NewRig opens a driver in a new directory. When t ends, it checks that destroyed machines left nothing.
func NewRig(t testing.TB, open Opener) *Rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "brig-driver-")
	check(t, err)
	t.Cleanup(func() { check(t, hostfs.RemoveAll(dir)) })
	r := &Rig{open: open, root: roottest.Base(t), prefix: "m" + strings.ToLower(rand.Text()[:8])}
	r.Config = driver.Config{
		Pool:    testenv.CloningDir(t),
		Dir:     filepath.Join(dir, "driver"),
		Cgroup:  filepath.Base(dir),
		Helpers: testenv.Helpers(t),
		Log:     slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	r.links, err = network.NewManager(filepath.Join(dir, "links"))
	check(t, err)
	r.Driver, err = open(r.Config)
	check(t, err)
	t.Cleanup(func() {
		r.checkNothingLeft(t, r.prefix)
		check(t, r.Sweep(r.Context(t), nil, nil))
		check(t, r.links.Sweep(nil))
		check(t, r.Close())
	})
	return r
}

// Reopen closes the driver, runs meanwhile, and opens it again, as a restart of the server does.
func (r *Rig) Reopen(t testing.TB, meanwhile func()) {
	t.Helper()
	check(t, r.Close())
	meanwhile()
	reopened, err := r.open(r.Config)
	check(t, err)
	r.Driver = reopened
}

func (r *Rig) timeout() time.Duration { return time.Duration(r.Info().Slowdown) * 2 * time.Minute }

// Context returns a context for one step, which also works in a cleanup.
func (r *Rig) Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), r.timeout())
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until done returns true.
func (r *Rig) Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(r.timeout()); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Spec returns a spec with a new id and link. From may be empty.
func (r *Rig) Spec(t testing.TB, from string) driver.Spec {
	t.Helper()
	id := r.prefix + strings.ToLower(rand.Text()[:8])
	link, err := r.links.Create(id)
	check(t, err)
	t.Cleanup(func() {
		check(t, link.Close())
		check(t, r.links.Remove(id))
	})
	return driver.Spec{ID: id, Root: r.root, Resources: Size, Link: link, From: from}
}

// Group returns the cgroup that holds a machine's host processes.
func (r *Rig) Group(t testing.TB, id string) *cgroup.Group {
	t.Helper()
	parent, err := cgroup.Open(r.Config.Cgroup)
	check(t, err)
	return parent.Group(id)
}

// SnapshotDir returns an empty directory in the driver's storage.
func (r *Rig) SnapshotDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(r.Info().Storage, "snapshot-")
	check(t, err)
	t.Cleanup(func() { check(t, hostfs.RemoveAll(dir)) })
	return dir
}

// Guest is a machine and the client of its agent.
type Guest struct {
	driver.Machine
	ID    string
	Agent *agent.Client

	rig  *Rig
	pool *agent.Pool
}

// Launch starts a machine, which is destroyed when t ends, and does not wait for its agent.
func (r *Rig) Launch(t testing.TB, spec driver.Spec) *Guest {
	t.Helper()
	ctx, cancel := context.WithCancel(r.Context(t))
	defer cancel() // The machine must outlive it.
	machine, err := r.Start(ctx, spec)
	check(t, err)
	pool := agent.NewPool(func(ctx context.Context) (net.Conn, error) { return spec.Link.Dial(ctx, wire.Port) }, 1)
	g := &Guest{Machine: machine, ID: spec.ID, Agent: agent.NewClient(pool).WithTimeout(r.timeout()), rig: r, pool: pool}
	t.Cleanup(func() {
		pool.Close()
		g.Adopt(t) // The driver may have been reopened.
		check(t, g.Destroy(r.Context(t)))
	})
	return g
}

// Ready is Launch, and then all that makes a machine take work.
func (r *Rig) Ready(t testing.TB, spec driver.Spec) *Guest {
	t.Helper()
	g := r.Launch(t, spec)
	g.activate(t, spec.From == "" || spec.Cold)
	return g
}

func (g *Guest) activate(t testing.TB, booted bool) {
	t.Helper()
	ctx := g.rig.Context(t)
	g.rig.Eventually(t, "the agent answers", func() bool {
		select {
		case <-g.Done():
			t.Fatalf("the machine died: %s", g.Ending())
		default:
		}
		attempt, cancel := context.WithTimeout(ctx, time.Duration(g.rig.Info().Slowdown)*time.Second)
		defer cancel()
		return g.Agent.Ping(attempt) == nil
	})
	if booted {
		check(t, g.Agent.Boot(ctx, builtin.Base.Config))
	}
	check(t, g.Agent.Activate(ctx, agent.Activation{SandboxID: g.ID}))
}

// Adopt replaces the machine with the one that the rig's driver finds from its handle.
func (g *Guest) Adopt(t testing.TB) {
	t.Helper()
	machine, err := g.rig.Adopt(g.rig.Context(t), g.Handle())
	check(t, err)
	g.Machine = machine
}

// Try runs a script with bash, and returns all its output and how it ended.
func (g *Guest) Try(t testing.TB, user, script string) (string, agent.Exit) {
	t.Helper()
	var out strings.Builder
	exit, err := g.Agent.Run(g.rig.Context(t), agent.CommandSpec{Args: []string{"bash", "-c", script}, User: user}, &out, &out)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out.String())
	}
	return strings.TrimSpace(out.String()), exit
}

// Sh runs a script as root, which must succeed, and returns its output.
func (g *Guest) Sh(t testing.TB, script string) string {
	t.Helper()
	out, exit := g.Try(t, "root", script)
	if exit.Code != 0 {
		t.Fatalf("%s: ended with %+v\n%s", script, exit, out)
	}
	return out
}

// Expect checks what a script prints.
func (g *Guest) Expect(t testing.TB, script string, want any) {
	t.Helper()
	if got := g.Sh(t, script); got != fmt.Sprint(want) {
		t.Errorf("%s: got %q, want %q", script, got, fmt.Sprint(want))
	}
}

// Save takes a snapshot, and returns its directory.
func (g *Guest) Save(t testing.TB) string {
	t.Helper()
	dir := g.rig.SnapshotDir(t)
	taken, err := g.Snapshot(g.rig.Context(t), dir)
	check(t, err)
	if stamp := taken.Stamp; stamp.Runtime == "" || stamp.Build == "" || stamp.Format < 1 || taken.Stall <= 0 {
		t.Errorf("the snapshot is described as %+v", taken)
	}
	g.pool.Reset()
	return dir
}

// ExpectDeath waits for the machine's end and checks its cause.
func (g *Guest) ExpectDeath(t testing.TB, want sandbox.Cause) {
	t.Helper()
	select {
	case <-g.Done():
	case <-g.rig.Context(t).Done():
		t.Fatal("the machine's death went unnoticed")
	}
	if ending := g.Ending(); ending.Cause != want {
		t.Errorf("the machine ended with %s, want %s", ending, want)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
