//go:build node

package native

import (
	"testing"

	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestMCP(t *testing.T) { harness.Shared(t).RunNode(t, "mcp.test.js") }
