package qemu_test

import (
	"testing"

	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm/microvmtest"
	"github.com/brig-sandbox/brig/internal/driver/microvm/qemu"
)

func TestMain(m *testing.M) { microvmtest.Main(m) }

func opener(t testing.TB) drivertest.Opener {
	monitor, err := qemu.New()
	if err != nil {
		t.Fatal(err)
	}
	return microvmtest.Opener(t, monitor)
}

func TestConformance(t *testing.T) { drivertest.Run(t, opener(t)) }
