package server

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/brig-sandbox/brig/internal/budget"
)

const (
	// writeStallTimeout is how long a client may go without reading any of an answer.
	writeStallTimeout = 10 * time.Minute
	// smallWrite is what every request is taken to hold.
	smallWrite = 32 << 10
	// finalWriteTimeout is how long a cancelled request may take to write its error.
	finalWriteTimeout = 2 * time.Second
)

// limitStalls makes each write to w fail if the client reads none of it for too long,
// or if the request in ctx has no memory to keep the bytes in until then.
func limitStalls(ctx context.Context, w http.ResponseWriter) http.ResponseWriter {
	conn := http.NewResponseController(w)
	bounded := func(write func()) {
		_ = conn.SetWriteDeadline(time.Now().Add(writeStallTimeout))
		write()
		_ = conn.SetWriteDeadline(time.Time{})
	}
	limited := func(p []byte) (n int, err error) {
		release, err := budget.Cover(ctx, int64(len(p)-smallWrite))
		if err != nil {
			// No part of an answer may pass for the whole.
			_ = conn.SetWriteDeadline(time.Unix(1, 0))
			return 0, err
		}
		defer release()
		bounded(func() { n, err = w.Write(p) })
		return n, err
	}
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		Write: func(httpsnoop.WriteFunc) httpsnoop.WriteFunc { return limited },
		Flush: func(flush httpsnoop.FlushFunc) httpsnoop.FlushFunc { return func() { bounded(flush) } },
		FlushError: func(flush httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc {
			return func() (err error) {
				bounded(func() { err = flush() })
				return err
			}
		},
		ReadFrom: func(httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(r io.Reader) (int64, error) { return io.Copy(writerFunc(limited), r) }
		},
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
