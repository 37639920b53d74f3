package fakedriver

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The files of a snapshot.
const (
	diskFile   = "disk"
	memoryFile = "memory"
)

// Stall is how long every snapshot claims to have stopped its guest.
const Stall = 10 * time.Millisecond

// memory is the part of a guest that a cold boot loses.
type memory struct {
	SandboxID string
	Commands  []*wire.CommandInfo
	Changes   int64
}

// Machine is a [driver.Machine] with switches for a test.
type Machine struct {
	// Faults apply to this machine alone, and Agent to the calls that its guest answers.
	Faults[Call]
	Agent Faults[wire.Op]

	host *Host
	info driver.Info
	spec driver.Spec
	// alive ends with the machine.
	alive context.Context
	die   context.CancelFunc

	mu     sync.Mutex
	files  map[string][]byte
	memory memory
	usage  driver.Usage
	disk   int64
	ending sandbox.Ending
	// frozen is the driver's doing, and stopped a test's.
	frozen, stopped bool
	removed         bool
	// changed is closed and replaced when something that a call may wait for changes.
	changed chan struct{}
}

func newMachine(host *Host, info driver.Info, spec driver.Spec) *Machine {
	m := &Machine{host: host, info: info, spec: spec, files: map[string][]byte{}, changed: make(chan struct{})}
	m.alive, m.die = context.WithCancel(context.Background())
	return m
}

// Kill ends the machine, as a crash of its runtime or guest would.
func (m *Machine) Kill(cause sandbox.Cause) {
	m.update(func() {
		if m.ending.Cause == "" {
			m.ending = sandbox.Ending{Cause: cause}
		}
	})
	m.die()
}

// Stop is a SIGSTOP of the runtime: the agent goes silent, and snapshots hang.
func (m *Machine) Stop() { m.update(func() { m.stopped = true }) }

// Continue undoes Stop.
func (m *Machine) Continue() { m.update(func() { m.stopped = false }) }

// SetUsage sets what the machine costs its host.
func (m *Machine) SetUsage(usage driver.Usage) { m.update(func() { m.usage = usage }) }

// SetDiskBytes sets what DiskBytes reads.
func (m *Machine) SetDiskBytes(bytes int64) { m.update(func() { m.disk = bytes }) }

// DiskBytes implements [driver.Machine].
func (m *Machine) DiskBytes() (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk, nil
}

// Frozen reports whether the driver has frozen the machine.
func (m *Machine) Frozen() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.frozen
}

// SandboxID returns what the guest was last activated as. It is empty for a warm machine.
func (m *Machine) SandboxID() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.memory.SandboxID
}

// Spec returns what the machine was started with.
func (m *Machine) Spec() driver.Spec { return m.spec }

// update runs change under m.mu, and wakes the calls that wait.
func (m *Machine) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	close(m.changed)
	m.changed = make(chan struct{})
}

// await waits until ready, which runs under m.mu, returns true.
func (m *Machine) await(ctx context.Context, ready func() bool) error {
	for m.alive.Err() == nil {
		m.mu.Lock()
		done, changed := ready(), m.changed
		m.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-m.alive.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return driver.ErrDied
}

func (m *Machine) enter(ctx context.Context, call Call) error {
	if err := m.host.Enter(ctx, call); err != nil {
		return err
	}
	return m.Enter(ctx, call)
}

func (m *Machine) dial() (net.Conn, error) {
	if m.alive.Err() != nil {
		return nil, driver.ErrDied
	}
	host, guest := net.Pipe()
	go m.serve(guest)
	return host, nil
}

func (m *Machine) restore() error {
	if m.spec.From == "" {
		return nil
	}
	if err := load(m.spec.From, diskFile, &m.files); err != nil || m.spec.Cold {
		return err
	}
	return load(m.spec.From, memoryFile, &m.memory)
}

func load(dir, name string, into any) error {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func save(dir, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), data, 0o600)
}

// Handle implements [driver.Machine].
func (m *Machine) Handle() []byte { return []byte(m.spec.ID) }

// Snapshot implements [driver.Machine].
func (m *Machine) Snapshot(ctx context.Context, dir string) (driver.Snapshot, error) {
	if err := m.enter(ctx, Snapshot); err != nil {
		return driver.Snapshot{}, err
	}
	if err := m.await(ctx, func() bool { return !m.stopped && !m.frozen }); err != nil {
		return driver.Snapshot{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	err := errors.Join(save(dir, diskFile, m.files), save(dir, memoryFile, m.memory))
	return driver.Snapshot{Stamp: m.info.Stamp, Stall: Stall}, err
}

// Freeze implements [driver.Machine].
func (m *Machine) Freeze(ctx context.Context) error { return m.setFrozen(ctx, Freeze, true) }

// Thaw implements [driver.Machine].
func (m *Machine) Thaw(ctx context.Context) error { return m.setFrozen(ctx, Thaw, false) }

func (m *Machine) setFrozen(ctx context.Context, call Call, frozen bool) error {
	if err := m.enter(ctx, call); err != nil {
		return err
	}
	if m.alive.Err() != nil {
		return driver.ErrDied
	}
	m.update(func() { m.frozen = frozen })
	return nil
}

// Usage implements [driver.Machine].
func (m *Machine) Usage() (driver.Usage, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.usage, nil
}

// Done implements [driver.Machine].
func (m *Machine) Done() <-chan struct{} { return m.alive.Done() }

// Ending implements [driver.Machine].
func (m *Machine) Ending() sandbox.Ending {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ending
}

// Salvage implements [driver.Machine].
func (m *Machine) Salvage(ctx context.Context, dir string) error {
	if m.info.Isolation != sandbox.IsolationVM {
		return driver.ErrNoDisk
	}
	m.Kill(sandbox.CauseRuntimeDied)
	if err := m.enter(ctx, Salvage); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.removed {
		return driver.ErrNoDisk
	}
	return save(dir, diskFile, m.files)
}

// Destroy implements [driver.Machine].
func (m *Machine) Destroy(ctx context.Context) error {
	if err := m.enter(ctx, Destroy); err != nil {
		return err
	}
	m.remove()
	return nil
}

func (m *Machine) remove() {
	m.Kill(sandbox.CauseRuntimeDied)
	m.update(func() { m.removed = true })
	m.host.mu.Lock()
	defer m.host.mu.Unlock()
	delete(m.host.machines, m.spec.ID)
}
