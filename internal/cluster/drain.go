package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// setLeaving moves the node's sandboxes and volumes to the store for others to take, or opens the node again.
func (m *Member) setLeaving(ctx context.Context, leaving bool) (sandbox.NodeInfo, error) {
	if err := m.drainLock.Acquire(ctx, 1); err != nil {
		return sandbox.NodeInfo{}, err
	}
	defer m.drainLock.Release(1)
	defer m.reportNow()

	m.leaving.Store(leaving)
	change := m.undrain
	if leaving {
		change = m.drain
	}
	err := change(ctx)
	return m.node.Load().Info(), err
}

func (m *Member) drain(ctx context.Context) error {
	m.reportNow()
	if err := m.node.Load().Drain(ctx); err != nil {
		return err
	}
	return m.Volumes.ParkAll(ctx)
}

func (m *Member) undrain(ctx context.Context) error {
	m.Volumes.Reopen()
	return m.node.Load().Undrain(ctx)
}

// checkNotDraining fails with [peer.ErrDraining] while the node starts no machines because of a drain.
func (m *Member) checkNotDraining() error {
	if m.node.Load().Info().Draining {
		return peer.ErrDraining
	}
	return nil
}

// markDraining tells a draining node's refusal from a full one's, so that the caller waits for the handover.
func (m *Member) markDraining(err error) error {
	if sandbox.CodeOf(err) != sandbox.CodeNoCapacity {
		return err
	}
	return errors.Join(err, m.checkNotDraining())
}

// followRetirement drains the node when Kubernetes retires it, and opens it when that
// is undone. It acts on changes alone, so that it does not undo what an admin asked for.
func (m *Member) followRetirement() {
	var (
		retiring bool
		// pending is set until the node has followed the last change.
		pending bool
		backoff sandbox.Backoff
	)
	for {
		now, err := m.isRetiring(m.ctx)
		m.warn("read the Kubernetes node", err)
		if err == nil && now != retiring {
			m.config.Log.Info("Kubernetes has retired the node, or taken that back", "retiring", now)
			retiring = now
			pending = true
			backoff = sandbox.Backoff{}
		}
		if pending && !time.Now().Before(backoff.RetryAt()) {
			if _, err := m.setLeaving(m.ctx, retiring); err != nil {
				m.warn("follow the Kubernetes node", err)
				backoff = backoff.Failed(time.Now())
			} else {
				pending = false
			}
		}
		if !sleep(m.ctx, m.holder.interval()) {
			return
		}
	}
}

func (m *Member) isRetiring(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, m.holder.interval())
	defer cancel()
	return m.config.Kube.Retiring(ctx, m.config.ID)
}

// Stop readies the node for the end of its process. A retiring node gives up
// all that it has. Any other keeps its sandboxes running or, if asked, suspends them.
func (m *Member) Stop(suspend bool) error {
	m.serving.Store(false)
	m.reportNow()
	retiring, _ := m.isRetiring(m.ctx) // With no answer, the stop is taken for a restart.
	switch {
	case m.Permit() != nil:
		return nil
	case retiring:
		_, err := m.setLeaving(m.ctx, true)
		return err
	case suspend:
		return m.node.Load().Drain(m.ctx)
	default:
		return nil
	}
}
