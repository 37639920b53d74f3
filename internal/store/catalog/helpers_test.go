package catalog

import (
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The teams of every test's catalog.
const (
	ours   = "ours"
	theirs = "theirs"
)

var dawn = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func at(second int) time.Time { return dawn.Add(time.Duration(second) * time.Second) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func failure[T any](_ T, err error) error { return err }

func wantCode(t *testing.T, err error, code sandbox.Code) {
	t.Helper()
	if sandbox.CodeOf(err) != code {
		t.Errorf("got %v (%s), want %q", err, sandbox.CodeOf(err), code)
	}
}

// same compares values as they would be stored.
func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if record(got) != record(want) {
		t.Errorf("got %.500s, want %.500s", record(got), record(want))
	}
}

func wantList[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func set(names ...string) map[string]bool {
	all := map[string]bool{}
	for _, name := range names {
		all[name] = true
	}
	return all
}

func openSQLite(t *testing.T) *Catalog {
	c := must(Open(t.Context(), filepath.Join(t.TempDir(), "catalog.db")))
	t.Cleanup(func() { check(c.Close()) })
	return c
}

func withTeams(t *testing.T, c *Catalog) *Catalog {
	check(c.EnsureTeam(t.Context(), sandbox.Team{ID: ours}))
	check(c.EnsureTeam(t.Context(), sandbox.Team{ID: theirs}))
	return c
}

// engines opens an empty catalog on each database. The build tag full adds PostgreSQL.
var engines = map[string]func(*testing.T) *Catalog{"sqlite": openSQLite}

func onBoth(t *testing.T, test func(*testing.T, *Catalog)) {
	t.Parallel()
	for name, open := range engines {
		t.Run(name, func(t *testing.T) { test(t, withTeams(t, open(t))) })
	}
}

// together starts calls at the same moment, and returns their errors.
func together(calls ...func() error) []error {
	errs, start := make([]error, len(calls)), make(chan struct{})
	var group sync.WaitGroup
	for i, call := range calls {
		group.Go(func() {
			<-start
			errs[i] = call()
		})
	}
	close(start)
	group.Wait()
	return errs
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// box returns a running sandbox of ours.
func box(id string, edits ...func(*sandbox.Sandbox)) sandbox.Sandbox {
	sb := sandbox.Sandbox{
		ID: id, Team: ours, TemplateID: "template", Image: "image", Resources: sandbox.Resources{CPUs: 2, MemoryMiB: 1024},
		State: sandbox.Running, Generation: 1, Epoch: 1, Node: "node", Placement: &sandbox.Placement{Root: "root"}, CreatedAt: dawn, StateSince: dawn,
	}
	for _, edit := range edits {
		edit(&sb)
	}
	return sb
}

func insert(t *testing.T, c *Catalog, id string, edits ...func(*sandbox.Sandbox)) sandbox.Sandbox {
	sb := box(id, edits...)
	check(c.InsertSandbox(t.Context(), sb, happened(sandbox.EventCreated)))
	return sb
}

func suspend(sb *sandbox.Sandbox)   { sb.State, sb.Placement = sandbox.Suspended, nil }
func resume(sb *sandbox.Sandbox)    { sb.State, sb.Placement = sandbox.Running, &sandbox.Placement{} }
func end(sb *sandbox.Sandbox)       { sb.End(sandbox.Ending{Cause: sandbox.CauseTimeout}, dawn) }
func nextEpoch(sb *sandbox.Sandbox) { sb.Epoch++ }
func unchanged(*sandbox.Sandbox)    {}

func happened(kind sandbox.EventType) Change {
	return Change{Events: []sandbox.Event{{At: dawn, Type: kind}}}
}

func snap(id, sandboxID string, kind sandbox.SnapshotKind, name string) sandbox.Snapshot {
	return sandbox.Snapshot{
		ID: id, Team: ours, SandboxID: sandboxID, Kind: kind, Name: name, CreatedAt: dawn,
		Object: "object-" + id, Image: "image-" + id, Root: "root-" + id, Stamp: sandbox.Stamp{Build: "build-" + id}, SizeBytes: 1 << 20,
	}
}

func volume(id, name string) sandbox.Volume {
	return sandbox.Volume{ID: id, Team: ours, Name: name, Node: "node", QuotaMiB: 100, CreatedAt: dawn}
}

func mounting(v sandbox.Volume) func(*sandbox.Sandbox) {
	return func(sb *sandbox.Sandbox) { sb.Volumes = []sandbox.VolumeMount{{VolumeID: v.ID, Name: v.Name}} }
}

func secret(id, name string) SealedSecret {
	return SealedSecret{sandbox.Secret{ID: id, Team: ours, Name: name, CreatedAt: dawn}, []byte{0, 0xff}}
}

func lease(id string) sandbox.Lease {
	return sandbox.Lease{ID: id, Team: ours, TTL: time.Minute, ExpiresAt: at(60)}
}

func setQuota(t *testing.T, c *Catalog, quota sandbox.Quota) {
	must(c.UpdateTeam(t.Context(), ours, func(team *sandbox.Team) { team.Quota = quota }))
}
