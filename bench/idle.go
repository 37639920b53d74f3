package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/cli/bench"
)

var idleRows = []row{{name: "idle", samples: 100, repeated: true, flags: noBlanks, run: idle}}

// idle measures sandboxes that have run one command and then been left alone.
func idle(ctx context.Context, h *host, trial *bench.Trial) error {
	const (
		memory     = "a sandbox's processes, PSS"
		hostMemory = "the host's memory per sandbox, kernel included"
		serverCPU  = "the server's CPU"
		runningCPU = "all sandboxes' CPU"
		frozenCPU  = "all sandboxes' CPU, frozen"
	)
	defer trial.Judge(
		bench.Goal{Series: memory, AtMost: 9.5},
		bench.Goal{Series: serverCPU, AtMost: 2},
		bench.Goal{Series: frozenCPU, AtMost: 0.001},
	)
	// Time scales with the count, so that a trial of a few is quick.
	window := min(time.Duration(trial.Samples)*200*time.Millisecond, 20*time.Second)
	before, err := kibField("/proc/meminfo", "MemAvailable:")
	if err != nil {
		return err
	}
	var ids []string
	if err := trial.Repeat(ctx, func() error {
		id, err := h.NewSandbox(ctx)
		ids = append(ids, id)
		return err
	}); err != nil {
		return err
	}
	bench.Sleep(ctx, window/4)

	server := h.server.Process.Pid
	everyone := descendants(server)
	shares := cpuShares(ctx, window, []int{server}, everyone)
	trial.Record(serverCPU, bench.PercentOfCPU, shares[0], nil)
	trial.Record(runningCPU, bench.PercentOfCPU, shares[1], nil)

	sentries := children(server)
	if len(sentries) != len(ids) {
		return fmt.Errorf("%d sandboxes have %d sentries", len(ids), len(sentries))
	}
	for _, sentry := range sentries {
		kib, err := proportionalSetSize(append(descendants(sentry), sentry))
		trial.Record(memory, bench.MiB, float64(kib)/1024, err)
	}
	after, err := kibField("/proc/meminfo", "MemAvailable:")
	trial.Record(hostMemory, bench.MiB, float64(before-after)/1024/float64(len(ids)), err)

	for _, id := range ids {
		if _, err := h.Client.PauseSandbox(ctx, id, v1.PauseRequest{Depth: v1.DepthFreeze}); err != nil {
			return err
		}
	}
	trial.Record(frozenCPU, bench.PercentOfCPU, cpuShares(ctx, window/4, everyone)[0], nil)
	return ctx.Err()
}

func children(pid int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for _, field := range strings.Fields(string(text)) {
			child, _ := strconv.Atoi(field)
			pids = append(pids, child)
		}
	}
	return pids
}

func descendants(pid int) (pids []int) {
	for _, child := range children(pid) {
		pids = append(append(pids, child), descendants(child)...)
	}
	return pids
}

// cpuShares returns the percentage of a core that each group of processes uses in a window of time.
func cpuShares(ctx context.Context, window time.Duration, groups ...[]int) []float64 {
	read := func() map[int]time.Duration {
		spent := map[int]time.Duration{}
		for _, pid := range slices.Concat(groups...) {
			var t unix.Timespec
			// The id of a process's clock, as clock_getcpuclockid makes it.
			if unix.ClockGettime(int32(^pid<<3|2), &t) == nil {
				spent[pid] = time.Duration(t.Nano())
			}
		}
		return spent
	}
	began := time.Now()
	before := read()
	bench.Sleep(ctx, window)
	passed := time.Since(began)
	after := read()
	shares := make([]float64, len(groups))
	for i, group := range groups {
		for _, pid := range group {
			shares[i] += 100 * float64(max(after[pid]-before[pid], 0)) / float64(passed)
		}
	}
	return shares
}

// proportionalSetSize adds up the processes' PSS in KiB. Some of gVisor's
// processes share one address space, which counts once.
func proportionalSetSize(pids []int) (total int, err error) {
	const compareMemory = 1 // KCMP_VM
	for i, pid := range pids {
		if slices.ContainsFunc(pids[:i], func(earlier int) bool {
			order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(pid), uintptr(earlier), compareMemory)
			return errno == 0 && order == 0
		}) {
			continue
		}
		kib, err := kibField(fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Pss:")
		if err != nil {
			return 0, err
		}
		total += kib
	}
	return total, nil
}

func kibField(path, name string) (kib int, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+name)
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("%s has no %s", path, name)
	}
	return kib, nil
}
