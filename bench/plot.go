package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/cli/bench"
)

// curve is one line of the latency plot.
type curve struct {
	benchmark, series, label, colour string
	baseline                         bool
}

var curves = []curve{
	{"hit", bench.FirstCommand, "brig, pool hit", "#0072b2", false},
	{"e2b", throughE2B, "brig, E2B's SDK", "#009e73", false},
	{"miss", bench.FirstCommand, "brig, pool miss", "#d55e00", false},
	{"hit", runcRun, "runc run", "#000000", true},
	{"miss", runscRestore, "bare runsc restore", "#8c8c8c", true},
}

// plot draws how the times from create to first command are distributed, as SVG.
// It returns nothing if the report has none of them.
func plot(report *bench.Report) string {
	const left, right, top, bottom = 56.0, 560.0, 40.0, 300.0
	samples := make([][]float64, len(curves))
	for _, result := range report.Results {
		for i, c := range curves {
			if s := result.Find(c.series); s != nil && result.Name == c.benchmark {
				samples[i] = slices.Sorted(slices.Values(slices.Concat(samples[i], s.Samples)))
			}
		}
	}
	all := slices.Concat(samples...)
	if len(all) == 0 {
		return ""
	}
	low := math.Floor(math.Log10(slices.Min(all)))
	high := math.Floor(math.Log10(slices.Max(all))) + 1
	x := func(ms float64) float64 { return left + (right-left)*(math.Log10(ms)-low)/(high-low) }
	y := func(share float64) float64 { return bottom - (bottom-top)*share }

	var svg strings.Builder
	text := func(x, y float64, anchor, words string) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%.0f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(words))
	}
	line := func(path, style string) { fmt.Fprintf(&svg, `<path d="%s" fill="none" %s/>`+"\n", path, style) }
	const grid = `stroke="#e0e0e0"`
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 350" font-family="sans-serif" font-size="13">` + "\n")
	svg.WriteString(`<rect width="800" height="350" fill="#fff"/>` + "\n")
	text(left, 22, "start", "Create to first command: the share of samples done by each time")
	text((left+right)/2, bottom+40, "middle", "milliseconds (logarithmic)")
	for decade := low; decade <= high; decade++ {
		for _, step := range []float64{1, 2, 5} {
			if ms := step * math.Pow(10, decade); x(ms) <= right+1 {
				line(fmt.Sprintf("M%.0f %.0fV%.0f", x(ms), top, bottom), grid)
				text(x(ms), bottom+18, "middle", fmt.Sprintf("%g", ms))
			}
		}
	}
	for percent := 0.0; percent <= 100; percent += 25 {
		line(fmt.Sprintf("M%.0f %.0fH%.0f", left, y(percent/100), right), grid)
		text(left-8, y(percent/100)+4, "end", fmt.Sprintf("%.0f%%", percent))
	}
	legend := top + 10
	for i, c := range curves {
		if len(samples[i]) == 0 {
			continue
		}
		style := fmt.Sprintf(`stroke="%s" stroke-width="2"`, c.colour)
		if c.baseline {
			style += ` stroke-dasharray="5 3"`
		}
		path := fmt.Sprintf("M%.1f %.1f", x(samples[i][0]), bottom)
		for n, ms := range samples[i] {
			path += fmt.Sprintf("H%.1fV%.1f", x(ms), y(float64(n+1)/float64(len(samples[i]))))
		}
		line(path, style)
		line(fmt.Sprintf("M%.0f %.0fh24", right+20, legend), style)
		text(right+52, legend+4, "start", fmt.Sprintf("%s (%d)", c.label, len(samples[i])))
		legend += 24
	}
	return svg.String() + "</svg>\n"
}
