//go:build e2e

package teams

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestScopes(t *testing.T) {
	owner, ctx := newTeam(t, v1.Quota{}), t.Context()
	sb := must(owner.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	must(owner.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "data"}))
	uses := map[string]func(*client.Client) error{
		v1.ScopeSandboxes: func(c *client.Client) error { return second(c.Shell(ctx, sb.ID, "true")) },
		v1.ScopeTemplates: func(c *client.Client) error { return second(c.Template(ctx, "base")) },
		v1.ScopeVolumes:   func(c *client.Client) error { return second(c.Volume(ctx, "data")) },
		v1.ScopeSecrets:   func(c *client.Client) error { return second(client.Collect(c.Secrets(ctx))) },
		v1.ScopeTeam:      func(c *client.Client) error { return second(c.Usage(ctx, owner.name)) },
	}
	scoped := map[string]*client.Client{}
	for held := range uses {
		scoped[held] = clientOf(owner.server, must(owner.CreateKey(ctx, v1.CreateKeyRequest{Scopes: []string{held}})).Secret)
		for needed, use := range uses {
			want := v1.CodeForbidden
			if needed == held {
				want = ""
			}
			expectCode(t, held+" used for "+needed, use(scoped[held]), want)
		}
	}
	mount := v1.CreateSandboxRequest{Volumes: []v1.VolumeMount{{Volume: "data", Path: "/data"}}}
	expectCode(t, "a mount", second(scoped[v1.ScopeSandboxes].CreateSandbox(ctx, mount)), v1.CodeForbidden)

	manager := scoped[v1.ScopeTeam]
	expectCode(t, "a wider key", second(manager.CreateKey(ctx, v1.CreateKeyRequest{Scopes: []string{v1.ScopeSecrets}})), v1.CodeForbidden)
	expectCode(t, "revoking a wider key", manager.RevokeKey(ctx, owner.key.ID), v1.CodeForbidden)
	expectCode(t, "an admin key", second(owner.CreateKey(ctx, v1.CreateKeyRequest{Admin: true})), v1.CodeForbidden)
	expectCode(t, "its own quota", second(owner.SetQuota(ctx, owner.name, v1.Quota{})), v1.CodeForbidden)
	expectCode(t, "an unknown scope", second(owner.CreateKey(ctx, v1.CreateKeyRequest{Scopes: []string{"all"}})), v1.CodeInvalid)
	if got := must(manager.CreateKey(ctx, v1.CreateKeyRequest{})).Scopes; !slices.Equal(got, []string{v1.ScopeTeam}) {
		t.Errorf("a key made with no scopes named has %v", got)
	}
}

func TestRevokedAndExpiredKeysStopAtOnce(t *testing.T) {
	owner, ctx := newTeam(t, v1.Quota{}), t.Context()
	must(owner.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	revoked, expiring := must(owner.CreateKey(ctx, v1.CreateKeyRequest{})), must(owner.CreateKey(ctx, v1.CreateKeyRequest{ExpiresIn: 3}))
	if child := must(clientOf(owner.server, expiring.Secret).CreateKey(ctx, v1.CreateKeyRequest{ExpiresIn: 3600})); !child.ExpiresAt.Equal(expiring.ExpiresAt) {
		t.Errorf("a key made one that lasts until %v, past its own %v", child.ExpiresAt, expiring.ExpiresAt)
	}
	for _, key := range []*v1.Key{revoked, expiring} {
		var last error
		for _, err := range clientOf(owner.server, key.Secret).FollowEvents(ctx, 0) {
			if last = err; err == nil && key == revoked {
				_ = owner.RevokeKey(ctx, key.ID)
			}
		}
		expectCode(t, "an open stream", last, v1.CodeUnauthenticated)
	}
}

func TestKeysAreStoredHashed(t *testing.T) {
	owner := newTeam(t, v1.Quota{})
	var stored []byte
	for _, path := range must(filepath.Glob(filepath.Join(owner.server.DataDir, "catalog.db*"))) {
		stored = append(stored, must(os.ReadFile(path))...)
	}
	if !bytes.Contains(stored, []byte(owner.key.ID)) || bytes.Contains(stored, []byte(owner.key.Secret[4:])) {
		t.Error("the catalog must hold the key's id, and not its secret")
	}
	if listed := must(client.Collect(owner.Keys(t.Context(), ""))); len(listed) != 1 || listed[0].Secret != "" {
		t.Errorf("the list of keys is %+v", listed)
	}
}

func TestRateLimit(t *testing.T) {
	slow, other, ctx := newTeam(t, v1.Quota{RequestsPerSecond: 1}), newTeam(t, v1.Quota{}), t.Context()
	var err error
	for try := 0; err == nil && try < 100; try++ {
		_, err = slow.Identity(ctx)
	}
	if refusal, ok := errors.AsType[*v1.Error](err); !ok || refusal.Code != v1.CodeRateLimited || refusal.RetryAfter != 1 {
		t.Fatalf("a hundred requests got %#v", err)
	}
	must(other.Identity(ctx))
	harness.Eventually(t, func() error { return second(slow.Identity(ctx)) })
}

func TestAuditLog(t *testing.T) {
	owner, ctx := newTeam(t, v1.Quota{}), t.Context()
	sb := must(owner.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	must(owner.Sandbox(ctx, sb.ID))
	_, _ = owner.CreateTeam(ctx, v1.CreateTeamRequest{Name: "mine"})
	if err := owner.DeleteSandbox(ctx, sb.ID); err != nil {
		t.Fatal(err)
	}
	want := []string{"DELETE /api/v1/sandboxes/" + sb.ID + "  204", "POST /api/v1/teams  403", "POST /api/v1/sandboxes " + sb.ID + " 201"}
	harness.Eventually(t, func() error {
		var got []string
		for _, e := range must(client.Collect(owner.Audit(ctx, owner.name))) {
			if e.KeyID == owner.key.ID && e.RequestID != "" {
				got = append(got, fmt.Sprint(e.Method, " ", e.Path, " ", e.Subject, " ", e.Status))
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the audit log is %q, want %q", got, want)
		}
		return nil
	})
}

func TestTeamsFromTheCommandLine(t *testing.T) {
	s := harness.Shared(t)
	run := func(args ...string) string { return string(must(s.CLI(args...).Output())) }
	run("team", "create", "from-cli", "--sandboxes", "3", "--memory", "1.5g")
	run("team", "quota", "from-cli", "--storage", "2GiB")
	if got := must(s.Client().Team(t.Context(), "from-cli")).Quota; got != (v1.Quota{Sandboxes: 3, MemoryMiB: 1536, StorageMiB: 2048}) {
		t.Errorf("the quota is %+v", got)
	}
	secret := strings.TrimSpace(run("key", "create", "--team", "from-cli", "--scope", "volumes", "--expires-in", "7d"))
	identity := must(clientOf(s, secret).Identity(t.Context()))
	if identity.Team != "from-cli" || !slices.Equal(identity.Scopes, []string{"volumes"}) || identity.ExpiresAt.IsZero() {
		t.Errorf("the key is %+v", identity)
	}
	run("key", "revoke", identity.KeyID)
	expectCode(t, "the revoked key", second(clientOf(s, secret).Identity(t.Context())), v1.CodeUnauthenticated)
}
