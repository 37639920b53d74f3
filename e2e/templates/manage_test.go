//go:build e2e

package templates

import (
	"context"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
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

	// A restart forgets what was used lately, so only the records keep the image from the prune.
	s.Restart()
	brig(t, s, "template", "prune")
	expect(t, shell(t, s, "survivor", "cat /text"), "still here")
	brig(t, s, "rm", "survivor")
	expect(t, brig(t, s, "run", "--snapshot", "before", "--", "cat", "/text").stdout, "still here")

	brig(t, s, "snapshot", "rm", "before")
	s.Restart()
	if freed := must(s.Client().PruneTemplates(t.Context())).FreedBytes; freed == 0 {
		t.Error("nothing was freed once nothing used the image")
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
