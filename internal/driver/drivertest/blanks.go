package drivertest

import (
	"errors"
	"io/fs"
	"slices"
	"testing"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// Prepared returns a spec whose machine the driver has prepared. From may be empty.
func (r *Rig) Prepared(t testing.TB, from string) driver.Spec {
	t.Helper()
	spec := r.Spec(t, from)
	check(t, r.Prepare(r.Context(t), spec.ID, spec.Link))
	return spec
}

func (s *suite) blanks(t *testing.T) {
	t.Run("takes its size and keeps its processes", func(t *testing.T) {
		spec := s.Prepared(t, s.template)
		before, err := s.Group(t, spec.ID).Processes()
		check(t, err)
		g := s.Ready(t, spec)
		expectSize(t, g, Size)
		g.Expect(t, swapWord("blank"), "first")
		after, err := s.Group(t, spec.ID).Processes()
		check(t, err)
		if len(before) > 0 && !slices.ContainsFunc(before, func(pid int) bool { return slices.Contains(after, pid) }) {
			t.Errorf("the processes %v became %v", before, after)
		}
	})
	t.Run("is replaced if it has died", func(t *testing.T) {
		spec := s.Prepared(t, s.template)
		check(t, s.Group(t, spec.ID).Kill(s.Context(t)))
		s.Ready(t, spec).Expect(t, swapWord("replaced"), "first")
	})
	t.Run("leaves nothing", func(t *testing.T) {
		removed, failed, closed := s.Prepared(t, ""), s.Prepared(t, s.SnapshotDir(t)), s.Prepared(t, "")
		check(t, s.Remove(s.Context(t), removed.ID))
		s.checkNothingLeft(t, removed.ID)
		if _, err := s.Start(s.Context(t), failed); err == nil {
			t.Fatal("a machine started from an empty snapshot")
		}
		s.checkNothingLeft(t, failed.ID)
		s.Reopen(t, func() {})
		s.checkNothingLeft(t, closed.ID)
	})
}

// linkOutlivesServer checks that a link can be found again, and is a mount only if its machine does not hold it.
func (s *suite) linkOutlivesServer(t *testing.T) {
	spec := s.Spec(t, s.template)
	g := s.Ready(t, spec)
	s.Reopen(t, func() { check(t, spec.Link.Close()) })
	g.Adopt(t)
	link, err := s.links.Open(g.ID)
	holder, holds := g.Machine.(driver.LinkHolder)
	if holds != errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the machine holds its link: %t; opening its mount: %v", holds, err)
	}
	if holds {
		link, err = holder.OpenLink()
	}
	check(t, err)
	defer link.Close()
	conn, err := link.Dial(s.Context(t), wire.Port)
	check(t, err)
	check(t, errors.Join(conn.Close(), s.Group(t, g.ID).Kill(s.Context(t))))
	if holds {
		if _, err := holder.OpenLink(); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("opening a dead machine's link: %v", err)
		}
	}
}
