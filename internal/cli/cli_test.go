package cli

import "testing"

func TestPlaces(t *testing.T) {
	for text, want := range map[string]place{
		"work:a:b": {"work", "a:b"}, "work:": {"work", "~"}, "./a:b": {"", "./a:b"}, ":a": {"", ":a"}, "plain": {"", "plain"},
	} {
		if got := parsePlace(text); got != want {
			t.Errorf("parsePlace(%q) = %v, want %v", text, got, want)
		}
	}
}
