package control_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestBadCredentialsAreRefused(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		sb, other := f.create(control.CreateRequest{}), f.create(control.CreateRequest{})
		tokens := f.Tokens(f.us, sb)
		for _, credential := range []string{"", control.NewKeySecret(), tokens.Port, tokens.Sandbox + "0", strings.Replace(tokens.Sandbox, sb.ID, other.ID, 1)} {
			wantCode(t, errorOf(f.Authenticate(f.ctx, credential)), sandbox.CodeUnauthenticated)
		}
		wantCode(t, errorOf(f.AuthenticateKey(f.ctx, tokens.Sandbox)), sandbox.CodeUnauthenticated)
		wantCode(t, errorOf(f.AuthenticateToken(f.ctx, other.ID, tokens.Sandbox)), sandbox.CodeUnauthenticated)
		check(f.Delete(f.ctx, f.us, sb.ID))
		wantCode(t, errorOf(f.Authenticate(f.ctx, tokens.Sandbox)), sandbox.CodeSandboxNotFound)
	})
}

func TestARestartKeepsTokensAndCanReplaceTheAdminKey(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		sb := f.create(control.CreateRequest{})
		config := f.Config
		config.AdminKey = "secret"
		if _, err := control.New(f.ctx, config); err == nil {
			t.Error("a malformed admin key was accepted")
		}
		config.AdminKey = control.NewKeySecret()
		restarted := must(control.New(f.ctx, config))
		same(t, restarted.Tokens(f.us, sb), f.Tokens(f.us, sb))
		same(t, must(restarted.Authenticate(f.ctx, config.AdminKey)).Admin, true)
		wantCode(t, errorOf(restarted.Authenticate(f.ctx, f.Config.AdminKey)), sandbox.CodeUnauthenticated)
	})
}

func TestAKeyCannotMakeOrRevokeAStrongerOne(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		end := time.Now().Add(time.Minute)
		weak, _ := f.newKey(f.us, sandbox.Key{Scopes: []sandbox.Scope{sandbox.ScopeTeam}, ExpiresAt: end})
		for _, asked := range []time.Time{{}, end.Add(time.Hour)} {
			child, _ := f.newKey(weak, sandbox.Key{ExpiresAt: asked})
			same(t, child.Scopes, weak.Scopes)
			same(t, child.ExpiresAt.Unix(), end.Unix())
		}
		wantCode(t, errorOf(f.CreateKey(f.ctx, weak, sandbox.Key{Scopes: sandbox.Scopes})), sandbox.CodeForbidden)
		wantCode(t, f.RevokeKey(f.ctx, weak, f.us.KeyID), sandbox.CodeForbidden)
		wantCode(t, f.RevokeKey(f.ctx, f.Admin, f.Admin.KeyID), sandbox.CodeConflict)
		wantInvalid(t, errorOf(f.CreateKey(f.ctx, f.us, sandbox.Key{Scopes: []sandbox.Scope{"all"}})), "not a scope")
		wantInvalid(t, errorOf(f.CreateKey(f.ctx, f.us, sandbox.Key{Name: "a b"})), "key name")
		wantInvalid(t, errorOf(f.CreateKey(f.ctx, f.Admin, sandbox.Key{Admin: true, Scopes: weak.Scopes})), "every scope")
		same(t, len(must(f.Keys(f.ctx, f.us, "", sandbox.PageRequest{})).Items), 4)
	})
}

// begin opens a request that is made with secret.
func (f *fixture) begin(secret string) (context.Context, *control.Request) {
	ctx, request := f.Begin(f.ctx)
	must(f.Authenticate(ctx, secret))
	return ctx, request
}

func TestRevokingAKeyEndsItsOtherRequests(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		holder, secret := f.newKey(f.us, sandbox.Key{})
		stream, _ := f.begin(secret)
		revoking, _ := f.begin(secret)
		unrelated, _ := f.begin(f.Config.AdminKey)
		check(f.RevokeKey(revoking, holder, holder.KeyID))
		same(t, []error{stream.Err(), revoking.Err(), unrelated.Err()}, []error{context.Canceled, nil, nil})
		wantCode(t, errorOf(f.Authenticate(f.ctx, secret)), sandbox.CodeUnauthenticated)
	})
}

