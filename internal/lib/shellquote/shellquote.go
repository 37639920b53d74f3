// Package shellquote writes text for a POSIX shell.
package shellquote

import "strings"

// Word returns text as one word, in which the shell expands nothing.
func Word(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
