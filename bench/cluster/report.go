package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// demand is how much of one resource the workload would take. Above 1 it can't be met.
type demand struct {
	resource string
	share    float64
}

// cores is the database's CPU that a piece of work would take at its rate.
func (r results) cores(c cost) float64 { return c.rate(r.scale) * c.cpu.Seconds() }

// mix returns the costs of a cluster whose teams have quotas, or of one whose teams have none.
func (r results) mix(quota bool) []cost {
	return slices.DeleteFunc(slices.Clone(r.costs), func(c cost) bool {
		return c.quota != quota && strings.HasPrefix(c.name, "Create")
	})
}

// teamLock is the share of the time for which a team's writes would hold its lock.
// Only a single team's rate of writes tells what the lock allows.
func (r results) teamLock(quota bool) (share float64) {
	for _, c := range r.mix(quota) {
		if c.writes && r.teams == 1 {
			share += c.rate(r.scale) / c.most
		}
	}
	return share
}

// bottleneck returns the resource that the workload would exhaust first.
func (r results) bottleneck(quota bool) demand {
	costs := r.mix(quota)
	var cores, roster float64
	for _, c := range costs {
		if cores += r.cores(c); c.name == "Place" || strings.HasSuffix(c.name, "lease") {
			roster += c.rate(r.scale) * c.median.Seconds()
		}
	}
	largest := slices.MaxFunc(costs, func(a, b cost) int { return cmp.Compare(r.cores(a), r.cores(b)) })
	return slices.MaxFunc([]demand{
		{fmt.Sprintf("the database's %d cores (%.0f%% of that for %q)", runtime.NumCPU(), 100*r.cores(largest)/cores, largest.name), cores / float64(runtime.NumCPU())},
		{"the team's lock", r.teamLock(quota)},
		{"the roster's lock", roster},
	}, func(a, b demand) int { return cmp.Compare(a.share, b.share) })
}

// figure rounds to two significant digits.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 2, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func milliseconds(d time.Duration) string { return figure(d.Seconds() * 1000) }

func report(out io.Writer, all []results) {
	row := func(name string, cell func(results) string) {
		fmt.Fprint(out, "| ", name)
		for _, r := range all {
			fmt.Fprint(out, " | ", cell(r))
		}
		fmt.Fprintln(out, " |")
	}
	table := func(title string, has func(work) bool, cell func(results, cost) string) {
		fmt.Fprintf(out, "\n%s\n\n", title)
		row("Nodes / sandboxes / teams", func(r results) string { return fmt.Sprintf("%d / %dk / %d", r.nodes, r.sandboxes/1000, r.teams) })
		fmt.Fprintln(out, strings.Repeat("|---", len(all)+1)+"|")
		for i, job := range works {
			if has(job) {
				row(job.name, func(r results) string { return cell(r, r.costs[i]) })
			}
		}
	}
	every := func(work) bool { return true }
	fmt.Fprintln(out, "SIMULATED NODES. PostgreSQL, the catalog and placement are real.")
	table("Median milliseconds of one call alone", every, func(_ results, c cost) string { return milliseconds(c.median) })
	row("Give a lost node's sandboxes to others, once", func(r results) string { return milliseconds(r.recovery) })
	table(fmt.Sprintf("Calls a second, by %d processes at once", processes), func(job work) bool { return job.writes },
		func(_ results, c cost) string { return figure(c.most) })
	table("Cores of the database, computed for this workload: "+workload, every, func(r results, c cost) string { return fmt.Sprintf("%.2f", r.cores(c)) })

	fmt.Fprint(out, "\nThe first bottleneck under that workload\n\n")
	for _, r := range all {
		for i, quota := range []string{"no quota", "a quota"} {
			first := r.bottleneck(i == 1)
			fmt.Fprintf(out, "- %s, %s: %s%% of %s", r.scale, quota, figure(100*first.share), first.resource)
			if lock := r.teamLock(i == 1); lock > 0 && lock != first.share {
				fmt.Fprintf(out, "; then %s%% of the team's lock", figure(100*lock))
			}
			fmt.Fprintln(out)
		}
	}
}
