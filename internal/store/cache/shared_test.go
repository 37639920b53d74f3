//go:build e2e

package cache

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/reflink"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSharedBlocksCountOnceAndKeepTheirSource(t *testing.T) {
	dir := testenv.CloningDir(t)
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, dir, 2*entryBytes, nil)
		r.publish("a/source", "a/other")
		for _, name := range []string{"a/clone1", "a/clone2"} {
			check(t, reflink.Clone(filepath.Join(dir, "a/source"), filepath.Join(dir, name)))
			r.Published(filepath.Join(dir, name))
		}
		time.Sleep(time.Hour)
		r.wantAfterTrim("a/clone1 a/clone2 a/other a/source")
		r.publish("b/1")
		r.wantAfterTrim("a/clone1 a/clone2 a/source b/1")
		r.publish("b/2")
		r.wantAfterTrim("b/1 b/2")
	})
}
