package catalog

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

var all sandbox.PageRequest

func TestSettingsTeamsKeysAndAudit(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx := t.Context()
		check(c.Ping(ctx))
		_, isPostgres := c.engine.(*postgresEngine)
		same(t, c.Shared(), isPostgres)
		same(t, must(c.Setting(ctx, "name", "first")), "first")
		same(t, must(c.Setting(ctx, "name", "second")), "first")

		wantCode(t, c.InsertTeam(ctx, sandbox.Team{ID: ours}), sandbox.CodeAlreadyExists)
		setQuota(t, c, sandbox.Quota{CPUs: 7})
		check(c.EnsureTeam(ctx, sandbox.Team{ID: ours}))
		check(c.ForgetCommits(ctx))
		same(t, must(c.Team(ctx, ours)).Quota.CPUs, 7)
		same(t, must(c.Teams(ctx)), []sandbox.Team{{ID: ours, Quota: sandbox.Quota{CPUs: 7}}, {ID: theirs}})

		key := sandbox.Key{ID: "key", Team: ours, CreatedAt: dawn}
		check(c.PutKey(ctx, key, "old"))
		check(c.PutKey(ctx, key, "new"))
		wantCode(t, failure(c.KeyByHash(ctx, "old")), sandbox.CodeNotFound)
		same(t, must(c.KeyByHash(ctx, "new")), must(c.Key(ctx, "key")))
		same(t, must(c.Keys(ctx, ours, all)).Items, []sandbox.Key{key})
		same(t, must(c.Keys(ctx, theirs, all)).Items, nil)
		check(c.DeleteKey(ctx, "key"))
		wantCode(t, failure(c.KeyByHash(ctx, "new")), sandbox.CodeNotFound)

		entries := []sandbox.AuditEntry{{ID: "c", Team: ours, At: at(2)}, {ID: "b", Team: ours, At: at(1)}, {ID: "a", Team: theirs, At: at(1)}}
		check(c.InsertAudit(ctx, entries))
		check(c.InsertAudit(ctx, entries))
		same(t, must(c.Audit(ctx, ours, all)).Items, entries[:2])
		check(c.DeleteAuditBefore(ctx, at(2)))
		same(t, must(c.Audit(ctx, ours, all)).Items, entries[:1])
	})
}

func TestSecrets(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx, token := t.Context(), secret("id", "token")
		check(c.CreateSecret(ctx, token, 1))
		wantCode(t, c.CreateSecret(ctx, secret("id2", "token"), 2), sandbox.CodeAlreadyExists)
		wantCode(t, c.CreateSecret(ctx, secret("id2", "other"), 1), sandbox.CodeQuotaExceeded)
		same(t, must(c.Secret(ctx, ours, "token")), token)
		wantCode(t, failure(c.Secret(ctx, theirs, "id")), sandbox.CodeSecretNotFound)
		token = must(c.UpdateSecret(ctx, ours, "id", func(s *SealedSecret) { s.Version = 2 }))
		same(t, must(c.Secrets(ctx, ours, all)).Items, []sandbox.Secret{token.Secret})
		wantCode(t, c.DeleteSecret(ctx, theirs, "token"), sandbox.CodeSecretNotFound)
		check(c.DeleteSecret(ctx, ours, "token"))
		same(t, must(c.Secrets(ctx, ours, all)).Items, nil)
	})
}

func TestVolumes(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx, v := t.Context(), volume("id", "data")
		check(c.InsertVolume(ctx, v, 1))
		wantCode(t, c.InsertVolume(ctx, volume("id2", "data"), 2), sandbox.CodeAlreadyExists)
		wantCode(t, c.InsertVolume(ctx, volume("id2", "other"), 1), sandbox.CodeQuotaExceeded)
		same(t, must(c.Volume(ctx, ours, "data")), v)
		wantCode(t, failure(c.Volume(ctx, theirs, "id")), sandbox.CodeVolumeNotFound)
		same(t, must(c.VolumesOnNode(ctx, "node")), set("id"))

		park := func(refusal error) func(*sandbox.Volume) error {
			return func(v *sandbox.Volume) error {
				v.Node, v.Object = "", "parked"
				return refusal
			}
		}
		if _, err := c.UpdateVolume(ctx, v, park(sandbox.ErrNotHere)); !errors.Is(err, sandbox.ErrNotHere) {
			t.Errorf("a refused edit gave %v", err)
		}
		same(t, must(c.VolumeByID(ctx, "id")), v)
		v = must(c.UpdateVolume(ctx, v, park(nil)))
		same(t, must(c.Volumes(ctx, ours, all)).Items, []sandbox.Volume{v})
		same(t, must(c.VolumesOnNode(ctx, "node")), set())
		same(t, must(c.ObjectsInUse(ctx)), set("parked"))

		sb := insert(t, c, "a", mounting(v), suspend)
		wantCode(t, c.DeleteVolume(ctx, v), sandbox.CodeConflict)
		must(c.UpdateSandbox(ctx, sb, end, Change{}))
		check(c.DeleteVolume(ctx, v))
		wantCode(t, c.InsertSandbox(ctx, box("b", mounting(v)), Change{}), sandbox.CodeVolumeNotFound)
	})
}

