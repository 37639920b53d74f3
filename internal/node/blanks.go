package node

import (
	"context"
	"errors"
	"sync"

	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// blank is a link, and a machine that the primary driver has prepared on it. It has never had a guest, and belongs to no team.
type blank struct {
	id   string
	link *network.Link
}

// blankSet keeps [Config.BlankMachines] ready for whatever starts next.
type blankSet struct {
	*base
	ledger *ledger
	// awaitQuiet waits for a moment in which no create is at work.
	awaitQuiet func(context.Context)
	wake       chan struct{}

	// making is held while a blank is made.
	making sync.Mutex
	mu     sync.Mutex
	ready  []blank
}

// run replaces the blanks that are taken, until ctx ends.
func (s *blankSet) run(ctx context.Context) {
	for ctx.Err() == nil {
		for s.short() && ctx.Err() == nil {
			retry(ctx, func(int) error {
				s.awaitQuiet(ctx)
				return s.add(ctx)
			})
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
}

func (s *blankSet) count() (ready, wanted int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledger.draining.Load() {
		return len(s.ready), 0
	}
	return len(s.ready), s.config.BlankMachines
}

func (s *blankSet) short() bool {
	ready, wanted := s.count()
	return ready < wanted
}

func (s *blankSet) add(ctx context.Context) (err error) {
	s.making.Lock()
	defer s.making.Unlock()
	if !s.short() || ctx.Err() != nil {
		return nil
	}
	b := blank{id: sandbox.NewID("m")}
	if b.link, err = s.config.Links.Create(b.id); err == nil {
		limited, cancel := context.WithTimeout(ctx, s.primary.scale(controlTimeout))
		defer cancel()
		if err = s.primary.Prepare(limited, b.id, b.link); err != nil {
			s.destroy(b)
		}
	}
	if err != nil {
		if ctx.Err() == nil {
			s.log.Warn("prepare a blank machine", "error", err)
		}
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = append(s.ready, b)
	return nil
}

// take returns the oldest blank, if there is one.
func (s *blankSet) take() (b blank, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ready) == 0 {
		return blank{}, false
	}
	b, s.ready = s.ready[0], s.ready[1:]
	signal(s.wake)
	return b, true
}

// empty destroys every blank. The node must be draining or closed, or they come back.
func (s *blankSet) empty() {
	s.making.Lock()
	defer s.making.Unlock()
	for b, found := s.take(); found; b, found = s.take() {
		s.destroy(b)
	}
}

// destroy leaves what it can't remove to the next start's sweep.
func (s *blankSet) destroy(b blank) {
	ctx, cancel := context.WithTimeout(context.Background(), s.primary.scale(controlTimeout))
	defer cancel()
	if err := errors.Join(s.primary.Remove(ctx, b.id), b.link.Close(), s.config.Links.Remove(b.id)); err != nil {
		s.log.Error("destroy a blank machine", "machine", b.id, "error", err)
	}
}
