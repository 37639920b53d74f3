package debian

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/lib/upstream"
)

func TestAMirrorKeepsTheSuitesThatHaveFixes(t *testing.T) {
	served := []string{"/whole/dists/trixie-updates/InRelease", "/whole-security/dists/trixie-security/InRelease"}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(served, r.URL.Path) {
			http.NotFound(w, r)
		}
	}))
	defer proxy.Close()
	route := upstream.Route{Proxy: &url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()}}

	// A name of this form never reaches a resolver, so only the proxy can serve it.
	const host = "http://mirror.onion"
	for _, c := range []struct {
		mirror, security string
		want             []string
		warns            bool
	}{
		{want: nil},
		{mirror: host + "/whole/", want: []string{host + "/whole/", "deb " + host + "/whole trixie-updates main", "deb " + host + "/whole-security trixie-security main"}},
		{mirror: host + "/part", security: host + "/fixes", want: []string{host + "/part", "deb " + host + "/fixes trixie-security main"}},
		{mirror: host + "/part", want: []string{host + "/part"}, warns: true},
	} {
		var log strings.Builder
		got := Archive{Mirror: c.mirror, SecurityMirror: c.security, Route: route}.sources(t.Context(), &log)
		if !slices.Equal(got, c.want) || strings.Contains(log.String(), "--debian-security-mirror") != c.warns {
			t.Errorf("%+v has the sources %q, and said %q", c, got, &log)
		}
	}
}
