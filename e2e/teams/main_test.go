//go:build e2e

package teams

import (
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

// team is a new team, with a client of a key that has every scope and retries nothing.
type team struct {
	*client.Client
	name   string
	key    *v1.Key
	server *harness.Server
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newTeam(t *testing.T, quota v1.Quota) team {
	t.Helper()
	s := harness.Shared(t)
	name := strings.ToLower(sandbox.NewID("team-"))
	must(s.Client().CreateTeam(t.Context(), v1.CreateTeamRequest{Name: name, Quota: quota}))
	key := must(s.Client().CreateKey(t.Context(), v1.CreateKeyRequest{Team: name}))
	return team{clientOf(s, key.Secret), name, key, s}
}

func clientOf(s *harness.Server, credential string) *client.Client {
	return must(client.New(s.URL, credential, client.WithRetryWindow(1)))
}

func expectCode(t *testing.T, what string, err error, want v1.Code) {
	t.Helper()
	if v1.CodeOf(err) != want {
		t.Errorf("%s: got %v (%s), want %s", what, err, v1.CodeOf(err), want)
	}
}

func second[T any](_ T, err error) error { return err }
