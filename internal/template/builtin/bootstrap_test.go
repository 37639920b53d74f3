package builtin_test

import (
	"slices"
	"testing"

	"github.com/brig-sandbox/brig/internal/template/builtin"
)

// Hosts have their packages stored under these keys. Without one, an upgraded host needs Debian's mirror to start.
func TestStoredPackagesAreStillFound(t *testing.T) {
	for name, want := range map[string][]string{"base": {"b94aaa2c2d3324fa", "665be8bd80625d84"}, "code-interpreter-v1": {"11a85ecc1ad4df01", "cdd5aace96648d07"}} {
		if recipe, _ := builtin.Find(name); !slices.Equal(recipe.Keys(), want) {
			t.Errorf("%s has the keys %s", name, recipe.Keys())
		}
	}
}
