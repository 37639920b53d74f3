package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// parallelCalls bounds the calls of one piece of work that touches many nodes or sandboxes.
const parallelCalls = 16

// each calls do for every item, several at a time, and returns all failures.
func each[T any](items []T, do func(T) error) error {
	failures := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for i, item := range items {
		group.Go(func() error {
			failures[i] = do(item)
			return nil
		})
	}
	_ = group.Wait()
	return errors.Join(failures...)
}

// Builtin returns the version of a built-in template, which a node makes on first use.
func (r *Router) Builtin(ctx context.Context, name string) (sandbox.Tag, error) {
	t, err := r.catalog.Template(ctx, "", name)
	if tag, made := t.Tag(sandbox.DefaultTag); made || err != nil && sandbox.CodeOf(err) != sandbox.CodeTemplateNotFound {
		return tag, err
	}
	return askAny(ctx, r, makeBuiltin, Demand{}, name)
}

// Builder is the [control.Builder] of a cluster.
type Builder struct{ Router *Router }

// Start runs a build on any node or, if it starts from a sandbox, on that one's.
func (b Builder) Start(ctx context.Context, build sandbox.Build, spec sandbox.BuildSpec, from *sandbox.Sandbox) (started sandbox.Build, err error) {
	r, order := b.Router, buildOrder{build, spec, from}
	if from == nil {
		return askAny(ctx, r, startBuild, Demand{Resources: build.Resources}, order)
	}
	err = r.onOwner(ctx, from.ID, r.wakesIf(sandbox.Sandbox.WakesOnRequest), func(to peer.Target) error {
		started, err = startBuild.Do(ctx, to, order)
		return err
	})
	return started, err
}

// Cancel implements [control.Builder].
func (b Builder) Cancel(ctx context.Context, build sandbox.Build) error {
	r := b.Router
	return r.insist(ctx, func() error {
		current, err := r.catalog.Build(ctx, build.Team, build.ID)
		switch {
		case err != nil || current.Status.Done():
			return err
		case current.Status == sandbox.BuildWaiting:
			_, err = askAny(ctx, r, cancelBuild, Demand{}, current)
		default:
			var to peer.Target
			if to, err = r.target(current.Node); err == nil {
				_, err = cancelBuild.Do(ctx, to, current)
			}
		}
		// Look again: it may have been started meanwhile.
		return cmp.Or(err, sandbox.ErrNotHere)
	})
}

// Upload implements [control.Builder].
func (b Builder) Upload(ctx context.Context, team, name string, archive io.Reader) (stored string, err error) {
	err = b.Router.onAny(ctx, Demand{}, func(to peer.Target) error {
		stored, err = storeUpload.Do(ctx, to, teamFile{Team: team, Name: name}, archive)
		return err
	})
	return stored, err
}

// HasUpload implements [control.Builder].
func (b Builder) HasUpload(ctx context.Context, team, name string) (bool, error) {
	return askAny(ctx, b.Router, findUpload, Demand{}, teamFile{Team: team, Name: name})
}

// SyncPools leaves it to the steward, which sees every change in the catalog, whoever made it.
func (Builder) SyncPools(context.Context) {}

// Collect collects on every node that answers, and adds up what they freed.
func (b Builder) Collect(ctx context.Context) (int64, error) {
	var total atomic.Int64
	err := each(b.Router.targets(func(l *listing) bool { return l.Serving }), func(to peer.Target) error {
		freed, err := collectTemplates.Do(ctx, to, none{})
		if total.Add(freed); errors.Is(err, sandbox.ErrNotHere) {
			return nil
		}
		return err
	})
	return total.Load(), err
}

// Transfer is the [control.Transfer] of a cluster.
type Transfer struct{ Router *Router }

// Diff implements [control.Transfer].
func (t Transfer) Diff(ctx context.Context, from *sandbox.Snapshot, sb sandbox.Sandbox) (changes []layer.Change, err error) {
	err = t.Router.onOwner(ctx, sb.ID, t.Router.wakesIf(sandbox.Sandbox.WakesOnRequest), func(to peer.Target) error {
		changes, err = diffSandbox.Do(ctx, to, comparison[sandbox.Sandbox]{from, sb})
		return err
	})
	return changes, err
}

// DiffSnapshot implements [control.Transfer].
func (t Transfer) DiffSnapshot(ctx context.Context, from *sandbox.Snapshot, to sandbox.Snapshot) ([]layer.Change, error) {
	return askAny(ctx, t.Router, diffSnapshot, Demand{Image: to.Image, From: &to}, comparison[sandbox.Snapshot]{from, to})
}

// Export implements [control.Transfer].
func (t Transfer) Export(ctx context.Context, snap sandbox.Snapshot, memory bool, begin func() io.Writer) error {
	return t.Router.onAny(ctx, Demand{Image: snap.Image, From: &snap}, func(to peer.Target) error {
		return exportSnapshot.Do(ctx, to, export{snap, memory}, begin)
	})
}

// Import implements [control.Transfer].
func (t Transfer) Import(ctx context.Context, content io.Reader, team, name string, memory bool) (snap sandbox.Snapshot, err error) {
	err = t.Router.onAny(ctx, Demand{}, func(to peer.Target) error {
		snap, err = importSnapshot.Do(ctx, to, teamFile{team, name, memory}, content)
		return err
	})
	return snap, err
}
