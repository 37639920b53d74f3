//go:build e2e

package cluster

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// A volume's files have owners, so this needs root.
func TestACallOnAVolumeWaitsOutADrain(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		c.addNode("a")
		volumes := Volumes{c.router}
		v := sandbox.Volume{ID: sandbox.NewID("v"), Team: sandbox.DefaultTeam, Name: "data", QuotaMiB: 1}
		v.Node = must(volumes.Create(t.Context(), v.ID))
		check(t, c.Catalog.InsertVolume(t.Context(), v, 10))
		files := must(volumes.Open(t.Context(), v))
		must(files.WriteFile("/file", strings.NewReader("content"), volume.Access{}, false))

		c.kube.setRetiring("a", true)
		advance(7 * time.Second)
		var content []byte
		read := inBackground(func() error {
			file, err := files.OpenFile("/file")
			if err != nil {
				return err
			}
			defer file.Close()
			content, err = io.ReadAll(file)
			return err
		})
		expectWaiting(t, read)

		c.addNode("b")
		if err := <-read; err != nil || string(content) != "content" {
			t.Errorf("read %q: %v", content, err)
		}
	})
}
