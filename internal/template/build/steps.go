package build

import (
	"cmp"
	"context"
	"errors"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// stepArgs gives the fewest and the most arguments of each kind of step.
var stepArgs = map[sandbox.StepKind]struct{ fewest, most int }{
	sandbox.StepRun: {1, 2}, sandbox.StepCopy: {2, 4}, sandbox.StepEnv: {2, 2 * maxSteps},
	sandbox.StepWorkdir: {1, 1}, sandbox.StepUser: {1, 2},
}

// installTools adds what E2B's clients and their ready checks expect of any Debian or Ubuntu image.
const installTools = `export DEBIAN_FRONTEND=noninteractive
apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates curl iproute2 procps sudo`

var variableReference = regexp.MustCompile(`\$(\w+|\{\w+\})`)

func checkSteps(steps []sandbox.BuildStep) error {
	for i, step := range steps {
		count, known := stepArgs[step.Kind]
		if !known {
			return sandbox.Errorf(sandbox.CodeUnsupported, "step %d: %.40q is not a kind of step", i+1, step.Kind).
				WithHint("The kinds are RUN, COPY, ENV, WORKDIR and USER.")
		}
		if n := len(step.Args); n < count.fewest || n > count.most || step.Args[0] == "" || step.Kind == sandbox.StepEnv && n%2 != 0 {
			return sandbox.Errorf(sandbox.CodeInvalid, "step %d: %s has the wrong arguments", i+1, step.Kind)
		}
	}
	return nil
}

// runSteps builds a spec that has no Dockerfile.
func (j *job) runSteps(ctx context.Context) (content, error) {
	from, err := j.fromSpec(ctx)
	if err != nil {
		return content{}, err
	}
	s, err := j.newStage(ctx, from)
	if err != nil {
		return content{}, err
	}
	defer s.close()
	if j.spec.WithUser && j.spec.FromImage != "" {
		if err := s.provision(ctx); err != nil {
			return content{}, err
		}
	}
	for i, step := range j.spec.Steps {
		j.log.setStep(strconv.Itoa(i + 1))
		j.log.printf(sandbox.LogInfo, "[%d/%d] %s %s", i+1, len(j.spec.Steps), step.Kind, summary(strings.Join(step.Args, " ")))
		j.noCache = j.noCache || step.NoCache
		if err := s.runStep(ctx, step); err != nil {
			return content{}, err
		}
	}
	return s.content, nil
}

// provision makes a container image behave as E2B's users expect.
func (s *stage) provision(ctx context.Context) error {
	if s.files.Lookup("/usr/bin/apt-get") != nil && s.files.Lookup("/usr/bin/sudo") == nil {
		s.log.printf(sandbox.LogInfo, "Installing sudo and the tools of ready checks")
		err := s.run(ctx, command{Spec: agent.CommandSpec{Args: []string{"/bin/sh", "-c", installTools}, User: "root", Dir: "/", Env: s.config.Env}})
		if _, ran := errors.AsType[exitError](err); ran {
			s.log.printf(sandbox.LogWarn, "The template goes without them: %v", err)
		} else if err != nil {
			return err
		}
	}
	s.config.User, s.config.Workdir = "user", ""
	return s.ensureUser(ctx, "user")
}

func (s *stage) runStep(ctx context.Context, step sandbox.BuildStep) error {
	var args [4]string
	copy(args[:], step.Args)
	switch step.Kind {
	case sandbox.StepRun:
		return s.runShell(ctx, args[0], cmp.Or(args[1], s.config.User))
	case sandbox.StepCopy:
		return s.copyUpload(ctx, step.Upload, args[0], args[1], cmp.Or(args[2], s.config.User), args[3])
	case sandbox.StepWorkdir:
		return s.setWorkdir(ctx, args[0])
	case sandbox.StepUser:
		s.config.User = args[0]
		return s.ensureUser(ctx, args[0])
	}
	for i := 0; i < len(step.Args); i += 2 {
		room := maxWordBytes
		value := variableReference.ReplaceAllStringFunc(step.Args[i+1], func(reference string) string {
			known := s.config.Env[strings.Trim(reference, "${}")]
			room -= len(known)
			if room < 0 {
				return ""
			}
			return known
		})
		if room < 0 {
			return wordTooLong(step.Args[i+1])
		}
		if err := s.setEnv(step.Args[i], value); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) runShell(ctx context.Context, line, user string) error {
	_, err := s.account(user)
	if err != nil {
		// Callers of E2B's SDKs match these words.
		err = sandbox.Errorf(sandbox.CodeUnknownUser, "command failed: unauthenticated: invalid username: '%.100s'", user)
	} else {
		err = s.run(ctx, command{Spec: agent.CommandSpec{Shell: line, User: user, Dir: s.config.Workdir, Env: s.config.Env}})
	}
	return prefixError(err, "failed to run command '%s'", summary(line))
}

// copyUpload copies from an upload that holds only the files that pattern matched on the client.
func (s *stage) copyUpload(ctx context.Context, upload, pattern, dest, user, mode string) error {
	files, err := s.mountUpload(ctx, upload)
	if err != nil {
		return err
	}
	defer files.Close()
	from := path.Clean("/" + pattern)
	for strings.ContainsAny(from, "*?[{") && files.Lookup(from) == nil {
		from = path.Dir(from)
	}
	node := files.Lookup(from)
	if node == nil {
		return sandbox.Errorf(sandbox.CodeFileNotFound, "the upload has no %.200q", pattern)
	}
	account, err := s.account(user)
	if err != nil {
		return err
	}
	options := copyOptions{dest: dest, owner: &account.owner}
	if options.chmod, err = parseChmod(mode); err != nil {
		return err
	}
	entries, err := s.planCopy([]source{{from, node}}, options)
	if err != nil {
		return err
	}
	return s.add(ctx, entries)
}
