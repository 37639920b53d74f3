package snapshot

import (
	"context"
	"errors"
)

// CopyTo stores the object key in the bucket of a store that has the same encryption
// key. It sends only the chunks that the bucket lacks, each verified, and may be repeated.
func (s *Store) CopyTo(ctx context.Context, to *Store, key string) error {
	if to.remote == nil || to.codec.keyID != s.codec.keyID {
		return errors.New("objects can be copied only to a bucket with the same encryption key")
	}
	defer s.Hold(key)()
	defer to.Hold(key)()
	if err := errors.Join(checkKey(key), s.loadLocal(ctx), to.remote.load(ctx)); err != nil {
		return err
	}
	m, encoded, _, err := s.manifest(ctx, key)
	if err != nil {
		return err
	}
	packer := to.remote.newPacker()
	defer packer.close()
	upload := func(ids []chunkID) error {
		lost, err := packer.copyFrom(ctx, s.local, ids)
		if len(lost) > 0 && s.remote != nil {
			if err = s.remote.load(ctx); err == nil {
				lost, err = packer.copyFrom(ctx, s.remote, lost)
			}
		}
		if err == nil && len(lost) > 0 {
			return damaged(key, "chunk %s is missing or fails its checksum (%d in all)", lost[0], len(lost))
		}
		return err
	}
	if err := upload(m.chunks()); err != nil {
		return err
	}
	return to.remote.publish(ctx, key, encoded, m.chunks(), upload)
}
