package cache

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const entryBytes = 64 << 10

type rig struct {
	*Cache
	t   *testing.T
	dir string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRig has a shelf of each of the kinds a and b.
func newRig(t *testing.T, dir string, limit int64, kindLimits map[string]int64) rig {
	r := rig{New(limit, kindLimits), t, dir}
	role := func(name string) Role { return map[string]Role{"foreign": Foreign, "source": Source}[name] }
	check(t, r.Add(Shelf{Dir: filepath.Join(dir, "a"), Kind: "a", Grace: time.Minute, Role: role}))
	check(t, r.Add(Shelf{Dir: filepath.Join(dir, "b"), Kind: "b", MaxAge: 24 * time.Hour}))
	return r
}

func (r rig) publish(names ...string) {
	for _, name := range names {
		check(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(strings.Repeat("x", entryBytes)), 0o600))
		r.Published(filepath.Join(r.dir, name))
		time.Sleep(time.Second)
	}
}

func (r rig) wantAfterTrim(want string) {
	r.t.Helper()
	check(r.t, r.Trim())
	paths, _ := filepath.Glob(filepath.Join(r.dir, "*", "*"))
	if got := strings.ReplaceAll(strings.Join(paths, " "), r.dir+"/", ""); got != want {
		r.t.Errorf("the cache has %q, want %q", got, want)
	}
}

func TestOneLimitCoversEveryKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, t.TempDir(), 3*entryBytes, nil)
		r.publish("a/foreign", "a/pinned", "a/used", "a/old", "b/old", "b/new")
		release := r.Pin(filepath.Join(r.dir, "a/pinned"))
		time.Sleep(time.Hour)
		r.Use(filepath.Join(r.dir, "a/used"))
		r.wantAfterTrim("a/foreign a/pinned a/used b/new")

		release()
		time.Sleep(time.Second)
		r.publish("a/1", "a/2", "a/3")
		r.wantAfterTrim("a/1 a/2 a/3 a/foreign a/used")
		time.Sleep(time.Minute)
		r.wantAfterTrim("a/1 a/2 a/3 a/foreign")
		if got := r.Sizes()["a"]; got != 4*entryBytes {
			t.Errorf("four entries take %d bytes", got)
		}
	})
}

func TestAKindsLimitAndAgeOutlastARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, t.TempDir(), NoLimit, nil)
		r.publish("a/1", "b/2", "b/1", "b/.tmp-half")
		r = newRig(t, r.dir, NoLimit, map[string]int64{"b": entryBytes})
		r.wantAfterTrim("a/1 b/1")
		time.Sleep(25 * time.Hour)
		r.wantAfterTrim("a/1")
	})
}
