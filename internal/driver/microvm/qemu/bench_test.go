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

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/microvm/microvmtest"
	"github.com/brig-sandbox/brig/internal/driver/microvm/workingset"
	"github.com/brig-sandbox/brig/internal/lib/reflink"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTemplate(b *testing.B) (monitor *Monitor, rig *drivertest.Rig, template string) {
	monitor, err := New()
	must(b, err)
	rig = drivertest.NewRig(b, microvmtest.Opener(b, monitor))
	first := rig.Ready(b, rig.Spec(b, ""))
	template = first.Save(b)
	must(b, first.Destroy(b.Context()))
	return monitor, rig, template
}

func medianMS(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}

// BenchmarkRestore times a restore until the guest runs: by the driver with and without a blank
// machine, and by QEMU alone with no jail, cgroup or files to make. Under emulation only their ratios mean anything.
func BenchmarkRestore(b *testing.B) {
	monitor, rig, template := newTemplate(b)
	restore := func(spec driver.Spec) time.Duration {
		began := time.Now()
		machine, err := rig.Start(b.Context(), spec)
		took := time.Since(began)
		must(b, err)
		must(b, machine.Destroy(b.Context()))
		return took
	}
	var driven, blank, bare []time.Duration
	for b.Loop() {
		spec := rig.Spec(b, template)
		driven = append(driven, restore(spec))
		blank = append(blank, restore(rig.Prepared(b, template)))
		build := filepath.Join(rig.Config.Dir, "builds", rig.Info().Stamp.Build)
		bare = append(bare, restoreBare(b, monitor, build, spec.Root.Path, template, rig.SnapshotDir(b)))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMS(bare), "bare-p50-ms")
	b.ReportMetric(medianMS(driven)/medianMS(bare), "brig/bare")
	b.ReportMetric(medianMS(blank)/medianMS(bare), "blank/bare")
}

// BenchmarkPrefetch times a resume and a command while the snapshot's memory is on the disk alone,
// with its working set and with one of a single block.
func BenchmarkPrefetch(b *testing.B) {
	_, rig, template := newTemplate(b)
	used := rig.Ready(b, rig.Spec(b, template))
	used.Sh(b, "true")
	snapshot := used.Save(b)
	must(b, used.Destroy(b.Context()))
	path := filepath.Join(snapshot, "working-set")
	touched, err := workingset.Read(path)
	must(b, err)

	resume := func(set workingset.Set) time.Duration {
		memory, err := os.Open(snapshot + microvm.JailMemory)
		must(b, err)
		must(b, errors.Join(set.Write(path), memory.Sync(), unix.Fadvise(int(memory.Fd()), 0, 0, unix.FADV_DONTNEED), memory.Close()))
		spec := rig.Prepared(b, snapshot)
		began := time.Now()
		g := rig.Ready(b, spec)
		g.Sh(b, "true")
		took := time.Since(began)
		must(b, g.Destroy(b.Context()))
		return took
	}
	var with, without []time.Duration
	for b.Loop() {
		with, without = append(with, resume(touched)), append(without, resume(touched[:1]))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(touched)), "blocks")
	b.ReportMetric(medianMS(without), "without-p50-ms")
	b.ReportMetric(medianMS(with)/medianMS(without), "with/without")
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
