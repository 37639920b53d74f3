//go:build e2e

package lifecycle

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

func cycle(t *testing.T, c *client.Client) error {
	sb, err := c.CreateSandbox(t.Context(), v1.CreateSandboxRequest{})
	if err != nil {
		return err
	}
	result, err := c.Exec(t.Context(), sb.ID, v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"echo", sb.ID}}})
	if err == nil && result.Stdout != sb.ID+"\n" {
		err = fmt.Errorf("the command printed %q", result.Stdout)
	}
	return errors.Join(err, c.DeleteSandbox(t.Context(), sb.ID))
}

func TestCyclesLeaveNothingBehind(t *testing.T) {
	s := startChecked(t, "--pool-size", "0")
	c := s.Client(noRetries())
	if err := cycle(t, c); err != nil {
		t.Fatal(err)
	}
	c.Close()
	before := s.RestingFootprint()

	sb := create(t, c, v1.CreateSandboxRequest{})
	if with := s.RestingFootprint(); with.Processes <= before.Processes || with.Cgroups <= before.Cgroups ||
		with.Mounts <= before.Mounts || with.Files <= before.Files || with.Descriptors <= before.Descriptors {
		t.Fatalf("a sandbox does not show in the footprint: %+v, before %+v", with, before)
	}
	if err := c.DeleteSandbox(t.Context(), sb.ID); err != nil {
		t.Fatal(err)
	}

	var group errgroup.Group
	group.SetLimit(4)
	for range 200 {
		group.Go(func() error { return cycle(t, c) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	c.Close()
	s.ExpectFootprint(before)
}

func TestFullHostRefusesAndKeepsNothing(t *testing.T) {
	s := startChecked(t, "--max-sandboxes", "2", "--admission-wait", "0", "--blank-machines", "0")
	c := s.Client(noRetries())
	first := create(t, c, v1.CreateSandboxRequest{})
	// A warm machine of another size gives way.
	create(t, c, v1.CreateSandboxRequest{Size: v1.Size{MemoryMiB: 256}})
	c.Close()
	before := s.Footprint()

	_, err := c.CreateSandbox(t.Context(), v1.CreateSandboxRequest{Name: "third"})
	refusal, ok := errors.AsType[*v1.Error](err)
	if !ok || refusal.Code != v1.CodeNoCapacity || refusal.RetryAfter == 0 || refusal.Hint == "" {
		t.Fatalf("a third sandbox got %#v", err)
	}
	if got := status(t, s.URL+"/readyz"); got != http.StatusServiceUnavailable {
		t.Errorf("/readyz of a full host is %d", got)
	}
	if _, err := c.Sandbox(t.Context(), "third"); v1.CodeOf(err) != v1.CodeSandboxNotFound {
		t.Errorf("the refused sandbox: %v", err)
	}
	c.Close()
	harness.Eventually(t, func() error {
		if got := s.Footprint(); got.Cgroups != before.Cgroups || got.Mounts != before.Mounts || got.Files != before.Files {
			return fmt.Errorf("the server holds %+v, and held %+v before", got, before)
		}
		return nil
	})

	if err := c.DeleteSandbox(t.Context(), first.ID); err != nil {
		t.Fatal(err)
	}
	create(t, c, v1.CreateSandboxRequest{Name: "third"})
}

func TestEveryStartTakesABlankMachine(t *testing.T) {
	s := startChecked(t, "--pool-size", "0", "--blank-machines", "1")
	ctx, c := t.Context(), s.Client(noRetries())
	// The second use of a template takes its snapshot, in a machine of its own.
	if err := errors.Join(cycle(t, c), cycle(t, c)); err != nil {
		t.Fatal(err)
	}
	records, err := catalog.Open(ctx, filepath.Join(s.DataDir, "catalog.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer records.Close()

	var id, snapshot string
	used := map[string]bool{}
	for _, step := range []struct {
		name  string
		start func() error
	}{
		{"create", func() error {
			id = create(t, c, v1.CreateSandboxRequest{}).ID
			shell(t, c, id, "echo kept >note")
			taken, err := c.Checkpoint(ctx, id, v1.CheckpointRequest{})
			if err == nil {
				snapshot = taken.ID
			}
			return err
		}},
		{"resume", func() error {
			_, err := c.PauseSandbox(ctx, id, v1.PauseRequest{})
			return err
		}},
		{"rollback", func() error {
			_, err := c.Rollback(ctx, id, snapshot)
			return err
		}},
		{"fork", func() error {
			copies, err := c.Fork(ctx, id, v1.ForkRequest{Count: 1})
			if err == nil {
				id = copies[0].ID
			}
			return err
		}},
	} {
		s.RestingFootprint()
		before := s.Machines()
		if err := step.start(); err != nil {
			t.Fatal(step.name, err)
		}
		if got := shell(t, c, id, "cat note"); got != "kept\n" {
			t.Errorf("after the %s, the note is %q", step.name, got)
		}
		record, err := records.Sandbox(ctx, id)
		if err != nil {
			t.Fatal(err)
		}
		machine := record.Placement.MachineID
		if before[machine] == nil || used[machine] {
			t.Errorf("the %s got the machine %s, and there were %v, of which %v were used", step.name, machine, before, used)
		}
		used[machine] = true
	}

	s.RestingFootprint()
	s.Kill()
	harness.Eventually(t, func() error {
		if machines := s.Machines(); len(machines) != 2 {
			return fmt.Errorf("a blank machine outlives its server, beside two sandboxes: %v", machines)
		}
		return nil
	})
	s.Restart()
}