func TestWebhooks(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx, hook := t.Context(), sandbox.Webhook{ID: "hook", Team: ours, CreatedAt: dawn}
		check(c.InsertWebhook(ctx, hook, 1))
		wantCode(t, c.InsertWebhook(ctx, sandbox.Webhook{ID: "more", Team: ours}, 1), sandbox.CodeQuotaExceeded)
		insert(t, c, "a", func(sb *sandbox.Sandbox) { sb.Team = theirs })
		same(t, must(c.WebhooksBehind(ctx)), nil)
		insert(t, c, "b")
		same(t, must(c.WebhooksBehind(ctx)), []sandbox.Webhook{hook})
		hook.Delivered = must(c.LastEventSeq(ctx, ours))
		same(t, must(c.UpdateWebhook(ctx, hook)), true)
		same(t, must(c.WebhooksBehind(ctx)), nil)
		same(t, must(c.Webhooks(ctx, ours)), []sandbox.Webhook{hook})
		wantCode(t, c.DeleteWebhook(ctx, theirs, "hook"), sandbox.CodeNotFound)
		check(c.DeleteWebhook(ctx, ours, "hook"))
		same(t, must(c.UpdateWebhook(ctx, hook)), false)
	})
}

// tagged stores a template whose id is its team and name, with one image of that digest.
func tagged(t *testing.T, c *Catalog, team, name string, layers ...sandbox.Layer) sandbox.Template {
	ctx, id := t.Context(), team+"/"+name
	must(c.EnsureTemplate(ctx, sandbox.Template{ID: id, Team: team, Name: name, CreatedAt: dawn}))
	check(c.PutImage(ctx, sandbox.Image{Digest: id, Layers: layers}, dawn))
	check(c.PutTags(ctx, sandbox.Tag{TemplateID: id, Name: "default", Image: id}))
	return must(c.Template(ctx, team, id))
}

func TestTemplatesAndImages(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx := t.Context()
		builtin, own := tagged(t, c, "", "base"), tagged(t, c, ours, "base")
		same(t, must(c.EnsureTemplate(ctx, sandbox.Template{ID: "again", Team: ours, Name: "base"})), own)
		same(t, must(c.Template(ctx, theirs, "base")), builtin)
		wantCode(t, failure(c.Template(ctx, theirs, own.ID)), sandbox.CodeTemplateNotFound)
		same(t, must(c.Templates(ctx, "", all)).Items, []sandbox.Template{own, builtin})
		if seen := must(c.Templates(ctx, theirs, all)).Items; len(seen) != 1 || len(seen[0].Tags) != 1 {
			t.Errorf("another team sees %+v", seen)
		}
		same(t, len(must(c.PoolSettings(ctx))), 1)
		own.Pools = []sandbox.WarmPool{{Tag: "default", Min: 1}}
		check(c.UpdateTemplate(ctx, own))
		same(t, len(must(c.PoolSettings(ctx))), 2)

		for _, digest := range []string{"idle", "kept", "used"} {
			check(c.PutImage(ctx, sandbox.Image{Digest: digest}, dawn))
		}
		check(c.PutImage(ctx, sandbox.Image{Digest: "used"}, at(2)))
		same(t, len(must(c.PruneImages(ctx, set("kept"), at(1)))), 4)
		wantCode(t, failure(c.Image(ctx, "idle")), sandbox.CodeTemplateNotFound)
		check(c.DeleteTags(ctx, builtin.ID, []string{"default", "absent"}))
		check(c.DeleteTemplate(ctx, own.ID))
		wantCode(t, c.UpdateTemplate(ctx, own), sandbox.CodeTemplateNotFound)
		same(t, must(c.PruneImages(ctx, nil, at(1))), []sandbox.Image{must(c.Image(ctx, "used"))})
	})
}

