//go:build e2e

// Package volumes_test mounts volumes in real sandboxes.
package volumes_test

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

//go:embed testdata/semantics.py
var semantics string

func TestMain(m *testing.M) { harness.Main(m) }

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func wantCode(t *testing.T, err error, want v1.Code) {
	t.Helper()
	if failure, ok := errors.AsType[*v1.Error](err); !ok || failure.Code != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

// box is a sandbox that is deleted when its test ends.
type box struct {
	*client.Client
	id string
}

func adopt(t *testing.T, c *client.Client, id string) box {
	t.Cleanup(func() { _ = c.DeleteSandbox(context.Background(), id) })
	return box{c, id}
}

func create(t *testing.T, c *client.Client, request v1.CreateSandboxRequest) box {
	t.Helper()
	return adopt(t, c, must(c.CreateSandbox(t.Context(), request))(t).ID)
}

// expect runs a script, and checks that what it prints holds want.
func (b box) expect(t *testing.T, script, want string) {
	t.Helper()
	result := must(b.Exec(t.Context(), b.id, v1.ExecRequest{CommandRequest: v1.CommandRequest{
		Args: []string{"bash", "-c", script}, Timeout: v1.SecondsOf(4 * time.Minute),
	}}))(t)
	if got := result.Stdout + result.Stderr; !strings.Contains(got, want) {
		t.Errorf("%.80s: got %q, want %q in it", script, got, want)
	}
}

// holdOpen starts a process that keeps /mnt/data/log open, and copies to it what is written to /tmp/pipe.
const holdOpen = `mkfifo /tmp/pipe; setsid cat <>/tmp/pipe >>/mnt/data/log 2>/tmp/errors & until test -e /mnt/data/log; do sleep .05; done; echo started`

// appendLine writes through the file that holdOpen holds, and checks all of it.
func (b box) appendLine(t *testing.T, line, want string) {
	t.Helper()
	b.expect(t, "echo "+line+" >/tmp/pipe; until grep -q "+line+" /mnt/data/log || test -s /tmp/errors; do sleep .05; done; echo $(cat /mnt/data/log /tmp/errors).", want+".")
}

func TestMounts(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		ctx, c := t.Context(), s.Client()
		volume := must(c.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "data", QuotaMiB: 8}))(t)
		stored := filepath.Join(s.DataDir, "volumes", "*", "*"+volume.ID+"*")
		files := c.VolumeFiles("data")
		b := create(t, c, v1.CreateSandboxRequest{Volumes: []v1.VolumeMount{
			{Volume: "data", Path: "/mnt/data"}, {Volume: "data", Path: "/mnt/view", ReadOnly: true},
		}})

		t.Run("programs find a file system", func(t *testing.T) {
			b.expect(t, "cd /mnt/data && python3 - <<'END'\n"+semantics+"END", "\nOK\n")
		})

		t.Run("the API and the sandbox see each other's writes", func(t *testing.T) {
			for _, content := range []string{"the first version", "second"} {
				must(files.Write(ctx, "shared", strings.NewReader(content), 0))(t)
				b.expect(t, "echo $(cat /mnt/data/shared). && echo -n + >>/mnt/data/shared", content+".")
				if got := string(must(files.ReadFile(ctx, "shared"))(t)); got != content+"+" {
					t.Errorf("got %q", got)
				}
			}
			result := must(c.Exec(ctx, b.id, v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"cat", "shared"}, Cwd: "/mnt/view"}}))(t)
			if result.Stdout != "second+" {
				t.Errorf("a command that starts on a volume gave %+v", result)
			}
		})

		t.Run("the host enforces read-only and the quota", func(t *testing.T) {
			b.expect(t, `sudo python3 -c 'import ctypes; ctypes.CDLL(None).mount(b"", b"/mnt/view", b"", 32, None)'; sudo touch /mnt/view/new`, "Read-only file system")
			b.expect(t, "dd if=/dev/zero of=/mnt/data/big bs=1M count=9", "quota exceeded")
			_, err := files.Write(ctx, "more", strings.NewReader(strings.Repeat("x", 2<<20)), 0)
			wantCode(t, err, v1.CodeDiskFull)
			must(c.UpdateVolume(ctx, "data", v1.UpdateVolumeRequest{QuotaMiB: 16}))(t)
			b.expect(t, "dd if=/dev/zero of=/mnt/data/big bs=1M count=9 && rm /mnt/data/big && df --output=size /mnt/data", "16384")
		})

		t.Run("an open file survives a checkpoint, a pause and a fork", func(t *testing.T) {
			b.expect(t, holdOpen, "started")
			snapshot := must(c.Checkpoint(ctx, b.id, v1.CheckpointRequest{}))(t)
			b.appendLine(t, "saved", "saved")
			must(c.PauseSandbox(ctx, b.id, v1.PauseRequest{}))(t)
			b.appendLine(t, "resumed", "saved resumed")
			fork := adopt(t, c, must(c.Fork(ctx, b.id, v1.ForkRequest{}))(t)[0].ID)
			fork.appendLine(t, "forked", "saved resumed forked")
			b.expect(t, "tail -1 /mnt/view/log", "forked")

			unrelated := create(t, c, v1.CreateSandboxRequest{Snapshot: snapshot.ID})
			unrelated.expect(t, "echo files: $(ls /mnt/data) mounts: $(grep -c /mnt/ /proc/mounts)", "files: mounts: 0")
		})

		t.Run("a reboot mounts it again", func(t *testing.T) {
			must(c.PauseSandbox(ctx, b.id, v1.PauseRequest{}))(t)
			must(c.ResumeSandbox(ctx, b.id, v1.ResumeRequest{Reboot: true}))(t)
			b.expect(t, "cat /mnt/view/shared", "second+")
		})

		t.Run("a mount whose process is killed comes back", func(t *testing.T) {
			b.expect(t, "sudo kill -9 $(pgrep -fx '/.brig/brig-guest volume'); until cat /mnt/data/shared; do sleep .1; done", "second+")
		})

		wantCode(t, c.DeleteVolume(ctx, "data"), v1.CodeConflict)
		if len(must(filepath.Glob(stored))(t)) == 0 {
			t.Errorf("the volume is not at %s", stored)
		}
		if err := errors.Join(c.DeleteSandbox(ctx, b.id), c.DeleteVolume(ctx, "data")); err != nil {
			t.Error(err)
		}
		if left := must(filepath.Glob(stored))(t); len(left) > 0 {
			t.Errorf("a deleted volume left %v", left)
		}
	})
}

