//go:build e2e

package soak

import (
	"slices"
	"testing"
)

// memoryReadings are those of one server process, in bytes, oldest first.
type memoryReadings struct{ resident, heapGoal []float64 }

func (m *memoryReadings) read(s *soak) {
	m.resident = append(m.resident, s.server.Metric("process_resident_memory_bytes"))
	// The collector's goal follows the live heap, without the garbage of the moment.
	m.heapGoal = append(m.heapGoal, s.server.Metric("go_memstats_next_gc_bytes"))
}

// judge compares the first and last quarter of the readings by their lowest tenth, which a leak raises and a flood does not.
func (m *memoryReadings) judge(t *testing.T) {
	floor := func(values []float64) float64 {
		return slices.Sorted(slices.Values(values))[len(values)/10] / (1 << 20)
	}
	for name, values := range map[string][]float64{"resident memory": m.resident, "heap goal": m.heapGoal} {
		if len(values) == 0 {
			t.Fatal("the run was too short to read the server's memory")
		}
		quarter := (len(values) + 3) / 4
		early, late := floor(values[:quarter]), floor(values[len(values)-quarter:])
		t.Logf("the server's %s: %.0f MiB early, %.0f MiB late, %.2f times", name, early, late, late/early)
		if *memoryGrowth > 0 && late/early > *memoryGrowth {
			t.Errorf("the server's %s grew more than %.2f times", name, *memoryGrowth)
		}
	}
}
