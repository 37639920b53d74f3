package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/brig-sandbox/brig/internal/cluster"
	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

const (
	// processes is how many catalogs, each with connections of its own, write at once.
	processes = 8
	// Each sandbox has this many snapshots, and one in suspendedShare is suspended.
	snapshotsEach  = 3
	suspendedShare = 10
)

var (
	size  = sandbox.Resources{CPUs: 2, MemoryMiB: 512, DiskMiB: 10240}
	image = "sha256:" + hash("image", 0)
	root  = "sha256:" + hash("root", 0)
	stamp = sandbox.Stamp{Runtime: "gvisor", Format: 1, Build: hash("build", 0), CPU: hash("cpu", 0)[:16]}
)

// world is one simulated cluster.
type world struct {
	scale
	catalogs []*catalog.Catalog
	roster   *cluster.Roster
	// report is what every node says in its lease.
	report string
	born   time.Time
}

func hash(kind string, i int) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, kind, i)))
}

// idOf is as long and as scattered as a real id.
func idOf(prefix string, i int) string { return prefix + hash(prefix, i)[:20] }

func (w *world) node(i int) string { return fmt.Sprint("node-", i%w.nodes) }

// team gives neighbours on a node different teams.
func (w *world) team(i int) string { return fmt.Sprint("team-", (i+i/w.nodes)%w.teams) }

func (w *world) sandbox(i int) sandbox.Sandbox {
	at := w.born.Add(time.Duration(i) * time.Millisecond)
	sb := sandbox.Sandbox{
		ID: idOf("i", i), Team: w.team(i), TemplateID: sandbox.BaseTemplate, TemplateName: sandbox.BaseTemplate, Image: image, Resources: size,
		Labels:    map[string]string{"job": fmt.Sprint(i / 10)},
		Lifecycle: sandbox.Lifecycle{OnTimeout: sandbox.TimeoutEnd, Retention: 24 * time.Hour, RollingSnapshots: true, AutoRecover: true},
		State:     sandbox.Running, Generation: 1, Epoch: 1, Node: w.node(i), Runtime: stamp.Runtime, Isolation: sandbox.IsolationUserKernel,
		Placement:  &sandbox.Placement{MachineID: idOf("m", i), Handle: make([]byte, 128), Root: root},
		SnapshotID: idOf("s", i*snapshotsEach), CreatedAt: at, StateSince: at,
	}
	if i/w.nodes%suspendedShare == suspendedShare-1 {
		sb.State, sb.Placement = sandbox.Suspended, nil
	}
	return sb
}

func snapshotOf(sb sandbox.Sandbox, id string) sandbox.Snapshot {
	return sandbox.Snapshot{
		ID: id, Team: sb.Team, SandboxID: sb.ID, Kind: sandbox.SnapshotRolling, CreatedAt: sb.CreatedAt, Generation: 1, Object: id, Stamp: stamp, Root: root,
		TemplateID: sb.TemplateID, TemplateName: sb.TemplateName, Image: image, Resources: size, SizeBytes: 64 << 20, AddedBytes: 1 << 20, Node: sb.Node, OffHost: true,
	}
}

func jsonOf(v any) string {
	data, _ := json.Marshal(v) // These types always encode.
	return string(data)
}

// open fills w in. The caller closes it, also after a failure.
func (w *world) open(ctx context.Context, url string) error {
	w.born, w.roster = time.Now().Add(-time.Hour), cluster.NewRoster(nil)
	for range processes {
		c, err := catalog.OpenPostgres(ctx, url)
		if err != nil {
			return err
		}
		w.catalogs = append(w.catalogs, c)
	}
	c, each := w.catalogs[0], w.sandboxes/w.nodes
	_, err := c.EnsureTemplate(ctx, sandbox.Template{ID: sandbox.BaseTemplate, Name: sandbox.BaseTemplate})
	err = errors.Join(err, c.PutImage(ctx, sandbox.Image{Digest: image}, time.Now()),
		c.PutTags(ctx, sandbox.Tag{TemplateID: sandbox.BaseTemplate, Name: sandbox.DefaultTag, Image: image}))
	w.report = jsonOf(cluster.Report{Address: "simulated", Serving: true, Info: sandbox.NodeInfo{
		Runtime: stamp.Runtime, Stamp: stamp, MemoryMiB: 1 << 20, MaxSandboxes: 2000, MaxReservedMiB: 8 << 20, Sandboxes: each, ReservedMiB: each * size.MemoryMiB,
		Pools: []sandbox.PoolInfo{{Image: image, Resources: size, Ready: 4}, {Image: root, Resources: size, Ready: 4}},
	}})
	for i := range w.nodes {
		w.renew(i)
	}
	if err != nil {
		return err
	}
	return w.load(ctx, url)
}

