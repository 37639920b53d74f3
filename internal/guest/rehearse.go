package guest

import (
	"encoding/json"
	"errors"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// rehearse does a dry run of an activation and of a command, so that
// the real ones find their pages mapped and, on gVisor, a host process waiting.
func (a *agent) rehearse(*session, none) (none, error) {
	activationErr := rehearseActivation()
	commandErr := a.rehearseCommand()
	return none{}, errors.Join(activationErr, commandErr)
}

// rehearseActivation writes only files that are hidden, and removes them.
func rehearseActivation() error {
	args, err := roundTrip(wire.Activate{Entropy: make([]byte, 64)})
	if err != nil {
		return err
	}
	for _, path := range []string{activationFile, hostsFile} {
		standIn := tempName(path, true)
		if err := swapFile(standIn, activationRecord(args)); err != nil {
			return err
		}
		if err := syscall.Unlink(standIn); err != nil {
			return err
		}
	}
	return nil
}

// roundTrip passes a message through its encoding.
func roundTrip[T any](message T) (decoded T, err error) {
	encoded, err := json.Marshal(message)
	if err == nil {
		err = json.Unmarshal(encoded, &decoded)
	}
	return decoded, err
}

// rehearseCommand runs and forgets a shell that does nothing.
func (a *agent) rehearseCommand() error {
	// With -p, bash reads no start-up file that the environment names.
	spec := wire.CommandSpec{ID: "rehearsal", Args: []string{"bash", "-p", "-c", ":"}, Timeout: 10 * time.Second}
	p, err := a.plan(spec)
	if err != nil {
		return err
	}
	c, err := a.commands.start(spec, p, "")
	if err != nil {
		return err
	}
	<-c.done
	a.commands.forget(c)
	_, errAsked := roundTrip(wire.Attach{Start: &spec})
	_, errAnswered := roundTrip(wire.Attached{Command: c.info()})
	return errors.Join(errAsked, errAnswered)
}
