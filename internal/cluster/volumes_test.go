//go:build e2e

package cluster

import (
	"context"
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

func TestALostNodesVolumeComesBackFromItsSnapshot(t *testing.T) {
	simulate(t, func(t *testing.T, c *testCluster) {
		ctx, a, volumes := t.Context(), c.addNode("a"), Volumes{c.router}
		v := sandbox.Volume{ID: sandbox.NewID("v"), Team: sandbox.DefaultTeam, Name: "data", QuotaMiB: 1}
		v.Node = must(volumes.Create(ctx, v.ID))
		check(t, c.Catalog.InsertVolume(ctx, v, 10))
		write := func(content string) {
			must(must(volumes.Open(ctx, v)).WriteFile("/file", strings.NewReader(content), volume.Access{}, true))
		}
		wantContent := func(v sandbox.Volume, want string) {
			t.Helper()
			file := must(must(volumes.Open(ctx, v)).OpenFile("/file"))
			defer file.Close()
			if got := string(must(io.ReadAll(file))); got != want {
				t.Errorf("the file holds %q, want %q", got, want)
			}
		}
		schedule := func(n *testNode) {
			limited, cancel := context.WithTimeout(ctx, 10*time.Minute)
			defer cancel()
			n.member.Volumes.RunSchedule(limited, time.Minute)
		}
		write("safe")
		schedule(a)
		scheduled := must(c.Catalog.VolumeSnapshots(ctx, v.ID))
		if len(scheduled) != 1 {
			t.Fatalf("one change made the snapshots %+v", scheduled)
		}
		write("too late")

		c.addNode("b")
		a.partition()
		advance(2 * nodeTimeout)
		v = must(c.Catalog.VolumeByID(ctx, v.ID))
		wantContent(v, "safe")
		events := must(c.Catalog.Events(ctx, sandbox.EventQuery{Team: v.Team}))
		if v.Rewinds != 1 || v.Rewind.SnapshotID != scheduled[0].ID || len(events) != 1 || events[0].Type != sandbox.EventVolumeRewound {
			t.Errorf("the rewind is %+v, and the events %+v", v.Rewind, events)
		}

		// What only the lost node had is kept apart when it returns.
		a.mend()
		advance(2 * nodeTimeout)
		schedule(a)
		wantContent(v, "safe")
		salvaged := must(c.Catalog.VolumeSnapshots(ctx, v.ID))[0]
		rescue := sandbox.Volume{ID: sandbox.NewID("v"), Team: v.Team, Name: "rescue", QuotaMiB: 1}
		rescue.Node = must(volumes.CreateFrom(ctx, rescue.ID, salvaged))
		check(t, c.Catalog.InsertVolume(ctx, rescue, 10))
		wantContent(rescue, "too late")
	})
}
