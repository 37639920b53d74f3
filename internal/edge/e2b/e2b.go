// Package e2b serves E2B's protocol: its control plane, and what its clients
// expect to find inside a sandbox. Both are translated here, on the host, to the
// control service and the agent's client. It holds E2B's defaults, and no rules.
package e2b

import (
	"net/http"
	"net/url"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// Options are an edge's settings.
type Options struct {
	// Domain is what clients put after "PORT-ID." to name a sandbox's port. If
	// it is empty they use their own E2B_DOMAIN.
	Domain string
}

type edge struct {
	service *control.Service
	options Options
	rpc     http.Handler
}

// request is a request that has passed its route's authentication.
type request struct {
	*http.Request
	query  url.Values
	caller sandbox.Caller
	// sandbox is set on the routes inside a sandbox.
	sandbox sandbox.Sandbox
	// volume is set, in place of caller, by a volume's token.
	volume volume.Files
}

// New returns the handler of every route in [Routes]. It answers any other path with 404.
func New(service *control.Service, options Options) http.Handler {
	e := &edge{service: service, options: options, rpc: newRPCHandler()}
	mux := http.NewServeMux()
	for _, route := range Routes() {
		mux.Handle(route.Pattern, e.serve(route))
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, r, "", sandbox.Errorf(sandbox.CodeNotFound, "there is no route %s %.200s", r.Method, r.URL.Path))
	})
	return allowBrowsers(mux)
}

func (e *edge) serve(route Route) http.HandlerFunc {
	return func(w http.ResponseWriter, raw *http.Request) {
		r := &request{Request: raw, query: raw.URL.Query()}
		err := e.authenticate(route.Auth, r)
		if err == nil {
			err = route.handle(e, w, r)
		}
		if err != nil {
			writeError(w, raw, route.Auth, err)
		}
	}
}

// allowBrowsers lets a page of any origin use the SDK or a signed URL. That
// gives it nothing of the user's, since no route here reads a cookie.
func allowBrowsers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Access-Control-Allow-Origin", "*")
		if r.Method != http.MethodOptions {
			h.Set("Access-Control-Expose-Headers", "*")
			next.ServeHTTP(w, r)
			return
		}
		h.Set("Access-Control-Allow-Methods", "*")
		h.Set("Access-Control-Allow-Headers", "*, Authorization")
		h.Set("Access-Control-Max-Age", "7200")
		w.WriteHeader(http.StatusNoContent)
	})
}
