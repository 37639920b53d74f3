package snapshot

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/brig-sandbox/brig/internal/lib/upstream"
)

// amazon imitates what only Amazon's service does: it has its bucket in one region, and throttles the first writes.
type amazon struct {
	region    string
	throttled atomic.Int32
	stored    atomic.Int32
}

func (a *amazon) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	refuse := func(status int, code string) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
	}
	switch {
	case r.Header.Get("Authorization") == "":
		w.Header().Set("X-Amz-Bucket-Region", a.region)
		refuse(http.StatusForbidden, "AccessDenied")
	case !strings.Contains(r.Header.Get("Authorization"), "/"+a.region+"/s3/"):
		refuse(http.StatusBadRequest, "AuthorizationHeaderMalformed")
	case a.throttled.Add(-1) >= 0:
		refuse(http.StatusServiceUnavailable, "SlowDown")
	default:
		a.stored.Add(1)
	}
}

func TestBucketOnAmazon(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	t.Setenv("AWS_REGION", "us-west-2")
	for name, c := range map[string]struct {
		region    string
		throttled int32
		proxied   bool
	}{
		"in another region than the host":     {region: "eu-north-1"},
		"throttled beyond the client's tries": {region: "us-west-2", throttled: 4},
		"behind the operator's proxy":         {region: "eu-north-1", proxied: true},
	} {
		t.Run(name, func(t *testing.T) {
			service := &amazon{region: c.region}
			service.throttled.Store(c.throttled)
			server := httptest.NewServer(service)
			defer server.Close()
			endpoint, route := server.URL, upstream.Route{}
			if c.proxied {
				// A name of this form never reaches a resolver, and only the proxy knows it.
				endpoint, route.Proxy = "http://storage.onion", &url.URL{Scheme: "http", Host: server.Listener.Addr().String()}
			}
			b, err := openBucket(t.Context(), "s3://bucket?endpoint="+endpoint, route)
			if err != nil {
				t.Fatal(err)
			}
			if err := b.write(t.Context(), "object", []byte("data")); err != nil || service.stored.Load() != 1 {
				t.Errorf("the service stored %d objects: %v", service.stored.Load(), err)
			}
		})
	}
}
