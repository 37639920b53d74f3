package build

import (
	"cmp"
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
	if from == "" && s.spec.Context == "" && s.triggered {
		return nil, sandbox.Errorf(sandbox.CodeContextNeeded, "an ONBUILD instruction of the base image reads the build context, which was not sent").
			WithHint("Send it, as `brig template build --send-context` does.")
	}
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

// applyCopy does COPY, or with add what that ADD says.
func (s *dockerStage) applyCopy(ctx context.Context, c *instructions.CopyCommand, add *instructions.AddCommand) error {
	options, err := s.copyOptions(c)
	if err != nil {
		return err
	}
	var sources []source
	var files *layerstore.Stack
	for _, pattern := range c.SourcePaths {
		var found []source
		switch {
		case add != nil && isRemote(pattern):
			fetched, remote, err := s.fetchRemote(ctx, pattern, add)
			if err != nil {
				return err
			}
			defer fetched.Close()
			found = []source{remote}
		case add != nil && add.Checksum != "":
			return sandbox.Errorf(sandbox.CodeInvalid, "--checksum is for a URL or a Git repository")
		default:
			if files == nil {
				if files, err = s.mountSource(ctx, c.From); err != nil {
					return err
				}
				defer files.Close()
			}
			if found, err = findCopied(files.Tree, pattern, c); err != nil {
				return err
			}
		}
		for _, from := range found {
			// Only a local archive is unpacked unasked.
			if add != nil && from.node.Kind == fstree.Regular && *cmp.Or(add.Unpack, new(!isRemote(pattern))) {
				archive, err := s.store.Layers().MountIfArchive(ctx, from.node)
				if err != nil {
					return prefixError(err, "%.200s", from.path)
				}
				if archive != nil {
					defer archive.Close()
					from.node = archive.Root
				}
			}
			sources = append(sources, from)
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

// findCopied returns what one source of c names in tree.
func findCopied(tree *fstree.Tree, pattern string, c *instructions.CopyCommand) ([]source, error) {
	if c.Parents && (strings.Contains(pattern, "/./") || strings.Contains(pattern, "**")) {
		return nil, unsupported("COPY --parents with /./ or ** in a source")
	}
	sources, err := findSources(tree, pattern)
	if c.From != "" {
		return sources, err
	}
	// Files from the context belong to root, whoever owned them on the client.
	for _, from := range sources {
		from.node.UID, from.node.GID = 0, 0
		for _, node := range from.node.Walk() {
			node.UID, node.GID = 0, 0
		}
	}
	return sources, err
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
	options.chmod, err = parseChmod(c.Chmod)
	return options, err
}
