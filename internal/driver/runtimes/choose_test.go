package runtimes

import (
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/driver"
)

func TestChoose(t *testing.T) {
	for _, c := range []struct{ name, host, want, reason string }{
		{Auto, "", GVisor, "no hardware virtualization"},
		{Auto, "firecracker qemu qemu-set-up", GVisor, "no hardware virtualization"},
		{"", "hardware kvm firecracker qemu qemu-set-up", Firecracker, "hardware virtualization"},
		{Auto, "hardware kvm", Firecracker, "hardware virtualization"},
		{Auto, "hardware kvm qemu online", Firecracker, "hardware virtualization"},
		{Auto, "hardware kvm qemu offline", QEMU, "neither installed nor"},
		{Auto, "hardware kvm qemu qemu-set-up", QEMU, "QEMU is set up"},
		{Auto, "hardware firecracker", GVisor, "KVM can't be used: it is missing"},
		{Auto, "hardware firecracker-set-up", "", "set up for microVMs"},
		{QEMU, "", QEMU, "no security boundary"},
		{QEMU, "hardware", QEMU, "asked for"},
		{Firecracker, "", Firecracker, "asked for"},
		{GVisor, "hardware kvm firecracker", GVisor, "asked for"},
		{"docker", "", "", "use auto, firecracker, qemu or gvisor"},
	} {
		t.Run(c.name+"/"+c.host, func(t *testing.T) {
			has := func(fact string) bool { return strings.Contains(" "+c.host+" ", " "+fact+" ") }
			got, reason, err := host{
				hardware: has("hardware"),
				kvm: func() driver.Check {
					if !has("hardware") {
						t.Error("KVM was opened on a CPU without hardware virtualization")
					}
					return driver.Check{OK: has("kvm"), Detail: "it is missing"}
				},
				isSetUp:         func(name string) bool { return has(name + "-set-up") },
				haveFirecracker: func() bool { return has("firecracker") },
				haveQEMU:        func() bool { return has("qemu") },
				canFetchFirecracker: func() bool {
					if !has("online") && !has("offline") {
						t.Error("the network was asked needlessly")
					}
					return has("online")
				},
			}.choose(c.name)
			if err != nil {
				reason = err.Error()
			}
			if got != c.want || !strings.Contains(reason, c.reason) {
				t.Errorf("got %q (%s), want %q (%s)", got, reason, c.want, c.reason)
			}
		})
	}
}

func TestChooseReadsWhatPeopleType(t *testing.T) {
	if got, _, err := Choose(" gVisor\r", Options{}); got != GVisor {
		t.Errorf("got %q, %v", got, err)
	}
	if _, _, err := Choose(GVisor, Options{DiskIOPS: -1}); err == nil || !strings.Contains(err.Error(), "--vm-disk-iops") {
		t.Errorf("a negative limit gave %v", err)
	}
}
