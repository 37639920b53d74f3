package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// ReportVersion is the version of a [Report]'s JSON.
const ReportVersion = 1

// Report is all that one run measured.
type Report struct {
	Version int       `json:"version"`
	At      time.Time `json:"at"`
	// Hardware is the machine that ran the benchmarks.
	Hardware Hardware  `json:"hardware"`
	Sandbox  Subject   `json:"sandbox"`
	Results  []*Result `json:"results"`
}

// Result is what one benchmark measured.
type Result struct {
	Name     string    `json:"name"`
	Series   []*Series `json:"series"`
	Verdicts []Verdict `json:"verdicts,omitempty"`
	// Error is why the benchmark stopped early.
	Error string `json:"error,omitempty"`
}

// Find returns the named series, or nil.
func (r *Result) Find(name string) *Series {
	if i := slices.IndexFunc(r.Series, func(s *Series) bool { return s.Name == name }); i >= 0 {
		return r.Series[i]
	}
	return nil
}

// Series is every sample of one quantity, in order and untrimmed.
type Series struct {
	Name         string    `json:"name"`
	Unit         Unit      `json:"unit"`
	P50          float64   `json:"p50"`
	P99          float64   `json:"p99"`
	Samples      []float64 `json:"samples"`
	Failures     int       `json:"failures"`
	FirstFailure string    `json:"first_failure,omitempty"`
}

// Verdict is how a goal came out.
type Verdict struct {
	Goal
	// Value is nil if a series has no samples.
	Value *float64 `json:"value"`
	Met   bool     `json:"met"`
}

// Failures returns a line for each benchmark that stopped and each series with a failed sample.
func (r *Report) Failures() []string {
	var lines []string
	for _, result := range r.Results {
		if result.Error != "" {
			lines = append(lines, fmt.Sprintf("%s stopped: %s", result.Name, result.Error))
		}
		for _, s := range result.Series {
			if s.Failures > 0 {
				lines = append(lines, fmt.Sprintf("%s, %s: %d failed, the first with: %s", result.Name, s.Name, s.Failures, s.FirstFailure))
			}
		}
	}
	return lines
}

// WriteText writes the report as Markdown that also reads well in a terminal.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Measured on %s from %s.\nSandboxes: %s.\n", r.At.Format(time.DateOnly), r.Hardware, r.Sandbox)
	if r.Sandbox.Emulated() {
		text.WriteString("The CPU is emulated, so these times say nothing of a microVM's speed.\n")
	}
	samples := [][]string{{"Benchmark", "Measure", "p50", "p99", "Unit", "Samples", "Failures"}}
	for _, result := range r.Results {
		for _, s := range result.Series {
			p50, p99 := "", ""
			if len(s.Samples) > 0 {
				p50, p99 = figure(s.P50), figure(s.P99)
			}
			samples = append(samples, []string{result.Name, s.Name, p50, p99, string(s.Unit), strconv.Itoa(len(s.Samples)), strconv.Itoa(s.Failures)})
		}
	}
	writeTable(&text, samples)
	writeTable(&text, r.goalTable())
	for _, line := range r.Failures() {
		fmt.Fprintf(&text, "\n%s\n", line)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// goalTable has a row for each goal. Where a benchmark ran more than once, that is its median run, with the range of all.
func (r *Report) goalTable() [][]string {
	type key struct {
		benchmark string
		Goal
	}
	var order []key
	runs, first := map[key][]Verdict{}, map[key]*Result{}
	repeated := false
	for _, result := range r.Results {
		for _, verdict := range result.Verdicts {
			k := key{result.Name, verdict.Goal}
			if first[k] == nil {
				order, first[k] = append(order, k), result
			}
			runs[k] = append(runs[k], verdict)
			repeated = repeated || len(runs[k]) > 1
		}
	}
	table := [][]string{{"Benchmark", "Comparison", "Result", "Target", "Met"}}
	if repeated {
		table[0] = append(table[0], "Range")
	}
	for _, k := range order {
		middle, span := median(runs[k])
		row := middle.cells(first[k])
		if repeated {
			row = append(row, span)
		}
		table = append(table, row)
	}
	return table
}

// median returns the middle one of verdicts and their range, or one that has no value.
func median(verdicts []Verdict) (middle Verdict, span string) {
	if i := slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Value == nil }); i >= 0 || len(verdicts) == 1 {
		return verdicts[max(i, 0)], ""
	}
	slices.SortFunc(verdicts, func(a, b Verdict) int { return cmp.Compare(*a.Value, *b.Value) })
	least, most := *verdicts[0].Value, *verdicts[len(verdicts)-1].Value
	return verdicts[len(verdicts)/2], fmt.Sprintf("%s to %s in %d runs", figure(least), figure(most), len(verdicts))
}

func (v Verdict) cells(result *Result) []string {
	title, unit := v.Series, "×"
	if v.Baseline != "" {
		title += " ÷ " + v.Baseline
	} else if s := result.Find(v.Series); s != nil {
		unit = " " + string(s.Unit)
	}
	if v.Tail {
		title += ", p99"
	}
	value, target, met := "none", "", "no"
	if v.Value != nil {
		value = figure(*v.Value) + unit
	}
	if v.Met {
		met = "yes"
	}
	switch {
	case v.AtMost > 0:
		target = fmt.Sprintf("≤ %g%s", v.AtMost, unit)
	case v.AtLeast > 0:
		target = fmt.Sprintf("≥ %g%s", v.AtLeast, unit)
	default:
		met = ""
	}
	return []string{result.Name, title, value, target, met}
}

// figure shows about three digits.
func figure(value float64) string {
	switch {
	case value >= 100:
		return fmt.Sprintf("%.0f", value)
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	default:
		return fmt.Sprintf("%.2f", value)
	}
}

// writeTable writes rows under their heading, rows[0], unless there are none.
func writeTable(text *strings.Builder, rows [][]string) {
	if len(rows) == 1 {
		return
	}
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	text.WriteString("\n")
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, cell := range row {
			fmt.Fprintf(text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
}
