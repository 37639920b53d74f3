package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/brig-sandbox/brig/internal/driver/cgroup"
	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// blank is a machine with no guest yet: a user, a tap, a cgroup, a jail and perhaps a monitor.
type blank struct {
	*machine
	// setup is the machine's VM with the fields that only its start needs.
	setup VM
	link  *network.Link
	// mounts is the namespace that holds the jail, until the monitor does.
	mounts *os.File
}

// Prepare implements [driver.Driver].
func (d *Driver) Prepare(ctx context.Context, id string, link *network.Link) error {
	b, err := d.newBlank(ctx, id, link, d.info.Stamp)
	if err != nil {
		return err
	}
	if d.traits.StartsEmpty {
		if err := b.startEmpty(ctx); err != nil {
			return errors.Join(fmt.Errorf("start %s: %w", d.traits.Name, err), b.discard(ctx))
		}
	}
	d.blanks.Store(id, b)
	return nil
}

// takeBlank returns the blank that was prepared for id, or nil.
func (d *Driver) takeBlank(id string) *blank {
	found, _ := d.blanks.LoadAndDelete(id)
	b, _ := found.(*blank)
	return b
}

// newBlank makes a machine for guests with the given stamp. A failure leaves nothing behind.
func (d *Driver) newBlank(ctx context.Context, id string, link *network.Link, stamp sandbox.Stamp) (*blank, error) {
	if !validID.MatchString(id) {
		return nil, fmt.Errorf("%q can't name a machine", id)
	}
	if err := os.Mkdir(d.machineDir(id), 0o700); err != nil {
		return nil, err
	}
	m := d.newMachine(handle{Version: handleVersion, ID: id, UID: d.takeUID(id), BootID: d.bootID, Stamp: stamp})
	b := &blank{machine: m, setup: m.vm, link: link}
	b.setup.Build = filepath.Join(d.builds, stamp.Build)
	b.setup.KernelArgs = strings.TrimSpace(kernelArgs + " " + d.traits.KernelArgs)
	b.setup.Limits = d.limits
	if err := b.makeParts(); err != nil {
		return nil, errors.Join(err, b.discard(ctx))
	}
	return b, nil
}

func (b *blank) makeParts() error {
	record, err := json.Marshal(b.handle)
	if err != nil {
		return err
	}
	if err := os.WriteFile(b.file(recordFile), record, 0o600); err != nil {
		return err
	}
	if b.setup.Tap, err = b.link.AttachTap(b.vm.UID, b.vm.UID); err != nil {
		return err
	}
	if _, err := b.driver.cgroups.Create(b.vm.ID, cgroup.Limits{Tasks: maxTasks}); err != nil {
		return err
	}
	return b.makeJail()
}

// startEmpty starts the monitor, and returns once it listens in its jail.
func (b *blank) startEmpty(ctx context.Context) error {
	if err := b.group.SetLowPriority(true); err != nil {
		return err
	}
	if err := b.spawn(); err != nil {
		return err
	}
	return b.control(ctx, controlTimeout, func(ctx context.Context, vm *VM) error {
		conn, err := vm.Dial(ctx)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// discard destroys b, whole or half-made, also after ctx has ended.
func (b *blank) discard(ctx context.Context) error {
	_ = b.mounts.Close() // It may be closed already, or never have been opened.
	return b.Destroy(context.WithoutCancel(ctx))
}
