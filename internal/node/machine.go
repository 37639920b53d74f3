package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/node/telemetry"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// startPatience bounds a boot or restore, until the agent answers.
	startPatience = 2 * time.Minute
	// pingPatience bounds one try at an agent that may not be listening yet.
	pingPatience = time.Second
)

// machine is a driver's machine with its link and its connections to the agent.
type machine struct {
	driver.Machine
	id        string
	runtime   *runtimeDriver
	root      string
	resources sandbox.Resources

	// link and port are nil if the link did not survive, as after a host restart.
	link  *network.Link
	port  GatewayPort
	conns *agent.Pool
	// agent reaches this machine alone, and is not activity.
	agent *agent.Client

	// detach stops the attachments. The sandbox's lock guards it.
	detach    []func()
	destroyed sync.Once
}

// startMachine boots or restores a machine, and waits for its agent. It fills
// in spec's id and link.
func (n *Node) startMachine(ctx context.Context, d *runtimeDriver, spec driver.Spec) (_ *machine, err error) {
	done, err := n.admit(ctx, spec.Resources)
	if err != nil {
		return nil, err
	}
	defer done()
	m := &machine{id: sandbox.NewID("m"), runtime: d, root: spec.Root.Digest, resources: spec.Resources}
	defer func() {
		if err != nil {
			err = n.explainFault(m, err)
			n.destroy(m)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, d.scale(startPatience))
	defer cancel()

	err = telemetry.Do(ctx, "link", func(context.Context) error {
		link, err := n.config.Links.Create(m.id)
		if err != nil {
			return err
		}
		return n.connect(m, link)
	})
	if err != nil {
		return nil, err
	}
	spec.ID, spec.Link, spec.Background = m.id, m.link, isRefill(ctx)
	err = telemetry.Do(ctx, "start_machine", func(ctx context.Context) error {
		started, err := d.Start(ctx, spec)
		if err == nil {
			m.Machine = started
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	n.hangUpOnDeath(m)
	return m, m.awaitAgent(ctx)
}

// hangUpOnDeath breaks the calls to m's agent when m dies. The guest's network
// stack dies with it, so they would otherwise wait out their patience.
func (n *Node) hangUpOnDeath(m *machine) {
	n.spawn(func(ctx context.Context) {
		select {
		case <-m.Done():
			m.conns.Close()
		case <-ctx.Done():
		}
	})
}

// explainFault tells a user of the faults that a second try may not meet: m's death, and a full disk.
func (n *Node) explainFault(m *machine, err error) error {
	var shown *sandbox.Error
	switch {
	case sandbox.CodeOf(err) != sandbox.CodeInternal:
		return err
	case errors.Is(err, driver.ErrDied) || m.Machine != nil && m.dead():
		shown = sandbox.Errorf(sandbox.CodeUnavailable, "the sandbox's runtime died during the request").
			WithHint("Try again. The server's log has the cause.")
	case errors.Is(err, syscall.ENOSPC):
		shown = sandbox.Errorf(sandbox.CodeDiskFull, "the server's disk is full").
			WithHint("Delete sandboxes or snapshots, or ask the operator for more space.")
	default:
		return err
	}
	n.log.Warn("a machine failed", "machine", m.id, "error", err)
	return errors.Join(shown, err)
}

// connect gives m the host's end of its link, which may be nil.
func (n *Node) connect(m *machine, link *network.Link) (err error) {
	m.link = link
	m.conns = agent.NewPool(func(ctx context.Context) (net.Conn, error) {
		if link == nil {
			return nil, errors.New("the machine has no link")
		}
		ctx, cancel := m.whileAlive(ctx)
		defer cancel()
		return n.config.Dial(ctx, link)
	}, 0)
	m.agent = agent.NewClient(m.conns).WithPatience(m.runtime.scale(agent.DefaultPatience))
	if link == nil || n.config.Gateway == nil {
		return nil
	}
	port, err := n.config.Gateway(link)
	if err == nil {
		m.port = port
	}
	return err
}

func (m *machine) awaitAgent(ctx context.Context) (err error) {
	ctx, end := telemetry.Phase(ctx, "await_agent")
	defer end(&err)
	for pause := time.Millisecond; ; pause = min(pause*3/2, 100*time.Millisecond) {
		try, cancel := context.WithTimeout(ctx, m.runtime.scale(pingPatience))
		err := m.agent.Ping(try)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-m.Done():
			return fmt.Errorf("the machine died while starting: %s", m.Ending())
		case <-ctx.Done():
			return fmt.Errorf("the agent did not answer: %w", errors.Join(ctx.Err(), err))
		}
	}
}

// activate makes m the machine of sb: identity first, then policy, then attachments.
func (n *Node) activate(ctx context.Context, m *machine, sb sandbox.Sandbox) (err error) {
	ctx, end := telemetry.Phase(ctx, "activate")
	defer end(&err)
	if err := m.agent.Activate(ctx, agent.Activation{SandboxID: sb.ID, Env: sb.Env}); err != nil {
		return err
	}
	return n.attach(ctx, m, sb, false)
}

func (n *Node) attach(ctx context.Context, m *machine, sb sandbox.Sandbox, adopted bool) error {
	if adopted {
		n.hangUpOnDeath(m)
	}
	if err := n.config.Permit(); err != nil && !adopted {
		return err
	}
	m.conns.SetGeneration(sb.Generation)
	if err := m.applyPolicy(sb); err != nil {
		return err
	}
	for _, start := range n.config.Attachments {
		stop, err := start(ctx, sb, m.agent, adopted)
		if err != nil {
			return err
		}
		m.detach = append(m.detach, stop)
	}
	return nil
}

func (m *machine) applyPolicy(sb sandbox.Sandbox) error {
	if m.port == nil {
		return nil
	}
	return m.port.Apply(sb)
}

func (m *machine) dead() bool {
	select {
	case <-m.Done():
		return true
	default:
		return false
	}
}

// whileAlive returns a context that also ends when m dies.
func (m *machine) whileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-m.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

func (m *machine) placement() *sandbox.Placement {
	return &sandbox.Placement{MachineID: m.id, Handle: m.Handle(), Root: m.root}
}

// disconnect drops all that this process holds of m, and leaves it running.
func (m *machine) disconnect() {
	if m.conns != nil {
		m.conns.Close()
	}
	for _, stop := range m.detach {
		stop()
	}
	m.detach = nil
	if m.port != nil {
		_ = m.port.Close()
	}
	if m.link != nil {
		_ = m.link.Close()
	}
}

// destroy removes m, whole or half-made. What it fails to remove is swept at the next start.
func (n *Node) destroy(m *machine) {
	m.destroyed.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), startPatience)
		defer cancel()
		m.disconnect()
		var err error
		if m.Machine != nil {
			err = m.Destroy(ctx)
		}
		if err = errors.Join(err, n.config.Links.Remove(m.id)); err != nil {
			n.log.Error("destroy a machine", "machine", m.id, "error", err)
		}
		n.ledger.release(m.resources)
	})
}
