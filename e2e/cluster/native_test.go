//go:build cluster

package cluster

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/network/egress"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/store/filestore"
)

func shell(t *testing.T, c *client.Client, id, line string) string {
	t.Helper()
	result, err := c.Shell(t.Context(), id, line)
	if err != nil || result.ExitCode != 0 {
		t.Fatalf("%s: %+v, %v", line, result, err)
	}
	return strings.TrimSpace(result.Stdout)
}

func create(t *testing.T, c *client.Client, req v1.CreateSandboxRequest) *v1.Sandbox {
	t.Helper()
	sb, err := c.CreateSandbox(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.DeleteSandbox(context.Background(), sb.ID) })
	return sb
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// testNative covers the calls that E2B's clients don't make, and what two replicas must agree on.
func (l *lab) testNative(t *testing.T) {
	one, two := l.hosts["control-1"].Client(), l.hosts["control-2"].Client()
	ctx := t.Context()

	run(t, "a template built on one node runs on all", func(t *testing.T) {
		var files bytes.Buffer
		archive := tar.NewWriter(&files)
		must(0, archive.AddFS(fstest.MapFS{
			"busybox": {Data: must(os.ReadFile(must(exec.LookPath("busybox")))), Mode: 0o755},
		}))
		must(0, archive.Close())
		upload := must(one.UploadArchive(ctx, &files))
		build := must(two.StartBuild(ctx, "tiny", v1.BuildRequest{Context: upload.ID, Dockerfile: `FROM scratch
COPY busybox /bin/busybox
RUN ["/bin/busybox", "--install", "-s", "/bin"]
RUN echo built >/note`}))
		must(one.WaitBuild(ctx, build.ID, func(v1.BuildLogLine) {}))
		must(one.SetPools(ctx, "tiny", []v1.WarmPool{{Min: 1, Max: 1}}))
		harness.Eventually(t, func() error {
			for _, node := range must(one.Nodes(ctx)) {
				if !slices.ContainsFunc(node.Pools, func(p v1.NodePool) bool { return p.Image == must(one.Build(ctx, build.ID)).Digest && p.Ready == 1 }) {
					return fmt.Errorf("%s has the pools %+v", node.ID, node.Pools)
				}
			}
			return nil
		})
		equal(t, "the built file", shell(t, two, create(t, one, v1.CreateSandboxRequest{Template: "tiny"}).ID, "cat /note"), "built")
		must(one.SetPools(ctx, "tiny", nil))
		must(one.PruneTemplates(ctx))
	})

	run(t, "a build is cancelled through the other replica", func(t *testing.T) {
		build := must(one.StartBuild(ctx, "slow", v1.BuildRequest{From: v1.BuildSource{Template: "tiny"}, Dockerfile: "FROM tiny\nRUN sleep 600"}))
		equal(t, "the status", string(must(two.CancelBuild(ctx, build.ID)).Status), "cancelled")
	})

	run(t, "diff, export, import and rollback", func(t *testing.T) {
		sb := create(t, one, v1.CreateSandboxRequest{Template: "tiny"})
		shell(t, one, sb.ID, "echo first >/file")
		snap := must(two.Checkpoint(ctx, sb.ID, v1.CheckpointRequest{}))
		equal(t, "safe off its host", snap.OffHost, true)
		shell(t, two, sb.ID, "echo second >/file")
		for _, changes := range [][]v1.FileChange{must(one.DiffSandbox(ctx, sb.ID, snap.ID)), must(one.DiffSnapshot(ctx, snap.ID, ""))} {
			equal(t, "the diff has /file", slices.ContainsFunc(changes, func(c v1.FileChange) bool { return c.Path == "/file" }), true)
		}
		patch := must(two.Patch(ctx, client.DiffOptions{Sandbox: sb.ID, From: snap.ID, Paths: []string{"/file"}}, ""))
		defer patch.Close()
		equal(t, "the patch", string(must(io.ReadAll(patch))), "diff --git a/file b/file\n--- a/file\n+++ b/file\n@@ -1,1 +1,1 @@\n-first\n+second\n")
		l.wantOnlyLayersShared(t, snap.ID)
		exported := must(one.ExportSandbox(ctx, sb.ID, client.ExportOptions{}))
		defer exported.Close()
		imported := must(two.Import(ctx, exported, client.ImportOptions{}))
		equal(t, "the imported file", shell(t, one, create(t, one, v1.CreateSandboxRequest{Snapshot: imported.ID}).ID, "cat /file"), "second")
		_, err := two.Import(ctx, strings.NewReader("not an archive"), client.ImportOptions{})
		equal(t, "a bad archive", v1.CodeOf(err), v1.CodeInvalid)
		must(two.Rollback(ctx, sb.ID, snap.ID))
		equal(t, "the file after a rollback", shell(t, one, sb.ID, "cat /file"), "first")
	})

	run(t, "a range of a volume's file", func(t *testing.T) {
		files := one.VolumeFiles(must(two.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "ranges", QuotaMiB: 1})).ID)
		must(files.Write(ctx, "/digits", strings.NewReader("0123456789"), 0o644))
		equal(t, "the range", string(must(io.ReadAll(must(files.OpenRange(ctx, "/digits", 3, 4))))), "3456")
		_, err := files.Write(ctx, "/large", bytes.NewReader(make([]byte, 2<<20)), 0o644)
		equal(t, "past the quota", v1.CodeOf(err), v1.CodeDiskFull)
		must(two.UpdateVolume(ctx, "ranges", v1.UpdateVolumeRequest{QuotaMiB: 4}))
		must(files.Write(ctx, "/large", bytes.NewReader(make([]byte, 2<<20)), 0o644))
		equal(t, "its use counts", must(two.Volume(ctx, "ranges")).UsedBytes > 2<<20, true)
		must(0, two.DeleteVolume(ctx, "ranges"))
	})

	run(t, "both replicas get or create one name at once", func(t *testing.T) {
		ids := make([]string, 6)
		var racing sync.WaitGroup
		for i := range ids {
			racing.Go(func() {
				sb, err := []*client.Client{one, two}[i%2].GetOrCreateSandbox(ctx, "shared", v1.CreateSandboxRequest{Template: "tiny"})
				if err != nil {
					t.Error(err)
					return
				}
				ids[i] = sb.ID
			})
		}
		racing.Wait()
		equal(t, "sandboxes", len(slices.Compact(ids)), 1)
		must(0, one.DeleteSandbox(ctx, "shared"))
	})

	run(t, "a key is revoked for both at once", func(t *testing.T) {
		key := must(one.CreateKey(ctx, v1.CreateKeyRequest{}))
		holder := must(client.New(l.hosts["control-2"].URL, key.Secret))
		must(holder.Identity(ctx))
		must(0, one.RevokeKey(ctx, key.ID))
		_, err := holder.Identity(ctx)
		equal(t, "after the revocation", v1.CodeOf(err), v1.CodeUnauthenticated)
	})

	run(t, "what no node can give is refused", func(t *testing.T) {
		_, err := one.CreateSandbox(ctx, v1.CreateSandboxRequest{RequireVM: true})
		equal(t, "a virtual machine", v1.CodeOf(err), v1.CodeUnsupported)
		equal(t, "nodes at work", l.hosts["control-2"].Metric("brig_cluster_nodes"), 3)
	})
}

