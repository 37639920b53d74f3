package runtimes

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/microvm/kernel"
	"github.com/brig-sandbox/brig/internal/lib/debian"
)

// Options are the operator's settings for all runtimes.
type Options struct {
	// Dir holds each runtime's directory, under the runtime's name. It is not a flag.
	Dir string
	// Debian is where the guest kernel comes from. Its route serves Firecracker's download too. It is not a flag.
	Debian debian.Archive
	// Kernel is a guest kernel to use in place of Debian's, and KernelModules its modules.
	Kernel, KernelModules string
	// Firecracker is the program, or its directory, to use in place of a download.
	Firecracker string
	// The rate limits of each microVM. Zero is no limit.
	DiskMiBps, DiskIOPS, NetworkMiBps int
}

// Bind adds the options' flags to flags, and sets their defaults.
func (o *Options) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&o.Kernel, "kernel", "", "guest kernel for microVMs: a .deb, a bzImage or a vmlinux `file` (default Debian's cloud kernel)")
	flags.StringVar(&o.KernelModules, "kernel-modules", "", "`directory` of that kernel's modules, such as /lib/modules/RELEASE")
	flags.StringVar(&o.Firecracker, "firecracker", "", "`path` of Firecracker, with its jailer beside it (default from PATH, or downloaded)")
	flags.IntVar(&o.DiskMiBps, "vm-disk-mibps", 500, "disk bandwidth of each microVM in MiB/s; 0 is no limit")
	flags.IntVar(&o.DiskIOPS, "vm-disk-iops", 20000, "disk operations a second of each microVM; 0 is no limit")
	flags.IntVar(&o.NetworkMiBps, "vm-network-mibps", 1000, "network bandwidth of each Firecracker microVM, each way, in MiB/s; 0 is no limit")
}

func (o Options) validate() error {
	for _, value := range []int{o.DiskMiBps, o.DiskIOPS, o.NetworkMiBps} {
		if value < 0 || value > 1<<20 {
			return errors.New("--vm-disk-mibps, --vm-disk-iops and --vm-network-mibps must be from 0 to 1048576")
		}
	}
	return nil
}

func (o Options) microvm() microvm.Options {
	return microvm.Options{
		Kernel: kernel.Source{Image: o.Kernel, Modules: o.KernelModules, Debian: o.Debian},
		Limits: microvm.RateLimits{DiskMiBps: o.DiskMiBps, DiskIOPS: o.DiskIOPS, NetworkMiBps: o.NetworkMiBps},
	}
}
