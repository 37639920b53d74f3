// Package controltest starts a real [control.Service] over the node of package
// nodetest, with the real template store, builder and vault. It needs no
// privilege. Inside testing/synctest, make the Env in the bubble.
package controltest

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/control/secrets"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/local"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/node/transfer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template"
	"github.com/brig-sandbox/brig/internal/template/build"
)

// Env is a service, and the parts below it.
type Env struct {
	*control.Service
	// Config is what the service was made with.
	Config control.Config
	Node   *nodetest.Env
	// Admin is the caller who holds Config.AdminKey.
	Admin sandbox.Caller
	// Disks stands in for the volume store.
	Disks *Volumes

	t testing.TB
}

// Start returns a service whose periodic jobs do not run. Every built-in
// template is one image with no files. Builds must start FROM scratch.
func Start(t testing.TB, options ...func(*control.Config)) *Env {
	t.Helper()
	ctx, dir, host := t.Context(), t.TempDir(), nodetest.Start(t)
	templates, err := template.Open(ctx, template.Config{DataDir: dir, Catalog: host.Catalog, Log: host.Config.Log})
	check(t, err)
	t.Cleanup(templates.Close)
	host.Images.RealRoot = templates.Root
	base, err := templates.PutImage(ctx, nil, sandbox.ImageConfig{})
	check(t, err)
	builtin := func(context.Context, string) (sandbox.Tag, error) {
		return sandbox.Tag{Name: sandbox.DefaultTag, Image: base.Digest}, nil
	}
	builder, err := build.Open(ctx, build.Config{
		Catalog: host.Catalog, Store: templates, Host: buildHost{host.Node}, Disk: host.Config.Disk, Node: host.Config.ID,
		Transport: offline{}, Log: host.Config.Log, DefaultResources: nodetest.Resources,
	})
	check(t, err)
	t.Cleanup(builder.Close)
	vault, err := secrets.Open(host.Catalog, filepath.Join(dir, "secrets.key"))
	check(t, err)

	e := &Env{t: t, Node: host, Disks: &Volumes{catalog: host.Catalog}}
	e.Config = control.Config{
		Catalog: host.Catalog, Node: local.Node{Node: host.Node}, Volumes: e.Disks,
		Templates: template.NewIndex(host.Catalog, builtin),
		Builder:   local.Builder{Builder: builder, Templates: templates, Node: host.Node},
		Transfer: local.Transfer{
			Service: &transfer.Service{Catalog: host.Catalog, Templates: templates, Store: host.Store.Store, Host: host.Node, Disk: host.Config.Disk},
		},
		Network:  control.NetworkConfig{Secrets: vault, PortOrigin: url.URL{Scheme: "https", Host: "ports.test"}},
		AdminKey: control.NewKeySecret(), DefaultResources: nodetest.Resources, IdleTimeout: time.Hour,
	}
	for _, option := range options {
		option(&e.Config)
	}
	e.Service, err = control.New(ctx, e.Config)
	check(t, err)
	e.Admin, err = e.Authenticate(ctx, e.Config.AdminKey)
	check(t, err)
	return e
}

// Displace runs the host short of memory until it has suspended a sandbox,
// which must be idle, and every other idle one. It needs simulated time.
func (e *Env) Displace(id string) {
	e.t.Helper()
	e.Node.Host.UsedMemoryMiB.Store(nodetest.HostMiB)
	time.Sleep(3 * sandbox.DisplaceAfter)
	e.Node.Host.UsedMemoryMiB.Store(0)
	time.Sleep(3 * time.Second) // The node notices that there is room again.
	if phase := e.Node.Record(id).Phase(); phase != sandbox.PhaseDisplaced {
		e.t.Fatalf("under memory pressure, sandbox %s became %s", id, phase)
	}
}

type buildHost struct{ *node.Node }

func (h buildHost) Scratch(ctx context.Context, team, image string, size sandbox.Resources, policy sandbox.Network, stop func(error)) (build.Machine, error) {
	machine, err := h.Node.Scratch(ctx, node.ScratchSpec{Team: team, Image: image, Resources: size, Network: policy, Stop: stop})
	if err != nil {
		return nil, err
	}
	return machine, nil
}

// offline is a transport that reaches nothing.
type offline struct{}

func (offline) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("the test has no network")
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
