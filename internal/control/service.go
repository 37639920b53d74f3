// Package control decides who may do what, where, and until when. It is the one
// core that every edge translates to.
//
// Every method takes the [sandbox.Caller] from [Service.Authenticate]. What
// belongs to another team is reported as not found. A sandbox is named by its
// id or its name.
package control

import (
	"context"
	"encoding/hex"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/brig-sandbox/brig/internal/agent"
	"github.com/brig-sandbox/brig/internal/catalog"
	"github.com/brig-sandbox/brig/internal/keyed"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template"
	"github.com/brig-sandbox/brig/internal/template/build"
	"github.com/brig-sandbox/brig/internal/transfer"
	"github.com/brig-sandbox/brig/internal/volume"
)

// Node carries out what control has allowed. Its writes to the catalog are
// durable when a call returns.
type Node interface {
	Info() sandbox.NodeInfo
	// Ready fails, saying why, if a sandbox of the default size can't be made now.
	Ready(ctx context.Context) error
	Create(ctx context.Context, launch sandbox.Launch) (sandbox.Sandbox, error)
	Update(ctx context.Context, id string, update sandbox.Update) (sandbox.Sandbox, error)
	Delete(ctx context.Context, id string, cause sandbox.Cause) error
	Pause(ctx context.Context, id string, pause sandbox.Pause) (sb sandbox.Sandbox, changed bool, err error)
	Resume(ctx context.Context, id string, resume sandbox.Resume) (sb sandbox.Sandbox, changed bool, err error)
	Checkpoint(ctx context.Context, id, name string) (sandbox.Snapshot, error)
	Rollback(ctx context.Context, id string, to sandbox.Snapshot) (sandbox.Sandbox, error)
	Fork(ctx context.Context, id string, copies []sandbox.Launch) ([]sandbox.Forked, error)
	// Drain suspends every sandbox and refuses new ones, until Undrain.
	Drain(ctx context.Context) error
	Undrain(ctx context.Context) error
	// Agent returns a client that follows the sandbox through pauses and rewinds.
	Agent(id string) *agent.Client
	Metrics(ctx context.Context, id string) ([]sandbox.Metric, error)
}

// Config is what a Service is made with.
type Config struct {
	Catalog   *catalog.Catalog
	Node      Node
	Templates *template.Store
	Transfer  *transfer.Service
	Builder   *build.Builder
	Volumes   *volume.Store
	Network   NetworkConfig

	// AdminKey becomes the secret of the first admin key.
	AdminKey string
	// DefaultResources is the size of a sandbox whose request and template name none.
	DefaultResources sandbox.Resources
	// IdleTimeout is the default of native sandboxes.
	IdleTimeout time.Duration
	// RequestsPerSecond limits a team whose quota names no rate. Zero is no limit.
	RequestsPerSecond int64
}

// Service is safe for concurrent use.
type Service struct {
	config    Config
	catalog   *catalog.Catalog
	node      Node
	started   time.Time
	limits    rateLimits
	requests  openRequests
	audit     auditQueue
	followers struct {
		sync.Mutex
		byTeam map[string]int
	}
	// tokenKey signs the tokens of sandboxes.
	tokenKey []byte
	// creating is held for a name or an idempotency key while its sandbox is made.
	creating keyed.Mutex
	// editing is held for a sandbox's id during an edit.
	editing keyed.Mutex
}

// New returns a service, after storing the default team and the first admin key.
func New(ctx context.Context, config Config) (*Service, error) {
	s := &Service{config: config, catalog: config.Catalog, node: config.Node, started: time.Now()}
	s.followers.byTeam = map[string]int{}
	s.limits = rateLimits{catalog: s.catalog, perSecond: config.RequestsPerSecond, buckets: map[bucketKey]*rate.Limiter{}}
	if err := s.bootstrap(ctx); err != nil {
		return nil, err
	}
	stored, err := s.catalog.Setting(ctx, "token_key", randomHex(32))
	if err != nil {
		return nil, err
	}
	if s.tokenKey, err = hex.DecodeString(stored); err != nil {
		return nil, fmt.Errorf("the catalog's token key: %w", err)
	}
	return s, nil
}

// Ready fails, saying why, if a sandbox can't be created now.
func (s *Service) Ready(ctx context.Context) error {
	if err := s.catalog.Ping(ctx); err != nil {
		return err
	}
	return s.node.Ready(ctx)
}

// Nodes describes the hosts that run sandboxes, to an admin.
func (s *Service) Nodes(_ context.Context, caller sandbox.Caller) ([]sandbox.NodeInfo, error) {
	if err := RequireAdmin(caller); err != nil {
		return nil, err
	}
	return []sandbox.NodeInfo{s.node.Info()}, nil
}

// SetDraining suspends all of a node's sandboxes and closes it to new ones, or opens it again.
func (s *Service) SetDraining(ctx context.Context, caller sandbox.Caller, id string, draining bool) (sandbox.NodeInfo, error) {
	if err := RequireAdmin(caller); err != nil {
		return sandbox.NodeInfo{}, err
	}
	if id != s.node.Info().ID {
		return sandbox.NodeInfo{}, sandbox.Errorf(sandbox.CodeNotFound, "node %.140q was not found", id)
	}
	set := s.node.Undrain
	if draining {
		set = s.node.Drain
	}
	err := set(ctx)
	return s.node.Info(), err
}

// Runtime returns the runtime that new sandboxes get, and its boundary.
func (s *Service) Runtime() (string, sandbox.Isolation) {
	info := s.node.Info()
	return info.Runtime, info.Isolation
}
