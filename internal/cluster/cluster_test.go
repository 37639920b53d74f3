package cluster

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"modernc.org/sqlite"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/node/local"
	"github.com/brig-sandbox/brig/internal/node/nodetest"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/filestore"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

const (
	nodeTimeout    = 30 * time.Second
	restartTimeout = 5 * time.Minute
	// untilLost is long enough for a silent node's sandboxes to run elsewhere.
	untilLost = nodeTimeout + 15*time.Second
)

var (
	errDown = errors.New("the service is down")
	sleeper = agent.CommandSpec{Shell: "sleep"}
)

func TestMain(m *testing.M) {
	// The catalog holds nodes by the database's clock, which must be the simulated one too.
	sqlite.MustRegisterScalarFunction("unixepoch", 1, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		return float64(time.Now().UnixMilli()) / 1000, nil
	})
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// advance lets simulated time pass, and then lets everything come to rest.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// testCluster is real routers, members and nodes that talk mutual TLS over
// memory, on the fake driver and a real SQLite catalog and snapshot store.
type testCluster struct {
	// Env has what the nodes share. Its own node is stopped.
	*nodetest.Env
	// replica is the first one, which runs the controller.
	*replica

	t         *testing.T
	identity  peer.Identity
	kube      *fakeAPIServer
	log       *logRecorder
	listeners sync.Map
}

// simulate runs test under simulated time, with a cluster that has no nodes yet.
func simulate(t *testing.T, test func(*testing.T, *testCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &testCluster{Env: nodetest.Start(t), t: t, identity: newIdentity(t), kube: newFakeAPIServer(), log: &logRecorder{to: t.Output()}}
		c.Stop()
		c.replica = c.addReplica()
		c.startController()
		test(t, c)
	})
}

// logRecorder keeps what the cluster's own code logs.
type logRecorder struct {
	to   io.Writer
	mu   sync.Mutex
	text strings.Builder
}

func (r *logRecorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text.Write(p)
	return r.to.Write(p)
}

func (r *logRecorder) count(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.text.String(), text)
}

func (c *testCluster) logger() *slog.Logger { return slog.New(slog.NewTextHandler(c.log, nil)) }

func (c *testCluster) newPeerClient() *peer.Client {
	client := peer.NewClient(c.identity, func(ctx context.Context, _, address string) (net.Conn, error) {
		listener, _ := c.listeners.Load(address)
		return listener.(*memoryListener).dial(ctx)
	})
	c.t.Cleanup(client.Close)
	return client
}

// replica is a control plane.
type replica struct {
	router         *Router
	uplink         *uplink
	watch          *watcher
	stopController func()
}

func (c *testCluster) addReplica() *replica {
	roster := NewRoster(c.newPeerClient())
	return &replica{router: NewRouter(roster, c.Catalog, c.logger()), uplink: &uplink{server: c.kube}, watch: c.kube.watch(roster.Observe)}
}

func (c *testCluster) startController() {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() { c.router.RunController(ctx, c.uplink, nodeTimeout) })
	c.stopController = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(c.stopController)
}

// testNode is a host, and the process that runs on it.
type testNode struct {
	*nodetest.Env
	id      string
	cluster *testCluster
	uplink  *uplink
	volumes *volume.Store

	// These are the running process's.
	member   *Member
	listener *memoryListener
	// stopProcess may be repeated.
	stopProcess func()
}

func (c *testCluster) addNode(id string, options ...func(*node.Config)) *testNode {
	n := &testNode{Env: c.AddNode(id, options...), id: id, cluster: c, uplink: &uplink{Catalog: c.Catalog, server: c.kube}}
	n.volumes = must(volume.NewStore(c.t.TempDir()))
	c.t.Cleanup(n.volumes.Close)
	n.start()
	c.t.Cleanup(func() {
		n.Driver.Heal()
		c.Store.Heal()
		n.stopProcess()
	})
	return n
}

// start does what the server does for a node.
func (n *testNode) start() {
	c := n.cluster
	boot := time.Now()
	n.member = must(Join(c.t.Context(), MemberConfig{
		ID: n.id, Address: n.id + ":7071", Timeout: nodeTimeout, RestartTimeout: restartTimeout,
		Catalog: n.uplink, Kube: n.uplink, Peers: c.newPeerClient(), Log: c.logger(),
		Uptime: func() time.Duration { return time.Since(boot) },
	}))
	n.member.Volumes = &volume.Keeper{Node: n.id, Store: n.volumes, Catalog: c.Catalog, Objects: c.Store.Store, Shared: filestore.New(c.Catalog, c.Store.Store)}
	n.Config.Permit = n.member.Permit
	n.Restart()
	n.member.Adopt(n.Node)

	n.listener = newMemoryListener()
	c.listeners.Store(n.id+":7071", n.listener)
	ctx, cancel := context.WithCancel(context.Background())
	web := &http.Server{
		Handler:     n.member.Handler(Parts{Node: local.Node{Node: n.Node}}),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    log.New(io.Discard, "", 0),
	}
	listener := c.identity.Listen(n.listener)
	go func() { _ = web.Serve(listener) }()
	n.stopProcess = sync.OnceFunc(func() {
		cancel()
		listener.Close()
		n.Stop()
		n.member.Close()
	})
	n.member.Serve()
	synctest.Wait()
}

// stop ends the process as SIGTERM does.
func (n *testNode) stop(suspend bool) {
	check(n.cluster.t, n.member.Stop(suspend))
	n.stopProcess()
}

// kill ends the process without a word to the cluster.
func (n *testNode) kill() {
	n.uplink.Fail(errDown, kubeAPI, database)
	n.stopProcess()
	n.uplink.Heal()
}

// partition makes the node silent to everyone, until mend.
func (n *testNode) partition() {
	n.uplink.Hang(kubeAPI, database)
	n.listener.traffic.shut()
}

func (n *testNode) mend() {
	n.uplink.Heal()
	n.listener.traffic.open()
}

// create makes a sandbox on n with a process that only a move of its memory keeps.
func (n *testNode) create(edits ...func(*sandbox.Sandbox)) string {
	t := n.cluster.t
	t.Helper()
	launch := nodetest.Launch()
	for _, edit := range edits {
		edit(&launch.Sandbox)
	}
	sb, err := n.Create(t.Context(), launch)
	check(t, err)
	_, err = n.Agent(sb.ID).Start(t.Context(), sleeper)
	check(t, err)
	return sb.ID
}

// expectRunning fails unless a sandbox runs on node, with the process that create started.
func (c *testCluster) expectRunning(id string, node *testNode, generation int64) {
	c.t.Helper()
	sb := c.Record(id)
	if sb.State != sandbox.Running || sb.Node != node.id || sb.Generation != generation {
		c.t.Fatalf("the sandbox is %s on %s in generation %d, want running on %s in %d", sb.Phase(), sb.Node, sb.Generation, node.id, generation)
	}
	status, err := c.router.Agent(id).Status(c.t.Context())
	if err != nil || status.Commands != 1 {
		c.t.Fatalf("the sandbox has %d processes, want 1: %v", status.Commands, err)
	}
}

// inBackground starts call, lets it get as far as it can, and returns the wait for its result.
func inBackground(call func() error) (result <-chan error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return done
}

func expectWaiting(t *testing.T, result <-chan error) {
	t.Helper()
	select {
	case err := <-result:
		t.Fatalf("the call did not wait, and gave %v", err)
	default:
	}
}
