// Package firecracker runs microVMs on Firecracker, always under its jailer.
package firecracker

import (
	"context"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/network/linkaddr"
)

// Name is the runtime's name, and the program's in every build and jail.
const Name = "firecracker"

const (
	jailerName = "jailer"
	linkID     = "link"

	// The bytes a second that a guest may write to its serial port, and draw from the host's entropy.
	serialRate  = 128 << 10
	entropyRate = 64 << 10
)

// Monitor is a [microvm.Monitor].
type Monitor struct {
	programs Programs
}

// New returns the monitor that runs programs.
func New(programs Programs) *Monitor { return &Monitor{programs} }

// Traits implements [microvm.Monitor].
func (m *Monitor) Traits() microvm.Traits {
	return microvm.Traits{
		Name:              Name,
		Version:           "Firecracker " + m.programs.Version,
		Programs:          map[string]string{Name: m.programs.Firecracker, jailerName: m.programs.Jailer},
		KernelArgs:        "reboot=k",
		OverheadMiB:       128,
		StartsEmpty:       true,
		DiffsFromLastSave: true,
	}
}

// Furnish implements [microvm.Monitor]. The jailer brings Firecracker and its devices.
func (*Monitor) Furnish(*microvm.VM) error { return nil }

// Command implements [microvm.Monitor]. The jailer starts in the machine's
// cgroup and namespaces, and becomes Firecracker with its built-in seccomp filter.
func (m *Monitor) Command(vm *microvm.VM) (*exec.Cmd, error) {
	uid := strconv.Itoa(vm.UID)
	return exec.Command(filepath.Join(vm.Build, jailerName),
		"--id", vm.ID, "--exec-file", filepath.Join(vm.Build, Name), "--uid", uid, "--gid", uid,
		"--chroot-base-dir", vm.Dir, "--resource-limit", "no-file=256",
		"--", "--api-sock", microvm.JailSocket, "--level", "Warning",
	), nil
}

// Launch implements [microvm.Monitor].
func (m *Monitor) Launch(ctx context.Context, vm *microvm.VM) error {
	// A snapshot does not keep the serial port's limit.
	requests := []request{put("/serial", object{"rate_limiter": perSecond(serialRate)})}
	if vm.Restoring {
		return send(ctx, vm, append(requests, restoreRequests(vm)...)...)
	}
	return send(ctx, vm, append(requests, bootRequests(vm)...)...)
}

func bootRequests(vm *microvm.VM) []request {
	requests := []request{
		put("/machine-config", object{"vcpu_count": vm.Resources.CPUs, "mem_size_mib": vm.Resources.MemoryMiB, "track_dirty_pages": true}),
		put("/boot-source", object{"kernel_image_path": microvm.JailKernel, "initrd_path": microvm.JailInitramfs, "boot_args": vm.KernelArgs}),
	}
	for _, drive := range microvm.Drives {
		body := driveLimits(drive, vm.Limits)
		body["path_on_host"], body["is_root_device"], body["is_read_only"] = drive.Path, false, drive.ReadOnly
		if !drive.ReadOnly {
			body["cache_type"] = "Writeback" // The default ignores the guest's fsync.
		}
		requests = append(requests, put("/drives/"+drive.ID, body))
	}
	link := linkLimits(vm.Limits)
	link["host_dev_name"], link["guest_mac"] = vm.Tap, linkaddr.GuestMAC
	return append(requests,
		put("/network-interfaces/"+linkID, link),
		put("/entropy", object{"rate_limiter": object{"bandwidth": perSecond(entropyRate)}}),
		// The balloon stays empty. It is there to report the pages that the guest has freed.
		put("/balloon", object{"amount_mib": 0, "deflate_on_oom": true, "free_page_reporting": true}),
		put("/actions", object{"action_type": "InstanceStart"}),
	)
}

func restoreRequests(vm *microvm.VM) []request {
	requests := []request{put("/snapshot/load", object{
		"snapshot_path":     microvm.JailState,
		"mem_backend":       object{"backend_type": "File", "backend_path": microvm.JailMemory},
		"track_dirty_pages": true,
		"network_overrides": []object{{"iface_id": linkID, "host_dev_name": vm.Tap}},
	})}
	// The snapshot holds the limits of its day.
	for _, drive := range microvm.Drives {
		requests = append(requests, patch("/drives/"+drive.ID, driveLimits(drive, vm.Limits)))
	}
	return append(requests, patch("/network-interfaces/"+linkID, linkLimits(vm.Limits)), setState("Resumed"))
}

func driveLimits(drive microvm.Drive, limits microvm.RateLimits) object {
	return object{"drive_id": drive.ID, "rate_limiter": object{"bandwidth": perSecond(limits.DiskMiBps << 20), "ops": perSecond(limits.DiskIOPS)}}
}

func linkLimits(limits microvm.RateLimits) object {
	limiter := object{"bandwidth": perSecond(limits.NetworkMiBps << 20)}
	return object{"iface_id": linkID, "rx_rate_limiter": limiter, "tx_rate_limiter": limiter}
}

// perSecond returns a token bucket. One of size zero limits nothing.
func perSecond(tokens int) object { return object{"size": tokens, "refill_time": 1000} }

func setState(state string) request { return patch("/vm", object{"state": state}) }

// Pause implements [microvm.Monitor].
func (m *Monitor) Pause(ctx context.Context, vm *microvm.VM) error {
	return send(ctx, vm, setState("Paused"))
}

// Resume implements [microvm.Monitor].
func (m *Monitor) Resume(ctx context.Context, vm *microvm.VM) error {
	return send(ctx, vm, setState("Resumed"))
}

// Save implements [microvm.Monitor]. Given a memory file of the guest's exact
// size, Firecracker writes a diff into it in place.
func (m *Monitor) Save(ctx context.Context, vm *microvm.VM, to microvm.SaveTarget) error {
	const state, memory = "/state.new", "/memory.new"
	for name, path := range map[string]string{state: to.State, memory: to.Memory} {
		revoke, err := vm.AllowWrite(path, name)
		if err != nil {
			return err
		}
		defer revoke()
	}
	kind := "Diff"
	if to.Full {
		kind = "Full"
	}
	return send(ctx, vm, put("/snapshot/create", object{"snapshot_type": kind, "snapshot_path": state, "mem_file_path": memory}))
}
