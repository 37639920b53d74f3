package transfer_test

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/node/transfer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/archive"
	"github.com/brig-sandbox/brig/internal/template"
	"github.com/brig-sandbox/brig/internal/template/tartest"
)

// installation is a node on the fake driver, with a real store of templates.
type installation struct {
	*nodetest.Env
	service *transfer.Service
	t       *testing.T
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func install(t *testing.T) installation {
	e := nodetest.Start(t)
	templates, err := template.Open(t.Context(), template.Config{DataDir: t.TempDir(), Catalog: e.Catalog})
	check(t, err)
	t.Cleanup(templates.Close)
	e.Config.Images = templates
	e.Restart()
	return installation{e, &transfer.Service{Catalog: e.Catalog, Templates: templates, Store: e.Store.Store, Host: e.Node, Disk: e.Config.Disk}, t}
}

func (in installation) create() sandbox.Sandbox {
	base, err := in.service.Templates.Layers().Write(in.t.Context(), func(w io.Writer) error {
		_, err := w.Write(tartest.Tar(tartest.File("motd", "hello")))
		return err
	})
	check(in.t, err)
	image, err := in.service.Templates.PutImage(in.t.Context(), []sandbox.Layer{base}, sandbox.ImageConfig{})
	check(in.t, err)
	launch := nodetest.Launch()
	launch.Sandbox.Image = image.Digest
	sb, err := in.Create(in.t.Context(), launch)
	check(in.t, err)
	return sb
}

func (in installation) write(id, path, content string) {
	_, err := in.Agent(id).Files("").Write(in.t.Context(), path, strings.NewReader(content), agent.WriteOptions{})
	check(in.t, err)
}

func (in installation) checkpoint(id string) sandbox.Snapshot {
	snap, err := in.Checkpoint(in.t.Context(), id, "")
	check(in.t, err)
	return snap
}

func (in installation) importArchive(content []byte, memory bool) (sandbox.Snapshot, error) {
	reader, err := archive.NewReader(bytes.NewReader(content))
	check(in.t, err)
	defer reader.Close()
	return in.service.Import(in.t.Context(), reader, sandbox.DefaultTeam, "", memory)
}

func TestDiffFindsAnEditThatKeepsSizeAndTime(t *testing.T) {
	in := install(t)
	sb := in.create()
	in.write(sb.ID, "/edited", "one")
	in.write(sb.ID, "/kept", "one")
	before := in.checkpoint(sb.ID)
	in.write(sb.ID, "/edited", "two")
	in.write(sb.ID, "/new", "one")

	after := in.checkpoint(sb.ID)
	changes, err := in.service.Diff(t.Context(), layer.Query{From: &before, Snapshot: &after})
	check(t, err)
	if len(changes) != 2 || changes[0].Path != "/edited" || changes[0].Kind != layer.Modified || changes[1].Path != "/new" || changes[1].Kind != layer.Added {
		t.Errorf("the changes are %+v", changes)
	}
}

func TestAnArchiveRunsOnAnotherInstallation(t *testing.T) {
	from, to := install(t), install(t)
	sb := from.create()
	from.write(sb.ID, "/note", "carried")
	sleeper, err := from.Agent(sb.ID).Start(t.Context(), agent.CommandSpec{Shell: "sleep"})
	check(t, err)
	snap := from.checkpoint(sb.ID)

	for _, memory := range []bool{false, true} {
		var content bytes.Buffer
		check(t, from.service.Export(t.Context(), snap, memory, func() io.Writer { return &content }))
		if _, err := to.importArchive(content.Bytes(), true); !memory && sandbox.CodeOf(err) != sandbox.CodeInvalid {
			t.Errorf("memory from an archive that has none: %v", err)
		}
		imported, err := to.importArchive(content.Bytes(), memory)
		check(t, err)
		launch := nodetest.Launch()
		launch.From, launch.Sandbox.Image = &imported, imported.Image
		copied, err := to.Create(t.Context(), launch)
		check(t, err)

		note, err := to.Agent(copied.ID).Files("").Read(t.Context(), "/note", agent.Range{})
		check(t, err)
		text, err := io.ReadAll(note)
		check(t, err)
		check(t, note.Close())
		_, err = to.Agent(copied.ID).Command(t.Context(), agent.CommandRef{ID: sleeper.ID})
		if string(text) != "carried" || (err == nil) != memory {
			t.Errorf("with memory %v, the note is %q and the command's error is %v", memory, text, err)
		}
	}
}
