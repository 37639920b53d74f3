//go:build node

package network_test

import (
	"compress/gzip"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestE2B(t *testing.T) {
	// The key comes back as it is, and backwards, which no mask could know for a secret.
	world.Mux.HandleFunc("/echo-key", func(w http.ResponseWriter, r *http.Request) {
		backwards := []byte(r.Header.Get("X-Key"))
		slices.Reverse(backwards)
		w.Header().Set("Content-Encoding", "gzip")
		out := gzip.NewWriter(w)
		defer out.Close()
		fmt.Fprintln(out, r.Header.Get("X-Key"), string(backwards), r.Header.Get("X-Plain"))
	})
	harness.Shared(t).RunNode(t, "network.test.js")
}
