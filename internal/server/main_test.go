package server

import (
	"os"
	"strings"
	"testing"
)

// TestMain keeps the user's own settings out of the tests.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "BRIG_") {
			os.Unsetenv(name)
		}
	}
	m.Run()
}
