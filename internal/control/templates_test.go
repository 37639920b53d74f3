package control_test

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

var fromScratch = sandbox.BuildSpec{Dockerfile: "FROM scratch"}

func emptyTar() io.Reader { return bytes.NewReader(make([]byte, 1024)) }

// build makes a version of one of our templates.
func (f *fixture) build(ref, dockerfile string) sandbox.Build {
	f.t.Helper()
	started := must(f.Build(f.ctx, f.us, control.BuildRequest{Template: ref}, sandbox.BuildSpec{Dockerfile: dockerfile}))
	return f.awaitBuild(started.ID)
}

// awaitBuild follows the log of a build, which must succeed, to its end.
func (f *fixture) awaitBuild(id string) sandbox.Build {
	f.t.Helper()
	offset := 0
	for {
		build, lines, err := f.BuildLog(f.ctx, f.us, id, offset, 0, true)
		check(err)
		offset += len(lines)
		if len(lines) > 0 {
			continue
		}
		if build.Status != sandbox.BuildReady {
			f.t.Fatalf("the build is %s: %+v", build.Status, build.Failure)
		}
		return build
	}
}

func TestTagsSelectVersions(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		imageOf := func(ref string) string { return f.create(control.CreateRequest{Template: ref}).Image }
		first := f.build("App", "FROM scratch\nENV V=1")
		second := f.build("app:next", "FROM scratch\nENV V=2")
		if first.Image == second.Image {
			t.Fatal("both versions have the same image")
		}
		same(t, []string{imageOf("app"), imageOf("app:next")}, []string{first.Image, second.Image})
		same(t, len(must(f.Builds(f.ctx, f.us, "app", sandbox.PageRequest{})).Items), 2)

		wantInvalid(t, errorOf(f.TagTemplate(f.ctx, f.us, "app", nil)), "no tag")
		wantInvalid(t, errorOf(f.TagTemplate(f.ctx, f.us, "app", []string{"a b"})), "tag name")
		same(t, len(must(f.TagTemplate(f.ctx, f.us, "app:next", []string{"Default", "default"}))), 1)
		same(t, imageOf("app"), second.Image)
		check(f.UntagTemplate(f.ctx, f.us, "app", []string{"NEXT"}))
		wantCode(t, f.UntagTemplate(f.ctx, f.us, "app", []string{"next"}), sandbox.CodeTemplateNotFound)
		wantCode(t, f.createError(control.CreateRequest{Template: "app:next"}), sandbox.CodeTemplateNotFound)
	})
}

func TestADeletedTemplateLeavesItsSandboxes(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		id := f.build("app", "FROM scratch").TemplateID
		sb := f.create(control.CreateRequest{Template: "app"})
		f.create(control.CreateRequest{})
		madeFrom := func(ref string) []string {
			return idsOf(must(f.List(f.ctx, f.us, sandbox.Query{TemplateID: ref})).Items)
		}
		templates := func() int { return len(must(f.Templates(f.ctx, f.us, sandbox.PageRequest{})).Items) }
		same(t, madeFrom("app"), []string{sb.ID})
		same(t, must(f.TemplateID(f.ctx, f.us, "app")), id)
		before := templates()

		wantInvalid(t, f.DeleteTemplate(f.ctx, f.us, "app:default"), "one version")
		check(f.DeleteTemplate(f.ctx, f.us, "app"))
		must(f.PruneTemplates(f.ctx, f.us))
		same(t, templates(), before-1)
		same(t, madeFrom(must(f.TemplateID(f.ctx, f.us, id))), []string{sb.ID})
	})
}

func TestBuiltInTemplatesCannotBeChanged(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for _, err := range []error{
			f.DeleteTemplate(f.ctx, f.Admin, "base"),
			errorOf(f.TagTemplate(f.ctx, f.Admin, "base", []string{"t"})),
			f.UntagTemplate(f.ctx, f.Admin, "base", []string{"default"}),
			errorOf(f.Build(f.ctx, f.Admin, control.BuildRequest{Template: "BASE"}, fromScratch)),
		} {
			wantCode(t, err, sandbox.CodeForbidden)
		}
	})
}