func TestMountOutlivesTheServerAndIsNotActivity(t *testing.T) {
	s := harness.Start(t)
	ctx, c := t.Context(), s.Client()
	must(c.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "data"}))(t)
	mounts := []v1.VolumeMount{{Volume: "data", Path: "/mnt/data"}}
	b := create(t, c, v1.CreateSandboxRequest{Volumes: mounts})
	b.expect(t, holdOpen, "started")
	b.appendLine(t, "before", "before")
	used := must(c.Volume(ctx, "data"))(t).UsedBytes
	s.Kill()
	s.Restart()
	b.appendLine(t, "after", "before after")
	if now := must(c.Volume(ctx, "data"))(t).UsedBytes; now != used || used == 0 {
		t.Errorf("the volume used %d bytes, and after a restart %d", used, now)
	}

	idle := create(t, c, v1.CreateSandboxRequest{Volumes: mounts, Lifecycle: v1.LifecycleSettings{IdleTimeout: new(v1.SecondsOf(time.Second))}})
	for deadline := time.Now().Add(time.Minute); must(c.Sandbox(ctx, idle.id))(t).State == "running"; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a sandbox with a volume never became idle")
		}
	}
}

func TestBadMountsAreRefused(t *testing.T) {
	ctx, c := t.Context(), harness.Shared(t).Client()
	must(c.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "refused"}))(t)
	for _, paths := range [][]string{{"relative"}, {"/"}, {"/mnt/../proc/x"}, {"/a", "/a/b"}, {"/a", "/a/"}, {"/etc/passwd/below"}} {
		var request v1.CreateSandboxRequest
		for _, path := range paths {
			request.Volumes = append(request.Volumes, v1.VolumeMount{Volume: "refused", Path: path})
		}
		_, err := c.CreateSandbox(ctx, request)
		wantCode(t, err, v1.CodeInvalid)
	}
	if err := c.DeleteVolume(ctx, "refused"); err != nil {
		t.Error(err)
	}
}

