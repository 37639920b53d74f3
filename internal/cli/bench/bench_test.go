package bench

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
)

func measure(t *testing.T, run func(*Trial)) *Report {
	t.Helper()
	benchmark := Benchmark{Name: "one", Samples: 1, Run: func(_ context.Context, trial *Trial) error {
		run(trial)
		return nil
	}}
	return &Report{Results: Run(t.Context(), []Benchmark{benchmark}, 0, io.Discard)}
}

func TestRepeatedRunsGiveTheirMedianAndRange(t *testing.T) {
	report := new(Report)
	for _, value := range []float64{3, 1, 2} {
		report.Results = append(report.Results, measure(t, func(trial *Trial) {
			trial.Record("size", MiB, value, nil)
			trial.Judge(Goal{Series: "size", AtMost: 1.5})
		}).Results...)
	}
	want := []string{"one", "size", "2.00 MiB", "≤ 1.5 MiB", "no", "1.00 to 3.00 in 3 runs"}
	if table := report.goalTable(); len(table) != 2 || !slices.Equal(table[1], want) {
		t.Errorf("the table is %q", table)
	}
}

func TestPercentilesAreUntrimmed(t *testing.T) {
	for count, want := range map[int][2]float64{1: {1, 1}, 2: {1, 2}, 50: {25, 50}, 100: {50, 99}, 1000: {500, 990}} {
		report := measure(t, func(trial *Trial) {
			for value := count; value > 0; value-- {
				trial.Record("time", Milliseconds, float64(value), nil)
			}
		})
		if s := report.Results[0].Find("time"); s.P50 != want[0] || s.P99 != want[1] {
			t.Errorf("1 to %d has p50 %g and p99 %g, want %v", count, s.P50, s.P99, want)
		}
	}
}

func TestVerdicts(t *testing.T) {
	report := measure(t, func(trial *Trial) {
		for _, value := range []float64{1, 1, 30} {
			trial.Record("ours", Milliseconds, value, nil)
			trial.Record("theirs", Milliseconds, 10, nil)
			trial.Record("flaky", Milliseconds, 1, nil)
		}
		trial.Record("flaky", Milliseconds, 0, errors.New("it broke"))
		trial.Record("broken", Milliseconds, 0, errors.New("it never ran"))
		trial.Judge(
			Goal{Series: "ours", Baseline: "theirs", AtMost: 0.35},
			Goal{Series: "ours", Baseline: "theirs", AtMost: 1, Tail: true},
			Goal{Series: "ours", Baseline: "theirs", AtLeast: 0.7},
			Goal{Series: "theirs", AtMost: 10},
			Goal{Series: "flaky", Baseline: "theirs", AtMost: 1},
			Goal{Series: "ours", Baseline: "broken", AtMost: 1},
		)
	})
	var met []bool
	for _, verdict := range report.Results[0].Verdicts {
		met = append(met, verdict.Met)
	}
	if want := []bool{true, false, false, true, false, false}; !slices.Equal(met, want) {
		t.Errorf("the goals met are %v, want %v", met, want)
	}
	if _, err := json.Marshal(report); err != nil {
		t.Error(err)
	}
	var text strings.Builder
	if err := report.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	squeezed := strings.Join(strings.Fields(text.String()), " ")
	for _, want := range []string{
		"| one | flaky | 1.00 | 1.00 | ms | 3 | 1 |",
		"| ours ÷ theirs | 0.10× | ≤ 0.35× | yes |",
		"| ours ÷ theirs, p99 | 3.00× | ≤ 1× | no |",
		"| ours ÷ broken | none |",
		"one, flaky: 1 failed, the first with: it broke",
	} {
		if !strings.Contains(squeezed, want) {
			t.Errorf("the report lacks %q:\n%s", want, text.String())
		}
	}
}

func TestSelect(t *testing.T) {
	all := new(Target).Benchmarks(1)
	if chosen, err := Select(all, []string{"Wake", "create"}); err != nil || !slices.Equal(Names(chosen), []string{"wake", "create"}) {
		t.Errorf("got %v, %v", Names(chosen), err)
	}
	if _, err := Select(all, []string{"wkae"}); err == nil || !strings.Contains(err.Error(), "wake") {
		t.Errorf("an unknown name gave %v", err)
	}
}

func TestDrainCountsNoise(t *testing.T) {
	const size = 3<<20 + 5
	if err := Drain(Noise(size), size); err != nil {
		t.Error(err)
	}
	if Drain(Noise(size-1), size) == nil {
		t.Error("a short transfer passed")
	}
}
