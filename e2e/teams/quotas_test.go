//go:build e2e

package teams

import (
	"fmt"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestEveryWayToRunObeysTheQuota(t *testing.T) {
	owner, ctx := newTeam(t, v1.Quota{Sandboxes: 2}), t.Context()
	made, err := owner.CreateBatch(ctx, v1.BatchRequest{Count: 6})
	expectCode(t, "a batch", err, v1.CodeQuotaExceeded)
	if len(made) != 2 {
		t.Fatalf("six at once under a quota of two made %d", len(made))
	}
	expectCode(t, "a fork", second(owner.Fork(ctx, made[0].ID, v1.ForkRequest{})), v1.CodeQuotaExceeded)

	must(owner.PauseSandbox(ctx, made[0].ID, v1.PauseRequest{}))
	third := must(owner.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	expectCode(t, "a wake", second(owner.Shell(ctx, made[0].ID, "true")), v1.CodeQuotaExceeded)
	if err := owner.DeleteSandbox(ctx, third.ID); err != nil {
		t.Fatal(err)
	}
	must(owner.Shell(ctx, made[0].ID, "true"))

	usage := must(owner.Usage(ctx, owner.name))
	if usage.Sandboxes != 2 || usage.CPUs != 4 || usage.MemoryMiB != 1024 || usage.SandboxesCreated != 3 || usage.StorageMiB == 0 ||
		usage.RunningSeconds <= 0 || usage.CPUSeconds < 1.99*usage.RunningSeconds || usage.CPUSeconds > 2.01*usage.RunningSeconds {
		t.Errorf("the usage is %+v", usage)
	}
}

func TestSizeAndStorageQuotas(t *testing.T) {
	owner, ctx := newTeam(t, v1.Quota{CPUs: 3, MemoryMiB: 700, StorageMiB: 100}), t.Context()
	sb := must(owner.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	expectCode(t, "CPUs", second(owner.CreateSandbox(ctx, v1.CreateSandboxRequest{Size: v1.Size{CPUs: 2, MemoryMiB: 128}})), v1.CodeQuotaExceeded)
	expectCode(t, "memory", second(owner.CreateSandbox(ctx, v1.CreateSandboxRequest{Size: v1.Size{CPUs: 1, MemoryMiB: 256}})), v1.CodeQuotaExceeded)

	expectCode(t, "a volume", second(owner.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "v", QuotaMiB: 101})), v1.CodeQuotaExceeded)
	must(owner.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "v", QuotaMiB: 100}))
	expectCode(t, "a larger volume", second(owner.UpdateVolume(ctx, "v", v1.UpdateVolumeRequest{QuotaMiB: 101})), v1.CodeQuotaExceeded)
	expectCode(t, "a checkpoint", second(owner.Checkpoint(ctx, sb.ID, v1.CheckpointRequest{})), v1.CodeQuotaExceeded)
	// A suspend is never refused: it is how a team gets under its other quotas.
	must(owner.PauseSandbox(ctx, sb.ID, v1.PauseRequest{}))
	expectCode(t, "a create while over", second(owner.CreateSandbox(ctx, v1.CreateSandboxRequest{})), v1.CodeQuotaExceeded)
}

func TestLeases(t *testing.T) {
	owner, ctx := newTeam(t, v1.Quota{}), t.Context()
	under := func(lease string) v1.BatchRequest {
		return v1.BatchRequest{Count: 2, CreateSandboxRequest: v1.CreateSandboxRequest{Lease: lease}}
	}
	kept, dropped := must(owner.CreateLease(ctx, 5*time.Second)), must(owner.CreateLease(ctx, 5*time.Second))
	go func() { _ = owner.KeepLease(ctx, kept.ID) }()
	repeatable := client.WithIdempotencyKey(ctx, "batch")
	survivors := must(owner.CreateBatch(repeatable, under(kept.ID)))
	if again := must(owner.CreateBatch(repeatable, under(kept.ID))); again[0].ID != survivors[0].ID || again[1].ID != survivors[1].ID {
		t.Errorf("a repeated batch made new sandboxes")
	}
	must(owner.RenewLease(ctx, dropped.ID))
	doomed := must(owner.CreateBatch(ctx, under(dropped.ID)))
	must(owner.Fork(ctx, doomed[0].ID, v1.ForkRequest{}))

	remaining := func() []v1.Sandbox { return must(client.Collect(owner.Sandboxes(ctx, client.SandboxFilter{}))) }
	harness.Eventually(t, func() error {
		if left := remaining(); len(left) != 2 || left[0].Lease != kept.ID || left[1].Lease != kept.ID {
			return fmt.Errorf("these remain: %+v", left)
		}
		return nil
	})
	if events := must(client.Collect(owner.Events(ctx, doomed[1].ID))); events[len(events)-1].Cause != "lease_expired" {
		t.Errorf("the history is %+v", events)
	}
	expectCode(t, "an expired lease", second(owner.CreateBatch(ctx, under(dropped.ID))), v1.CodeNotFound)
	if err := owner.ReleaseLease(ctx, kept.ID); err != nil || len(remaining()) != 0 {
		t.Errorf("after a release: %v, %+v", err, remaining())
	}
}
