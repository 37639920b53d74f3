//go:build !failpoints

// Package failpoint names the steps at which tests kill the server. It does
// nothing unless the program is built with the tag "failpoints".
package failpoint

// Reach marks a step.
func Reach(string) {}
