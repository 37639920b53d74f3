// Package httpx holds the HTTP helpers that the edges share: byte ranges,
// downloads of a guest's bytes, uploads that may stall, and errors that a
// client may not see.
package httpx

import "net/http"

// OverTLS reports whether r's client used TLS. It believes a proxy in front,
// since a client that lies about it misleads only itself.
func OverTLS(r *http.Request) bool {
	return r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https"
}
