package snapshot

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
)

const (
	// spanSize bounds one read from a pack, and one batch of a file being stored.
	spanSize = 4 << 20
	// maxGap is how many unwanted bytes are worth reading to save a request.
	maxGap = 64 << 10
)

var spanBuffers = sync.Pool{New: func() any { return new([spanSize]byte) }}

// visitor receives a verified chunk in both forms, neither of which it may keep.
type visitor func(ctx context.Context, id chunkID, stored, plain []byte) error

// read visits each chunk once, several at a time and in no order. It returns
// those of which the repository has no sound copy.
func (r *repository) read(ctx context.Context, ids []chunkID, visit visitor) ([]chunkID, error) {
	// stale is whether the index may lack packs that another store wrote.
	for stale := true; len(ids) > 0; {
		spans, absent := r.plan(ids)
		if len(spans) == 0 {
			if !stale {
				break
			}
			if err := r.refresh(ctx); err != nil {
				return nil, err
			}
			stale = false
			continue
		}
		var mu sync.Mutex
		err := each(ctx, spans, func(ctx context.Context, span []location) error {
			failed, err := r.readSpan(ctx, span, visit)
			mu.Lock()
			defer mu.Unlock()
			absent = append(absent, failed...)
			return err
		})
		if err != nil {
			return nil, err
		}
		ids, stale = absent, true
	}
	return r.readDamaged(ctx, ids, visit)
}

// plan groups chunks into spans: neighbours in one pack, in order.
func (r *repository) plan(ids []chunkID) (spans [][]location, absent []chunkID) {
	byPack := map[*pack][]location{}
	for _, id := range ids {
		if l, ok := r.locate(id); ok {
			byPack[l.pack] = append(byPack[l.pack], l)
		} else {
			absent = append(absent, id)
		}
	}
	for _, wanted := range byPack {
		slices.SortFunc(wanted, func(a, b location) int { return cmp.Compare(a.index, b.index) })
		spans = append(spans, spansOf(wanted)...)
	}
	return spans, absent
}

// spansOf cuts some chunks of one pack, which are in order, into spans.
func spansOf(wanted []location) (spans [][]location) {
	start := 0
	for i := 1; i < len(wanted); i++ {
		first, last, next := wanted[start].entry(), wanted[i-1].entry(), wanted[i].entry()
		if next.offset > last.offset+last.length+maxGap || next.offset+next.length > first.offset+spanSize {
			spans, start = append(spans, wanted[start:i]), i
		}
	}
	if start < len(wanted) {
		spans = append(spans, wanted[start:])
	}
	return spans
}

// readSpan visits the chunks of a span, and takes those it can't out of the index.
func (r *repository) readSpan(ctx context.Context, span []location, visit visitor) (failed []chunkID, err error) {
	buffer := spanBuffers.Get().(*[spanSize]byte)
	defer spanBuffers.Put(buffer)
	p, first, last := span[0].pack, span[0].entry(), span[len(span)-1].entry()
	data := buffer[:last.offset+last.length-first.offset]
	n, err := r.backend.readAt(ctx, packsDir+p.name, data, int64(first.offset))
	if errors.Is(err, fs.ErrNotExist) {
		r.drop(p)
		for _, l := range span {
			failed = append(failed, l.entry().id)
		}
		return failed, nil
	} else if err != nil {
		return nil, err
	}
	clear(data[n:])
	scratch := make([]byte, 0, maxChunk+64) // The decoder is faster with room to spare.
	for _, l := range span {
		e := l.entry()
		stored := data[e.offset-first.offset:][:e.length]
		if plain, err := r.codec.open(scratch, stored, e.id); err != nil {
			r.log.Error("a chunk is damaged", "store", r.backend.String(), "pack", p.name, "chunk", e.id.String(), "error", err)
			r.markDamaged(ctx, l)
			failed = append(failed, e.id)
		} else if err := visit(ctx, e.id, stored, plain); err != nil {
			return nil, err
		}
	}
	return failed, nil
}

// copyFrom adds to p's repository those of ids that it lacks, and returns those that source lacks too.
func (p *packer) copyFrom(ctx context.Context, source *repository, ids []chunkID) ([]chunkID, error) {
	lost, err := source.read(ctx, slices.DeleteFunc(slices.Clone(ids), p.repo.has),
		func(ctx context.Context, id chunkID, stored, _ []byte) error { return p.add(ctx, id, stored) })
	if err != nil {
		return nil, err
	}
	return lost, p.flush(ctx)
}
