package node_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/fakedriver"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func twoBlanks(c *node.Config) { c.BlankMachines = 2 }

func (r rig) wantBlanks(want int) []string {
	r.t.Helper()
	wait(2 * time.Second)
	blanks := r.Driver.Blanks()
	equal(r.t, "blank machines", len(blanks), want)
	equal(r.t, "blank machines reported", r.Info().Blanks, want)
	equal(r.t, "links", r.Driver.Links().Count(), want+len(r.Driver.Machines()))
	return blanks
}

func TestBlanksAreForRequestsAndNotForPools(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		blanks := r.wantBlanks(2)
		taken := r.Record(r.create()).Placement.MachineID
		if !slices.Contains(blanks, taken) {
			t.Errorf("the create got %s, and the blanks were %v", taken, blanks)
		}
		blanks = r.wantBlanks(2)
		r.SetPool(sandbox.DefaultTeam, nodetest.Image, nodetest.Resources, 2, 2)
		if after := r.wantBlanks(2); !slices.Equal(after, blanks) || r.pool(nodetest.Image).Ready != 2 {
			t.Errorf("filling the pool %+v turned the blanks %v into %v", r.pool(nodetest.Image), blanks, after)
		}
	}, twoBlanks)
}

func TestADrainedNodeHasNoBlanks(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.wantBlanks(2)
		check(t, r.Drain(t.Context()))
		r.wantBlanks(0)
		check(t, r.Undrain(t.Context()))
		r.wantBlanks(2)
		r.Restart()
		r.wantBlanks(2)
	}, twoBlanks)
}

func TestCreatesNeedNoBlanks(t *testing.T) {
	simulate(t, func(t *testing.T, r rig) {
		r.wantBlanks(2)
		for _, fault := range []func(){
			func() { r.Driver.Fail(errors.New("no room"), fakedriver.Prepare) },
			func() { r.Driver.Hang(fakedriver.Prepare) },
		} {
			fault()
			for range 3 {
				r.write(r.create(), "works")
			}
			wait(10 * time.Minute)
			equal(t, "blank machines while none can be made", len(r.Driver.Blanks()), 0)
			r.Driver.Heal()
			wait(2 * time.Minute)
			r.wantBlanks(2)
		}
	}, twoBlanks)
}
