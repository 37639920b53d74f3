package cli

import (
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryCommandHasAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Example == "" && !cmd.Hidden {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		// The help of each shell's completion is itself an example.
		if cmd.Name() != "completion" {
			for _, child := range cmd.Commands() {
				check(child)
			}
		}
	}
	check(New())
}

func TestPlaces(t *testing.T) {
	for text, want := range map[string]place{
		"work:a:b": {"work", "a:b"}, "work:": {"work", "~"}, "./a:b": {"", "./a:b"}, ":a": {"", ":a"}, "plain": {"", "plain"},
	} {
		if got := parsePlace(text); got != want {
			t.Errorf("parsePlace(%q) = %v, want %v", text, got, want)
		}
	}
}