func TestBuilds(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx, template := t.Context(), tagged(t, c, ours, "app")
		b := sandbox.Build{ID: "b", Team: ours, TemplateID: template.ID, Tags: []string{"v2"}, Status: sandbox.BuildRunning, CreatedAt: dawn}
		stale := b
		stale.ID = "stale"
		check(c.InsertBuild(ctx, b))
		check(c.InsertBuild(ctx, stale))
		lines := []sandbox.BuildLogEntry{{Message: "one"}, {Message: "two\x00"}, {Message: "three"}}
		check(c.AppendBuildLog(ctx, "stale", 0, lines[:1]))
		check(c.AppendBuildLog(ctx, "stale", 1, lines[1:]))
		same(t, must(c.BuildLog(ctx, "stale", 1, 1)), lines[1:2])

		b.Status, b.Image = sandbox.BuildReady, template.ID
		wantCode(t, c.AdvanceBuild(ctx, b, sandbox.BuildWaiting), sandbox.CodeConflict)
		check(c.AdvanceBuild(ctx, b, sandbox.BuildRunning))
		same(t, must(c.Build(ctx, ours, "b")), b)
		wantCode(t, failure(c.Build(ctx, theirs, "b")), sandbox.CodeNotFound)
		same(t, must(c.Template(ctx, ours, "app")).Tags[1], b.Tag("v2", b.FinishedAt))
		same(t, must(c.Builds(ctx, BuildQuery{Team: ours, TemplateID: template.ID, Image: b.Image})).Items, []sandbox.Build{b})
		same(t, must(c.Builds(ctx, BuildQuery{Statuses: []sandbox.BuildStatus{sandbox.BuildRunning}})).Items, []sandbox.Build{stale})
		check(c.ExpireBuilds(ctx, at(1)))
		same(t, must(c.Builds(ctx, BuildQuery{})).Items, []sandbox.Build{b})
		same(t, must(c.BuildLog(ctx, "stale", 0, 9)), nil)
	})
}

func TestCachesExpireByUse(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx, layers := t.Context(), []sandbox.Layer{{Digest: "layer"}}
		cached := func(team, source string) bool {
			got, found, err := c.CachedLayers(ctx, team, source, at(2))
			check(err)
			return found && got[0] == layers[0]
		}
		for _, entry := range [][2]string{{ours, "used"}, {ours, "idle"}, {theirs, "idle"}, {"", "idle"}} {
			check(c.CacheLayers(ctx, entry[0], entry[1], layers, dawn))
		}
		same(t, cached(ours, "used") && !cached(theirs, "used"), true)
		check(c.ExpireLayerCache(ctx, at(1)))
		same(t, cached(ours, "used") && cached("", "idle") && !cached(ours, "idle") && !cached(theirs, "idle"), true)

		for _, name := range []string{"used", "idle", "wanted"} {
			check(c.PutSharedFile(ctx, name, name, dawn))
		}
		check(c.PutSharedFile(ctx, "used", "second", dawn))
		same(t, must(c.SharedFile(ctx, "used", at(2))), "used")
		check(c.ExpireSharedFiles(ctx, at(1), func(name string) bool { return name != "wanted" }))
		same(t, must(c.SharedFile(ctx, "idle", at(2))), "")
		same(t, must(c.ObjectsInUse(ctx)), set("used", "wanted"))
	})
}

func TestLocksAndTurns(t *testing.T) {
	onBoth(t, func(t *testing.T, c *Catalog) {
		ctx, stop := context.WithCancel(t.Context())
		same(t, must(c.TakeTurn(ctx, "past", -time.Second)), true)
		same(t, must(c.TakeTurn(ctx, "past", time.Hour)), true)
		same(t, must(c.TakeTurn(ctx, "past", time.Hour)), false)

		c.Lead(ctx, "job", func(held context.Context) {
			brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
			if _, _, err := c.Lock(brief, "job"); err == nil {
				t.Error("the lock was taken twice")
			}
			stop()
			<-held.Done()
		})
		_, unlock, err := c.Lock(t.Context(), "job")
		check(err)
		unlock()
	})
}
