package snapshot

import (
	"context"
	"strconv"
	"strings"
)

// A damaged copy of a chunk has a mark in the backend, PACK.INDEX, so that no
// store rests a new object on it, also after a restart. The next object that has
// the chunk stores it again, which heals the older ones too.

func (l location) mark() string { return l.pack.name + "." + strconv.Itoa(l.index) }

// markDamaged stops using a copy. A mark that can't be written now is left to [repository.syncDamage].
func (r *repository) markDamaged(ctx context.Context, l location) {
	r.mu.Lock()
	r.forgetLocked(l)
	r.damaged[l] = false
	r.mu.Unlock()
	r.newDamage.Store(true)
	r.writeMark(ctx, l)
}

func (r *repository) writeMark(ctx context.Context, l location) {
	if err := r.backend.write(context.WithoutCancel(ctx), damagedDir+l.mark(), nil); err != nil {
		r.log.Error("record that a chunk is damaged", "store", r.backend.String(), "pack", l.pack.name, "error", err)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, still := r.damaged[l]; still {
		r.damaged[l] = true
	}
}

// syncDamage learns of the backend's marks, and writes those that it lacks.
func (r *repository) syncDamage(ctx context.Context) error {
	marks, err := r.backend.list(ctx, damagedDir)
	if err != nil {
		return err
	}
	var unwritten []location
	r.mu.Lock()
	for mark := range marks {
		name, number, _ := strings.Cut(mark, ".")
		index, err := strconv.Atoi(number)
		if p := r.packs[name]; p != nil && err == nil && index >= 0 && index < len(p.entries) {
			r.forgetLocked(location{p, index})
			r.damaged[location{p, index}] = true
		}
	}
	for l, written := range r.damaged {
		if !written {
			unwritten = append(unwritten, l)
		}
	}
	r.mu.Unlock()
	for _, l := range unwritten {
		r.writeMark(ctx, l)
	}
	return nil
}

// readDamaged tries the marked copies of chunks that have no other, since the operator
// may have put a pack back from a backup. It returns the chunks that are still lost.
func (r *repository) readDamaged(ctx context.Context, ids []chunkID, visit visitor) (lost []chunkID, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	marked := map[chunkID][]location{}
	r.mu.RLock()
	for l := range r.damaged {
		marked[l.entry().id] = append(marked[l.entry().id], l)
	}
	r.mu.RUnlock()
	for _, id := range ids {
		sound := false
		for i := 0; !sound && i < len(marked[id]); i++ {
			if sound, err = r.retry(ctx, marked[id][i], visit); err != nil {
				return nil, err
			}
		}
		if !sound {
			lost = append(lost, id)
		}
	}
	return lost, nil
}

// retry visits a marked copy and uses it again, if it is sound after all.
func (r *repository) retry(ctx context.Context, l location, visit visitor) (sound bool, err error) {
	e := l.entry()
	stored := make([]byte, e.length)
	if _, err := r.backend.readAt(ctx, packsDir+l.pack.name, stored, int64(e.offset)); err != nil {
		return false, ignoreMissing(err)
	}
	plain, err := r.codec.open(nil, stored, e.id)
	if err != nil {
		return false, nil
	}
	if err := r.backend.remove(ctx, damagedDir+l.mark()); err != nil {
		return false, err
	}
	r.mu.Lock()
	if _, still := r.damaged[l]; still {
		delete(r.damaged, l)
		r.copies[e.id] = append(r.copies[e.id], l)
	}
	r.mu.Unlock()
	return true, visit(ctx, e.id, stored, plain)
}

// DamagedChunks counts the chunks that the directory or the bucket is known to have only damaged.
func (s *Store) DamagedChunks() int {
	ids := map[chunkID]bool{}
	for _, r := range s.repositories() {
		r.mu.RLock()
		for l := range r.damaged {
			if id := l.entry().id; len(r.copies[id]) == 0 {
				ids[id] = true
			}
		}
		r.mu.RUnlock()
	}
	return len(ids)
}

func (s *Store) repositories() []*repository {
	if s.remote == nil {
		return []*repository{s.local}
	}
	return []*repository{s.local, s.remote}
}
