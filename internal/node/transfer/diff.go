package transfer

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// comparison is the answer to a query, while both states can still be read.
type comparison struct {
	changes       []layer.Change
	dir           string
	before, after layer.Contents
}

// Diff returns the files that differ, sorted by path. Volumes are left out, and so is a directory whose times alone changed.
func (s *Service) Diff(ctx context.Context, q layer.Query) (changes []layer.Change, err error) {
	err = s.compare(ctx, q, func(c comparison) error {
		changes = c.changes
		return nil
	})
	return changes, err
}

// Patch writes what [Service.Diff] lists as a patch. It calls begin once the files have been compared.
func (s *Service) Patch(ctx context.Context, q layer.Query, begin func() io.Writer) error {
	return s.compare(ctx, q, func(c comparison) error {
		below := slices.DeleteFunc(c.changes, func(change layer.Change) bool { return change.Path == c.dir })
		return layer.WritePatch(ctx, begin(), below, c.dir, c.before, c.after)
	})
}

func (s *Service) compare(ctx context.Context, q layer.Query, use func(comparison) error) error {
	image, err := s.Templates.Image(ctx, q.Image())
	if err != nil {
		return err
	}
	template, err := s.Templates.Files(ctx, image.Digest, q.Root())
	if err != nil {
		return err
	}
	defer template.Close()
	scope, dir, err := q.Resolve(template.Workdir(image.Config))
	if err != nil {
		return err
	}
	var volumes []string
	if q.Sandbox != nil {
		volumes = q.Sandbox.VolumePaths()
	}
	return s.withLaterState(ctx, q, func(guest *agent.Client) error {
		finish := func(changes []layer.Change, before layer.Contents) error {
			changes = slices.DeleteFunc(layer.Without(changes, volumes...), func(c layer.Change) bool {
				return c.After.Mode.IsDir() && sameButForTimes(c) || !scope.Has(c.Path)
			})
			return use(comparison{changes, dir, before, layer.Guest{Client: guest}})
		}
		if q.From == nil {
			changes, err := template.Changes(ctx, guest, scope)
			if err != nil {
				return err
			}
			return finish(changes, template)
		}
		scan := func(ctx context.Context, client *agent.Client) ([]layer.Change, error) {
			return template.Changes(ctx, client, scope)
		}
		if q.From.Image != image.Digest {
			scan = scanWhole
		}
		return s.compareWithSnapshot(ctx, *q.From, guest, scan, finish)
	})
}

// compareWithSnapshot gives finish how guest differs from a snapshot. scan tells how a sandbox differs from what both began as.
func (s *Service) compareWithSnapshot(ctx context.Context, from sandbox.Snapshot, guest *agent.Client,
	scan func(context.Context, *agent.Client) ([]layer.Change, error), finish func([]layer.Change, layer.Contents) error,
) error {
	// The guest is scanned while the snapshot boots.
	ctx, cancel := context.WithCancel(ctx)
	var later []layer.Change
	var scanning errgroup.Group
	scanning.Go(func() (err error) {
		later, err = scan(ctx, guest)
		return err
	})
	defer func() {
		cancel()
		_ = scanning.Wait() // Its error has been returned, or comes after another.
	}()
	return s.Host.Inspect(ctx, from, func(old *agent.Client) error {
		if err := scanning.Wait(); err != nil {
			return err
		}
		earlier, err := scan(ctx, old)
		if err != nil {
			return err
		}
		changes, err := withoutUnchanged(ctx, layer.Between(earlier, later), old, guest)
		if err != nil {
			return err
		}
		return finish(changes, layer.Guest{Client: old})
	})
}

func (s *Service) withLaterState(ctx context.Context, q layer.Query, look func(*agent.Client) error) error {
	if q.Sandbox != nil {
		return look(s.Host.Agent(q.Sandbox.ID))
	}
	return s.Host.Inspect(ctx, *q.Snapshot, look)
}

// scanWhole lists every file as added, for a comparison of two templates' sandboxes, in which any file may differ.
func scanWhole(ctx context.Context, client *agent.Client) ([]layer.Change, error) {
	files, err := layer.Scan(ctx, client)
	return layer.Diff(nil, files), err
}

func sameButForTimes(c layer.Change) bool {
	a, b := c.Before, c.After
	return c.Kind == layer.Modified && a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID &&
		a.LinkTarget == b.LinkTarget && (a.Size == b.Size || !a.Mode.IsRegular())
}

// withoutUnchanged compares by content the files that differ in their change time
// alone. Booting from a layer gives all of them a new one, and from a gVisor snapshot of format 1
// rounds their modification time too; but so does an edit that hides itself.
func withoutUnchanged(ctx context.Context, changes []layer.Change, before, after *agent.Client) ([]layer.Change, error) {
	candidates := map[string]bool{}
	for _, c := range changes {
		if !c.After.Mode.IsDir() && sameButForTimes(c) && time.Duration(c.After.ModTime-c.Before.ModTime).Abs() < time.Second {
			candidates[c.Path] = true
		}
	}
	if len(candidates) == 0 {
		return changes, nil
	}
	old, err := digests(ctx, before, candidates)
	if err != nil {
		return nil, err
	}
	current, err := digests(ctx, after, candidates)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(changes, func(c layer.Change) bool {
		return old[c.Path] != "" && old[c.Path] == current[c.Path]
	}), nil
}

// digests returns a hash of the content and extended attributes of each path.
func digests(ctx context.Context, guest *agent.Client, paths map[string]bool) (map[string]string, error) {
	packed, err := guest.Pack(ctx, slices.Sorted(maps.Keys(paths)))
	if err != nil {
		return nil, err
	}
	defer packed.Close()
	sums := map[string]string{}
	for files := tar.NewReader(packed); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return sums, nil
		} else if err != nil {
			return nil, err
		}
		path := "/" + header.Name
		if !paths[path] || sums[path] != "" {
			return nil, fmt.Errorf("the sandbox sent %.200q, which was not asked for", header.Name)
		}
		if header.Typeflag == tar.TypeLink {
			sums[path] = sums["/"+header.Linkname]
			continue
		}
		hash := sha256.New()
		maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool { return !strings.HasPrefix(key, "SCHILY.xattr.") })
		fmt.Fprintf(hash, "%q", header.PAXRecords)
		if _, err := io.Copy(hash, files); err != nil {
			return nil, err
		}
		sums[path] = string(hash.Sum(nil))
	}
}