func (w *world) renew(node int) {
	w.roster.Observe(kube.Lease{Node: w.node(node), Report: w.report, Renewed: time.Now(), Timeout: time.Hour, Version: "1"})
}

func (w *world) close() (err error) {
	for _, c := range w.catalogs {
		err = errors.Join(err, c.Close())
	}
	return err
}

// load copies in the rows that the catalog would have written, which would take it minutes.
func (w *world) load(ctx context.Context, url string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "SET session_replication_role = replica") // This skips the checks of foreign keys.
	fill := func(table, columns string, rows int, row func(int) []any) {
		if err == nil {
			_, err = conn.CopyFrom(ctx, pgx.Identifier{table}, strings.Fields(columns), pgx.CopyFromSlice(rows, func(i int) ([]any, error) { return row(i), nil }))
		}
	}
	all := make([]sandbox.Sandbox, w.sandboxes)
	for i := range all {
		all[i] = w.sandbox(i)
	}
	fill("teams", "id record", w.teams, func(i int) []any {
		team := sandbox.Team{ID: fmt.Sprint("team-", i)}
		return []any{team.ID, jsonOf(team)}
	})
	fill("api_keys", "id team hash record", w.teams, func(i int) []any {
		key := sandbox.Key{ID: idOf("k", i), Team: fmt.Sprint("team-", i)}
		return []any{key.ID, key.Team, key.Team, jsonOf(key)}
	})
	fill("nodes", "id term held_until lost", w.nodes, func(i int) []any { return []any{w.node(i), 1, 0, 0} })
	fill("sandboxes", "id team state node template_id image cpus memory_mib created_at due_at root record", len(all), func(i int) []any {
		sb := all[i]
		var due any
		runsOn := root
		if sb.State == sandbox.Suspended {
			due, runsOn = sb.DueAt().UnixNano(), ""
		}
		return []any{sb.ID, sb.Team, string(sb.State), sb.Node, sb.TemplateID, image, size.CPUs, size.MemoryMiB, sb.CreatedAt.UnixNano(), due, runsOn, jsonOf(sb)}
	})
	fill("sandbox_labels", "sandbox_id name value", len(all), func(i int) []any { return []any{all[i].ID, "job", all[i].Labels["job"]} })
	fill("events", "at team sandbox_id generation type cause detail", len(all), func(i int) []any {
		return []any{all[i].CreatedAt.UnixNano(), all[i].Team, all[i].ID, 1, string(sandbox.EventCreated), string(sandbox.CauseRequested), ""}
	})
	fill("snapshots", "id team sandbox_id kind object image root build created_at size_bytes record", len(all)*snapshotsEach, func(i int) []any {
		s := snapshotOf(all[i/snapshotsEach], idOf("s", i))
		return []any{s.ID, s.Team, s.SandboxID, string(s.Kind), s.Object, image, root, stamp.Build, s.CreatedAt.UnixNano(), s.SizeBytes, jsonOf(s)}
	})
	for _, statement := range []string{"VACUUM ANALYZE", "CHECKPOINT"} {
		if err == nil {
			_, err = conn.Exec(ctx, statement)
		}
	}
	return err
}

// limitTeams gives every team a quota that it does not reach.
func (w *world) limitTeams(ctx context.Context) error {
	for i := range w.teams {
		if _, err := w.catalogs[0].UpdateTeam(ctx, fmt.Sprint("team-", i), func(t *sandbox.Team) { t.Quota.Sandboxes = 1 << 30 }); err != nil {
			return err
		}
	}
	return nil
}
