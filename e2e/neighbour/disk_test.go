//go:build full

package neighbour

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/template/tartest"
	"github.com/brig-sandbox/brig/internal/testenv"
)

// export leaves once the archive has begun, by when the changed files have been read.
func (a abuser) export(id string) error {
	archive, err := a.ExportSandbox(a.t.Context(), id, client.ExportOptions{})
	if err != nil {
		return err
	}
	defer archive.Close()
	return second(io.CopyN(io.Discard, archive, 1))
}

func (a abuser) copyHoles() {
	ctx, id := a.t.Context(), a.create(v1.CreateSandboxRequest{}).ID
	a.sh(id, "mkdir /tmp/d; cd /tmp/d; truncate -s 900G big")
	a.wantError(a.export(id), v1.CodeTooLarge, "/tmp/d/big")
	a.wantError(second(a.PauseSandbox(ctx, id, v1.PauseRequest{FilesOnly: true})), v1.CodeTooLarge, "/tmp/d/big")
	laptop := a.t.TempDir()
	testenv.SmallDisk(a.t, laptop, 16<<20)
	for _, args := range [][]string{
		{"template", "build", "holes", "--sandbox", id}, {"cp", id + ":/tmp/d/big", laptop}, {"cp", id + ":/tmp/d", laptop},
	} {
		if output, err := a.cli(args...); err == nil || !strings.Contains(output, "big") || strings.Contains(output, "no space") {
			a.t.Errorf("brig %s: %v: %s", args, err, output)
		}
	}
	a.check(second(a.Checkpoint(ctx, id, v1.CheckpointRequest{})))

	// Within the limits, holes stay holes: this file is larger than either disk.
	const size = 100 << 20
	sum := a.sh(id, fmt.Sprintf("cd /tmp/d; truncate -s %d big; echo end >>big; cksum big", size))
	if output, err := a.cli("cp", id+":/tmp/d", filepath.Join(laptop, "copy")); err != nil {
		a.t.Fatalf("%v: %s", err, output)
	}
	if info := must(os.Stat(filepath.Join(laptop, "copy", "big"))); info.Size() != size+4 || info.Sys().(*syscall.Stat_t).Blocks > 1024 {
		a.t.Errorf("the copy has %d bytes in %d blocks", info.Size(), info.Sys().(*syscall.Stat_t).Blocks)
	}
	a.check(second(a.PauseSandbox(ctx, id, v1.PauseRequest{FilesOnly: true})))
	if got := a.sh(id, "cd /tmp/d; cksum big"); got != sum {
		a.t.Errorf("after a pause the file is %q, want %q", got, sum)
	}
}

func (a abuser) makeOddPaths() {
	ctx, id := a.t.Context(), a.create(v1.CreateSandboxRequest{}).ID
	name := strings.Repeat("n", 250)
	descend := func(each string) string {
		return fmt.Sprintf(`cd /tmp; python3 -c 'import os
for _ in range(20): %s; os.chdir("%s")
`, each, name)
	}
	a.sh(id, "touch /tmp/kept; echo literal | tee /tmp/.wh.kept /tmp/.wh..wh..opq; "+descend(`os.mkdir("`+name+`")`)+`print("deep", file=open("file", "w"))'`)
	changes := must(a.DiffSandbox(ctx, id, ""))
	for _, path := range []string{"/tmp/.wh.kept", "/tmp" + strings.Repeat("/"+name, 20) + "/file"} {
		if !slices.ContainsFunc(changes, func(c v1.FileChange) bool { return c.Path == path }) {
			a.t.Errorf("the diff lacks %.40s", path)
		}
	}
	a.check(a.export(id))
	a.check(second(a.PauseSandbox(ctx, id, v1.PauseRequest{FilesOnly: true})))
	got := a.sh(id, "cat /tmp/kept /tmp/.wh.kept /tmp/.wh..wh..opq; "+descend("pass")+`print(open("file").read())'`)
	if got != "literal\nliteral\ndeep" {
		a.t.Errorf("after a pause the files hold %q", got)
	}
}

// writeUntilStopped fills a new sandbox's large disk, and checks that it is stopped, with its work, for cause.
func (a abuser) writeUntilStopped(cause string, code v1.Code) (id string) {
	ctx := a.t.Context()
	id = a.create(v1.CreateSandboxRequest{Size: v1.Size{DiskMiB: 4096}}).ID
	_, err := a.Exec(ctx, id, v1.ExecRequest{CommandRequest: posix("echo kept >note; yes >fill")})
	a.wantError(err, code, "stopped as its disk grew")
	if sb := must(a.Sandbox(ctx, id)); sb.State != v1.StateFrozen || sb.StoppedFor != cause {
		a.t.Fatalf("the sandbox is %s, for %q", sb.State, sb.StoppedFor)
	}
	if events := must(client.Collect(a.Events(ctx, id))); !slices.ContainsFunc(events, func(e v1.Event) bool { return e.Type == "frozen" && e.Cause == cause }) {
		a.t.Errorf("no event says so: %+v", events)
	}
	// Room that the neighbour frees may let it write a little more. It never makes up for a quota.
	a.alone(func() {
		harness.Eventually(a.t, func() error {
			if _, err = a.ResumeSandbox(ctx, id, v1.ResumeRequest{}); err == nil && code == v1.CodeDiskFull {
				return errors.New("the sandbox is let run")
			}
			return nil
		})
	})
	a.wantError(err, code, "stopped as its disk grew")
	return id
}

