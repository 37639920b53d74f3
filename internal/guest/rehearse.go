package guest

import (
	"time"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// rehearse runs and forgets a shell that does nothing, so that the first real
// command finds its pages mapped and, on gVisor, a host process waiting for it.
func (a *agent) rehearse(*session, none) (none, error) {
	// With -p, bash reads no start-up file that the environment names.
	spec := wire.CommandSpec{ID: "rehearsal", Args: []string{"bash", "-p", "-c", ":"}, Timeout: 10 * time.Second}
	p, err := a.plan(spec)
	if err != nil {
		return none{}, err
	}
	c, err := a.commands.start(spec, p, "")
	if err != nil {
		return none{}, err
	}
	<-c.done
	a.commands.forget(c)
	return none{}, nil
}
