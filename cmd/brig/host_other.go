//go:build !linux

package main

import "github.com/spf13/cobra"

// hostCommands returns nothing: away from Linux, brig is only a client.
func hostCommands() []*cobra.Command { return nil }
