package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/testenv/pgtest"
)

// Each figure is taken over at least this long, and this many calls.
const (
	span       = 700 * time.Millisecond
	leastCalls = 3
)

// cost is what one piece of work took.
type cost struct {
	work
	// median is the time of one call alone, and cpu the mean of what the database spent on it.
	median, cpu time.Duration
	// most is the calls a second that all processes got done together. It is measured for writes.
	most float64
}

type results struct {
	scale
	costs []cost
	// recovery is how long the catalog took to give one node's sandboxes to others.
	recovery time.Duration
}

func simulate(ctx context.Context, server *pgtest.Server, s scale) (r results, err error) {
	w := &world{scale: s}
	defer func() { err = errors.Join(err, w.close()) }()
	if err := w.open(ctx, server.NewDatabase()); err != nil {
		return r, err
	}
	r.scale = s
	for _, job := range works {
		if job.quota {
			if err := w.limitTeams(ctx); err != nil {
				return r, err
			}
		}
		c := cost{work: job}
		c.median, c.cpu, err = w.alone(ctx, job, server.PID())
		if err == nil && job.writes {
			c.most, err = w.together(ctx, job)
		}
		if err != nil {
			return r, fmt.Errorf("%s: %w", job.name, err)
		}
		r.costs = append(r.costs, c)
	}
	began := time.Now()
	err = w.loseNode(ctx)
	r.recovery = time.Since(began)
	return r, err
}

func (w *world) alone(ctx context.Context, job work, database int) (median, cpu time.Duration, err error) {
	before, err := cpuOf(database)
	var times []time.Duration
	for began := time.Now(); err == nil && (time.Since(began) < span || len(times) < leastCalls); {
		call := time.Now()
		err = job.do(w, ctx, w.catalogs[0])
		times = append(times, time.Since(call))
	}
	if err != nil {
		return 0, 0, err
	}
	after, err := cpuOf(database)
	slices.Sort(times)
	return times[len(times)/2], max(after-before, 0) / time.Duration(len(times)), err
}

func (w *world) together(ctx context.Context, job work) (perSecond float64, err error) {
	var group errgroup.Group
	var done atomic.Int64
	began := time.Now()
	for _, c := range w.catalogs {
		group.Go(func() (err error) {
			for ; err == nil && time.Since(began) < 2*span; done.Add(1) {
				err = job.do(w, ctx, c)
			}
			return err
		})
	}
	err = group.Wait()
	return float64(done.Load()) / time.Since(began).Seconds(), err
}

// cpuOf returns the CPU time of a process's children, living and ended.
func cpuOf(parent int) (total time.Duration, err error) {
	const tick = 10 * time.Millisecond
	paths, err := filepath.Glob("/proc/[0-9]*")
	for _, path := range paths {
		stat, _ := os.ReadFile(path + "/stat") // It may have ended.
		// These are proc_pid_stat(5)'s fields from the third on.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		switch {
		case len(fields) < 15:
		case filepath.Base(path) == strconv.Itoa(parent):
			user, _ := strconv.Atoi(fields[13])
			system, _ := strconv.Atoi(fields[14])
			total += time.Duration(user+system) * tick
		case fields[1] == strconv.Itoa(parent):
			var nanoseconds int64
			schedule, _ := os.ReadFile(path + "/schedstat")
			_, _ = fmt.Sscan(string(schedule), &nanoseconds)
			total += time.Duration(nanoseconds)
		}
	}
	if err == nil && total == 0 {
		err = errors.New("/proc does not tell the database's CPU time")
	}
	return total, err
}