func TestABadBuildLeavesNoTemplate(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for cause, req := range map[string]control.BuildRequest{
			"template name": {Template: "a b"},
			"digest":        {Template: "app@sha256:0"},
			"tag name":      {Template: "app", Tags: []string{""}},
			"99 CPUs":       {Template: "app", Resources: sandbox.Resources{CPUs: 99}},
		} {
			wantInvalid(t, errorOf(f.Build(f.ctx, f.us, req, fromScratch)), cause)
		}
		app := control.BuildRequest{Template: "app"}
		wantInvalid(t, errorOf(f.Build(f.ctx, f.us, app, sandbox.BuildSpec{Dockerfile: "FROM scratch\nJUMP"})), "JUMP")
		theirs, _, err := f.Create(f.ctx, f.them, control.CreateRequest{})
		check(err)
		wantCode(t, errorOf(f.Build(f.ctx, f.us, app, sandbox.BuildSpec{FromSandbox: theirs.ID})), sandbox.CodeSandboxNotFound)
		wantCode(t, errorOf(f.Template(f.ctx, f.us, "app")), sandbox.CodeTemplateNotFound)
	})
}

func TestAWaitingBuildStartsOnceUnlessCancelled(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		req := control.BuildRequest{Template: "app", Resources: sandbox.Resources{MemoryMiB: 512}}
		cancelled, kept := must(f.CreateBuild(f.ctx, f.us, req)).ID, must(f.CreateBuild(f.ctx, f.us, req)).ID
		same(t, must(f.CancelBuild(f.ctx, f.us, cancelled)).Status, sandbox.BuildCancelled)
		must(f.StartBuild(f.ctx, f.us, kept, fromScratch))
		f.awaitBuild(kept)
		same(t, must(f.CancelBuild(f.ctx, f.us, kept)).Status, sandbox.BuildReady)
		for _, id := range []string{cancelled, kept} {
			wantCode(t, errorOf(f.StartBuild(f.ctx, f.us, id, fromScratch)), sandbox.CodeConflict)
		}
		sb := f.create(control.CreateRequest{Template: "app", Resources: sandbox.Resources{CPUs: 2}})
		same(t, sb.Resources, sandbox.Resources{CPUs: 2, MemoryMiB: 512, DiskMiB: f.Config.DefaultResources.DiskMiB})
	})
}

func TestWarmPoolsFollowTheirTemplate(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.build("app", "FROM scratch")
		for cause, pools := range map[string][]sandbox.WarmPool{
			"more than 16": make([]sandbox.WarmPool, 17),
			"tag name":     {{Tag: "a b"}},
			"from 2 to 1":  {{Min: 2, Max: 1}},
			"two pools":    {{}, {Tag: "Default"}},
			"99 CPUs":      {{Resources: sandbox.Resources{CPUs: 99}}},
		} {
			wantInvalid(t, errorOf(f.SetPools(f.ctx, f.us, "app", pools)), cause)
		}
		must(f.SetPools(f.ctx, f.us, "app", []sandbox.WarmPool{{Min: 2, Max: 2}}))
		time.Sleep(10 * time.Second)
		same(t, len(f.Node.Driver.Machines()), 2)
		check(f.DeleteTemplate(f.ctx, f.us, "app"))
		time.Sleep(10 * time.Second)
		same(t, len(f.Node.Driver.Machines()), 0)
	})
}

func TestAnUploadGrantIsForOneNameAndExpires(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		present := func(caller sandbox.Caller, name string) bool {
			_, present, err := f.GrantUpload(f.ctx, caller, name)
			check(err)
			return present
		}
		wantInvalid(t, errorOf(f.GrantUpload(f.ctx, f.us, "../a")), "upload name")
		grant, _, err := f.GrantUpload(f.ctx, f.us, "files")
		check(err)
		for _, forged := range []string{"", grant + "0", "A" + grant} {
			wantCode(t, f.UploadWithGrant(f.ctx, forged, emptyTar()), sandbox.CodeUnauthenticated)
		}
		check(f.UploadWithGrant(f.ctx, grant, emptyTar()))
		same(t, []bool{present(f.us, "files"), present(f.us, "other"), present(f.them, "files")}, []bool{true, false, false})
		f.Node.Stop() // Hours pass faster without it.
		time.Sleep(6*time.Hour + time.Second)
		wantCode(t, f.UploadWithGrant(f.ctx, grant, emptyTar()), sandbox.CodeUnauthenticated)
	})
}
