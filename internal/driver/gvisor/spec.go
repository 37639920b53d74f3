package gvisor

import (
	"fmt"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const agentMount = "/.brig"

// guestCapabilities are root's inside the guest, where they mean nothing to the host.
var guestCapabilities = strings.Fields(`CAP_AUDIT_CONTROL CAP_AUDIT_READ CAP_AUDIT_WRITE CAP_BLOCK_SUSPEND CAP_CHOWN
	CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_IPC_LOCK CAP_IPC_OWNER CAP_KILL CAP_LEASE
	CAP_LINUX_IMMUTABLE CAP_MKNOD CAP_NET_ADMIN CAP_NET_BIND_SERVICE CAP_NET_BROADCAST CAP_SETFCAP CAP_SETGID
	CAP_SETPCAP CAP_SETUID CAP_SYSLOG CAP_SYS_ADMIN CAP_SYS_BOOT CAP_SYS_CHROOT CAP_SYS_NICE CAP_SYS_PTRACE
	CAP_SYS_RESOURCE CAP_SYS_TIME CAP_SYS_TTY_CONFIG`)

// taskLimit is how many processes and threads a guest may have. Each costs the
// sentry memory that the guest doesn't count, so it grows with the headroom.
func taskLimit(size sandbox.Resources) int { return min(max(size.MemoryMiB, 256), 8192) }

// hostLimits leaves the sentry room above the guest's size. The guest meets its
// own limits first and lives; at these the whole machine dies. Up to as much
// memory again is added for stateBytes, what writing or reading a snapshot takes.
func hostLimits(size sandbox.Resources, stateBytes int64) cgroup.Limits {
	const sentryMiB, sentryTasks = 256, 1024
	memory := int64(size.MemoryMiB+size.MemoryMiB/8+sentryMiB) << 20
	return cgroup.Limits{
		CPUs:        size.CPUs,
		MemoryBytes: memory + min(stateBytes, memory),
		// A guest process is a host process, with a thread for each CPU that it keeps busy.
		Tasks: sentryTasks + taskLimit(size)*(size.CPUs+2),
	}
}

// guestSpec describes the guest's first process and its mounts. The images
// behind the root and the agent are given to the sentry as open files.
func guestSpec(size sandbox.Resources) *specs.Spec {
	tasks := uint64(taskLimit(size))
	tmpfs := func(path, mode string) specs.Mount {
		options := []string{"nosuid", "nodev", "mode=" + mode, fmt.Sprintf("size=%dm", size.MemoryMiB/2)}
		return specs.Mount{Destination: path, Type: "tmpfs", Source: "tmpfs", Options: options}
	}
	return &specs.Spec{
		Version:  "1.2.0",
		Hostname: "sandbox",
		Root:     &specs.Root{Path: "/"},
		Process: &specs.Process{
			Args: []string{agentMount + "/" + agentProgram},
			Cwd:  "/",
			Env:  []string{"HOME=/root"},
			Capabilities: &specs.LinuxCapabilities{
				Bounding: guestCapabilities, Effective: guestCapabilities, Permitted: guestCapabilities,
			},
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_CORE", Soft: 0, Hard: ^uint64(0)},
				{Type: "RLIMIT_NOFILE", Soft: 65536, Hard: 1 << 20},
				{Type: "RLIMIT_NPROC", Soft: tasks, Hard: tasks},
				{Type: "RLIMIT_STACK", Soft: 8 << 20, Hard: ^uint64(0)},
			},
		},
		Mounts: []specs.Mount{
			{Destination: agentMount, Type: "erofs", Source: "/" + agentImage, Options: []string{"ro"}},
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs"},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts"},
			tmpfs("/dev/shm", "1777"),
			tmpfs("/run", "755"),
			// The sentry covers an empty /tmp with memory unless a mount names it, and skips a type that it doesn't know.
			{Destination: "/tmp", Type: "on-root"},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.CgroupNamespace}}},
	}
}
