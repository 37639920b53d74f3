package builtin_test

import (
	"testing"

	"github.com/brig-sandbox/brig/internal/template/builtin"
)

// Hosts have their packages stored under these keys. With a new one, an upgraded host needs Debian's mirror to start.
func TestStoredPackagesAreStillFound(t *testing.T) {
	for name, want := range map[string]string{"base": "665be8bd80625d84", "code-interpreter-v1": "cdd5aace96648d07"} {
		if recipe, _ := builtin.Find(name); recipe.PackagesKey() != want {
			t.Errorf("%s has the key %s", name, recipe.PackagesKey())
		}
	}
}
