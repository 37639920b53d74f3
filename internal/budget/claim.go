package budget

import (
	"bufio"
	"context"
	"io"
	"os"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/sparse"
)

// Use is what disk is wanted for, which decides how much of the reserve it may have.
type Use int

// The uses of disk.
const (
	// Work is checked against the reserve alone: it is temporary, or its quota has been checked already.
	Work Use = iota
	// Store also counts against the team's quota as it is written.
	Store
	// Suspend may use the whole reserve, unless its team has made the disk short.
	Suspend
	// Rescue saves work that would otherwise be lost, and may use the whole reserve.
	Rescue
	// Restart runs a sandbox that was stopped for its growth, and may use none of the reserve.
	Restart
)

type diskOwnerKey struct{}

type diskOwner struct {
	disk *Disk
	team string
	use  Use
}

// For returns a context whose claims are team's.
func (d *Disk) For(ctx context.Context, team string, use Use) context.Context {
	return context.WithValue(ctx, diskOwnerKey{}, diskOwner{d, team, use})
}

// WithUse changes what the claims made in ctx are for.
func WithUse(ctx context.Context, use Use) context.Context {
	owner, _ := ctx.Value(diskOwnerKey{}).(diskOwner)
	return owner.disk.For(ctx, owner.team, use)
}

// TeamOf returns the team given to [Disk.For], or "".
func TeamOf(ctx context.Context) string {
	owner, _ := ctx.Value(diskOwnerKey{}).(diskOwner)
	return owner.team
}

// Claim is the disk that one piece of work takes, until the catalog or a [Holding] has it.
type Claim struct {
	ctx context.Context
	diskOwner
	// disk.mu guards these.
	expected, stored int64
}

// OpenClaim returns an empty claim for ctx's owner. The caller closes it.
func OpenClaim(ctx context.Context) *Claim {
	owner, _ := ctx.Value(diskOwnerKey{}).(diskOwner)
	return &Claim{ctx: ctx, diskOwner: owner}
}

// ChargeDisk is [Claim.Charge] for one write that needs no claim to outlast it.
func ChargeDisk(ctx context.Context, bytes int64) error {
	claim := OpenClaim(ctx)
	defer claim.Close()
	return claim.Charge(bytes)
}

// Expect sets room aside for what another process is about to write.
func (c *Claim) Expect(bytes int64) error {
	if c.disk == nil {
		return nil
	}
	if err := c.disk.CheckRoom(c.team, c.use, bytes); err != nil {
		return err
	}
	c.disk.mu.Lock()
	defer c.disk.mu.Unlock()
	c.expected += bytes
	c.disk.expected += bytes
	return nil
}

// Charge allows a write of bytes, or fails with disk_full or quota_exceeded.
func (c *Claim) Charge(bytes int64) error {
	if c.disk == nil {
		return nil
	}
	if err := c.disk.CheckRoom(c.team, c.use, bytes); err != nil {
		return err
	}
	if c.use == Store {
		if err := c.disk.CheckQuota(c.ctx, c.team, bytes); err != nil {
			return err
		}
		c.Keep(bytes)
	}
	c.disk.mu.Lock()
	defer c.disk.mu.Unlock()
	c.disk.teamLocked(c.team).grow(bytes)
	return nil
}

// Keep counts against the quota what has been written under another claim, which is closed.
func (c *Claim) Keep(bytes int64) {
	if c.disk == nil {
		return
	}
	c.disk.mu.Lock()
	defer c.disk.mu.Unlock()
	c.stored += bytes
	c.disk.teamLocked(c.team).held += bytes
}

// Close gives the claim up. It may be repeated.
func (c *Claim) Close() {
	if c.disk == nil {
		return
	}
	c.disk.mu.Lock()
	defer c.disk.mu.Unlock()
	c.disk.expected -= c.expected
	if t := c.disk.teamLocked(c.team); c.stored > 0 {
		t.held -= c.stored
		t.storedAt = time.Time{}
	}
	c.expected, c.stored = 0, 0
}

// Fill writes a new, empty file with what fill writes. Zeros become holes, and the rest is charged.
func (c *Claim) Fill(file *os.File, fill func(io.Writer) error) error {
	out := &sparse.Writer{File: file, Charge: c.Charge}
	buffered := bufio.NewWriterSize(out, 256<<10)
	if err := fill(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return out.Finish()
}

// FillFile is [Claim.Fill] for a file that needs no claim to outlast it.
func FillFile(ctx context.Context, file *os.File, fill func(io.Writer) error) error {
	claim := OpenClaim(ctx)
	defer claim.Close()
	return claim.Fill(file, fill)
}
