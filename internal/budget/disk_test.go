package budget

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const mib = 1 << 20

func wantCode(t *testing.T, what string, err error, want sandbox.Code) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && sandbox.CodeOf(err) != want {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

// host is a disk of 10 GiB with a reserve of 1 GiB, on which the team "small" may store 50 MiB.
type host struct {
	Disk
	free, cache, stored int64
}

func newHost() *host {
	h := &host{free: 10240 * mib}
	h.Configure(DiskConfig{
		Measure: func() (Space, error) { return Space{Total: 10240 * mib, Free: h.free}, nil },
		Reclaim: func() { h.free, h.cache = h.free+h.cache, 0 },
		Stored: func(_ context.Context, team string) (Stored, error) {
			if team == "small" {
				return Stored{Used: h.stored, Quota: 50 * mib}, nil
			}
			return Stored{}, nil
		},
	})
	return h
}

func TestTheReserveIsNotForWhoeverMadeTheDiskShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const full = sandbox.CodeDiskFull
		h := newHost()
		h.Hold("m", Holding{Team: "greedy", Bytes: 9000 * mib})
		for _, c := range []struct {
			what    string
			freeMiB int64
			team    string
			use     Use
			want    sandbox.Code
		}{
			{"above the reserve", 1100, "greedy", Work, ""},
			{"the first half, for the one that grew", 1000, "greedy", Work, full},
			{"its suspend", 1000, "greedy", Suspend, full},
			{"the first half, for another", 1000, "modest", Work, ""},
			{"a stopped sandbox", 1000, "modest", Restart, full},
			{"the second half", 500, "modest", Work, full},
			{"the second half, for a suspend", 500, "modest", Suspend, ""},
			{"the second half, for a drain", 500, "greedy", Rescue, ""},
			{"the catalog's part", 32, "modest", Rescue, full},
		} {
			h.free = c.freeMiB * mib
			wantCode(t, c.what, h.CheckRoom(c.team, c.use, mib), c.want)
		}

		h.free = 1000 * mib
		time.Sleep(time.Hour)
		wantCode(t, "an hour after it grew", h.CheckRoom("greedy", Work, mib), "")
	})
}

func TestCachesGoBeforeAnythingIsRefused(t *testing.T) {
	h := newHost()
	h.free, h.cache = 100*mib, 2000*mib
	wantCode(t, "with a cache", h.CheckRoom("team", Work, mib), "")
}

func TestExpectedRoomIsNotGivenTwice(t *testing.T) {
	h := newHost()
	ctx := h.For(t.Context(), "team", Work)
	first, second := OpenClaim(ctx), OpenClaim(ctx)
	wantCode(t, "the first", first.Expect(6000*mib), "")
	wantCode(t, "the second", second.Expect(6000*mib), sandbox.CodeDiskFull)
	first.Close()
	wantCode(t, "the second, alone", second.Expect(6000*mib), "")
}

func TestAQuotaCountsHoldingsAndOpenClaims(t *testing.T) {
	const exceeded = sandbox.CodeQuotaExceeded
	h := newHost()
	ctx := h.For(t.Context(), "small", Store)
	h.stored = 10 * mib
	h.Hold("m", Holding{Team: "small", Bytes: 10 * mib})
	first, second := OpenClaim(ctx), OpenClaim(ctx)
	wantCode(t, "the first upload", first.Charge(20*mib), "")
	wantCode(t, "the second", second.Charge(20*mib), exceeded)
	wantCode(t, "work that is not stored", ChargeDisk(WithUse(ctx, Work), 20*mib), "")

	// The catalog has the first upload now.
	h.stored += 20 * mib
	first.Close()
	wantCode(t, "the second, after the first", second.Charge(20*mib), exceeded)
	h.Hold("m", Holding{})
	wantCode(t, "the second, after a deletion", second.Charge(20*mib), "")

	h.Hold("m", Holding{Team: "small", Bytes: 1000 * mib})
	wantCode(t, "within the overrun", h.CheckOverrun(ctx, "small"), "")
	h.Hold("m", Holding{Team: "small", Bytes: 1100 * mib})
	wantCode(t, "past the overrun", h.CheckOverrun(ctx, "small"), exceeded)
}
