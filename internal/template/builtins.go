package template

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
	"github.com/brig-sandbox/brig/internal/template/builtin"
)

// Installer returns the layers that hold a recipe's packages.
type Installer func(ctx context.Context, recipe builtin.Recipe, progress io.Writer) ([]sandbox.Layer, error)

// SetFallback says what to try when mmdebstrap is missing or fails.
func (s *Store) SetFallback(fallback Installer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fallback = fallback
}

// builtinAttempt is one attempt to make a built-in template. Its results are set once done is closed.
type builtinAttempt struct {
	done chan struct{}
	tag  sandbox.Tag
	err  error
}

// EnsureBase makes base and its root unless they exist, and tells progress how that goes.
func (s *Store) EnsureBase(ctx context.Context, progress io.Writer) error {
	_, err := s.Builtin(ctx, sandbox.BaseTemplate, progress)
	return err
}

// Builtin is EnsureBase for any built-in template, and returns its version.
func (s *Store) Builtin(ctx context.Context, name string, progress io.Writer) (sandbox.Tag, error) {
	recipe, ok := builtin.Find(name)
	if !ok {
		return sandbox.Tag{}, catalog.TemplateNotFound(name)
	}
	tag, err := s.ensure(ctx, recipe, progress)
	if err != nil || !s.catalog.Shared() {
		return tag, err
	}
	// Another node may have updated it.
	t, err := s.catalog.Template(ctx, "", name)
	tag, _ = t.Tag(sandbox.DefaultTag)
	return tag, err
}

// UpdateBuiltin makes a built-in template anew, from today's packages. Sandboxes and snapshots keep the image that they have.
func (s *Store) UpdateBuiltin(ctx context.Context, name string, progress io.Writer) (sandbox.Tag, error) {
	recipe, ok := builtin.Find(name)
	if !ok {
		return sandbox.Tag{}, catalog.TemplateNotFound(name)
	}
	tag, err := s.makeBuiltin(ctx, recipe, s.newSystem, progress)
	if err != nil {
		return tag, sandbox.Errorf(sandbox.CodeUnavailable, "template %q could not be updated, and stays as it was: %v", name, err).
			WithHint("On the server, install mmdebstrap, and check that it reaches a Debian mirror.")
	}
	made := &builtinAttempt{done: make(chan struct{}), tag: tag}
	close(made.done)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builtins[name] = made
	return tag, nil
}

func (s *Store) listBuiltins(ctx context.Context) error {
	for _, recipe := range builtin.Recipes {
		if _, err := s.catalog.EnsureTemplate(ctx, sandbox.Template{ID: recipe.Name, Name: recipe.Name, CreatedAt: time.Now()}); err != nil {
			return err
		}
	}
	return nil
}

// ensure joins or starts the making of a template. Only the caller that starts it sees progress.
func (s *Store) ensure(ctx context.Context, recipe builtin.Recipe, progress io.Writer) (sandbox.Tag, error) {
	s.mu.Lock()
	attempt := s.builtins[recipe.Name]
	if attempt == nil {
		attempt = &builtinAttempt{done: make(chan struct{})}
		s.builtins[recipe.Name] = attempt
		report := &transcript{to: progress}
		defer report.detach()
		s.work.Go(func() {
			defer close(attempt.done)
			attempt.tag, attempt.err = s.makeBuiltin(s.ctx, recipe, s.system, report)
			if attempt.err != nil {
				s.config.Log.Error("a built-in template could not be made", "template", recipe.Name, "error", attempt.err, "output", report.detach())
				attempt.err = sandbox.Errorf(sandbox.CodeUnavailable, "template %q could not be made: %v", recipe.Name, attempt.err).
					WithHint("On the server, install mmdebstrap, check that it reaches a Debian mirror, and run `brig setup`.")
				s.mu.Lock()
				delete(s.builtins, recipe.Name)
				s.mu.Unlock()
			}
		})
	}
	s.mu.Unlock()
	select {
	case <-attempt.done:
		return attempt.tag, attempt.err
	case <-ctx.Done():
		return sandbox.Tag{}, sandbox.Errorf(sandbox.CodeUnavailable, "template %q is still being made", recipe.Name).
			WithHint("Its first use takes a few minutes. Try again, or make it ahead with `brig setup`.").WithRetryAfter(30 * time.Second)
	}
}

