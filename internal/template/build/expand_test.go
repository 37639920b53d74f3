package build

import (
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestExpansionIsBounded(t *testing.T) {
	values := variables{{"V": "old", "BIG": strings.Repeat("x", 100<<10)}, {"V": "1.2.3"}}
	for word, want := range map[string]string{
		`${V//./-}_${V%.*}_${NONE:-d}`: "1-2-3_1.2_d", `'$V'\$V"$V"`: "$V$V1.2.3",
		"$BIG$BIG": "too_large", "${BIG//?/$BIG}": "too_large", strings.Repeat("$BIG", 10_000): "too_large",
		"${NONE:?needed}": "invalid_argument",
	} {
		got, err := values.expand(shell.NewLex('\\'), word)
		if got += string(sandbox.CodeOf(err)); got != want {
			t.Errorf("%.30s: got %.30q, want %q", word, got, want)
		}
	}
}
