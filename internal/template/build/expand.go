package build

import (
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	maxWordBytes = 128 << 10
	// maxExpansionWork bounds what a word might grow to on its way.
	maxExpansionWork = 1 << 28
)

// replaceAll is the one form of expansion that multiplies lengths.
var replaceAll = regexp.MustCompile(`\$\{[^{}/]*//`)

// variables are the values that a word may refer to. A later map wins.
type variables []map[string]string

func (v variables) merged() map[string]string {
	all := map[string]string{}
	for _, values := range v {
		maps.Copy(all, values)
	}
	return all
}

func (v variables) Get(name string) (string, bool) {
	for _, values := range slices.Backward(v) {
		if value, ok := values[name]; ok {
			return value, true
		}
	}
	return "", false
}

func (v variables) Keys() []string { return slices.Collect(maps.Keys(v.merged())) }

// expand replaces the variables in word, unless the result would be huge.
func (v variables) expand(lexer *shell.Lex, word string) (string, error) {
	estimate := &sizer{variables: v, bytes: len(word)}
	_, _, _ = lexer.ProcessWord(word, estimate)
	if math.Pow(float64(estimate.bytes), float64(1+len(replaceAll.FindAllStringIndex(word, -1)))) > maxExpansionWork {
		return "", wordTooLong(word)
	}
	result, _, err := lexer.ProcessWord(word, v)
	if err != nil {
		return "", sandbox.Errorf(sandbox.CodeInvalid, "%.500v", err)
	}
	if len(result) > max(maxWordBytes, len(word)) {
		return "", wordTooLong(word)
	}
	return result, nil
}

func wordTooLong(word string) error {
	return sandbox.Errorf(sandbox.CodeTooLarge, "%.60q may expand to more than %d KiB", word, maxWordBytes>>10)
}

// sizer adds up the lengths of the values that a word refers to, and gives a short one for each.
type sizer struct {
	variables
	bytes int
}

func (s *sizer) Get(name string) (string, bool) {
	value, ok := s.variables.Get(name)
	s.bytes += len(value)
	return value[:min(len(value), 1)], ok
}

// textLexer expands variables in text whose quotes mean nothing.
func textLexer() *shell.Lex {
	lexer := shell.NewLex('\\')
	lexer.SkipProcessQuotes = true
	return lexer
}