// makeBuiltin tags the image of a recipe, whose packages it gets from install.
func (s *Store) makeBuiltin(ctx context.Context, recipe builtin.Recipe, install Installer, progress io.Writer) (sandbox.Tag, error) {
	release := s.Hold()
	defer release()
	// In a cluster one node makes it, and the others then fetch it.
	_, unlock, err := s.catalog.Lock(ctx, "make "+recipe.Name)
	if err != nil {
		return sandbox.Tag{}, err
	}
	unlock = sync.OnceFunc(unlock)
	defer unlock()
	system, err := install(ctx, recipe, progress)
	if err != nil {
		return sandbox.Tag{}, err
	}
	layers, err := s.finish(ctx, recipe, system)
	if err != nil {
		return sandbox.Tag{}, err
	}
	image, err := s.PutImage(ctx, layers, recipe.Config)
	if err != nil {
		return sandbox.Tag{}, err
	}
	// Every node derives the root for itself.
	unlock()
	if _, found := s.roots.Stored(s.roots.Digest(layers)); !found {
		fmt.Fprintf(progress, "Writing the root file system of %s\n", recipe.Name)
	}
	if _, err := s.roots.Derive(ctx, layers); err != nil {
		return sandbox.Tag{}, err
	}
	t, err := s.catalog.Template(ctx, "", recipe.Name)
	if tag, _ := t.Tag(sandbox.DefaultTag); err != nil || tag.Image == image.Digest && tag.Resources == recipe.Resources {
		return tag, err
	}
	build := sandbox.Build{ID: uuid.NewString(), TemplateID: t.ID, Image: image.Digest, Resources: recipe.Resources}
	tag := build.Tag(sandbox.DefaultTag, time.Now())
	return tag, s.catalog.PutTags(ctx, tag)
}

// system returns the layers with a recipe's packages. Two bootstraps never give
// the same bytes, so in a cluster the catalog says which is meant.
func (s *Store) system(ctx context.Context, recipe builtin.Recipe, progress io.Writer) ([]sandbox.Layer, error) {
	if s.catalog.Shared() {
		for _, key := range recipe.Keys() {
			if layers, found, err := s.Cached(ctx, "", systemSource(key)); err != nil || found {
				return layers, err
			}
		}
	}
	if layers, key := recipe.System(s.layers); key != "" {
		return layers, s.shareSystem(ctx, recipe, key, layers, progress)
	}
	return s.newSystem(ctx, recipe, progress)
}

func systemSource(key string) string { return "system:" + key }

func (s *Store) newSystem(ctx context.Context, recipe builtin.Recipe, progress io.Writer) ([]sandbox.Layer, error) {
	layers, err := s.bootstrap(ctx, recipe, progress)
	if err != nil {
		return nil, err
	}
	return layers, s.shareSystem(ctx, recipe, recipe.PackagesKey(), layers, progress)
}

func (s *Store) shareSystem(ctx context.Context, recipe builtin.Recipe, key string, layers []sandbox.Layer, progress io.Writer) error {
	if s.config.Shared != nil {
		fmt.Fprintf(progress, "Storing the template %s for the cluster\n", recipe.Name)
	}
	return s.Cache(ctx, "", systemSource(key), layers...)
}

func (s *Store) bootstrap(ctx context.Context, recipe builtin.Recipe, progress io.Writer) ([]sandbox.Layer, error) {
	s.config.Log.Info("making a built-in template", "template", recipe.Name)
	fmt.Fprintf(progress, "Making the template %s from Debian's packages. This takes a few minutes, once.\n", recipe.Name)
	layer, err := recipe.Bootstrap(ctx, s.layers, s.config.Debian, progress)
	layers := []sandbox.Layer{layer}

	s.mu.Lock()
	fallback := s.fallback
	s.mu.Unlock()
	if bootstrapErr := err; err != nil && fallback != nil && ctx.Err() == nil {
		fmt.Fprintf(progress, "This host can't bootstrap Debian (%v). Starting from Debian's public image instead.\n", err)
		if layers, err = fallback(ctx, recipe, progress); err != nil {
			err = errors.Join(bootstrapErr, err)
		}
	}
	if err != nil {
		return nil, err
	}
	// What is recorded must be whole, or the server could not start again.
	files, err := s.layers.Mount(ctx, layers...)
	if err != nil {
		return nil, err
	}
	files.Close()
	return layers, recipe.SetSystem(s.layers, layers)
}

// finish is recipe.Finish, remembered so that a server's start need not read the system's metadata.
func (s *Store) finish(ctx context.Context, recipe builtin.Recipe, system []sandbox.Layer) ([]sandbox.Layer, error) {
	source := "recipe:" + recipe.Fingerprint(system)
	layers, found, err := s.Cached(ctx, "", source)
	if err != nil || found {
		return layers, err
	}
	if layers, err = recipe.Finish(ctx, s.layers, system); err != nil {
		return nil, err
	}
	return layers, s.Cache(ctx, "", source, layers...)
}

// transcript passes output on until it is detached, and keeps the end of it.
type transcript struct {
	mu   sync.Mutex
	to   io.Writer // guarded by mu
	tail []byte    // guarded by mu
}

func (t *transcript) Write(p []byte) (int, error) {
	const tailBytes = 2048
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tail = append(t.tail, p...)
	t.tail = t.tail[max(0, len(t.tail)-tailBytes):]
	if t.to != nil {
		_, _ = t.to.Write(p) // A closed terminal must not end the work.
	}
	return len(p), nil
}

func (t *transcript) detach() (tail string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.to = nil
	return string(t.tail)
}
