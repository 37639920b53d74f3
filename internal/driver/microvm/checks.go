package microvm

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/driver/microvm/kernel"
	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
)

// CheckKVM says whether guests can run on the host's own CPU.
func CheckKVM() driver.Check {
	check := driver.Check{Name: "KVM", Required: true}
	if !HardwareVirtualization() {
		check.Detail = "the CPU has neither the vmx nor the svm flag"
		check.Fix = "Turn on VT-x or AMD-V in the firmware, or use a bare-metal instance or one with nested virtualization."
		return check
	}
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		check.Detail = err.Error()
		check.Fix = "Run as root, after `modprobe kvm_intel` or `modprobe kvm_amd`. In a container, pass /dev/kvm in."
		return check
	}
	_ = kvm.Close()
	check.OK, check.Detail = true, "/dev/kvm opens"
	return check
}

// Checks examines what every monitor needs of the host, and what a host
// shared by tenants should have. It changes nothing.
func Checks(cfg driver.Config, opts Options) []driver.Check {
	checks := []driver.Check{
		{Name: "architecture", OK: runtime.GOARCH == "amd64", Required: true, Detail: runtime.GOARCH, Fix: "MicroVMs need an x86-64 host."},
		checkProgram("mkfs.ext4", "e2fsprogs"),
		checkAgent(cfg.Helpers),
		checkKernel(cfg.Dir, opts.Kernel),
		checkCgroups(),
	}
	return slices.Concat(checks, speedChecks("/"), tenantChecks("/"))
}

func checkProgram(name, debianPackage string) driver.Check {
	check := driver.Check{Name: name, Required: true, Detail: "not installed", Fix: "apt-get install " + debianPackage}
	if path, err := hostcmd.LookPath(name); err == nil {
		check.OK, check.Detail = true, path
	}
	return check
}

func checkAgent(helpers string) driver.Check {
	check := driver.Check{Name: "guest agent", Required: true, OK: true, Detail: filepath.Join(helpers, agentProgram)}
	if _, err := os.Stat(check.Detail); err != nil {
		check.OK, check.Detail, check.Fix = false, err.Error(), "Run `make`, or install brig again."
	}
	return check
}

func checkKernel(dir string, source kernel.Source) driver.Check {
	check := driver.Check{Name: "guest kernel", Required: true, OK: true, Detail: "set up"}
	_, err := kernel.Find(Assets(dir), source)
	switch {
	case err == nil:
	case !os.IsNotExist(err) && !os.IsPermission(err):
		check.OK, check.Detail, check.Fix = false, err.Error(), "Correct --kernel and --kernel-modules."
	case source.Image != "":
		check.Detail = "`brig setup` will prepare " + source.Image
	case checkProgram("mmdebstrap", "").OK && checkProgram("depmod", "").OK:
		check.Detail = "`brig setup` will download Debian's"
	default:
		check.OK, check.Detail = false, "mmdebstrap and depmod, which fetch it, are not both installed"
		check.Fix = "apt-get install mmdebstrap kmod"
	}
	return check
}

func checkCgroups() driver.Check {
	version, err := cgroup.Version()
	if err != nil {
		return driver.Check{Name: "cgroups", Required: true, Detail: err.Error(), Fix: "Run as root, with /sys/fs/cgroup writable."}
	}
	return driver.Check{
		Name: "cgroups", OK: version == 2, Detail: fmt.Sprintf("version %d", version),
		Fix: "Boot with systemd.unified_cgroup_hierarchy=1: version 1 slows restores.",
	}
}

// readSetting returns the text of a kernel's file under root, or nothing if the kernel lacks it.
func readSetting(root, path string) string {
	data, _ := os.ReadFile(filepath.Join(root, path))
	return strings.TrimSpace(string(data))
}

// manyMounts is the number of host mounts from which a start, which copies and drops them all, is much slower.
const manyMounts = 200

// speedChecks reads, under root, what slows the start of every machine.
func speedChecks(root string) []driver.Check {
	mounts, favored := 0, false
	for line := range strings.Lines(readSetting(root, "proc/self/mounts")) {
		if fields := strings.Fields(line); len(fields) > 3 {
			mounts++
			favored = favored || strings.Contains(fields[3], "favordynmods")
		}
	}
	checks := []driver.Check{{
		Name: "mounts", OK: mounts < manyMounts, Detail: fmt.Sprintf("%d, which every jail starts with", mounts),
		Fix: "Run containers and snaps on another host: hundreds of mounts slow each start.",
	}}
	hugePages := readSetting(root, "sys/module/kvm/parameters/nx_huge_pages")
	if hugePages == "" {
		return checks
	}
	// Before Linux 6.0 the lock favored its writers.
	var major int
	_, _ = fmt.Sscanf(readSetting(root, "proc/sys/kernel/osrelease"), "%d.", &major)
	lock := driver.Check{Name: "cgroup lock", OK: true, Detail: "making a VM does not wait for it"}
	if major >= 6 && hugePages != "never" && !favored {
		lock.OK, lock.Detail = false, "making a VM may wait for a host-wide lock"
		lock.Fix = "Run `mount -o remount,favordynmods /sys/fs/cgroup` at each boot; under cgroups of version 1, boot with cgroup_favordynmods=true."
		if readSetting(root, "sys/devices/system/cpu/vulnerabilities/itlb_multihit") == "Not affected" {
			lock.Fix = "Boot with kvm.nx_huge_pages=never: this processor does not need that mitigation."
		}
	}
	return append(checks, lock)
}

// tenantChecks reads, under root, the settings that let one guest's memory
// reach the disk or another guest.
func tenantChecks(root string) []driver.Check {
	read := func(path string) string { return readSetting(root, path) }
	off := func(name string, on bool, risk, fix string) driver.Check {
		if on {
			return driver.Check{Name: name, Detail: "on: " + risk, Fix: fix}
		}
		return driver.Check{Name: name, OK: true, Detail: "off"}
	}
	return []driver.Check{
		off("swap", strings.Contains(read("proc/swaps"), "\n"), "guests' memory may be written to disk",
			"Run `swapoff -a`, and remove swap from /etc/fstab."),
		off("SMT", read("sys/devices/system/cpu/smt/active") == "1", "guests that share a core can spy on each other",
			"Run `echo off > /sys/devices/system/cpu/smt/control`, and boot with nosmt."),
		off("KSM", read("sys/kernel/mm/ksm/run") == "1", "merged pages tell one guest what another holds",
			"Run `echo 2 > /sys/kernel/mm/ksm/run`, and disable ksmtuned."),
	}
}
