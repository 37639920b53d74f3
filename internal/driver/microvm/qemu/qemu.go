// Package qemu runs microVMs on QEMU's microvm machine, with KVM or with an emulated CPU.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/cpuid/v2"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
	"github.com/brig-sandbox/brig/internal/network/linkaddr"
)

// Name is the runtime's name.
const Name = "qemu"

const program = "qemu-system-x86_64"

// The descriptors that QEMU is started with. Its standard input is the guest's memory.
const (
	tapFD   = "3"
	stateFD = "4"
)

// codeCacheMiB is the emulator's room for translated code.
const codeCacheMiB = 128

// Monitor is a [microvm.Monitor].
type Monitor struct {
	path   string
	traits microvm.Traits
	accel  string
	cpu    string
}

// Check says whether QEMU is installed.
func Check() driver.Check {
	check := driver.Check{Name: "QEMU", Required: true, Fix: "apt-get install qemu-system-x86"}
	if path, version, err := find(); err != nil {
		check.Detail = err.Error()
	} else {
		check.OK, check.Detail = true, version+" at "+path
	}
	return check
}

func find() (path, version string, err error) {
	if path, err = exec.LookPath(program); err != nil {
		return "", "", errors.New(program + " is not installed")
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", "", err
	}
	output, err := hostcmd.Command(context.Background(), path, "--version").Output()
	if err != nil {
		return "", "", fmt.Errorf("%s --version: %w", path, err)
	}
	version, _, _ = strings.Cut(string(output), "\n")
	return path, strings.Replace(version, "emulator version ", "", 1), nil
}

// New returns the installed QEMU, which uses KVM if the CPU has hardware
// virtualization and emulates the CPU otherwise.
func New() (*Monitor, error) {
	if !microvm.HardwareVirtualization() {
		return emulator("svm=off")
	}
	m, err := installed()
	if err != nil {
		return nil, err
	}
	m.accel, m.cpu = "kvm", "host,vmx=off,svm=off"
	return m, nil
}

// NewNestingEmulator returns a QEMU that never uses the host's KVM, and whose
// emulated CPU gives each guest a KVM of its own.
func NewNestingEmulator() (*Monitor, error) { return emulator("svm=on") }

func installed() (*Monitor, error) {
	path, version, err := find()
	if err != nil {
		return nil, fmt.Errorf("%w: `apt-get install qemu-system-x86`", err)
	}
	return &Monitor{path: path, traits: microvm.Traits{Name: Name, Version: version, KernelArgs: "reboot=t", OverheadMiB: 192}}, nil
}

func emulator(feature string) (*Monitor, error) {
	m, err := installed()
	if err != nil {
		return nil, err
	}
	// With a thread for each CPU, one can keep its translation of code that another has just patched, and Linux dies of an int3.
	m.accel = fmt.Sprintf("tcg,thread=single,tb-size=%d", codeCacheMiB)
	// Five-level paging and byte-wise string instructions are slow to emulate.
	m.cpu = "max,la57=off,erms=off,fsrm=off," + feature
	m.traits.Emulated = true
	m.traits.OverheadMiB += codeCacheMiB
	// On a busy host an emulated guest can hang while it measures its own clock.
	m.traits.KernelArgs += fmt.Sprintf(" tsc_early_khz=%d tsc=reliable mitigations=off", timeStampKHz())
	// Before QEMU 8.0, an interrupt just after cmpxchg16b finds random flags, and Linux dies of a double fault.
	// Programs built for x86-64-v2 need the instruction, so it is hidden from the kernel alone.
	m.traits.KernelArgs += " clearcpuid=cx16"
	return m, nil
}

// timeStampKHz measures the rate of the host's time-stamp counter, which an emulated guest reads.
func timeStampKHz() int64 {
	// sample returns the reading that the scheduler disturbed least.
	sample := func() (at time.Time, ticks uint64) {
		shortest := time.Hour
		for range 20 {
			before, reading := time.Now(), cpuid.CPU.RTCounter()
			if took := time.Since(before); took < shortest {
				shortest, at, ticks = took, before, reading
			}
		}
		return at, ticks
	}
	began, first := sample()
	time.Sleep(20 * time.Millisecond)
	ended, last := sample()
	return int64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
}

