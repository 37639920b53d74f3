// Package version names this build of brig.
package version

// Version is set by the linker.
var Version = "dev"