func TestRequestsEndWithAKeyThatExpiresOrIsRevokedElsewhere(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.maintain()
		_, expiring := f.newKey(f.us, sandbox.Key{ExpiresAt: time.Now().Add(5 * time.Second)})
		holder, revoked := f.newKey(f.us, sandbox.Key{})
		ofExpiring, _ := f.begin(expiring)
		ofRevoked, _ := f.begin(revoked)
		replica := must(control.New(f.ctx, f.Config))
		check(replica.RevokeKey(f.ctx, f.us, holder.KeyID))
		time.Sleep(2 * time.Second)
		same(t, []error{ofExpiring.Err(), ofRevoked.Err()}, []error{nil, context.Canceled})
		time.Sleep(5 * time.Second)
		same(t, ofExpiring.Err(), context.Canceled)
		wantCode(t, errorOf(f.Authenticate(f.ctx, expiring)), sandbox.CodeUnauthenticated)
	})
}

func TestRotationEndsASandboxsTokensAndTheirRequestsOnEveryServer(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.maintain()
		sb, other := f.create(control.CreateRequest{}), f.create(control.CreateRequest{})
		old := f.Tokens(f.us, sb)
		stream, _ := f.begin(old.Sandbox)
		unrelated, _ := f.begin(f.Tokens(f.us, other).Sandbox)
		visiting, _, err := f.BeginVisit(f.ctx, sb.ID, 80, []string{old.Port})
		check(err)

		replica := must(control.New(f.ctx, f.Config))
		fresh := f.Tokens(f.us, must(replica.RotateTokens(f.ctx, f.us, sb.ID)))
		wantCode(t, errorOf(f.Authenticate(f.ctx, old.Sandbox)), sandbox.CodeUnauthenticated)
		wantCode(t, errorOf(f.Authenticate(f.ctx, old.Sandbox+"_1")), sandbox.CodeUnauthenticated)
		wantCode(t, f.visit(sb.ID, 80, old.Port), sandbox.CodeForbidden)
		renewed, _ := f.begin(fresh.Sandbox)
		check(f.visit(sb.ID, 80, fresh.Port))
		time.Sleep(2 * time.Second)
		same(t, []error{stream.Err(), visiting.Err(), renewed.Err(), unrelated.Err()}, []error{context.Canceled, context.Canceled, nil, nil})
	})
}

func TestTheAuditLogHasTheChangesThatKeysAskedFor(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.maintain()
		holder, secret := f.newKey(f.us, sandbox.Key{})
		ctx, creating := f.begin(secret)
		sb, _, err := f.Create(ctx, holder, control.CreateRequest{})
		check(err)
		creating.End(sandbox.AuditEntry{ID: "create", At: time.Now()}, true)
		_, reading := f.begin(secret)
		reading.End(sandbox.AuditEntry{ID: "read", At: time.Now()}, false)
		_, byToken := f.begin(f.Tokens(holder, sb).Sandbox)
		byToken.End(sandbox.AuditEntry{ID: "exec", At: time.Now()}, true)

		entries := must(f.Audit(f.ctx, f.us, "", sandbox.PageRequest{})).Items
		if len(entries) != 1 || entries[0].ID != "create" || entries[0].KeyID != holder.KeyID || entries[0].Subject != sb.ID {
			t.Errorf("the log is %+v", entries)
		}
		same(t, len(must(f.Audit(f.ctx, f.them, "", sandbox.PageRequest{})).Items), 0)
	})
}

func TestATeamsKeysShareARateAndEachSandboxHasItsOwn(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.maintain()
		_, first := f.newKey(f.us, sandbox.Key{})
		_, second := f.newKey(f.us, sandbox.Key{})
		token := f.Tokens(f.us, f.create(control.CreateRequest{})).Sandbox
		accepted := func(credential string) (count int) {
			for range 20 {
				if _, err := f.Authenticate(f.ctx, credential); err != nil {
					wantCode(t, err, sandbox.CodeRateLimited)
					break
				}
				count++
			}
			return count
		}
		f.setQuota(sandbox.Quota{RequestsPerSecond: 3})
		same(t, []int{accepted(token), accepted(first), accepted(second), accepted(f.Config.AdminKey)}, []int{6, 6, 0, 20})
		time.Sleep(time.Second)
		same(t, accepted(second), 3)
		time.Sleep(time.Minute)
		same(t, accepted(first), 6)
		f.setQuota(sandbox.Quota{})
		same(t, accepted(first), 20)
	})
}