// Traits implements [microvm.Monitor].
func (m *Monitor) Traits() microvm.Traits { return m.traits }

func (m *Monitor) args(vm *microvm.VM) []string {
	args := []string{
		"-name", vm.ID, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-S",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", "microvm,acpi=on,rtc=on,memory-backend=ram,dump-guest-core=off,mem-merge=off,suppress-vmdesc=on",
		"-accel", m.accel, "-cpu", m.cpu, "-smp", strconv.Itoa(vm.Resources.CPUs),
		"-object", fmt.Sprintf("memory-backend-file,id=ram,mem-path=%s,size=%dM,share=off", microvm.JailMemory, vm.Resources.MemoryMiB),
		// The default may be SeaBIOS, whose ACPI tables lie where the initramfs is then loaded.
		"-bios", "qboot.rom",
		"-kernel", microvm.JailKernel, "-initrd", microvm.JailInitramfs, "-append", vm.KernelArgs,
		"-qmp", "unix:" + microvm.JailSocket + ",server=on,wait=off",
		"-serial", "stdio",
		"-global", "virtio-mmio.force-legacy=false",
		// A state that holds devices alone has no configuration section, and no description.
		"-global", "migration.send-configuration=off",
	}
	for _, drive := range microvm.Drives {
		options := fmt.Sprintf("id=%s,file=%s,format=raw,if=none,file.locking=off,werror=report,throttling.group=drives,throttling.bps-total=%d,throttling.iops-total=%d",
			drive.ID, drive.Path, vm.Limits.DiskMiBps<<20, vm.Limits.DiskIOPS)
		if drive.ReadOnly {
			options += ",readonly=on"
		} else {
			options += ",cache=writeback,discard=unmap"
		}
		args = append(args, "-drive", options, "-device", "virtio-blk-device,drive="+drive.ID)
	}
	args = append(args,
		"-netdev", "tap,id=link,fd="+tapFD, "-device", "virtio-net-device,netdev=link,mac="+linkaddr.GuestMAC,
		"-device", "virtio-rng-device,max-bytes=65536,period=1000",
	)
	if vm.Restoring {
		args = append(args, "-incoming", "fd:"+stateFD)
	}
	return args
}

// Launch implements [microvm.Monitor].
func (m *Monitor) Launch(ctx context.Context, vm *microvm.VM) error {
	session, err := connect(ctx, vm)
	if err != nil {
		return err
	}
	defer session.close()
	// If the state is still being read, the guest runs as soon as it has been.
	if err := session.execute("cont", nil, nil); err != nil {
		return err
	}
	for {
		var status struct{ Status string }
		if err := session.execute("query-status", nil, &status); err != nil || status.Status == "running" {
			return err
		}
		if status.Status != "inmigrate" {
			return fmt.Errorf("the guest is in the state %q", status.Status)
		}
		time.Sleep(time.Millisecond)
	}
}

// Pause implements [microvm.Monitor].
func (m *Monitor) Pause(ctx context.Context, vm *microvm.VM) error {
	return execute(ctx, vm, "stop", nil)
}

// Resume implements [microvm.Monitor].
func (m *Monitor) Resume(ctx context.Context, vm *microvm.VM) error {
	return execute(ctx, vm, "cont", nil)
}

// Save implements [microvm.Monitor]. A migration would write all of a privately
// mapped memory, in a form that clones can't map. So QEMU saves only the
// devices, and the changed pages are read from its process.
func (m *Monitor) Save(ctx context.Context, vm *microvm.VM, to microvm.SaveTarget) error {
	const name = "/state.new"
	revoke, err := vm.AllowWrite(to.State, name)
	if err != nil {
		return err
	}
	defer revoke()
	// Despite its name, the command needs no Xen. With live set it would give up the drives.
	if err := execute(ctx, vm, "xen-save-devices-state", map[string]any{"filename": name, "live": false}); err != nil {
		return err
	}
	return saveChangedPages(ctx, vm.PID, int64(vm.Resources.MemoryMiB)<<20, to)
}
