// Package v1 holds the wire types of brig's native API, and its OpenAPI document.
//
// Version 1 only grows: routes, fields, codes and event types may be added, so
// a client must ignore those that it does not know.
package v1

import (
	"math"
	"time"
)

// Prefix begins the path of every route.
const Prefix = "/api/v1"

// The headers that the API defines.
const (
	// HeaderRequestID names each request, in its answer and in the server's log.
	HeaderRequestID = "X-Request-Id"
	// HeaderIdempotencyKey makes a request safe to repeat.
	HeaderIdempotencyKey = "Idempotency-Key"
)

// MediaTypeStream is the type of a stream: one JSON value on each line. An empty
// line keeps an idle connection open, and a line that is an [ErrorResponse] ends it.
const MediaTypeStream = "application/x-ndjson"

// MediaTypeRawOutput, in the Accept header of a request for a command's output, asks for a
// [MediaTypeStream] of [RawEvent]s, each followed by its bytes as they are.
const MediaTypeRawOutput = "application/vnd.brig.raw-output.v1"

// ProtocolBearerPrefix, followed by a key or token, is a WebSocket subprotocol
// that authenticates a browser. Offer it beside the route's own subprotocol.
const ProtocolBearerPrefix = "brig.bearer."

// Seconds is a length of time. It may have a fraction.
type Seconds float64

// SecondsOf converts d.
func SecondsOf(d time.Duration) Seconds { return Seconds(d.Seconds()) }

// Duration converts s, or returns the longest Duration if s is longer.
func (s Seconds) Duration() time.Duration {
	nanoseconds := math.Round(float64(s) * float64(time.Second))
	if nanoseconds >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(nanoseconds)
}

// Page is one part of a list.
type Page[T any] struct {
	Items      []T    `json:"items" nullable:"false"`
	NextCursor string `json:"next_cursor,omitempty" doc:"Pass it as cursor to get the next page. Absent on the last page."`
}

// NewPage returns the page of items, each converted to its wire type.
func NewPage[From, T any](items []From, nextCursor string, convert func(From) T) Page[T] {
	page := Page[T]{Items: make([]T, len(items)), NextCursor: nextCursor}
	for i, item := range items {
		page.Items[i] = convert(item)
	}
	return page
}
