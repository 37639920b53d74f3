//go:build e2e

package state

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/archive"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// archiveOf returns an archive of a template with one layer, and changes to it.
func archiveOf(t *testing.T, template, changes []byte, env map[string]string) []byte {
	save := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "layer")
		check(t, os.WriteFile(path, content, 0o600))
		return path
	}
	var out bytes.Buffer
	check(t, archive.Write(&out, archive.Header{
		Layers:    []sandbox.Layer{{Digest: layerstore.Digest(template), Size: int64(len(template))}},
		Resources: sandbox.Resources{CPUs: 1, MemoryMiB: 256, DiskMiB: 256}, Env: env,
	}, archive.Paths{Layers: []string{save(template)}, Changes: save(changes)}))
	return out.Bytes()
}

// createTiny returns a sandbox whose template is a few programs of base's, for
// the tests that read or copy all of a template.
func createTiny(t *testing.T, s *harness.Server, req v1.CreateSandboxRequest) box {
	t.Helper()
	donor := create(t, harness.Shared(t), noRolling)
	donor.sh(`mkdir /tmp/tiny; cd /usr/bin; set -- sh cat mkfifo mkdir rm mv touch ln chmod chown stat
		cp -rL --parents $(printf '/usr/bin/%%s ' "$@") $(ldd "$@" | grep -o '/[^ ]*' | sort -u) \
			/etc/passwd /etc/group /etc/issue /etc/motd /usr/share/doc/dash /tmp/tiny`)
	files, err := donor.c.Files(donor.ID).As("root").OpenArchive(t.Context(), "/tmp/tiny")
	check(t, err)
	defer files.Close()
	template, err := io.ReadAll(files)
	check(t, err)

	c := s.Client()
	snap, err := c.Import(t.Context(), bytes.NewReader(archiveOf(t, template, nil, nil)), client.ImportOptions{})
	check(t, err)
	req.Snapshot = snap.ID
	b := create(t, s, req)
	check(t, c.DeleteSnapshot(t.Context(), snap.ID))
	return b
}
