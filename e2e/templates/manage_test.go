//go:build e2e

package templates

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

func version(t *testing.T, s *harness.Server, ref, text string) (digestRef string) {
	dir := writeFiles(t.TempDir(), map[string]string{"Dockerfile": "COPY text /", "text": text})
	return strings.TrimSpace(brig(t, s, "template", "build", ref, dir, "--image", busyboxRef).stdout)
}

func TestTagsAndDigests(t *testing.T) {
	s := harness.Shared(t)
	first := version(t, s, "Tagged:v1", "one")
	if _, err := s.Client().CreateSandbox(t.Context(), v1.CreateSandboxRequest{Template: "tagged"}); coded(err) != `template_not_found: template "tagged" has no tag "default"` {
		t.Errorf("with no default tag: %v", err)
	}
	version(t, s, "tagged", "two")
	expect(t, run(t, s, "tagged", "cat /text")+run(t, s, "tagged:v1", "cat /text"), "twoone")

	brig(t, s, "template", "tag", first, "default")
	brig(t, s, "template", "rm", "tagged:v1")
	tags := must(s.Client().Template(t.Context(), "tagged")).Tags
	if len(tags) != 1 || "tagged@"+tags[0].Digest != first {
		t.Errorf("the tags are %+v", tags)
	}
	expect(t, run(t, s, first, "cat /text"), "one")

	for name, want := range map[string]v1.Code{"base": v1.CodeForbidden, "a b": v1.CodeInvalid, "ok:-tag": v1.CodeInvalid} {
		if _, err := s.Client().StartBuild(t.Context(), name, v1.BuildRequest{}); v1.CodeOf(err) != want {
			t.Errorf("building %q: %v", name, err)
		}
	}
}

func TestSandboxesOutliveTheirTemplate(t *testing.T) {
	s := harness.Start(t, serverFlags...)
	version(t, s, "doomed", "still here")
	brig(t, s, "create", "--template", "doomed", "--name", "survivor")
	brig(t, s, "checkpoint", "survivor", "before")
	brig(t, s, "pause", "survivor")
	brig(t, s, "template", "rm", "doomed")

	brig(t, s, "template", "prune")
	expect(t, shell(t, s, "survivor", "cat /text"), "still here")
	brig(t, s, "rm", "survivor")
	expect(t, brig(t, s, "run", "--snapshot", "before", "--", "cat", "/text").stdout, "still here")

	brig(t, s, "snapshot", "rm", "before")
	if freed := must(s.Client().PruneTemplates(t.Context())).FreedBytes; freed == 0 {
		t.Error("nothing was freed once nothing used the image")
	}
}

func TestImagesShareTheirLayersAndOutliveTheCache(t *testing.T) {
	s := harness.Start(t, serverFlags...)
	roots := filepath.Join(s.DataDir, "pool", "roots")
	snapshots := func() int {
		return len(must(filepath.Glob(filepath.Join(s.DataDir, "pool/gvisor/snapshots/templates/*/snapshot.json"))))
	}
	version(t, s, "one", "1")
	first := reflink.Measure(roots).Bytes()
	version(t, s, "two", "2")
	if added := reflink.Measure(roots).Bytes() - first; added > first/4 {
		t.Errorf("one image's root takes %d bytes, and another adds %d", first, added)
	}
	if two := must(s.Client().Template(t.Context(), "two")); two.OwnBytes == 0 || two.OwnBytes > 64<<10 || two.SharedBytes < 1<<20 {
		t.Errorf("the second has %d bytes of its own, and shares %d", two.OwnBytes, two.SharedBytes)
	}
	brig(t, s, "create", "--template", "one", "--name", "sleeper")
	brig(t, s, "pause", "sleeper")
	if expect(t, run(t, s, "two", "cat /text"), "2"); snapshots() != 0 {
		t.Error("an image that was used once has a snapshot")
	}
	if expect(t, run(t, s, "two", "cat /text"), "2"); snapshots() != 1 {
		t.Error("an image that was used twice has no snapshot")
	}

	s.Stop()
	s.Flags = append(slices.Clone(serverFlags), "--cache-size=1MiB")
	// The server that has stopped has unmounted the pool.
	pool := diskpool.In(s.DataDir)
	check(pool.Open(t.Context(), 0))
	for _, entry := range must(filepath.Glob(filepath.Join(roots, "*"))) {
		check(os.Chtimes(entry, time.Time{}, time.Now().Add(-time.Hour)))
	}
	s.Restart()
	harness.Eventually(t, func() error {
		if left := must(os.ReadDir(roots)); len(left) > 0 {
			return fmt.Errorf("the cache still has %v", left)
		}
		return nil
	})
	if expect(t, shell(t, s, "sleeper", "cat /text"), "1"); must(s.Client().Sandbox(t.Context(), "sleeper")).Generation != 1 {
		t.Error("the sandbox lost its memory with its root")
	}

	brig(t, s, "template", "rm", "two")
	if brig(t, s, "template", "prune"); snapshots() != 0 {
		t.Error("a pruned image still has a snapshot")
	}
}

// startEndlessBuild returns once the build's log has shown that its command runs.
func startEndlessBuild(t *testing.T, s *harness.Server) string {
	dir := writeFiles(t.TempDir(), map[string]string{"Dockerfile": "RUN echo under way; sleep 1000"})
	id := strings.TrimSpace(brig(t, s, "template", "build", "endless", dir, "--image", busyboxRef, "--detach").stdout)
	ctx, seen := context.WithCancel(t.Context())
	defer seen()
	_, err := s.Client().WaitBuild(ctx, id, func(line v1.BuildLogLine) {
		if line.Message == "under way" {
			seen()
		}
	})
	if ctx.Err() == nil {
		t.Fatalf("the build ended: %v", err)
	}
	return id
}

func TestBuildsEndWhenCancelledOrOrphaned(t *testing.T) {
	s := harness.Start(t, serverFlags...)
	expect(t, brig(t, s, "template", "cancel", startEndlessBuild(t, s)).stdout, "cancelled\n")

	orphan := startEndlessBuild(t, s)
	s.Kill()
	s.Restart()
	_, err := s.Client().WaitBuild(t.Context(), orphan, nil)
	expect(t, coded(err), "unavailable: the server stopped during the build")

	startEndlessBuild(t, s)
	brig(t, s, "template", "rm", "endless")
	if _, err := client.Collect(s.Client().Builds(t.Context(), "endless")); v1.CodeOf(err) != v1.CodeTemplateNotFound {
		t.Errorf("after the delete: %v", err)
	}
}
