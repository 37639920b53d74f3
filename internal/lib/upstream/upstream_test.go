package upstream_test

import (
	"net/netip"
	"net/url"
	"slices"
	"testing"

	"github.com/brig-sandbox/brig/internal/lib/upstream"
)

func TestAptGoesThroughTheProxyToWhatIsOutside(t *testing.T) {
	route := upstream.Route{Proxy: &url.URL{Scheme: "socks5", Host: "proxy:1080"}, Bypass: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}
	got := route.Environ(t.Context(), "127.0.0.1", "10.1.2.3", "192.0.2.7", "203.0.113.9")
	want := []string{"http_proxy=socks5h://proxy:1080", "https_proxy=socks5h://proxy:1080", "no_proxy=127.0.0.1,10.1.2.3,192.0.2.7"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := (upstream.Route{}).Environ(t.Context(), "127.0.0.1"); got != nil {
		t.Errorf("with no proxy, the environment's own is replaced by %q", got)
	}
}
