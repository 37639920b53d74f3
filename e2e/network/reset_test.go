//go:build e2e

package network_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

// A reply with no length ends with its connection, so only a reset tells a client that it was cut.
func TestCutConnectionsAreReset(t *testing.T) {
	world.Mux.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nfirst\n")
		_, _ = conn.Read(make([]byte, 1))
	})
	for _, runtime := range harness.Runtimes() {
		s := harness.Start(t, append([]string{"--runtime", runtime}, worldFlags...)...)
		// The gateway relays the bytes of the first, and parses the requests of the second.
		relayed := create(t, s, v1.Network{})
		parsed := create(t, s, v1.Network{})
		for _, c := range []struct {
			name string
			cut  func(b ...box)
		}{
			{"pause", func(boxes ...box) {
				for _, b := range boxes {
					brig(t, s, "pause", b.id)
				}
			}},
			{"restart", func(...box) { s.Restart() }},
			{"crash", func(...box) { s.Kill(); s.Restart() }},
			{"policy", func(boxes ...box) {
				for _, b := range boxes {
					b.setEgress(only("other.test"))
				}
			}},
		} {
			parsed.setEgress(only("site.test"))
			boxes := []box{relayed, parsed}
			for _, b := range boxes {
				b.start("sh", "-c", fmt.Sprintf("curl -sSN --http1.0 http://site.test/endless >/tmp/%s 2>&1; echo exit $? >>/tmp/%[1]s", c.name))
				b.shell(`until grep -qs first /tmp/$0; do sleep .05; done`, c.name)
			}
			c.cut(boxes...)
			for i, b := range boxes {
				if got := b.shell(`until grep -q exit /tmp/$0; do sleep .05; done; cat /tmp/$0`, c.name); !strings.HasSuffix(got, "exit 56") {
					t.Errorf("%s, %s, sandbox %d: curl printed %q", runtime, c.name, i, got)
				}
			}
		}
	}
}
