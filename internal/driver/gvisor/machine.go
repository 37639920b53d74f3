package gvisor

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// The files in a machine's directory.
const (
	buildLink     = "build"
	controlSocket = "control.sock"
	// crashLog is the sentry's standard error, written only as it fails.
	crashLog = "crash.log"
	// exitReport is empty until the sentry shuts down in order, because PID 1 exited.
	exitReport = "exit.metrics"
)

const handleVersion = 1

// handle is stored in the catalog: a field may be added, but never changed.
type handle struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// HostBoot, PID and StartTicks together name the sentry, and no other process ever.
	HostBoot   string   `json:"host_boot"`
	PID        int      `json:"pid"`
	StartTicks uint64   `json:"start_ticks"`
	Manifest   manifest `json:"manifest"`
}

// machine implements [driver.Machine].
type machine struct {
	driver *Driver
	handle handle
	dir    string
	group  *cgroup.Group
	// disk is the path of the machine's disk, once that has been found.
	disk atomic.Pointer[string]
	// lostWrites is why the machine was killed, if that was for its disk.
	lostWrites atomic.Pointer[error]

	// watched is set, before the machine is shared, once something will close done.
	watched   bool
	destroyed atomic.Bool
	done      chan struct{}
	// ending is written before done is closed.
	ending sandbox.Ending
}

func (d *Driver) newMachine(h handle) *machine {
	return &machine{driver: d, handle: h, dir: d.machineDir(h.ID), group: d.cgroups.Group(h.ID), done: make(chan struct{})}
}

// Adopt implements [driver.Driver]. A sentry finishes a snapshot and resumes by itself.
func (d *Driver) Adopt(_ context.Context, record []byte) (driver.Machine, error) {
	var h handle
	if err := json.Unmarshal(record, &h); err != nil {
		return nil, fmt.Errorf("read a gVisor handle: %w", err)
	}
	if h.Version != handleVersion || h.Manifest.Stamp.Runtime != Name || !validID.MatchString(h.ID) {
		return nil, fmt.Errorf("not a gVisor handle of version %d: %s", handleVersion, excerpt(string(record)))
	}
	m := d.newMachine(h)
	if h.HostBoot != d.hostBoot {
		m.end(sandbox.Ending{Cause: sandbox.CauseHostRestarted})
	} else if err := m.watch(); err != nil {
		return nil, fmt.Errorf("adopt machine %s: %w", h.ID, err)
	}
	return m, nil
}

func (m *machine) Handle() []byte {
	record, _ := json.Marshal(m.handle) // Strings and numbers always encode.
	return record
}

func (m *machine) Freeze(ctx context.Context) error { return m.group.Freeze(ctx) }
func (m *machine) Thaw(context.Context) error       { return m.group.Thaw() }
func (m *machine) Done() <-chan struct{}            { return m.done }
func (m *machine) Ending() sandbox.Ending           { return m.ending }

func (m *machine) Usage() (driver.Usage, error) {
	usage, err := m.group.Usage()
	return driver.Usage(usage), err
}

// Salvage can't work: the overlay's directories and inodes were in the sentry's memory.
func (m *machine) Salvage(context.Context, string) error { return driver.ErrNoDisk }

func (m *machine) Destroy(ctx context.Context) error {
	m.destroyed.Store(true)
	_ = m.group.SetLowPriority(true) // Freeing the guest's memory can wait for others. The group may be gone.
	if m.watched {
		// The sentry's end takes its whole namespace with it, and is seen without polling.
		if err := m.group.BeginKill(); err != nil {
			return err
		}
		select {
		case <-m.done:
		case <-m.driver.closing.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return m.driver.remove(ctx, m.handle.ID)
}
