package node

import (
	"context"
	"errors"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// lostMachine stands for the machine of a record that has no handle, as in a
// restored backup. It is dead, and has nothing to salvage.
type lostMachine struct{}

var errLost = errors.New("the machine is not on this host")

func (lostMachine) Handle() []byte { return nil }

func (lostMachine) Snapshot(context.Context, string) (driver.Snapshot, error) {
	return driver.Snapshot{}, errLost
}

func (lostMachine) Freeze(context.Context) error          { return errLost }
func (lostMachine) Thaw(context.Context) error            { return errLost }
func (lostMachine) Usage() (driver.Usage, error)          { return driver.Usage{}, errLost }
func (lostMachine) DiskBytes() (int64, error)             { return 0, errLost }
func (lostMachine) Salvage(context.Context, string) error { return driver.ErrNoDisk }
func (lostMachine) Destroy(context.Context) error         { return nil }

func (lostMachine) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

func (lostMachine) Ending() sandbox.Ending {
	return sandbox.Ending{Cause: sandbox.CauseNodeLost, Detail: "the server was restored from a backup"}
}
