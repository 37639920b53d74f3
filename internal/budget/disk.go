// Package budget gives the host's disk and the server's memory owners and
// bounds, so that a team which spends too much is refused and no other notices.
//
// Work finds its owner in its context. Work with no owner is not bounded here.
package budget

import (
	"context"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// CatalogRoom is the end of the disk that only the catalog may use.
	CatalogRoom = 32 << 20
	// growthHalfLife is how fast a team's growth is forgotten.
	growthHalfLife = 5 * time.Minute
	// storedAge is how long a reading of the catalog is trusted to allow something.
	storedAge = time.Second
	// minOverrun is the least that a team may pass its quota by, and still run sandboxes to clean them up.
	minOverrun = 1 << 30
)

// Space is the size of a file system, and what is left of it, in bytes.
type Space struct{ Total, Free int64 }

// Stored is what a team has beyond one node's [Holding]s, and its quota, in bytes. A zero quota is no bound.
type Stored struct{ Used, Quota int64 }

// DiskConfig is what a Disk is configured with.
type DiskConfig struct {
	// Measure reads the fullest of the file systems that the host's data is on.
	Measure func() (Space, error)
	Stored  func(ctx context.Context, team string) (Stored, error)
	// Reclaim frees caches. It is called before anything is refused for lack of room.
	Reclaim func()
	// Reserve is in bytes. Zero is a tenth of the disk, from 512 MiB to 4 GiB, and at most half of it.
	Reserve int64
}

// Disk shares one host's disk between teams. It is safe for concurrent use.
//
// Any team may use the disk down to the reserve. The reserve's first half is for
// teams that have lately grown by less than is left of it, so the one that made
// the disk short is refused first. The second half is for suspends.
type Disk struct {
	config DiskConfig

	mu       sync.Mutex
	holdings map[string]Holding
	teams    map[string]*diskTeam
	// expected is what open claims will still write.
	expected int64
}

// Holding is disk that the catalog learns of only from its node, such as a running machine's.
type Holding struct {
	Team string
	// SandboxID is empty unless it is a sandbox's disk.
	SandboxID string
	Bytes     int64
}

type diskTeam struct {
	// held sums the team's holdings, and what its open claims have added to its storage.
	held int64
	// growth is what the team had lately grown by, at grownAt.
	growth  float64
	grownAt time.Time

	stored   Stored
	storedAt time.Time
}

// Configure readies the zero Disk. It is called once, before any use.
func (d *Disk) Configure(config DiskConfig) {
	d.config, d.holdings, d.teams = config, map[string]Holding{}, map[string]*diskTeam{}
}

func (d *Disk) teamLocked(name string) *diskTeam {
	if d.teams[name] == nil {
		d.teams[name] = new(diskTeam)
	}
	return d.teams[name]
}

// grow adds bytes, which may be negative, to the team's recent growth, and returns that.
func (t *diskTeam) grow(bytes int64) int64 {
	now := time.Now()
	t.growth = max(t.growth*math.Exp2(-now.Sub(t.grownAt).Seconds()/growthHalfLife.Seconds())+float64(bytes), 0)
	t.grownAt = now
	return int64(t.growth)
}

// Hold records what id holds now. The zero Holding removes it.
func (d *Disk) Hold(id string, now Holding) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.holdings[id]
	d.teamLocked(before.Team).held -= before.Bytes
	d.teamLocked(now.Team).held += now.Bytes
	if before.Team == now.Team {
		d.teams[now.Team].grow(now.Bytes - before.Bytes)
	} else {
		d.teams[before.Team].grow(-before.Bytes)
		d.teams[now.Team].grow(now.Bytes)
	}
	if d.holdings[id] = now; now == (Holding{}) {
		delete(d.holdings, id)
	}
}

// Holdings returns all that is held, by id.
func (d *Disk) Holdings() map[string]Holding {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.holdings)
}

// Space measures the disk, and returns its reserve in bytes.
func (d *Disk) Space() (space Space, reserve int64, err error) {
	space, err = d.config.Measure()
	if d.config.Reserve > 0 {
		return space, d.config.Reserve, err
	}
	return space, min(max(space.Total/10, 512<<20), 4<<30, space.Total/2), err
}

// CheckRoom fails with disk_full unless team may write bytes more for a use.
func (d *Disk) CheckRoom(team string, use Use, bytes int64) error {
	err := d.checkRoom(team, use, bytes)
	if sandbox.CodeOf(err) == sandbox.CodeDiskFull {
		d.config.Reclaim()
		err = d.checkRoom(team, use, bytes)
	}
	return err
}

func (d *Disk) checkRoom(team string, use Use, bytes int64) error {
	space, reserve, err := d.Space()
	if err != nil {
		return err
	}
	d.mu.Lock()
	left, growth := space.Free-d.expected-bytes, d.teamLocked(team).grow(0)
	d.mu.Unlock()
	switch {
	case left >= reserve:
	case use == Restart:
		return diskShort()
	case growth <= left-reserve/2:
	case left >= CatalogRoom && (use == Rescue || use == Suspend && growth <= reserve/2):
	default:
		return diskShort()
	}
	return nil
}

func diskShort() error {
	return sandbox.Errorf(sandbox.CodeDiskFull, "the server's disk is full, but for its reserve").
		WithHint("Delete sandboxes, snapshots or volumes, or ask the operator for more space.")
}

// CheckQuota fails with quota_exceeded if bytes more would take team past its storage quota.
func (d *Disk) CheckQuota(ctx context.Context, team string, bytes int64) error {
	return d.checkQuota(ctx, team, func(int64) int64 { return bytes })
}

// CheckOverrun fails once team is so far past its quota that it may not even run a sandbox to clean it up.
func (d *Disk) CheckOverrun(ctx context.Context, team string) error {
	return d.checkQuota(ctx, team, func(quota int64) int64 { return -max(quota, minOverrun) })
}

func (d *Disk) checkQuota(ctx context.Context, team string, more func(quota int64) int64) error {
	if team == "" {
		return nil
	}
	d.mu.Lock()
	t := d.teamLocked(team)
	stored, used, recent := t.stored, t.stored.Used+t.held, time.Since(t.storedAt) < storedAge
	d.mu.Unlock()
	fits := func() bool { return stored.Quota == 0 || used+more(stored.Quota) <= stored.Quota }
	if recent && fits() {
		return nil
	}
	stored, err := d.config.Stored(ctx, team)
	if err != nil {
		return err
	}
	d.mu.Lock()
	t.stored, t.storedAt, used = stored, time.Now(), stored.Used+t.held
	d.mu.Unlock()
	if fits() {
		return nil
	}
	return sandbox.StorageExceeded(used>>20, stored.Quota>>20)
}
