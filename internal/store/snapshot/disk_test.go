//go:build e2e

package snapshot

import (
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestFullDisk(t *testing.T) {
	dir := t.TempDir()
	testenv.SmallDisk(t, dir, 12*mib)
	s, kept := open(t, Config{Dir: dir}), noise(1, mib)
	put(t, s, "kept", kept)
	_, err := s.Put(t.Context(), "large", dirWith(t, noise(2, 20*mib)))
	wantError(t, err, sandbox.CodeDiskFull, "no room")
	wantObject(t, s, "kept", kept)

	testenv.FillDisk(t, dir)
	s = open(t, s.cfg)
	must(t, s.Collect(t.Context(), only("kept")))
	put(t, s, "fits", noise(3, 6*mib))
	wantObject(t, s, "kept", kept)
}
