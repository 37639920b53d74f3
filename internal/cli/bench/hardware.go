package bench

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

// Hardware describes a machine. Kernel and MemoryMiB are known only on Linux.
type Hardware struct {
	CPU       string `json:"cpu"`
	CPUs      int    `json:"cpus"`
	MemoryMiB int    `json:"memory_mib,omitempty"`
	OS        string `json:"os"`
	Arch      string `json:"arch"`
	Kernel    string `json:"kernel,omitempty"`
	// Virtual is set if the machine is itself a virtual one.
	Virtual bool `json:"virtual"`
}

// LocalHardware describes this machine.
func LocalHardware() Hardware {
	h := Hardware{
		CPU:     cmp.Or(cpuid.CPU.BrandName, "unknown CPU"),
		CPUs:    runtime.NumCPU(),
		OS:      runtime.GOOS,
		Arch:    runtime.GOARCH,
		Virtual: cpuid.CPU.VM(),
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	h.Kernel = strings.TrimSpace(string(release))
	var kib int
	meminfo, _ := os.ReadFile("/proc/meminfo")
	if _, err := fmt.Sscanf(string(meminfo), "MemTotal: %d", &kib); err == nil {
		h.MemoryMiB = kib >> 10
	}
	return h
}

func (h Hardware) String() string {
	text := fmt.Sprintf("%d × %s", h.CPUs, h.CPU)
	if h.Virtual {
		text += " (virtual)"
	}
	if h.MemoryMiB > 0 {
		text += fmt.Sprintf(", %.1f GiB", float64(h.MemoryMiB)/1024)
	}
	return strings.TrimSpace(fmt.Sprintf("%s, %s/%s %s", text, h.OS, h.Arch, h.Kernel))
}
