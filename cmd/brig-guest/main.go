//go:build linux

// Command brig-guest is PID 1 of every sandbox.
package main

import (
	"fmt"
	"os"

	"github.com/brig-sandbox/brig/internal/driver/microvm/guestboot"
	"github.com/brig-sandbox/brig/internal/guest"
)

func main() {
	guestboot.Run()
	fmt.Fprintln(os.Stderr, "brig-guest:", guest.Main())
	os.Exit(1)
}
