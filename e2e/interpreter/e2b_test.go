//go:build node

package interpreter_test

import (
	"testing"

	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestE2B(t *testing.T) { harness.Shared(t).RunNode(t, "e2b.test.js") }
