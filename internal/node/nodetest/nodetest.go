// Package nodetest starts a real [node.Node] on the fake driver, with a real
// SQLite catalog and snapshot store. It needs no privilege. Inside
// testing/synctest, make the Env in the bubble, and time is simulated.
package nodetest

import (
	"context"
	"database/sql"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/cache"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/snapshot"
)

// Resources is the size of the sandboxes that [Launch] asks for.
var Resources = sandbox.Resources{CPUs: 1, MemoryMiB: 256, DiskMiB: 1024}

// Env is a node, and the parts around it with their switches.
type Env struct {
	*node.Node
	// Config is what Restart starts the node with. A test may change it.
	Config  node.Config
	Catalog *catalog.Catalog
	Store   *Store
	Images  *Images
	Driver  *fakedriver.Host
	Host    *Host
	Gateway *Gateway

	t           testing.TB
	catalogPath string
	running     bool
}

// emptyCatalog returns the file of a new catalog. Copying it is much faster than migrating one for each test.
var emptyCatalog = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "nodetest")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "catalog.db")
	records, err := catalog.Open(context.Background(), path)
	if err != nil {
		return nil, err
	}
	if err := records.Close(); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// Start returns a node called "node", which the end of the test stops. The
// catalog has the default team. There are no warm pools or rolling snapshots,
// unless an option turns them on.
func Start(t testing.TB, options ...func(*node.Config)) *Env {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "catalog.db")
	empty, err := emptyCatalog()
	check(t, err)
	check(t, os.WriteFile(path, empty, 0o600))
	records, err := catalog.Open(t.Context(), path)
	check(t, err)
	t.Cleanup(func() { check(t, records.Close()) })
	check(t, records.EnsureTeam(t.Context(), sandbox.Team{ID: sandbox.DefaultTeam}))
	store, err := snapshot.Open(t.Context(), snapshot.Config{Dir: filepath.Join(dir, "store")})
	check(t, err)

	shared := &Env{t: t, catalogPath: path, Catalog: records, Store: &Store{Store: store}, Images: new(Images)}
	return shared.AddNode("node", options...)
}

// AddNode starts another node on a host of its own, with e's catalog, store and images.
func (e *Env) AddNode(id string, options ...func(*node.Config)) *Env {
	e.t.Helper()
	added := &Env{
		t: e.t, catalogPath: e.catalogPath, Catalog: e.Catalog, Store: e.Store, Images: e.Images,
		Driver: fakedriver.NewHost(e.t.TempDir()), Host: new(Host), Gateway: new(Gateway),
	}
	added.Config = node.Config{
		ID: id, Catalog: e.Catalog, Images: e.Images, Store: e.Store, Host: added.Host, Gateway: added.Gateway.attach,
		Links: added.Driver.Links(), Dial: added.Driver.Dial, Runtime: fakedriver.UserKernel, OpenDriver: added.Driver.Open,
		Capacity:         node.Capacity{Sandboxes: 100, Overcommit: 4},
		DefaultResources: Resources,
		Snapshots:        node.SnapshotPolicy{Retention: 24 * time.Hour, StallBudget: 0.01},
		StatusTimeout:    15 * time.Second,
		Log:              slog.New(slog.NewTextHandler(e.t.Output(), nil)),
	}
	for _, option := range options {
		option(&added.Config)
	}
	e.t.Cleanup(func() {
		added.Driver.Heal()
		added.Stop()
		added.Driver.Reboot()
	})
	added.Restart()
	return added
}

// NoSnapshotCache is an option with which every restore reads the store.
func NoSnapshotCache(c *node.Config) {
	c.Cache = cache.New(cache.NoLimit, map[string]int64{node.SnapshotCacheKind: 0})
}

// Stop closes the node, and leaves its machines running. It may be repeated.
func (e *Env) Stop() {
	e.t.Helper()
	if e.running {
		e.running = false
		check(e.t, e.Close())
	}
}

// Restart stops the node if it runs, and replaces e.Node with one that adopts its machines.
func (e *Env) Restart() {
	e.t.Helper()
	e.Stop()
	e.Config.Disk = new(budget.Disk)
	started, err := node.Start(e.t.Context(), e.Config)
	check(e.t, err)
	e.Node, e.running = started, true
}

// Launch asks for a sandbox of the default team that ends at its deadline, if
// it is given one, and recovers from faults.
func Launch() sandbox.Launch {
	return sandbox.Launch{Sandbox: sandbox.Sandbox{
		ID: sandbox.NewID("i"), Team: sandbox.DefaultTeam, TemplateName: sandbox.BaseTemplate, Image: Image, Resources: Resources,
		Lifecycle: sandbox.Lifecycle{OnTimeout: sandbox.TimeoutEnd, AutoRecover: true, RollingSnapshots: true},
	}}
}

// Record returns what the catalog has of a sandbox, which must exist.
func (e *Env) Record(id string) sandbox.Sandbox {
	e.t.Helper()
	sb, err := e.Catalog.Sandbox(e.t.Context(), id)
	check(e.t, err)
	return sb
}

// Machine returns the machine on e's host that a sandbox's record names, which must exist.
func (e *Env) Machine(id string) *fakedriver.Machine {
	e.t.Helper()
	sb := e.Record(id)
	if sb.Placement == nil || e.Driver.Machine(sb.Placement.MachineID) == nil {
		e.t.Fatalf("sandbox %s is %s, and has no machine on %s", id, sb.Phase(), e.Config.ID)
	}
	return e.Driver.Machine(sb.Placement.MachineID)
}

// BreakCatalog makes every read and write of sandboxes and snapshots fail, until repair is called.
func (e *Env) BreakCatalog() (repair func()) {
	e.t.Helper()
	e.AlterCatalog(`ALTER TABLE sandboxes RENAME TO sandboxes_away; ALTER TABLE snapshots RENAME TO snapshots_away`)
	return func() {
		e.AlterCatalog(`ALTER TABLE sandboxes_away RENAME TO sandboxes; ALTER TABLE snapshots_away RENAME TO snapshots`)
	}
}

// AlterCatalog runs SQL statements in one transaction, behind the catalog's back.
func (e *Env) AlterCatalog(statements string) {
	e.t.Helper()
	db, err := sql.Open("sqlite", "file:"+e.catalogPath+"?_pragma=busy_timeout(10000)")
	check(e.t, err)
	defer db.Close()
	_, err = db.ExecContext(context.Background(), "BEGIN IMMEDIATE; "+statements+"; COMMIT")
	check(e.t, err)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
