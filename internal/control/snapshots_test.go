package control_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/archive"
)

func (f *fixture) checkpoints(ref string) int {
	q := sandbox.SnapshotQuery{SandboxID: ref, Kinds: []sandbox.SnapshotKind{sandbox.SnapshotCheckpoint}}
	return len(must(f.Snapshots(f.ctx, f.us, q)).Items)
}

func TestASandboxRollsBackOnlyToItsOwnSnapshots(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		sb, other := f.create(control.CreateRequest{Name: "work"}), f.create(control.CreateRequest{})
		must(f.Checkpoint(f.ctx, f.us, "work", sandbox.Checkpoint{Name: "clean"}))
		wantCode(t, errorOf(f.Checkpoint(f.ctx, f.us, other.ID, sandbox.Checkpoint{Name: "clean"})), sandbox.CodeAlreadyExists)
		wantInvalid(t, errorOf(f.Checkpoint(f.ctx, f.us, other.ID, sandbox.Checkpoint{Name: "a/b"})), "snapshot name")
		f.write(sb.ID, "/mess", "x")
		wantInvalid(t, errorOf(f.Rollback(f.ctx, f.us, other.ID, "clean")), "another sandbox")
		wantCode(t, errorOf(f.Rollback(f.ctx, f.us, sb.ID, "missing")), sandbox.CodeSnapshotNotFound)
		same(t, must(f.Rollback(f.ctx, f.us, "work", "clean")).Generation, sb.Generation+1)
		same(t, f.hasFile(sb.ID, "/mess"), false)
	})
}

func TestAReplacedCheckpointStaysUntilTheNewOneIsStored(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		sb := f.create(control.CreateRequest{Name: "work"})
		old := must(f.ReplaceCheckpoint(f.ctx, f.us, sb.ID, "latest", false))
		f.write(sb.ID, "/new", "x")
		f.Node.Store.Fail(io.ErrClosedPipe, nodetest.Put)
		if _, err := f.ReplaceCheckpoint(f.ctx, f.us, sb.ID, "latest", false); err == nil {
			t.Error("a checkpoint succeeded while the store was down")
		}
		same(t, must(f.Snapshot(f.ctx, f.us, "latest")).ID, old.ID)
		f.Node.Store.Heal()
		newer := must(f.ReplaceCheckpoint(f.ctx, f.us, sb.ID, "latest", false))
		same(t, must(f.Snapshot(f.ctx, f.us, "latest")).ID, newer.ID)
		same(t, f.checkpoints("work"), 1)

		check(f.Delete(f.ctx, f.us, sb.ID))
		same(t, f.checkpoints(sb.ID), 1)
		check(f.DeleteSnapshot(f.ctx, f.us, "latest"))
		same(t, f.checkpoints(sb.ID), 0)
	})
}

func TestWhatCopiesInherit(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		closed := sandbox.Network{Egress: sandbox.Egress{Default: sandbox.Deny}}
		parent := f.create(control.CreateRequest{Name: "work", Env: labels{"A": "1", "B": "1"}, Labels: labels{"a": "1"}, Network: closed})
		f.write(parent.ID, "/note", "x")
		for cause, fork := range map[string]sandbox.Fork{"1 to 100": {Count: 101}, "label": {Labels: labels{"": ""}}, "timeout": {Timeout: -1}} {
			wantInvalid(t, errorOf(f.Fork(f.ctx, f.us, parent.ID, fork)), cause)
		}
		forks := must(f.Fork(f.ctx, f.us, parent.ID, sandbox.Fork{Count: 2, Labels: labels{"b": "2"}}))
		same(t, len(forks), 2)
		for _, fork := range forks {
			sb := must(fork.Sandbox, fork.Err)
			same(t, []any{sb.Name, sb.ParentID, sb.Labels, sb.Env, sb.Network}, []any{"", parent.ID, labels{"a": "1", "b": "2"}, parent.Env, closed})
			same(t, f.hasFile(sb.ID, "/note"), true)
		}

		must(f.Checkpoint(f.ctx, f.us, parent.ID, sandbox.Checkpoint{Name: "saved"}))
		sb := f.create(control.CreateRequest{Snapshot: "saved", Env: labels{"B": "2"}, InheritEgress: true})
		same(t, []any{sb.ParentID, sb.Env, sb.Network}, []any{parent.ID, labels{"A": "1", "B": "2"}, closed})
		same(t, f.hasFile(sb.ID, "/note"), true)
		open := sandbox.Network{Egress: sandbox.Egress{Default: sandbox.Allow}}
		same(t, f.create(control.CreateRequest{Snapshot: "saved", InheritEgress: true, Network: open}).Network, open)
		same(t, f.create(control.CreateRequest{Snapshot: "saved"}).Network, sandbox.Network{})
	})
}

func TestADiffWakesNothingAndLeavesNoSnapshot(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		id := f.create(control.CreateRequest{}).ID
		f.write(id, "/old", "x")
		must(f.Checkpoint(f.ctx, f.us, id, sandbox.Checkpoint{Name: "before"}))
		f.write(id, "/new", "x")
		wantDiff := func(phase sandbox.Phase) {
			t.Helper()
			changes := must(f.Diff(f.ctx, f.us, "before", control.Source{Sandbox: id}, layer.Filter{}))
			if len(changes) != 1 || changes[0].Path != "/new" {
				t.Errorf("the diff of a %s sandbox is %+v", phase, changes)
			}
			same(t, f.Node.Record(id).Phase(), phase)
			same(t, f.checkpoints(id), 1)
		}
		wantDiff(sandbox.PhaseRunning)
		f.pause(id, sandbox.Pause{Freeze: true})
		wantDiff(sandbox.PhaseFrozen)
		f.pause(id, sandbox.Pause{})
		wantDiff(sandbox.PhaseSuspended)
	})
}

func TestAnExportCanBeImportedByAnotherTeam(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		theirs, _, err := f.Create(f.ctx, f.them, control.CreateRequest{Env: labels{"A": "1"}})
		check(err)
		var exported bytes.Buffer
		check(f.Export(f.ctx, f.them, control.Source{Sandbox: theirs.ID}, false, func() io.Writer { return &exported }))
		must(f.Import(f.ctx, f.us, bytes.NewReader(exported.Bytes()), "gift", false))
		wantCode(t, errorOf(f.Import(f.ctx, f.us, &exported, "gift", false)), sandbox.CodeAlreadyExists)
		same(t, f.create(control.CreateRequest{Snapshot: "gift"}).Env, theirs.Env)
	})
}

func TestImpossibleArchivesAreRefused(t *testing.T) {
	size := nodetest.Resources
	for cause, header := range map[string]archive.Header{
		"impossible name": {Resources: size, Template: "a\nb"},
		"0 CPUs":          {},
		"A=":              {Resources: size, Env: labels{"A=": ""}},
		"B=":              {Resources: size, Config: sandbox.ImageConfig{Env: labels{"B=": ""}}},
	} {
		wantInvalid(t, control.CheckArchive(header), cause)
	}
	size.MemoryMiB = 1 << 30
	same(t, control.CheckArchive(archive.Header{Resources: size}), nil)
}