func TestASignedURLGivesOneOperationUntilItExpires(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		other, sb := f.create(control.CreateRequest{}), f.create(control.CreateRequest{})
		f.pause(sb.ID, sandbox.Pause{})
		expires := strconv.FormatInt(time.Now().Unix()+10, 10)
		sum := sha256.Sum256([]byte("/a:read:user:" + f.Tokens(f.us, sb).Sandbox + ":" + expires))
		signed := control.SignedURL{Path: "/a", User: "user", Expires: expires, Signature: "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}
		for _, signed.SandboxID = range []string{sb.ID, ""} {
			caller, _, err := f.AuthenticateSignedURL(f.ctx, signed)
			check(err)
			same(t, caller, sandbox.Caller{Team: "us", SandboxID: sb.ID})
		}
		for _, change := range []func(*control.SignedURL){
			func(u *control.SignedURL) { u.Path = "/b" },
			func(u *control.SignedURL) { u.User = "root" },
			func(u *control.SignedURL) { u.Write = true },
			func(u *control.SignedURL) { u.Expires = "" },
			func(u *control.SignedURL) { u.SandboxID = other.ID },
			func(*control.SignedURL) { time.Sleep(11 * time.Second) },
		} {
			changed := signed
			change(&changed)
			wantCode(t, errorOf(f.AuthenticateSignedURL(f.ctx, changed)), sandbox.CodeUnauthenticated)
		}
	})
}

func TestQuotasBoundWhatATeamHolds(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		wantInvalid(t, errorOf(f.CreateTeam(f.ctx, f.Admin, "Caps", sandbox.Quota{})), "team name")
		wantInvalid(t, errorOf(f.CreateTeam(f.ctx, f.Admin, "new", sandbox.Quota{CPUs: -1})), "negative")
		wantInvalid(t, errorOf(f.SetQuota(f.ctx, f.Admin, "us", sandbox.Quota{CPUs: -1})), "negative")

		f.setQuota(sandbox.Quota{Sandboxes: 1, StorageMiB: 10})
		sb := f.create(control.CreateRequest{})
		wantCode(t, f.createError(control.CreateRequest{}), sandbox.CodeQuotaExceeded)
		must(f.CreateVolume(f.ctx, f.us, "all", 10))
		for _, err := range []error{
			errorOf(f.CreateVolume(f.ctx, f.us, "more", 1)),
			errorOf(f.SetVolumeQuota(f.ctx, f.us, "all", 11)),
			errorOf(f.Checkpoint(f.ctx, f.us, sb.ID, sandbox.Checkpoint{})),
			errorOf(f.Import(f.ctx, f.us, strings.NewReader(""), "", false)),
			errorOf(f.Upload(f.ctx, f.us, emptyTar())),
			errorOf(f.GrantUpload(f.ctx, f.us, "files")),
			errorOf(f.Build(f.ctx, f.us, control.BuildRequest{Template: "app"}, fromScratch)),
		} {
			wantCode(t, err, sandbox.CodeQuotaExceeded)
		}
		time.Sleep(10 * time.Second)
		held, used, err := f.Usage(f.ctx, f.us, "")
		check(err)
		same(t, held, sandbox.Holdings{Sandboxes: 1, CPUs: 1, MemoryMiB: 256, Storage: sandbox.Storage{Volumes: 10 << 20}})
		same(t, used, sandbox.Consumption{Created: 1, RunningSeconds: 10, CPUSeconds: 10, MemoryGiBSeconds: 2.5})

		// A team that is over its quota can still shrink.
		f.setQuota(sandbox.Quota{StorageMiB: 1})
		must(f.SetVolumeQuota(f.ctx, f.us, "all", 5))
	})
}
