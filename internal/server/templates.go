package server

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/build"
	"github.com/brig-sandbox/brig/internal/template/builtin"
)

// openTemplates makes base if it is missing, and starts the warm pools.
func (s *server) openTemplates(ctx context.Context, progress io.Writer) error {
	if err := s.openBuilder(ctx); err != nil {
		return err
	}
	s.templates.SetFallback(s.builder.InstallFromImage)
	if err := s.templates.EnsureBase(ctx, progress); err != nil {
		return err
	}
	s.builder.SyncPools(ctx)
	return nil
}

func (s *server) openBuilder(ctx context.Context) (err error) {
	s.builder, err = build.Open(ctx, build.Config{
		Catalog: s.catalog, Store: s.templates, Host: buildHost{s.node}, Disk: s.disk, Node: s.nodeID(), Transport: s.dialer.Transport(), Log: slog.Default(),
		DefaultResources: s.config.defaultResources(), BasePool: s.config.PoolSize, DebianImage: s.config.DebianImage, Mirrors: s.config.RegistryMirrors,
	})
	if err == nil {
		s.addFunc(s.builder.Close)
	}
	return err
}

// installFromImage is the fallback of [Setup], which has no node. It runs one
// for as long as that takes, with the server's variables and configuration file.
func (h *host) installFromImage(ctx context.Context, recipe builtin.Recipe, progress io.Writer) (_ []sandbox.Layer, err error) {
	// A node would take charge of them, perhaps with other settings than their server's.
	if images, err := h.catalog.ImagesInUse(ctx); err != nil || len(images) > 0 {
		return nil, errors.Join(err, errors.New("the data directory has sandboxes or snapshots, so only `brig serve` can start from Debian's image"))
	}
	config, flags := &Config{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Bind(flags)
	config.File = h.config.File
	if err := config.Load(flags); err != nil {
		return nil, err
	}
	config.DataDir, config.Runtimes, config.DebianImage = h.config.DataDir, h.config.Runtimes, h.config.DebianImage
	config.Network.dialer.Proxy, config.Network.dialer.ProxyBypass, config.Network.dialer.Roots = h.config.Debian.Route.Proxy, h.config.Debian.Route.Bypass, h.config.Debian.Route.Roots

	s := &server{host: *h}
	s.config, s.closers = config, nil
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.startNodeOnly(ctx); err != nil {
		return nil, err
	}
	if err := s.openBuilder(ctx); err != nil {
		return nil, err
	}
	return s.builder.InstallFromImage(ctx, recipe, progress)
}

// buildHost gives the builder its machines.
type buildHost struct{ *node.Node }

func (h buildHost) Scratch(ctx context.Context, team, image string, size sandbox.Resources, policy sandbox.Network, stop func(error)) (build.Machine, error) {
	machine, err := h.Node.Scratch(ctx, node.ScratchSpec{Team: team, Image: image, Resources: size, Network: policy, Stop: stop})
	if err != nil {
		return nil, err
	}
	return machine, nil
}
