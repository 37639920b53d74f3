package budget

import (
	"context"
	"io"
	"sync/atomic"
)

// Reader reserves memory for what it reads, for a caller that keeps all of it. It is safe for concurrent use.
type Reader struct {
	ctx    context.Context
	source io.Reader
	factor int64
	held   atomic.Int64
}

// NewReader returns a reader that reserves factor bytes for each that it reads, for the request in ctx.
func NewReader(ctx context.Context, source io.Reader, factor int64) *Reader {
	return &Reader{ctx: ctx, source: source, factor: factor}
}

func (r *Reader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	if refusal := Reserve(r.ctx, int64(n)*r.factor); refusal != nil {
		return 0, refusal
	}
	r.held.Add(int64(n) * r.factor)
	return n, err
}

// Release gives back the memory of all that has been read so far.
func (r *Reader) Release() { Release(r.ctx, r.held.Swap(0)) }
