package node_test

import (
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestADeletedSnapshotIsNeverRecoveredFrom(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		checkpointWith := func(note string) sandbox.Snapshot {
			r.write(id, note)
			wait(time.Second)
			return r.checkpoint(id)
		}
		first := checkpointWith("first")
		checkpointWith("undone")
		_, err := r.Rollback(t.Context(), id, first)
		check(t, err)
		check(t, r.DeleteSnapshot(t.Context(), checkpointWith("secret")))
		equal(t, "snapshots", r.countSnapshots(id), 2)

		r.Machine(id).Kill(sandbox.CauseRuntimeDied)
		wait(time.Minute)
		r.wantNote(id, "first")
	})
}

func TestASandboxReplacesTheSnapshotThatWasDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		id := r.create()
		r.write(id, "kept")
		check(t, r.DeleteSnapshot(t.Context(), r.checkpoint(id)))
		wait(5 * time.Minute)
		r.Machine(id).Kill(sandbox.CauseRuntimeDied)
		wait(time.Minute)
		r.wantNote(id, "kept")
	}, withRolling)
}
