package build

import (
	"context"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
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

	for _, flag := range instructions.GetMounts(c) {
		target, _, err := s.files.Resolve(s.abs(flag.Target))
		if err != nil {
			return err
		}
		var entries []entry
		switch flag.Type {
		case instructions.MountTypeCache, instructions.MountTypeTmpfs:
			entries = []entry{{target, fstree.NewDir(0o1777)}}
		case instructions.MountTypeBind:
			files, err := s.mountSource(ctx, flag.From)
			if err != nil {
				return err
			}
			defer files.Close()
			sources, err := findSources(files.Tree, flag.Source)
			if err != nil {
				return err
			}
			if entries, err = s.planCopy(sources, copyOptions{dest: target}); err != nil {
				return err
			}
		default:
			return unsupported("RUN --mount=type=" + string(flag.Type)).
				WithHint("Let the build's network policy add a secret to the requests that need it.")
		}
		if path.Dir(target) == target {
			return unsupported("a mount on /")
		}
		m, err := newMount(target, entries)
		if err != nil {
			return err
		}
		run.Mounts = append(run.Mounts, m)
	}
	return s.run(ctx, run)
}

func newMount(target string, entries []entry) (mount, error) {
	fingerprint, err := fstree.Fingerprint(func(w *fstree.Writer) error { return writeEntries(w, entries) })
	return mount{Target: target, Fingerprint: fingerprint, entries: entries}, err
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
