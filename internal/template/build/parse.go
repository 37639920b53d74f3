package build

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/brig-sandbox/brig/internal/lib/textfile"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	maxDockerfileBytes = 1 << 20
	// maxSteps bounds a Dockerfile's instructions, and a spec's steps.
	maxSteps = 1000
)

// dockerfile is a parsed Dockerfile that has nothing unsupported in it.
type dockerfile struct {
	stages []instructions.Stage
	// globalArgs come before the first FROM.
	globalArgs []instructions.ArgCommand
	escape     rune
	target     int
}

// parseDockerfile reads text. Without a FROM, it builds on base.
func parseDockerfile(text, target string) (*dockerfile, error) {
	if len(text) > maxDockerfileBytes {
		return nil, sandbox.Errorf(sandbox.CodeTooLarge, "the Dockerfile is larger than %d KiB", maxDockerfileBytes>>10)
	}
	parsed, err := parser.Parse(strings.NewReader(textfile.Decode([]byte(text))))
	if err != nil {
		return nil, syntaxError(err)
	}
	nodes := parsed.AST.Children
	if len(nodes) > maxSteps {
		return nil, sandbox.Errorf(sandbox.CodeTooLarge, "the Dockerfile has more than %d instructions", maxSteps)
	}
	if !slices.ContainsFunc(nodes, func(n *parser.Node) bool { return strings.EqualFold(n.Value, "from") }) {
		from := &parser.Node{Value: "FROM", Original: "FROM " + sandbox.BaseTemplate, Next: &parser.Node{Value: sandbox.BaseTemplate}, StartLine: 1}
		parsed.AST.Children = slices.Insert(nodes, 0, from)
	}
	d := &dockerfile{escape: parsed.EscapeToken}
	if d.stages, d.globalArgs, err = instructions.Parse(parsed.AST, nil); err != nil {
		return nil, syntaxError(err)
	}
	for _, stage := range d.stages {
		for _, instruction := range stage.Commands {
			if err := checkSupported(instruction); err != nil {
				return nil, atLine(err, instruction.Location())
			}
		}
	}
	d.target = len(d.stages) - 1
	if target != "" {
		var found bool
		d.target, found = instructions.HasStage(d.stages, target)
		if !found {
			return nil, sandbox.Errorf(sandbox.CodeInvalid, "the Dockerfile has no stage %.100q", target)
		}
	}
	return d, nil
}

func syntaxError(err error) error {
	located, ok := errors.AsType[*parser.LocationError](err)
	switch {
	case strings.HasPrefix(err.Error(), "dockerfile parse error on line "):
		return sandbox.Errorf(sandbox.CodeInvalid, "Dockerfile %.500s", strings.TrimPrefix(err.Error(), "dockerfile parse error on "))
	case ok && strings.Contains(err.Error(), "unterminated heredoc"):
		unended := sandbox.Errorf(sandbox.CodeInvalid, "the here-document never ends").WithHint("Its last line must be the delimiter alone, with no space before or after.")
		return atLine(unended, located.Locations[0])
	case ok:
		return atLine(sandbox.Errorf(sandbox.CodeInvalid, "%.500v", err), located.Locations[0])
	default:
		return sandbox.Errorf(sandbox.CodeInvalid, "Dockerfile: %.500v", err)
	}
}

func lineOf(location []parser.Range) int {
	if len(location) == 0 {
		return 1
	}
	return max(1, location[0].Start.Line)
}

func atLine(err error, location []parser.Range) error {
	return prefixError(err, "Dockerfile line %d", lineOf(location))
}

func unsupported(what string) *sandbox.Error {
	return sandbox.Errorf(sandbox.CodeUnsupported, "%s is not supported", what)
}

func checkSupported(instruction instructions.Command) error {
	if c, ok := instruction.(*instructions.RunCommand); ok {
		for _, flag := range c.FlagsUsed {
			if flag != "mount" && flag != "network" {
				return unsupported("RUN --" + flag)
			}
		}
	}
	return nil
}

// parseTrigger reads what follows an ONBUILD.
func parseTrigger(text string) (instructions.Command, error) {
	parsed, err := parser.Parse(strings.NewReader(text))
	if err != nil || len(parsed.AST.Children) != 1 {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "it is not one instruction")
	}
	instruction, err := instructions.ParseCommand(parsed.AST.Children[0])
	if err != nil {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "%.500v", err)
	}
	return instruction, checkSupported(instruction)
}

// checkPlatform refuses a platform that is not this host's, however it is spelt.
func checkPlatform(name string) error {
	platform, err := platforms.Parse(name)
	switch {
	case name == "":
		return nil
	case err != nil:
		return sandbox.Errorf(sandbox.CodeInvalid, "%.40q is not a platform", name).WithHint("Write it like linux/%s.", runtime.GOARCH)
	case platform.OS != "linux" || platform.Architecture != runtime.GOARCH:
		return unsupported(fmt.Sprintf("the platform %.40q", name)).WithHint("This host runs linux/%s.", runtime.GOARCH)
	default:
		return nil
	}
}

// platformArgs are the arguments that Docker defines before the first FROM.
func platformArgs() map[string]string {
	args := map[string]string{}
	for _, side := range []string{"BUILD", "TARGET"} {
		args[side+"PLATFORM"], args[side+"OS"] = "linux/"+runtime.GOARCH, "linux"
		args[side+"ARCH"], args[side+"VARIANT"] = runtime.GOARCH, ""
	}
	return args
}
