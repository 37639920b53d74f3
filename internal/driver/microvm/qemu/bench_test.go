//go:build full

package qemu

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/microvm/microvmtest"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// BenchmarkRestore times a restore until the guest runs: by the driver, and by
// QEMU alone with no jail, cgroup or files to make. Under emulation only their
// ratio means anything.
func BenchmarkRestore(b *testing.B) {
	monitor, err := New()
	must(b, err)
	rig := drivertest.NewRig(b, microvmtest.Opener(b, monitor))
	first := rig.Ready(b, rig.Spec(b, ""))
	template := first.Save(b)
	must(b, first.Destroy(b.Context()))

	var driven, bare []time.Duration
	for b.Loop() {
		spec := rig.Spec(b, template)
		began := time.Now()
		machine, err := rig.Start(b.Context(), spec)
		must(b, err)
		driven = append(driven, time.Since(began))
		must(b, machine.Destroy(b.Context()))

		build := filepath.Join(rig.Config.Dir, "builds", rig.Info().Stamp.Build)
		bare = append(bare, restoreBare(b, monitor, build, spec.Root.Path, template, rig.SnapshotDir(b)))
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(driven), "brig-p50-ms")
	b.ReportMetric(median(bare), "bare-p50-ms")
	b.ReportMetric(median(driven)/median(bare), "brig/bare")
}

func restoreBare(b *testing.B, monitor *Monitor, build, root, template, dir string) time.Duration {
	vm := &microvm.VM{ID: "bare", Jail: dir, Resources: drivertest.Size, Limits: microvmtest.Options.Limits, KernelArgs: "quiet", Restoring: true}
	paths := strings.NewReplacer(
		microvm.JailKernel, build+microvm.JailKernel, microvm.JailInitramfs, build+microvm.JailInitramfs,
		microvm.JailModules, build+microvm.JailModules, microvm.JailRoot, root, microvm.JailMemory, template+microvm.JailMemory,
		microvm.JailDisk, dir+microvm.JailDisk, microvm.JailSocket, dir+microvm.JailSocket,
	)
	cmd := exec.Command(monitor.path)
	for _, arg := range monitor.args(vm) {
		cmd.Args = append(cmd.Args, paths.Replace(arg))
	}
	tap, errTap := openTap("bare")
	state, errState := os.Open(template + microvm.JailState)
	must(b, errors.Join(errTap, errState, reflink.Clone(template+microvm.JailDisk, dir+microvm.JailDisk)))
	defer tap.Close()
	defer state.Close()
	cmd.ExtraFiles, cmd.Stderr = []*os.File{tap, state}, b.Output()

	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	began := time.Now()
	must(b, cmd.Start())
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	must(b, monitor.Launch(ctx, vm))
	return time.Since(began)
}
