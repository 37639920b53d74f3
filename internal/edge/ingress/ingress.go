// Package ingress carries HTTP from outside to the ports of sandboxes. A request
// names its port by the host PORT-ID.domain, or by E2B's two routing headers.
package ingress

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	headerSandboxID   = "E2b-Sandbox-Id"
	headerSandboxPort = "E2b-Sandbox-Port"
	// maxVisits bounds the requests in progress to one sandbox.
	maxVisits      = 1024
	maxHeaderBytes = 256 << 10
)

var (
	portHost = regexp.MustCompile(`^([0-9]{1,5})-([a-z0-9]+)\.(.+)$`)
	// sandboxID tells a port's host from the API's under a domain that the server was not told of.
	sandboxID = regexp.MustCompile(`^i[a-z2-7]{20}$`)
	// silent discards what the proxy logs, which can quote a guest's bytes.
	silent = log.New(io.Discard, "", 0)
)

type ingress struct {
	service   *control.Service
	domain    string
	api       http.Handler
	transport *http.Transport

	mu sync.Mutex
	// visits counts the requests in progress by sandbox. It is guarded by mu.
	visits map[string]int
}

// visit is one request to a sandbox's port.
type visit struct {
	id   string
	port int
	// ownOrigin is set if the host names the port. Otherwise the origin is the API's.
	ownOrigin bool
	caller    sandbox.Caller
	network   sandbox.Network
}

type visitKey struct{}

// New returns a handler that serves sandboxes' ports under a domain, which has
// no port number, and passes every other request to api.
func New(service *control.Service, domain string, api http.Handler) http.Handler {
	return &ingress{service: service, domain: domain, api: api, visits: map[string]int{}, transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			v := ctx.Value(visitKey{}).(visit)
			return service.DialPort(ctx, v.caller, v.id, v.port)
		},
		// A kept connection would keep its sandbox awake, or lead into a paused one.
		DisableKeepAlives:  true,
		DisableCompression: true,
		// The tunnel already ends inside the sandbox, so a certificate has nothing to prove.
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
		TLSHandshakeTimeout:    time.Minute,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}}
}

// destination returns the port that r is for. The host wins over the headers,
// so that a page can't reach the API or another sandbox from its own origin.
func (in *ingress) destination(r *http.Request) (v visit, found bool) {
	host, _, _ := strings.Cut(strings.ToLower(r.Host), ":")
	port := r.Header.Get(headerSandboxPort)
	if match := portHost.FindStringSubmatch(host); match != nil && (match[3] == in.domain || sandboxID.MatchString(match[2])) {
		port, v.id, v.ownOrigin = match[1], match[2], true
	} else if v.id = r.Header.Get(headerSandboxID); v.id == "" || port == "" {
		return v, false
	}
	// A port that is no number becomes zero, and is refused as such.
	v.port, _ = strconv.Atoi(port)
	return v, !control.EndsAtHost(v.port)
}

func (in *ingress) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v, found := in.destination(r)
	if !found {
		in.api.ServeHTTP(w, r)
		return
	}
	var err error
	if v.caller, v.network, err = in.service.AdmitVisitor(r.Context(), v.id, v.port, presentedTokens(r, v)); err != nil {
		v.fail(w, err)
		return
	}
	if in.signIn(w, r, v) {
		return
	}
	if in.count(v.id, 1) > maxVisits {
		in.count(v.id, -1)
		v.fail(w, sandbox.Errorf(sandbox.CodeRateLimited, "the sandbox is serving %d requests already", maxVisits))
		return
	}
	defer in.count(v.id, -1)
	proxy := httputil.ReverseProxy{
		Transport: in.transport, Rewrite: v.rewrite, ModifyResponse: v.confine, ErrorLog: silent,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if sandbox.CodeOf(err) == sandbox.CodeInternal {
				err = sandbox.Errorf(sandbox.CodePortClosed, "port %d of the sandbox gave no HTTP answer", v.port).
					WithHint("If it speaks TLS, list it among the sandbox's TLS ports.")
			}
			v.fail(w, err)
		},
	}
	relay.ServeProxy(&proxy, w, r.WithContext(context.WithValue(r.Context(), visitKey{}, v)))
}

func (in *ingress) count(id string, change int) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	n := in.visits[id] + change
	in.visits[id] = n
	if n == 0 {
		delete(in.visits, id)
	}
	return n
}

func (v visit) rewrite(pr *httputil.ProxyRequest) {
	out := pr.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery, out.Trailer = "http", "localhost", pr.In.URL.RawQuery, pr.In.Trailer
	if slices.Contains(v.network.TLSPorts, v.port) {
		out.URL.Scheme = "https"
	}
	if v.network.RequestHost != "" {
		out.Host = strings.ReplaceAll(v.network.RequestHost, "${PORT}", strconv.Itoa(v.port))
	}
	pr.SetXForwarded()
	if httpx.OverTLS(pr.In) {
		out.Header.Set("X-Forwarded-Proto", "https")
	}
	out.Header.Del(headerSandboxID)
	out.Header.Del(headerSandboxPort)
	removeTokens(out)
}

// confine turns an answer from the API's origin into a download, which a browser neither shows nor keeps.
func (v visit) confine(r *http.Response) error {
	if !v.ownOrigin {
		httpx.Confine(r.Header)
		// These would change how a browser treats the whole origin.
		for _, name := range []string{"Alt-Svc", "Clear-Site-Data", "Nel", "Report-To", "Strict-Transport-Security"} {
			r.Header.Del(name)
		}
	}
	return nil
}

// fail answers in the form of E2B's proxy, to which a sandbox that can't be reached is a 502.
func (v visit) fail(w http.ResponseWriter, err error) {
	failure := httpx.Visible(err, sandbox.Errorf(sandbox.CodeInternal, "the server failed"), "sandbox", v.id, "port", v.port)
	status, message := failure.Code.HTTPStatus(), failure.Message
	switch failure.Code {
	case sandbox.CodeSandboxNotFound, sandbox.CodeSandboxGone:
		status, message = http.StatusBadGateway, "The sandbox was not found"
	case sandbox.CodeSandboxPaused:
		status = http.StatusBadGateway
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{
		"code": status, "error_code": failure.Code, "message": message, "hint": failure.Hint, "sandboxId": v.id, "port": v.port,
	})
}
