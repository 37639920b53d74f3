//go:build firecracker

// These tests need KVM and a real Firecracker. `make test` builds them in on a
// host that has both, and `make test-nested` gives them an emulated one.

package firecracker_test

import (
	"testing"

	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/microvm/firecracker"
	"github.com/brig-sandbox/brig/internal/driver/microvm/microvmtest"
)

func installed(t *testing.T) *firecracker.Monitor {
	if kvm := microvm.CheckKVM(); !kvm.OK {
		t.Fatal(kvm.Detail)
	}
	programs, err := firecracker.Find("", t.TempDir())
	must(t, err)
	t.Log("Firecracker", programs.Version)
	return firecracker.New(programs)
}

func TestConformance(t *testing.T) { drivertest.Run(t, microvmtest.Opener(t, installed(t))) }

func TestMicroVM(t *testing.T) { microvmtest.Run(t, installed(t)) }
