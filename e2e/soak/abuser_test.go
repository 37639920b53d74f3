//go:build e2e

package soak

import (
	"context"
	"errors"
	"sync"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

// abuser is a second team, which spends all that it can. e2e/neighbour judges what it is told; here only the other team's fate counts.
type abuser struct {
	*soak
	c   *client.Client
	key string
	// busy is held during an abuse.
	busy sync.Mutex
}

func newAbuser(s *soak) *abuser {
	_, err := s.c.CreateTeam(s.t.Context(), v1.CreateTeamRequest{Name: "abuser", Quota: v1.Quota{StorageMiB: 32}})
	s.check(err)
	key, err := s.c.CreateKey(s.t.Context(), v1.CreateKeyRequest{Team: "abuser"})
	s.check(err)
	c, err := client.New(s.server.URL, key.Secret, client.WithRetryWindow(0))
	s.check(err)
	return &abuser{soak: s, c: c, key: key.Secret}
}

// begin starts an abuse, unless one is under way. Other faults happen meanwhile, and may cut it short.
func (a *abuser) begin(ctx context.Context) {
	if !a.busy.TryLock() {
		return
	}
	go func() {
		defer a.busy.Unlock()
		if a.abuse(ctx) == nil {
			a.count(abusesCompleted)
		}
	}()
}

// abuse has a guest spend its memory and its disk, and floods the server. The guest stays until the next abuse.
func (a *abuser) abuse(ctx context.Context) error {
	var sb *v1.Sandbox
	err := a.retry(ctx, func(ctx context.Context) (err error) {
		if err := a.cleanUp(ctx); err != nil {
			return err
		}
		if sb, err = a.c.CreateSandbox(ctx, v1.CreateSandboxRequest{}); v1.CodeOf(err) == v1.CodeQuotaExceeded {
			return &v1.Error{Code: v1.CodeNoCapacity, Message: err.Error()} // Its last disk still counts for a moment.
		}
		return err
	})
	if err != nil {
		return err
	}
	hogs := posix("truncate -s 900G holes; for i in 1 2 3 4; do tail /dev/zero & done; wait")
	if _, err := a.c.Exec(ctx, sb.ID, v1.ExecRequest{CommandRequest: hogs}); err != nil {
		return err
	}
	// The team's own requests would wait behind the flood, so this begins before it.
	if _, err := a.c.StartCommand(ctx, sb.ID, posix("sleep 1; yes >fill")); err != nil {
		return err
	}
	flood := &harness.Flood{Server: a.server}
	defer flood.Close()
	defer time.Sleep(outage)
	return errors.Join(flood.Answers(sb, 4, 4<<20), flood.Bodies(sb, a.key, 5), flood.Headers(300))
}

func posix(script string) v1.CommandRequest {
	return v1.CommandRequest{Args: []string{"sh", "-c", script}}
}

// wait returns once no abuse is under way.
func (a *abuser) wait() {
	a.busy.Lock()
	defer a.busy.Unlock()
}

func (a *abuser) cleanUp(ctx context.Context) error {
	sandboxes, err := client.Collect(a.c.Sandboxes(ctx, client.SandboxFilter{}))
	for i := 0; err == nil && i < len(sandboxes); i++ {
		err = a.c.DeleteSandbox(ctx, sandboxes[i].ID)
	}
	return err
}
