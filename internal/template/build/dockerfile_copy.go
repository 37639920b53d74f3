package build

import (
	"context"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// mountSource opens what a --from names: a stage, a template, an image or, if empty, the build context.
func (s *dockerStage) mountSource(ctx context.Context, from string) (*layerstore.Stack, error) {
	if from == "" && s.spec.Context == "" {
		return s.store.Layers().Mount(ctx)
	}
	if from == "" {
		return s.mountUpload(ctx, s.spec.Context)
	}
	if index, ok := s.earlierStage(from); ok {
		return s.store.Layers().Mount(ctx, s.evaluator.built[index].layers...)
	}
	_, notNumber := strconv.Atoi(from)
	if _, isStage := instructions.HasStage(s.dockerfile.stages, from); isStage || notNumber == nil {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "--from=%.100s is not an earlier stage", from)
	}
	image, err := s.fromName(ctx, from)
	if err != nil {
		return nil, err
	}
	return s.store.Layers().Mount(ctx, image.layers...)
}

// applyCopy does COPY, and with unpack ADD.
func (s *dockerStage) applyCopy(ctx context.Context, c *instructions.CopyCommand, unpack bool) error {
	options, err := s.copyOptions(c)
	if err != nil {
		return err
	}
	files, err := s.mountSource(ctx, c.From)
	if err != nil {
		return err
	}
	defer files.Close()

	var sources []source
	for _, pattern := range c.SourcePaths {
		if c.Parents && (strings.Contains(pattern, "/./") || strings.Contains(pattern, "**")) {
			return unsupported("COPY --parents with /./ or ** in a source")
		}
		found, err := findSources(files.Tree, pattern)
		if err != nil {
			return err
		}
		sources = append(sources, found...)
	}
	for i, from := range sources {
		if c.From == "" {
			// Files from the context belong to root, whoever owned them on the client.
			from.node.UID, from.node.GID = 0, 0
			for _, node := range from.node.Walk() {
				node.UID, node.GID = 0, 0
			}
		}
		if !unpack || from.node.Kind != fstree.Regular {
			continue
		}
		archive, err := s.store.Layers().MountIfArchive(ctx, from.node)
		if err != nil {
			return prefixError(err, "%.200s", from.path)
		}
		if archive != nil {
			defer archive.Close()
			sources[i].node = archive.Root
		}
	}
	for _, inline := range c.SourceContents {
		if inline.Expand {
			if inline.Data, err = s.variables().expand(textLexer(), inline.Data); err != nil {
				return err
			}
		}
		sources = append(sources, source{inline.Path, markNew(fstree.NewFile(0o644, []byte(inline.Data)), owner{})})
	}
	entries, err := s.planCopy(sources, options)
	if err != nil {
		return err
	}
	return s.add(ctx, entries)
}

func (s *dockerStage) copyOptions(c *instructions.CopyCommand) (options copyOptions, err error) {
	options = copyOptions{dest: c.DestPath, parents: c.Parents, exclude: c.ExcludePatterns}
	if c.Chown != "" {
		account, err := s.account(c.Chown)
		if err != nil {
			return options, err
		}
		if _, numeric := parseID(c.Chown); numeric {
			account.gid = account.uid
		}
		options.owner = &account.owner
	}
	options.perm, err = parsePerm(c.Chmod)
	return options, err
}
