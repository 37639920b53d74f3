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

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// DiffSnapshot is [Service.Diff] of the state that a snapshot holds.
func (s *Service) DiffSnapshot(ctx context.Context, from *sandbox.Snapshot, to sandbox.Snapshot) (changes []layer.Change, err error) {
	err = s.Host.Inspect(ctx, to, func(guest *agent.Client) error {
		changes, err = s.Diff(ctx, from, sandbox.Sandbox{Image: to.Image}, guest)
		return err
	})
	return changes, err
}

// Diff returns how the files of sb, which guest reaches, differ from those of a
// snapshot or, if from is nil, of its image. Volumes are left out, and so is a
// directory whose times alone changed.
func (s *Service) Diff(ctx context.Context, from *sandbox.Snapshot, sb sandbox.Sandbox, guest *agent.Client) (changes []layer.Change, err error) {
	after, err := layer.Scan(ctx, guest)
	if err != nil {
		return nil, err
	}
	if from == nil {
		before, err := s.Templates.Listing(ctx, sb.Image)
		if err != nil {
			return nil, err
		}
		return compare(before.Without(sb.VolumePaths()...), after), nil
	}
	err = s.Host.Inspect(ctx, *from, func(old *agent.Client) error {
		before, err := layer.Scan(ctx, old)
		if err != nil {
			return err
		}
		changes, err = withoutUnchanged(ctx, compare(before.Without(sb.VolumePaths()...), after), old, guest)
		return err
	})
	return changes, err
}

func compare(before, after layer.Listing) []layer.Change {
	return slices.DeleteFunc(layer.Diff(before, after), func(c layer.Change) bool {
		return c.After.Mode.IsDir() && sameButForTimes(c)
	})
}

func sameButForTimes(c layer.Change) bool {
	a, b := c.Before, c.After
	return c.Kind == layer.Modified && a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID &&
		a.LinkTarget == b.LinkTarget && (a.Size == b.Size || !a.Mode.IsRegular())
}

// withoutUnchanged compares by content the files that differ in their change time
// alone. Booting from files gives all of them a new one, and on gVisor rounds
// their modification time too; but so does an edit that hides itself.
func withoutUnchanged(ctx context.Context, changes []layer.Change, before, after *agent.Client) ([]layer.Change, error) {
	candidates := map[string]bool{}
	for _, c := range changes {
		if sameButForTimes(c) && time.Duration(c.After.ModTime-c.Before.ModTime).Abs() < time.Second {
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
