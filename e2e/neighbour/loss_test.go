//go:build full

package neighbour

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/template/tartest"
)

var memoryRounds = flag.Int("neighbour-memory-rounds", 1, "how many sandboxes run out of memory")

// exhaustGuestMemory starts 64 processes of 50 MB in 1 GiB: as one command's children, and as a command each.
func (a abuser) exhaustGuestMemory() {
	const hog = `python3 -c 'import time; held = b"x" * 50_000_000; time.sleep(1000)'`
	ctx := a.t.Context()
	for round := range *memoryRounds {
		id := a.create(v1.CreateSandboxRequest{Size: v1.Size{CPUs: 2, MemoryMiB: 1024}}).ID
		a.sh(id, "echo kept >note")
		wantKilled := func(exit *v1.Exit) {
			if exit.Cause != v1.CauseOutOfMemory {
				a.t.Errorf("round %d: a command ended with %+v", round, exit)
			}
		}
		result, err := a.Exec(ctx, id, v1.ExecRequest{CommandRequest: posix("for i in $(seq 64); do " + hog + " & done; wait")})
		a.check(err)
		wantKilled(&result.Exit)

		// At most 21 fit.
		ended := make(chan *v1.Exit, 64)
		var running sync.WaitGroup
		for range cap(ended) {
			running.Go(func() {
				var exit *v1.Exit
				if output, err := a.Stream(ctx, id, posix("exec "+hog)); err == nil {
					defer output.Close()
					exit, _ = output.Copy(io.Discard, io.Discard) // Those that fit end with the sandbox.
				}
				ended <- exit
			})
		}
		for range cap(ended) - 21 {
			exit := <-ended
			if exit == nil {
				a.t.Fatalf("round %d: a command was lost: %+v", round, must(client.Collect(a.Events(ctx, id))))
			}
			wantKilled(exit)
		}
		note, err := a.Files(id).ReadFile(ctx, "note")
		if sb := must(a.Sandbox(ctx, id)); err != nil || string(note) != "kept\n" || sb.Generation != 1 {
			a.t.Fatalf("round %d: the note is %q (%v), and the rewind %+v", round, note, err, sb.Rewind)
		}
		a.check(a.DeleteSandbox(ctx, id))
		running.Wait()
	}
}

func (a abuser) damagePack() {
	ctx, id := a.t.Context(), a.create(v1.CreateSandboxRequest{}).ID
	// Pages that are all alike make the same chunk in any sandbox, and bytes that don't compress can be found in a pack.
	page := make([]byte, 4096)
	must(rand.Read(page))
	content := fmt.Sprintf(`python3 -c 'import sys; sys.stdout.buffer.write(bytes.fromhex("%x") * 2048)'`, page)
	a.sh(id, content+" >file")
	snap := must(a.Checkpoint(ctx, id, v1.CheckpointRequest{}))
	// A rollback would otherwise clone the file from the sandbox's base.
	a.sh(id, "rm file")
	must(a.Checkpoint(ctx, id, v1.CheckpointRequest{}))
	a.alone(func() {
		for _, path := range must(filepath.Glob(filepath.Join(a.server.DataDir, "snapshots", "packs", "*"))) {
			if pack, err := os.ReadFile(path); err == nil && bytes.Contains(pack, page[2000:2032]) {
				a.check(os.WriteFile(path, bytes.ReplaceAll(pack, page[2000:2032], make([]byte, 32)), 0o600))
			}
		}
		if output, err := a.cli("snapshot", "verify", snap.ID); err == nil || !must(a.Snapshot(ctx, snap.ID)).Damaged {
			a.t.Fatalf("brig snapshot verify found no damage: %s", output)
		}
		a.wantError(second(a.Rollback(ctx, id, snap.ID)), v1.CodeSnapshotDamaged, "chunk")
		a.server.Restart()
		a.Close()
		a.good.Close()
	})
	if must(a.server.Client().Nodes(ctx))[0].Disk.DamagedChunks == 0 {
		a.t.Error("the restart forgot the damage")
	}
	a.check(a.good.round(ctx, content))
}

func (a abuser) deleteNewestSnapshot() {
	ctx := a.t.Context()
	id := a.create(v1.CreateSandboxRequest{}).ID
	a.sh(id, "echo secret >leak")
	leaky := must(a.Checkpoint(ctx, id, v1.CheckpointRequest{}))
	a.check(a.DeleteSnapshot(ctx, leaky.ID))
	a.wantError(second(a.Rollback(ctx, id, leaky.ID)), v1.CodeSnapshotNotFound, "")

	must(a.PauseSandbox(ctx, id, v1.PauseRequest{}))
	left := must(client.Collect(a.Snapshots(ctx, client.SnapshotFilter{Sandbox: id})))
	if len(left) != 1 {
		a.t.Fatalf("the sandbox has the snapshots %+v", left)
	}
	a.wantError(a.DeleteSnapshot(ctx, left[0].ID), v1.CodeConflict, "suspended")

	a.create(v1.CreateSandboxRequest{Name: "brief", Timeout: 0.2, Lifecycle: v1.LifecycleSettings{OnTimeout: "end"}})
	_, _ = a.Shell(ctx, "brief", "sleep 1000") // It ends with the sandbox.
	a.wantError(second(a.Shell(ctx, "brief", "true")), v1.CodeSandboxGone, "time")
}

func (a abuser) pruneDuringBuild() {
	ctx := a.t.Context()
	files := must(a.UploadArchive(ctx, bytes.NewReader(tartest.Tar(tartest.File("file", "uploaded")))))
	build := must(a.StartBuild(ctx, "pruned", v1.BuildRequest{
		Context: files.ID, Dockerfile: "FROM base\nRUN echo begun; sleep 1\nCOPY file /file\n",
	}))
	build, err := a.WaitBuild(ctx, build.ID, func(line v1.BuildLogLine) {
		if strings.HasPrefix(line.Message, "begun") {
			must(a.PruneTemplates(ctx))
		}
	})
	a.check(err)
	if build.Status != v1.BuildReady {
		a.t.Fatalf("the build failed: %+v", build.Failure)
	}
}
