package microvm

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// hostCPU returns the fields of the first processor in /proc/cpuinfo.
var hostCPU = sync.OnceValue(func() map[string]string {
	fields := map[string]string{}
	f, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return fields
	}
	defer f.Close()
	for lines := bufio.NewScanner(f); lines.Scan() && lines.Text() != ""; {
		key, value, _ := strings.Cut(lines.Text(), ":")
		fields[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return fields
})

// HardwareVirtualization reports whether the CPU has the vmx or svm flag.
// Without one, /dev/kvm must not be opened even if it exists.
func HardwareVirtualization() bool {
	flags := strings.Fields(hostCPU()["flags"])
	return slices.Contains(flags, "vmx") || slices.Contains(flags, "svm")
}

// instructionFlag matches the flags that programs act on. The kernel's other
// flags come and go with its version, and must not make snapshots unusable.
var instructionFlag = regexp.MustCompile(`^(s?sse|avx|amx|fma|bmi|v?aes|sha|v?pclmul|xsave|gfni|adx|f16c|rdrand|rdseed|rdpid|rtm|hle|pku|mov|la57)`)

// cpuIdentity names what a guest sees of this host's processor.
func cpuIdentity() string {
	cpu := hostCPU()
	flags := slices.DeleteFunc(strings.Fields(cpu["flags"]), func(flag string) bool { return !instructionFlag.MatchString(flag) })
	slices.Sort(flags)
	sum := sha256.Sum256([]byte(strings.Join(flags, " ")))
	return fmt.Sprintf("%s-%s-%s-%x", cpu["vendor_id"], cpu["cpu family"], cpu["model"], sum[:4])
}

// slowdown is the factor for deadlines on a guest. It is largest where the
// host is itself emulated.
func slowdown(emulated bool) int {
	switch {
	case strings.HasPrefix(hostCPU()["model name"], "QEMU TCG"):
		return 40
	case emulated:
		return 10
	default:
		return 1
	}
}
