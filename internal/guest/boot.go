package guest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

func (a *agent) boot(s *session, image wire.Boot) (none, error) {
	a.mu.Lock()
	a.image = image
	a.mu.Unlock()
	applyBootList()
	if image.Workdir != "" {
		// A build may name its user before it has made it. The first command then says so.
		if dir, owner, err := a.resolve(wire.Path{}); err == nil {
			if err := makeDirs(dir, owner); err != nil {
				return none{}, err
			}
		}
	}
	var start *command
	if image.StartCommand != "" {
		var err error
		if start, err = a.launch(wire.CommandSpec{ID: wire.StartCommandID, Shell: image.StartCommand}, ""); err != nil {
			return none{}, err
		}
	}
	if image.ReadyCommand == "" {
		return none{}, nil
	}
	return none{}, a.awaitReady(s.context(), start, image.ReadyCommand)
}

// awaitReady repeats check until it succeeds or start, which may be nil, fails.
func (a *agent) awaitReady(ctx context.Context, start *command, check string) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		ready, err := a.passes(ctx, check)
		if ready || err != nil {
			return err
		}
		if start != nil {
			if exit := start.info().Exit; exit != nil && exit.Code != 0 {
				return wire.Errorf(wire.CodeInvalid, "the start command ended with code %d before the ready check passed:\n%s", exit.Code, start.log.tail(2<<10))
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *agent) passes(ctx context.Context, check string) (bool, error) {
	c, err := a.launch(wire.CommandSpec{ID: fmt.Sprintf("ready-%x", rand.Uint64()), Shell: check}, "")
	if err != nil {
		return false, err
	}
	select {
	case <-c.done:
		code, output := c.info().Exit.Code, c.log.tail(2<<10)
		a.commands.forget(c)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.unready = wire.Unready{Failures: a.unready.Failures + 1, Code: code, Output: string(output)}
		if code == 0 {
			a.unready = wire.Unready{}
		}
		return code == 0, nil
	case <-ctx.Done():
		return false, errors.Join(ctx.Err(), c.kill(wire.CauseSignal))
	}
}