// usedMiB waits for the team's running disks to show at least least MiB, in its usage and in the metrics.
func (a abuser) usedMiB(least int64) (used int64) {
	harness.Eventually(a.t, func() error {
		used = must(a.Usage(a.t.Context(), a.name)).Storage.Sandboxes >> 20
		metric := a.server.Metric(fmt.Sprintf(`brig_team_storage_bytes{part="sandboxes",team=%q}`, a.name))
		if used < least || int64(metric)>>20 < least {
			return fmt.Errorf("the usage shows %d MiB, and the metric %.0f bytes", used, metric)
		}
		return nil
	})
	return used
}

func (a abuser) passStorageQuota() {
	ctx := a.t.Context()
	must(a.server.Client().SetQuota(ctx, a.name, v1.Quota{StorageMiB: 50}))
	a.wantError(second(a.UploadArchive(ctx, bytes.NewReader(tartest.Tar(tartest.File("big", strings.Repeat("x", 60<<20)))))), v1.CodeQuotaExceeded, "50 MiB")

	id := a.writeUntilStopped("storage_quota", v1.CodeQuotaExceeded)
	a.t.Logf("a quota of 50 MiB stopped the sandbox at %d MiB", a.usedMiB(50))
	if output, err := a.cli("df"); err != nil || !strings.Contains(output, a.name) || strings.Contains(output, "good") {
		a.t.Errorf("brig df: %v: %s", err, output)
	}
	a.wantError(second(a.CreateSandbox(ctx, v1.CreateSandboxRequest{})), v1.CodeQuotaExceeded, "50 MiB")
	a.wantNeighbourServed()

	// The team can clean up by itself.
	a.check(second(a.ResumeSandbox(ctx, id, v1.ResumeRequest{Reboot: true})))
	if got := a.sh(id, "rm fill; cat note"); got != "kept" {
		a.t.Errorf("the note is %q", got)
	}
}

// overwriteSharedBlocks takes room with no file growing.
func (a abuser) overwriteSharedBlocks() {
	ctx, id := a.t.Context(), a.create(v1.CreateSandboxRequest{Size: v1.Size{DiskMiB: 256}}).ID
	a.sh(id, "yes | head -c 150M >file")
	var err error
	for i := 0; err == nil && i < 20; i++ {
		var copies []v1.Sandbox
		if copies, err = a.Fork(ctx, id, v1.ForkRequest{Count: 4}); err != nil {
			break
		}
		for _, sb := range copies {
			a.t.Cleanup(func() { _ = a.DeleteSandbox(context.Background(), sb.ID) })
		}
		for _, sb := range copies {
			if err == nil {
				_, err = a.Exec(ctx, sb.ID, v1.ExecRequest{CommandRequest: posix("yes n | head -c 150M | dd of=file bs=1M conv=notrunc")})
			}
		}
	}
	if code := v1.CodeOf(err); code != v1.CodeDiskFull && code != v1.CodeNoCapacity {
		a.t.Fatalf("the copies were stopped by %v", err)
	}
	disk := must(a.server.Client().Nodes(ctx))[0].Disk
	a.t.Logf("with %d MiB free: %v", disk.FreeBytes>>20, err)
	a.wantNeighbourServed()
}

func (a abuser) fillDisk() {
	ctx := a.t.Context()
	id := a.writeUntilStopped("disk_full", v1.CodeDiskFull)
	a.usedMiB(512)
	disk := must(a.server.Client().Nodes(ctx))[0].Disk
	a.t.Logf("the sandbox was stopped with %d MiB free, and a reserve of %d MiB", disk.FreeBytes>>20, disk.ReserveBytes>>20)
	if disk.Parts["machines"] < 512<<20 {
		a.t.Errorf("the node's disk has gone to %v", disk.Parts)
	}
	// No other door leads to the reserve.
	a.wantError(second(a.Checkpoint(ctx, id, v1.CheckpointRequest{})), v1.CodeDiskFull, "")
	a.wantError(second(a.UploadArchive(ctx, bytes.NewReader(tartest.Tar(tartest.File("big", strings.Repeat("x", 60<<20)))))), v1.CodeDiskFull, "")
	a.wantNeighbourServed()
}
