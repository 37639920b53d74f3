//go:build e2e

package soak

import (
	"context"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

// abuser is a second team, which spends all that it can. e2e/neighbour judges what it is told; here only the other team's fate counts.
type abuser struct {
	*soak
	c   *client.Client
	key string
}

func newAbuser(s *soak) abuser {
	_, err := s.c.CreateTeam(s.t.Context(), v1.CreateTeamRequest{Name: "abuser", Quota: v1.Quota{StorageMiB: 32}})
	s.check(err)
	key, err := s.c.CreateKey(s.t.Context(), v1.CreateKeyRequest{Team: "abuser"})
	s.check(err)
	c, err := client.New(s.server.URL, key.Secret, client.WithRetryWindow(0))
	s.check(err)
	return abuser{s, c, key.Secret}
}

// begin floods the server, and has a guest spend its memory and then its disk. The caller closes the flood. The guest stays until the next abuse.
func (a abuser) begin(ctx context.Context) *harness.Flood {
	flood := &harness.Flood{Server: a.server}
	var sb *v1.Sandbox
	a.check(a.retry(ctx, a.cleanUp))
	a.check(a.retry(ctx, func(ctx context.Context) (err error) {
		if sb, err = a.c.CreateSandbox(ctx, v1.CreateSandboxRequest{}); v1.CodeOf(err) == v1.CodeQuotaExceeded {
			return &v1.Error{Code: v1.CodeNoCapacity, Message: err.Error()} // Its last disk still counts for a moment.
		}
		return err
	}))
	a.check(flood.Answers(sb, 4, 4<<20))
	a.check(flood.Bodies(sb, a.key, 5))
	a.check(flood.Headers(300))
	for _, script := range []string{"truncate -s 900G holes", "for i in 1 2 3 4; do tail /dev/zero & done; wait", "yes >fill"} {
		result, err := a.c.Exec(ctx, sb.ID, v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"sh", "-c", script}}})
		if err != nil {
			a.count("abuser refused: " + string(v1.CodeOf(err)))
		} else if result.Cause == v1.CauseOutOfMemory {
			a.count("abuser's commands killed")
		}
	}
	return flood
}

func (a abuser) cleanUp(ctx context.Context) error {
	sandboxes, err := client.Collect(a.c.Sandboxes(ctx, client.SandboxFilter{}))
	for i := 0; err == nil && i < len(sandboxes); i++ {
		err = a.c.DeleteSandbox(ctx, sandboxes[i].ID)
	}
	return err
}
