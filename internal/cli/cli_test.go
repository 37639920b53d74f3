package cli

import "testing"

func TestParseLocation(t *testing.T) {
	for text, want := range map[string]location{
		"work:a:b": {"work", "a:b"}, "work:": {"work", "~"}, "./a:b": {"", "./a:b"}, ":a": {"", ":a"}, "plain": {"", "plain"},
	} {
		if got := parseLocation(text); got != want {
			t.Errorf("parseLocation(%q) = %v, want %v", text, got, want)
		}
	}
}
