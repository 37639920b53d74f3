package build

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// scriptPath holds a here-document that names its own interpreter, while it runs.
const scriptPath = "/.brig-script"

func (s *dockerStage) applyRun(ctx context.Context, c *instructions.RunCommand) error {
	if _, err := s.account(s.config.User); err != nil {
		return err
	}
	run := command{Spec: agent.CommandSpec{User: s.config.User, Dir: s.config.Workdir, Env: s.variables().merged()}}
	line, alone := c.CmdLine, false
	if len(c.Files) > 0 {
		line, alone = heredocScript(c)
	}
	run.Spec.Args = s.argv(line, c.PrependShell)
	if alone && strings.HasPrefix(line[0], "#!") {
		script, err := newMount(scriptPath, []entry{{scriptPath, fstree.NewFile(0o755, []byte(line[0]))}})
		if err != nil {
			return err
		}
		run.Spec.Args = []string{scriptPath}
		run.Mounts = []mount{script}
	}
	if len(run.Spec.Args) == 0 {
		return sandbox.Errorf(sandbox.CodeInvalid, "RUN names no command")
	}
	run.Offline = instructions.GetNetwork(c) == instructions.NetworkNone

	for _, flag := range instructions.GetMounts(c) {
		var from *layerstore.Stack
		var err error
		if flag.Type == instructions.MountTypeBind || flag.Type == instructions.MountTypeCache && flag.From != "" {
			if from, err = s.mountSource(ctx, flag.From); err != nil {
				return err
			}
			defer from.Close()
		}
		switch flag.Type {
		case instructions.MountTypeSecret:
			err = s.addSecret(&run, flag)
		case instructions.MountTypeSSH:
			if flag.Required {
				err = unsupported("RUN --mount=type=ssh").WithHint("Mount the key as a secret, or use HTTPS with --inject-basic.")
			}
		default:
			err = s.addMount(&run, flag, from)
		}
		if err != nil {
			return err
		}
	}
	// A mount inside another comes after it.
	slices.SortStableFunc(run.Mounts, func(a, b mount) int { return cmp.Compare(strings.Count(a.Target, "/"), strings.Count(b.Target, "/")) })
	return s.run(ctx, run)
}

func (s *dockerStage) mountTarget(name string) (string, error) {
	target, _, err := s.files.Resolve(s.abs(name))
	if err == nil && target == "/" {
		err = unsupported("a mount on /")
	}
	return target, err
}

// withAccess gives node the mode and the owner that flag names.
func withAccess(node *fstree.Node, flag *instructions.Mount) *fstree.Node {
	if flag.Mode != nil {
		node.Perm = uint16(*flag.Mode & 0o7777)
	}
	return markNew(node, owner{uint32(*cmp.Or(flag.UID, new(uint64))), uint32(*cmp.Or(flag.GID, new(uint64)))})
}

// addMount adds a bind, cache or tmpfs mount. from has its files, if it begins with any.
func (s *dockerStage) addMount(run *command, flag *instructions.Mount, from *layerstore.Stack) error {
	target, err := s.mountTarget(flag.Target)
	if err != nil {
		return err
	}
	var entries []entry
	if from != nil {
		sources, err := findSources(from.Tree, flag.Source)
		if err != nil {
			return err
		}
		if entries, err = s.planCopy(sources, copyOptions{dest: target}); err != nil {
			return err
		}
	}
	if flag.Type != instructions.MountTypeBind {
		entries = slices.DeleteFunc(entries, func(e entry) bool { return wire.Within(target, e.path) })
		entries = slices.Insert(entries, 0, entry{target, withAccess(fstree.NewDir(0o1777), flag)})
	}
	m, err := newMount(target, entries)
	if flag.Type == instructions.MountTypeCache {
		m.cache, m.readOnly = cmp.Or(flag.CacheID, s.abs(flag.Target)), flag.ReadOnly
	}
	run.Mounts = append(run.Mounts, m)
	return err
}

func (s *dockerStage) addSecret(run *command, flag *instructions.Mount) error {
	id := cmp.Or(flag.Source, flag.CacheID, path.Base(flag.Target))
	value, given := s.spec.Secrets[id]
	if !given && flag.Required {
		return sandbox.Errorf(sandbox.CodeSecretNotFound, "the build has no secret %.100q", id).
			WithHint("Give it with --secret id=%.100s,src=FILE, or with env=VARIABLE or stored=NAME in place of src.", id)
	} else if !given {
		return nil
	}
	if flag.Env != nil {
		if run.SecretEnv == nil {
			run.SecretEnv = map[string]secret{}
		}
		run.SecretEnv[cmp.Or(*flag.Env, path.Base(id))] = value
		if flag.Target == "" {
			return nil
		}
	}
	target, err := s.mountTarget(cmp.Or(flag.Target, "/run/secrets/"+path.Base(id)))
	file := withAccess(fstree.NewFile(0o400, value), flag)
	run.Mounts = append(run.Mounts, mount{
		Target: target, Fingerprint: fmt.Sprintf("secret %q %o %d:%d", id, file.Perm, file.UID, file.GID), entries: []entry{{target, file}}, secret: true,
	})
	return err
}

// heredocScript returns the shell's input for a RUN with here-documents, and whether that is one document alone.
func heredocScript(c *instructions.RunCommand) (line []string, alone bool) {
	script := strings.Join(c.CmdLine, " ")
	if parser.MustParseHeredoc(script) != nil {
		script = c.Files[0].Data
		if c.Files[0].Chomp {
			script = parser.ChompHeredocContent(script)
		}
		return []string{script}, true
	}
	for _, file := range c.Files {
		script += "\n" + file.Data + file.Name
	}
	return []string{script}, false
}
