package snapshot

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	packMagic = "BRIGPAK1"
	// packSize is the size at which a pack is written: one sync, or one request.
	packSize = 8 << 20
	// entrySize is the encoded size of an entry, and trailerSize of what follows the last.
	entrySize   = len(chunkID{}) + 4
	trailerSize = 4
	// packStart is where a pack's entries begin: after the magic and their count.
	packStart = len(packMagic) + 4
)

var errPackDamaged = errors.New("the pack's index is damaged")

// pack is an immutable file of chunks.
type pack struct {
	name    string
	written time.Time
	entries []entry
	// condemned is set once a collector is known to be removing the pack.
	condemned atomic.Bool
}

// entry is where in its pack a chunk's stored form is.
type entry struct {
	id             chunkID
	offset, length uint32
}

func headerSize(entries int) int { return packStart + entries*entrySize + trailerSize }

// readPack reads the index of a pack.
func readPack(ctx context.Context, b backend, name string, written time.Time) (*pack, error) {
	header := make([]byte, 16<<10)
	n, err := b.readAt(ctx, packsDir+name, header, 0)
	if err != nil {
		return nil, err
	}
	count := int(binary.LittleEndian.Uint32(header[len(packMagic):]))
	if string(header[:len(packMagic)]) != packMagic || count > packSize/entrySize+1 {
		return nil, errPackDamaged
	}
	size := headerSize(count)
	if size > len(header) {
		header = make([]byte, size)
		if n, err = b.readAt(ctx, packsDir+name, header, 0); err != nil {
			return nil, err
		}
	}
	if end := size - trailerSize; n < size || crc32.ChecksumIEEE(header[:end]) != binary.LittleEndian.Uint32(header[end:]) {
		return nil, errPackDamaged
	}
	p := &pack{name: name, written: written, entries: make([]entry, count)}
	offset := uint32(size)
	for i := range p.entries {
		raw := header[packStart+i*entrySize:]
		length := binary.LittleEndian.Uint32(raw[len(chunkID{}):])
		if length == 0 || length > 2*maxChunk {
			return nil, errPackDamaged
		}
		p.entries[i] = entry{chunkID(raw), offset, length}
		offset += length
	}
	return p, nil
}

// draft is a pack being filled. Its entries' offsets are into data.
type draft struct {
	entries []entry
	data    []byte
}

// encode returns the pack's bytes, and makes the offsets refer to them.
func (d *draft) encode() []byte {
	size := headerSize(len(d.entries))
	out := append(make([]byte, 0, size+len(d.data)), packMagic...)
	out = binary.LittleEndian.AppendUint32(out, uint32(len(d.entries)))
	for i, e := range d.entries {
		out = binary.LittleEndian.AppendUint32(append(out, e.id[:]...), e.length)
		d.entries[i].offset += uint32(size)
	}
	out = binary.LittleEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
	return append(out, d.data...)
}

// packer adds chunks to a repository. It is safe for concurrent use. Until it
// is closed, this store's collector leaves its packs alone.
type packer struct {
	repo *repository
	// added counts the bytes written.
	added atomic.Int64

	mu      sync.Mutex
	draft   draft            // guarded by mu
	claimed map[chunkID]bool // guarded by mu
	names   []string         // guarded by mu
}

func (r *repository) newPacker() *packer {
	return &packer{repo: r, claimed: map[chunkID]bool{}}
}

// claim reports whether the caller should add the chunk: the repository lacks
// it, and nobody has claimed it since the last flush.
func (p *packer) claim(id chunkID) bool {
	if p.repo.has(id) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	first := !p.claimed[id]
	p.claimed[id] = true
	return first
}

// add copies a chunk's stored form, and writes a pack if that fills one.
func (p *packer) add(ctx context.Context, id chunkID, stored []byte) error {
	p.mu.Lock()
	d := &p.draft
	if cap(d.data)-len(d.data) < len(stored) && len(d.data) > packSize/16 {
		d.data = append(make([]byte, 0, packSize+2*maxChunk), d.data...)
	}
	d.entries = append(d.entries, entry{id, uint32(len(d.data)), uint32(len(stored))})
	d.data = append(d.data, stored...)
	var full draft
	if len(d.data)+len(d.entries)*entrySize >= packSize {
		full, *d = *d, draft{}
	}
	p.mu.Unlock()
	return p.write(ctx, full)
}

// flush writes what has been added. No add may be in progress.
func (p *packer) flush(ctx context.Context) error {
	p.mu.Lock()
	last := p.draft
	p.draft = draft{}
	clear(p.claimed)
	p.mu.Unlock()
	return p.write(ctx, last)
}

func (p *packer) write(ctx context.Context, d draft) error {
	if len(d.entries) == 0 {
		return nil
	}
	name := p.repo.storeID + "-" + sandbox.NewID("")
	p.mu.Lock()
	p.names = append(p.names, name)
	p.mu.Unlock()
	p.repo.writing.Store(name, true)

	data := d.encode()
	if _, onHost := p.repo.backend.(directory); onHost {
		if err := budget.ChargeDisk(ctx, int64(len(data))); err != nil {
			return err
		}
	}
	if err := p.repo.backend.write(ctx, packsDir+name, data); err != nil {
		return err
	}
	p.added.Add(int64(len(data)))
	p.repo.insert(&pack{name: name, written: p.repo.now(), entries: d.entries})
	return nil
}

func (p *packer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range p.names {
		p.repo.writing.Delete(name)
	}
}
