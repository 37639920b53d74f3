// Package server wires brig's parts into one program, and owns the data directory.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/runtimes"
	"github.com/brig-sandbox/brig/internal/edge/native"
	"github.com/brig-sandbox/brig/internal/egress"
	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/snapshot"
	"github.com/brig-sandbox/brig/internal/template/build"
	"github.com/brig-sandbox/brig/internal/transfer"
	"github.com/brig-sandbox/brig/internal/volume"
	"github.com/brig-sandbox/brig/internal/webhook"
)

// nodeID names the only node of a single host.
const nodeID = "local"

// server is a host at work.
type server struct {
	host
	dialer    *egress.Dialer
	gateway   *egress.Gateway
	network   control.NetworkConfig
	volumes   *volume.Store
	snapshots *snapshot.Store
	node      *node.Node
	builder   *build.Builder
	service   *control.Service
}

// Serve sets up what is missing and serves until ctx ends. Sandboxes run on after it returns.
func Serve(ctx context.Context, config *Config, progress io.Writer) (err error) {
	if err := config.check(); err != nil {
		return err
	}
	s := &server{host: host{config: config}}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.startTracing(ctx); err != nil {
		return err
	}
	if err := s.open(ctx, progress); err != nil {
		return err
	}
	adminKey, err := config.adminKey()
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", config.Listen)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	defer listener.Close()

	if listener, err = config.Network.secure(listener); err != nil {
		return err
	}
	if err := s.openNetwork(listener); err != nil {
		return err
	}
	if err := s.openVolumes(ctx); err != nil {
		return err
	}
	if err := s.startNode(ctx); err != nil {
		return err
	}
	if err := s.openTemplates(ctx, progress); err != nil {
		return err
	}
	s.service, err = control.New(ctx, control.Config{
		Catalog: s.catalog, Node: s.node, Templates: s.templates, Builder: s.builder, Volumes: s.volumes, Network: s.network,
		Transfer: &transfer.Service{Catalog: s.catalog, Templates: s.templates, Store: s.snapshots, Host: s.node},
		AdminKey: adminKey, DefaultResources: config.defaultResources(), IdleTimeout: time.Duration(config.IdleTimeout),
		RequestsPerSecond: config.RateLimit,
	})
	if err != nil {
		return err
	}
	s.add(s.service.StartChores(ctx))
	s.sendWebhooks(ctx)
	return s.serveHTTP(ctx, listener)
}

func (s *server) sendWebhooks(ctx context.Context) {
	sender := webhook.Sender{Catalog: s.catalog, Transport: s.dialer.Transport(), Key: s.service.WebhookKey, Payload: native.WebhookPayload}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { sender.Run(ctx) })
	s.addFunc(running.Wait)
	s.addFunc(cancel)
}

func (s *server) openVolumes(ctx context.Context) (err error) {
	if s.volumes, err = volume.NewStore(s.config.path(volumesDir)); err != nil {
		return err
	}
	s.addFunc(s.volumes.Close)
	keep, err := s.catalog.VolumesOnNode(ctx, nodeID)
	if err != nil {
		return err
	}
	return s.volumes.Sweep(keep)
}

func (s *server) startNode(ctx context.Context) error {
	c := s.config
	storeConfig := c.Store
	storeConfig.Dir = c.path(snapshotsDir)
	store, err := snapshot.Open(ctx, storeConfig)
	if err != nil {
		return err
	}
	s.snapshots = store
	links, err := network.NewManager(c.path(linksDir))
	if err != nil {
		return err
	}
	s.node, err = node.Start(ctx, node.Config{
		ID: nodeID, Catalog: s.catalog, Images: s.templates, Store: store, Links: links, Gateway: s.attachGateway, Log: slog.Default(),
		Attachments: []node.Attachment{volume.Attacher{Store: s.volumes, Find: s.catalog.VolumeByID}.Attach},
		Runtime:     s.runtime,
		OpenDriver: func(name string) (driver.Driver, error) {
			return runtimes.Open(name, c.DriverConfig(name), c.RuntimeOptions())
		},
		Capacity:         node.Capacity{Sandboxes: c.MaxSandboxes, MemoryMiB: c.Memory.MiB(), Overcommit: c.Overcommit, Wait: time.Duration(c.AdmissionWait)},
		DefaultResources: c.defaultResources(),
		PoolSize:         c.PoolSize,
		HangPatience:     time.Duration(c.HangTimeout) / 4,
		Snapshots: node.SnapshotPolicy{
			Interval: time.Duration(c.SnapshotInterval), Retention: time.Duration(c.SnapshotRetention),
			StallBudget: c.StallBudget, CacheBytes: int64(c.SnapshotCache),
		},
	})
	if err != nil {
		return err
	}
	s.add(s.node.Close)
	if isolation := s.node.Info().Isolation; c.RequireVM && isolation != sandbox.IsolationVM {
		return fmt.Errorf("--require-vm is set, and %s here gives %s: `brig doctor` says what this host lacks", s.runtime, isolation)
	}
	return nil
}
