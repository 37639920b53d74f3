package native

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// heartbeatInterval is shorter than the idle timeouts of common proxies.
const heartbeatInterval = 15 * time.Second

// stream adds a route that answers with one Event on each line. An error that
// comes before the first line is an ordinary answer; a later one is the last line.
func stream[In, Event any](a *api, o huma.Operation, handle func(context.Context, sandbox.Caller, *In, *lines[Event]) error) {
	otherForms := cmp.Or(o.Responses["200"], new(huma.Response)).Content
	o.Responses["200"] = &huma.Response{
		Description: "One JSON value on each line, of this schema. Skip empty lines. A line with an error is the last.",
		Content: map[string]*huma.MediaType{v1.MediaTypeStream: {Schema: &huma.Schema{
			AnyOf: []*huma.Schema{schemaOf[Event](a), schemaOf[v1.ErrorResponse](a)},
		}}},
	}
	maps.Copy(o.Responses["200"].Content, otherForms)
	raw(a, o, func(ctx context.Context, caller sandbox.Caller, in *In, w http.ResponseWriter, _ *http.Request) error {
		out := &lines[Event]{w: w, mediaType: v1.MediaTypeStream}
		defer out.close()
		err := handle(ctx, caller, in, out)
		if err == nil {
			return out.Begin()
		}
		if !out.begun() {
			return err
		}
		return out.write(exchangeOf(ctx).failure(err))
	})
}

// lines writes a stream. It is safe for concurrent use.
type lines[Event any] struct {
	// mediaType may be changed until the answer has begun.
	mediaType string

	mu sync.Mutex
	// The fields below are guarded by mu.
	w         http.ResponseWriter
	heartbeat *time.Timer // set once the answer has begun
	closed    bool
}

// Send writes event, and waits while the client is not reading.
func (l *lines[Event]) Send(event Event) error { return l.write(event) }

// Begin answers 200 now, for a stream whose first event may be long in coming.
func (l *lines[Event]) Begin() error {
	if l.begun() {
		return nil
	}
	return l.write(nil)
}

func (l *lines[Event]) begun() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heartbeat != nil
}

// write writes value as a line, and nil as an empty one, and then the bytes of trailer.
func (l *lines[Event]) write(value any, trailer ...byte) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return context.Canceled
	}
	if l.heartbeat == nil {
		l.w.Header().Set("Content-Type", l.mediaType)
		l.w.Header().Set("X-Accel-Buffering", "no")
		l.heartbeat = time.AfterFunc(heartbeatInterval, func() { _ = l.write(nil) })
	}
	l.heartbeat.Reset(heartbeatInterval)
	if value == nil {
		_, err = l.w.Write([]byte{'\n'})
	} else {
		err = newEncoder(l.w).Encode(value)
	}
	if err == nil {
		_, err = l.w.Write(trailer)
	}
	if err != nil {
		return err
	}
	return http.NewResponseController(l.w).Flush()
}

func (l *lines[Event]) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.heartbeat != nil {
		l.heartbeat.Stop()
	}
}
