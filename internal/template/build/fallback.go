package build

import (
	"context"
	"fmt"
	"io"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/lib/debian"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/builtin"
)

// DefaultDebianImage is Debian's public image.
const DefaultDebianImage = "debian:" + debian.Suite + "-slim"

// installSize has room for the packages of every recipe.
var installSize = sandbox.Resources{CPUs: 1, MemoryMiB: 1024, DiskMiB: 8192}

// InstallFromImage is a [template.Installer]: it installs a recipe's packages in a sandbox of Debian's image.
func (b *Builder) InstallFromImage(ctx context.Context, recipe builtin.Recipe, progress io.Writer) ([]sandbox.Layer, error) {
	log := newBuildLog(func(_ int, entries []sandbox.BuildLogEntry) error {
		for _, entry := range entries {
			fmt.Fprintln(progress, entry.Message)
		}
		return nil
	})
	defer log.close()
	j := b.newJob(Plan{}, sandbox.DefaultTeam, installSize, log)
	ctx, j.stop = context.WithCancelCause(ctx)
	defer j.stop(nil)
	from, err := j.fromRegistry(ctx, b.config.DebianImage)
	if err != nil {
		return nil, err
	}
	defer j.closeIdle()
	s, err := j.newStage(ctx, from)
	if err != nil {
		return nil, err
	}
	defer s.close()
	err = s.run(ctx, command{Spec: agent.CommandSpec{Args: []string{"/bin/sh", "-c", recipe.InstallScript()}, User: "root", Dir: "/", Env: s.config.Env}})
	return s.layers, err
}
