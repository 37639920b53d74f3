//go:build e2e

package volumes_test

import (
	_ "embed"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

//go:embed testdata/mapped.py
var mapped string

func TestMappedFiles(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		ctx, c := t.Context(), s.Client()
		must(c.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "mapped", QuotaMiB: 64}))(t)
		request := v1.CreateSandboxRequest{Volumes: []v1.VolumeMount{{Volume: "mapped", Path: "/mnt/data"}}}
		first, second := s.Create(t, request), s.Create(t, request)

		first.Expect(t, "cd /mnt/data; python3 - 2>&1 <<'END' | tail -n 30 | grep -vE '^(\\.*|-*|Ran .*)$'\n"+mapped+"END", "OK")
		first.Run(t, `cd /mnt/data; git init -q repo; cd repo; seq 5000 >numbers; git add .
			git -c user.name=a -c user.email=a@site.test commit -qm first; git gc -q; cp /usr/bin/wc ..`)
		second.Expect(t, `cd /mnt/data/repo; git fsck; git show HEAD:numbers | ../wc -l
			python3 -c 'import sqlite3; print(*sqlite3.connect("../wal.db").execute("select count(*) from rows").fetchone())'`, "5000\n40")

		// What a mapping has changed goes through a snapshot, and reaches the host when its process ends.
		first.Run(t, `mkfifo /tmp/go; python3 -c '
import mmap, os
with open("/mnt/data/held", "w+b") as f:
    f.truncate(1 << 20)
    pages = mmap.mmap(f.fileno(), 0)
pages[:6] = b"before"
if os.fork() == 0:
    os.closerange(1, 3)
    open("/tmp/go").read()
    pages[-5:] = b"after"'`)
		must(c.PauseSandbox(ctx, first.ID, v1.PauseRequest{}))(t)
		first.Run(t, `echo >/tmp/go`)
		second.Expect(t, `until grep -qa after /mnt/data/held; do sleep .05; done; tr -d '\0' </mnt/data/held`, "beforeafter")
	})
}

func TestSnapshotsInterruptNoFault(t *testing.T) {
	s := harness.Shared(t)
	ctx, c := t.Context(), s.Client()
	must(c.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "faults", QuotaMiB: 64}))(t)
	sb := s.Create(t, v1.CreateSandboxRequest{Volumes: []v1.VolumeMount{{Volume: "faults", Path: "/mnt/data"}}})
	sb.Run(t, `head -c 4M /dev/urandom | tee /tmp/same >/mnt/data/file`)
	reader := must(c.StartCommand(ctx, sb.ID, v1.CommandRequest{Args: []string{"python3", "-c", `
import mmap, os
want, pipe = open("/tmp/same", "rb").read(), open("/tmp/copy", "wb", buffering=0)
while not os.path.exists("/tmp/stop"):
    for read in (bytes, lambda pages: pipe.seek(0) or pipe.write(pages) and want):
        with open("/mnt/data/file", "rb") as f, mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ) as pages:
            assert read(pages) == want
    open("/tmp/began", "w").close()`}}))(t)
	sb.Run(t, `until test -e /tmp/began; do sleep .05; done`)
	for range 8 {
		must(c.Checkpoint(ctx, sb.ID, v1.CheckpointRequest{}))(t)
	}
	sb.Run(t, `touch /tmp/stop`)
	if exit := must(must(c.Attach(ctx, sb.ID, reader.ID, v1.Cursor{}))(t).Copy(t.Output(), t.Output()))(t); exit.ExitCode != 0 {
		t.Errorf("the reader ended with %+v", exit)
	}
}
