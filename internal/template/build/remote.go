package build

import (
	"cmp"
	"context"
	_ "embed"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/dfgitutil"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// A remote source is fetched in a sandbox of base: the build's policy and secrets apply, and the host reads no repository.

// fetchedPath is where the scripts leave their result.
const fetchedPath = "/fetched"

var (
	//go:embed fetch_url.sh
	fetchURL string
	//go:embed fetch_git.sh
	fetchGit string

	fileChecksum = regexp.MustCompile(`^(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})$`)
	commitID     = regexp.MustCompile(`^[0-9a-f]{7,64}$`)
)

// fetch is a script that gets one remote source.
type fetch struct {
	script string
	env    map[string]string
	// name is the file's, and subdir the part of a repository that is wanted.
	name, subdir string
	// pinned is set if a checksum says what the result is, so that it can be cached.
	pinned bool
}

func isRemote(source string) bool {
	return strings.Contains(source, "://") || strings.HasPrefix(source, "git@")
}

func planFetch(address string, add *instructions.AddCommand) (fetch, error) {
	repository, isGit, err := dfgitutil.ParseGitRef(address)
	if isGit && err != nil {
		return fetch{}, sandbox.Errorf(sandbox.CodeInvalid, "the repository's address is malformed: %.200v", err)
	} else if isGit {
		return planClone(repository, add)
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return fetch{}, sandbox.Errorf(sandbox.CodeInvalid, "%.200q is neither an HTTP address nor a Git repository", address)
	}
	checksum := strings.ToLower(add.Checksum)
	if checksum != "" && !fileChecksum.MatchString(checksum) {
		return fetch{}, sandbox.Errorf(sandbox.CodeInvalid, "%.140q is not a checksum", add.Checksum).WithHint("Write sha256: and 64 hex digits.")
	}
	name := path.Base(path.Clean("/" + parsed.Path))
	if name == "/" {
		name = "__unnamed__" // As Docker calls it.
	}
	return fetch{script: fetchURL, env: map[string]string{"url": address, "checksum": checksum}, name: name, pinned: checksum != ""}, nil
}

func planClone(repository *dfgitutil.GitRef, add *instructions.AddCommand) (fetch, error) {
	commit := strings.ToLower(cmp.Or(add.Checksum, repository.Checksum))
	if commit != "" && !commitID.MatchString(commit) {
		return fetch{}, sandbox.Errorf(sandbox.CodeInvalid, "%.140q is not the id of a commit", commit)
	}
	if strings.HasPrefix(repository.Ref, "-") {
		return fetch{}, sandbox.Errorf(sandbox.CodeInvalid, "%.140q is not a branch, a tag or a commit", repository.Ref)
	}
	return fetch{script: fetchGit, subdir: repository.SubDir, pinned: commit != "", env: map[string]string{
		"url": repository.Remote, "ref": cmp.Or(repository.Ref, "HEAD"), "checksum": commit,
		"keep":       strconv.FormatBool(*cmp.Or(add.KeepGitDir, repository.KeepGitDir, new(false))),
		"submodules": strconv.FormatBool(*cmp.Or(repository.Submodules, new(true))),
	}}, nil
}

// fetchRemote returns a URL's file or a repository's tree, in files that the caller closes.
func (s *dockerStage) fetchRemote(ctx context.Context, address string, add *instructions.AddCommand) (*layerstore.Stack, source, error) {
	plan, err := planFetch(address, add)
	if err != nil {
		return nil, source{}, err
	}
	s.dropMachine() // A build has one machine at a time.
	layers, err := s.runFetch(ctx, plan)
	if err != nil {
		return nil, source{}, prefixError(err, "fetching %.200s", address)
	}
	files, err := s.store.Layers().Mount(ctx, layers...)
	if err != nil {
		return nil, source{}, err
	}
	_, node, err := files.Resolve(path.Join(fetchedPath, path.Clean("/"+plan.subdir)))
	if node == nil {
		files.Close()
		return nil, source{}, cmp.Or[error](err, sandbox.Errorf(sandbox.CodeFileNotFound, "the repository has no %.200q", plan.subdir))
	}
	return files, source{"/" + plan.name, node}, nil
}

func (j *job) runFetch(ctx context.Context, plan fetch) ([]sandbox.Layer, error) {
	resolved, err := j.store.Resolve(ctx, j.team, sandbox.BaseTemplate)
	if err != nil {
		return nil, err
	}
	base, err := j.openImage(ctx, resolved)
	if err != nil {
		return nil, err
	}
	s, err := j.newStage(ctx, base)
	if err != nil {
		return nil, err
	}
	defer s.close()
	defer func(before bool) { j.noCache = before }(j.noCache)
	j.noCache = j.noCache || !plan.pinned
	err = s.run(ctx, command{Spec: agent.CommandSpec{Args: []string{"/bin/sh", "-c", plan.script, "fetch", fetchedPath}, User: "root", Dir: "/", Env: plan.env}})
	return s.layers[s.inherited:], err
}
