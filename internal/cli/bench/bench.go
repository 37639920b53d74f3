// Package bench measures a brig server through its public API. `brig bench`
// runs its benchmarks; `make bench` adds baselines that need the server's host.
package bench

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
)

// Benchmark is one named measurement.
type Benchmark struct {
	Name string
	// Samples is how many samples it takes unless told otherwise.
	Samples int
	// Run records samples in the trial. It returns an error only if it can't go
	// on: a sample that fails is counted.
	Run func(context.Context, *Trial) error
}

// Select returns the named benchmarks, or all if there are no names.
func Select(all []Benchmark, names []string) ([]Benchmark, error) {
	if len(names) == 0 {
		return all, nil
	}
	var chosen []Benchmark
	for _, name := range names {
		i := slices.IndexFunc(all, func(b Benchmark) bool { return strings.EqualFold(b.Name, name) })
		if i < 0 {
			return nil, fmt.Errorf("there is no benchmark %q: choose from %s", name, strings.Join(Names(all), ", "))
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

// Names returns the benchmarks' names.
func Names(benchmarks []Benchmark) []string {
	names := make([]string, len(benchmarks))
	for i, b := range benchmarks {
		names[i] = b.Name
	}
	return names
}

// Run runs benchmarks in turn, until ctx ends. A positive samples replaces each one's own count.
func Run(ctx context.Context, benchmarks []Benchmark, samples int, progress io.Writer) []*Result {
	var results []*Result
	for _, b := range benchmarks {
		if ctx.Err() != nil {
			break
		}
		trial := &Trial{Samples: b.Samples, result: &Result{Name: b.Name}}
		if samples > 0 {
			trial.Samples = samples
		}
		fmt.Fprintf(progress, "%s: %d samples\n", b.Name, trial.Samples)
		if err := b.Run(ctx, trial); err != nil {
			trial.result.Error = err.Error()
		}
		results = append(results, trial.result)
	}
	return results
}

// Unit is what a series counts in.
type Unit string

// The units of a series.
const (
	Milliseconds Unit = "ms"
	MiB          Unit = "MiB"
	MiBPerSecond Unit = "MiB/s"
	PerSecond    Unit = "/s"
	PercentOfCPU Unit = "% of a core"
)

// Trial collects one benchmark's samples. Its methods are safe for concurrent use.
type Trial struct {
	// Samples is how many samples to take.
	Samples int

	mu     sync.Mutex
	result *Result
}

// Repeat calls sample Samples times, or until it fails or ctx ends.
func (t *Trial) Repeat(ctx context.Context, sample func() error) error {
	for range t.Samples {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := sample(); err != nil {
			return err
		}
	}
	return nil
}

// Record adds a sample to the named series or, if err is set, a failure.
func (t *Trial) Record(name string, unit Unit, value float64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.result.Find(name)
	if s == nil {
		s = &Series{Name: name, Unit: unit, Samples: []float64{}}
		t.result.Series = append(t.result.Series, s)
	}
	if err != nil {
		s.Failures++
		if s.FirstFailure == "" {
			s.FirstFailure = err.Error()
		}
		return
	}
	s.Samples = append(s.Samples, value)
	sorted := slices.Sorted(slices.Values(s.Samples))
	s.P50, s.P99 = percentile(sorted, 50), percentile(sorted, 99)
}

// Since records the time that has passed since began.
func (t *Trial) Since(name string, began time.Time, err error) {
	t.Record(name, Milliseconds, float64(time.Since(began))/float64(time.Millisecond), err)
}

// Time records how long f takes.
func (t *Trial) Time(name string, f func() error) {
	began := time.Now()
	t.Since(name, began, f())
}

// Rate records how fast f moves the given number of bytes.
func (t *Trial) Rate(name string, bytes int64, f func() error) {
	began := time.Now()
	err := f()
	t.Record(name, MiBPerSecond, float64(bytes)/(1<<20)/time.Since(began).Seconds(), err)
}

// percentile is the nearest rank, so it is always a value that was seen.
func percentile(sorted []float64, p int) float64 {
	return sorted[int(math.Ceil(float64(p*len(sorted))/100))-1]
}

// Goal compares a series with its baseline, or with a fixed figure.
type Goal struct {
	Series string `json:"series"`
	// Baseline, if set, makes the figure a ratio.
	Baseline string `json:"baseline,omitempty"`
	// Tail compares 99th percentiles in place of medians.
	Tail bool `json:"tail,omitempty"`
	// AtMost and AtLeast are the target. With neither, the figure is only shown.
	AtMost  float64 `json:"at_most,omitempty"`
	AtLeast float64 `json:"at_least,omitempty"`
}

// Judge adds goals to the result, once the samples are in. A series with a failure meets no goal.
func (t *Trial) Judge(goals ...Goal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, goal := range goals {
		verdict := Verdict{Goal: goal}
		figure := func(name string) (value float64, clean bool) {
			s := t.result.Find(name)
			switch {
			case s == nil || len(s.Samples) == 0:
				return math.NaN(), false
			case goal.Tail:
				return s.P99, s.Failures == 0
			default:
				return s.P50, s.Failures == 0
			}
		}
		value, clean := figure(goal.Series)
		if goal.Baseline != "" {
			baseline, baselineClean := figure(goal.Baseline)
			value, clean = value/baseline, clean && baselineClean
		}
		if !math.IsNaN(value) && !math.IsInf(value, 0) {
			verdict.Value = &value
			verdict.Met = clean && value >= goal.AtLeast && (goal.AtMost == 0 || value <= goal.AtMost)
		}
		t.result.Verdicts = append(t.result.Verdicts, verdict)
	}
}
