package gvisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/cgroup"
)

// Check reports whether this host can run gVisor. It changes nothing.
func Check(config driver.Config) []driver.Check {
	check := func(name, fix string, probe func() (string, error)) driver.Check {
		detail, err := probe()
		if err != nil {
			return driver.Check{Name: name, Required: true, Detail: err.Error(), Fix: fix}
		}
		return driver.Check{Name: name, Required: true, OK: true, Detail: detail}
	}
	return []driver.Check{
		check("root", "Run brig as root: it makes namespaces and cgroups.", checkRoot),
		check("gVisor programs", "Run `make`, or install brig again.", func() (string, error) {
			var errs []error
			for _, path := range helperFiles {
				_, err := os.Stat(filepath.Join(config.Helpers, path))
				errs = append(errs, err)
			}
			return "in " + config.Helpers, errors.Join(errs...)
		}),
		check("kernel", "Upgrade to Linux 5.10 or later.", checkKernel),
		check("cgroups", "Mount cgroups read-write, with the cpu, memory and pids controllers.", func() (string, error) {
			version, err := cgroup.Version()
			return fmt.Sprintf("version %d", version), err
		}),
		check("user namespaces", "Run `sysctl -w user.max_user_namespaces=65536`.", func() (string, error) {
			most, err := sysctl("user/max_user_namespaces")
			if err == nil && most == 0 {
				err = errors.New("the host allows none")
			}
			return fmt.Sprintf("up to %d", most), err
		}),
		check("ptrace", "Set kernel.yama.ptrace_scope to 2 or less, and restart the host.", func() (string, error) {
			const forbidden = 3
			if scope, _ := sysctl("kernel/yama/ptrace_scope"); scope == forbidden {
				return "", errors.New("the host forbids ptrace, with which gVisor starts its processes")
			}
			return "allowed", nil
		}),
	}
}

func checkRoot() (string, error) {
	if uid := os.Geteuid(); uid != 0 {
		return "", fmt.Errorf("running as user %d", uid)
	}
	return "running as root", nil
}

func checkKernel() (string, error) {
	var host unix.Utsname
	if err := unix.Uname(&host); err != nil {
		return "", err
	}
	release := unix.ByteSliceToString(host.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major < 5 || major == 5 && minor < 10 {
		return "", fmt.Errorf("this is Linux %s", release)
	}
	return "Linux " + release, nil
}

func sysctl(name string) (int, error) {
	text, err := os.ReadFile("/proc/sys/" + name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
