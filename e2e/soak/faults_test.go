//go:build e2e

package soak

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/testenv"
)

// fullFor is how long the disk stays full.
const fullFor = time.Second

type fault struct {
	name string
	// server, runtimes and disk say what fails, all at once.
	server, runtimes, disk bool
}

var faults = []fault{
	{name: "runtimes killed", runtimes: true},
	{name: "server killed", server: true},
	{name: "disk filled", disk: true},
	{name: "server and runtimes killed", server: true, runtimes: true},
	{name: "runtimes killed on a full disk", runtimes: true, disk: true},
	{name: "server killed on a full disk", server: true, disk: true},
}

// injectFaults runs until the clients are done. It deals the faults in shuffled rounds, so each
// kind happens. One server process serves the second half, so that its memory can be judged.
func (s *soak) injectFaults(ctx context.Context) (memory memoryReadings) {
	random := rand.New(rand.NewPCG(*seed, 0))
	var round []fault
	next, nextReading := *faultEvery, *total/2
	for done := int64(0); done < *total && ctx.Err() == nil; done = s.done.Load() {
		time.Sleep(10 * time.Millisecond)
		if done >= nextReading {
			memory.read(s)
			nextReading = done + *total/200 + 1
		}
		if done < next {
			continue
		}
		if len(round) == 0 {
			round = slices.Clone(faults)
			random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		}
		if !round[0].server || done < *total/2 {
			s.inject(round[0], random)
		}
		round, next = round[1:], next+*faultEvery/2+random.Int64N(*faultEvery)
	}
	return memory
}

func (s *soak) inject(f fault, random *rand.Rand) {
	s.count("fault: " + f.name)
	if f.disk {
		defer testenv.FillDisk(s.t, s.disk)()
		defer time.Sleep(fullFor)
	}
	if f.server {
		s.server.Kill()
		defer s.server.Restart()
	}
	if !f.runtimes {
		return
	}
	// The victims may be warm machines, or be starting, saving or stopping.
	machines := s.server.Machines()
	names := slices.Sorted(maps.Keys(machines))
	for _, i := range random.Perm(len(names))[:min(len(names), 3)] {
		for _, pid := range machines[names[i]] {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may just have gone.
		}
		s.count("machines killed")
	}
}

// memoryReadings are those of one server process, in bytes, oldest first.
type memoryReadings struct{ resident, heapGoal []float64 }

func (m *memoryReadings) read(s *soak) {
	m.resident = append(m.resident, s.server.Metric("process_resident_memory_bytes"))
	// The collector's goal follows the live heap, without the garbage of the moment.
	m.heapGoal = append(m.heapGoal, s.server.Metric("go_memstats_next_gc_bytes"))
}

// judge compares the medians of the first and last quarter of the readings.
func (m *memoryReadings) judge(t *testing.T) {
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] / (1 << 20) }
	for name, values := range map[string][]float64{"resident memory": m.resident, "heap goal": m.heapGoal} {
		if len(values) == 0 {
			t.Fatal("the run was too short to read the server's memory")
		}
		quarter := (len(values) + 3) / 4
		early, late := median(values[:quarter]), median(values[len(values)-quarter:])
		t.Logf("the server's %s: %.0f MiB early, %.0f MiB late, %.2f times", name, early, late, late/early)
		if *memoryGrowth > 0 && late/early > *memoryGrowth {
			t.Errorf("the server's %s grew more than %.2f times", name, *memoryGrowth)
		}
	}
}
