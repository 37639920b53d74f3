package budget

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// hoard opens requests of 1 MiB until one must wait, and returns their releases.
func hoard(t *testing.T, m *Memory, team, sandboxID string) (releases []func()) {
	for {
		ctx, release := m.Open(t.Context(), team, sandboxID)
		if err := Reserve(ctx, mib); err != nil {
			wantCode(t, "past the share", err, sandbox.CodeRateLimited)
			return releases
		}
		releases = append(releases, release)
	}
}

func TestEachHoarderLeavesRoomForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(96 * mib)
		// One request of each team goes past its share.
		for _, c := range []struct {
			team, sandboxID string
			want            int
		}{{"a", "box", 32 + 1}, {"a", "", 16}, {"b", "", 24 + 1}, {"c", "", 12 + 1}} {
			if got := len(hoard(t, m, c.team, c.sandboxID)); got != c.want {
				t.Errorf("%s %s got %d MiB, want %d", c.team, c.sandboxID, got, c.want)
			}
		}
	})
}

func TestAWaitingRequestGoesOnWhenItsTeamFreesMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(16 * mib)
		releases := hoard(t, m, "a", "")
		ctx, _ := m.Open(t.Context(), "a", "")
		if TryReserve(ctx, mib) {
			t.Error("optional memory was given past the share")
		}
		time.AfterFunc(time.Hour, releases[0])
		began := time.Now()
		if err := Await(ctx, mib); err != nil || time.Since(began) != time.Hour {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

// Requests that each take their memory in steps never wait for each other for good, and give all of it back.
func TestRequestsThatGrowAllFinish(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requests := rapid.SliceOfN(rapid.SliceOfN(rapid.Int64Range(1, 20*mib), 1, 4), 1, 12).Draw(t, "steps")
		rapid.SyncTest(t, func(t *rapid.T) {
			m := NewMemory(16 * mib)
			var running sync.WaitGroup
			for i, steps := range requests {
				running.Go(func() {
					ctx, release := m.Open(context.Background(), fmt.Sprint(i%2), []string{"", "x", "y"}[i%3])
					defer release()
					for _, bytes := range steps {
						if err := Await(ctx, bytes); err != nil {
							t.Errorf("%v", err)
						}
						time.Sleep(time.Second)
					}
				})
			}
			running.Wait()
			if m.used != 0 || len(m.held)+len(m.overdrawn) > 0 {
				t.Errorf("left over: %d bytes, %v, %v", m.used, m.held, m.overdrawn)
			}
		})
	})
}
