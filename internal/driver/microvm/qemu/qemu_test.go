//go:build full

package qemu_test

import (
	"testing"

	"github.com/brig-sandbox/brig/internal/driver/drivertest"
	"github.com/brig-sandbox/brig/internal/driver/microvm/microvmtest"
	"github.com/brig-sandbox/brig/internal/driver/microvm/qemu"
)

func TestMain(m *testing.M) { microvmtest.Main(m) }

func monitor(t testing.TB) *qemu.Monitor {
	m, err := qemu.New()
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestConformance(t *testing.T) { drivertest.Run(t, microvmtest.Opener(t, monitor(t))) }

func TestMicroVM(t *testing.T) { microvmtest.Run(t, monitor(t)) }