func TestCLI(t *testing.T) {
	s := harness.Shared(t)
	source := t.TempDir()
	if err := errors.Join(os.Mkdir(source+"/sub", 0o755), os.WriteFile(source+"/sub/run", []byte("#!/bin/sh\necho ran"), 0o755)); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ args, want string }{
		{"volume create tools --quota 5M", "vol"},
		{"volume put tools " + source + " /copied", ""},
		{"run --volume tools:/opt/tools:ro -- /opt/tools/copied/sub/run", "ran"},
		{"volume ls tools /copied/sub", "0755"},
		{"volume cat tools copied/sub/run", "echo ran"},
		{"volume resize tools 7M --json", `"quota_mib":7,"used_bytes":16384`},
		{"volume unlink tools copied", ""},
		{"volume ls --json", `"used_bytes":0`},
		{"volume rm tools", ""},
	} {
		if out, err := s.CLI(strings.Fields(step.args)...).CombinedOutput(); err != nil || !strings.Contains(string(out), step.want) {
			t.Fatalf("brig %s: %v\n%s", step.args, err, out)
		}
	}
}

func TestASnapshotHasTheVolumeAsItWas(t *testing.T) {
	s, ctx := harness.Shared(t), t.Context()
	c := s.Client()
	mounting := func(volume string) box {
		return create(t, c, v1.CreateSandboxRequest{Volumes: []v1.VolumeMount{{Volume: volume, Path: "/mnt/data"}}})
	}
	const describe = `cd /mnt/data; (find . -printf '%p %y %m %U %l %T@\n'; find . -type f -exec cksum {} +) | LC_ALL=C sort | cksum`
	must(c.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "original", QuotaMiB: 20}))(t)
	b := mounting("original")
	before := must(b.Shell(ctx, b.id, `set -e; cd /mnt/data; mkdir -p d/empty; seq 9999 >d/numbers; touch -d 2001-01-01 d none; ln -s /etc/passwd link
		echo bytes >$'\xff'; truncate -s 9M holes; echo end >>holes; chmod 751 d; sudo chown 7 holes; `+describe))(t)
	if before.ExitCode != 0 {
		t.Fatal(before.Stderr)
	}
	brig := func(args ...string) string { return strings.TrimSpace(string(must(s.CLI(args...).Output())(t))) }
	snapshot := brig("volume", "snapshot", "create", "original")
	b.expect(t, "rm -r /mnt/data/d && echo removed", "removed")

	brig("volume", "create", "copy", "--snapshot", snapshot)
	mounting("copy").expect(t, describe, before.Stdout)
	brig("volume", "snapshot", "rm", snapshot)
	if listed := brig("volume", "snapshot", "ls", "original"); strings.Contains(listed, snapshot) {
		t.Errorf("the deleted snapshot is listed:\n%s", listed)
	}
}

func TestRangeOfAFile(t *testing.T) {
	ctx, c := t.Context(), harness.Shared(t).Client()
	volume := must(c.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "ranges"}))(t)
	defer func() { _ = c.DeleteVolume(ctx, volume.ID) }()
	files := c.VolumeFiles(volume.ID)
	must(files.Write(ctx, "digits", strings.NewReader("0123456789"), 0))(t)
	part := must(files.OpenRange(ctx, "digits", 2, 3))(t)
	defer part.Close()
	if got := string(must(io.ReadAll(part))(t)); got != "234" {
		t.Errorf("got %q", got)
	}
	_, err := files.OpenRange(ctx, "digits", 10, 0)
	wantCode(t, err, v1.CodeOutOfRange)
}