// testRefusals starts a stopped node with settings that would lose data.
func (l *lab) testRefusals(t *testing.T) {
	h := l.hosts["node-c"]
	h.Stop()
	defer harness.Eventually(t, l.whole)
	defer h.Restart()
	otherAuthority := t.TempDir()
	must(egress.OpenAuthority(otherAuthority))
	for want, flags := range map[string][]string{
		"belongs to the node node-c":    {"--catalog", l.postgres.NewDatabase()},
		"and this is node-z":            {"--node-name", "node-z"},
		"is a single host's":            {"--data-dir", l.keys.DataDir},
		"--secrets-key is not the one":  {"--secrets-key", writeFile(t, "key", []byte(strings.Repeat("0", 64)))},
		"--egress-authority is not the": {"--egress-authority", filepath.Join(otherAuthority, "authority.pem")},
		"for brig-control":              {"--role", "both"},
		"must be given in a cluster":    {"--snapshot-store", ""},
	} {
		cmd := h.CLI(slices.Concat([]string{"serve", "--runtime", "gvisor"}, h.Flags, flags)...)
		cmd.Env = append(cmd.Env, h.Env...)
		if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("with %q: %v\n%s", flags, err, output)
		}
	}
}

// wantOnlyLayersShared checks that other nodes get a snapshot's root as a recipe, and so fetch only the layers that they lack.
func (l *lab) wantOnlyLayersShared(t *testing.T, snapshotID string) {
	records := must(catalog.OpenPostgres(t.Context(), l.catalog))
	defer records.Close()
	root := must(records.Snapshot(t.Context(), sandbox.DefaultTeam, snapshotID)).Root
	for kind, want := range map[filestore.Kind]bool{filestore.Recipe: true, filestore.Root: false} {
		equal(t, string(kind)+" is shared", must(records.SharedFile(t.Context(), string(kind)+root, time.Now())) != "", want)
	}
}
