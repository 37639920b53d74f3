package e2b

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Auth is what a route authenticates its requests with.
type Auth string

// The credentials of the control plane.
const (
	// AuthKey is an API key in X-API-Key, or as a bearer token.
	AuthKey Auth = "key"
	// AuthSignedURL is a secret in the URL, which the handler must check.
	AuthSignedURL Auth = "signed URL"
	// AuthVolumeToken is the token of the volume in the path, as a bearer token.
	AuthVolumeToken Auth = "volume token"
)

// The credentials of the routes inside a sandbox, which is named by the
// E2b-Sandbox-Id header or by the host name. Such a route answers 502 unless
// the sandbox is running or would wake.
const (
	// AuthToken is the sandbox's token in X-Access-Token.
	AuthToken Auth = "sandbox token"
	// AuthTokenOrSignature is that token, or a signature made with it.
	AuthTokenOrSignature Auth = "sandbox token or signature"
	// AuthTraffic is that token, or what the sandbox's ports demand: its traffic
	// token if they are private, and otherwise its id alone.
	AuthTraffic Auth = "traffic token, if ports are private"
	// AuthSandboxID is the id alone. It gives the handler no caller.
	AuthSandboxID Auth = "sandbox id"
)

func (a Auth) inside() bool {
	return a == AuthToken || a == AuthTokenOrSignature || a == AuthTraffic || a == AuthSandboxID
}

func unauthenticated(message string) *sandbox.Error {
	return sandbox.Errorf(sandbox.CodeUnauthenticated, "%s", message)
}

func bearerToken(r *request) string {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return token
}

func apiKey(r *request) string { return cmp.Or(r.Header.Get("X-API-Key"), bearerToken(r)) }

// authenticate sets r's caller, and for a route inside a sandbox, r's sandbox.
func (e *edge) authenticate(auth Auth, r *request) (err error) {
	switch {
	case auth == AuthSignedURL:
		return nil
	case auth == AuthVolumeToken:
		r.volume, err = e.service.VolumeFilesByToken(r.Context(), r.PathValue("id"), bearerToken(r))
		return err
	case auth.inside():
		return e.enterSandbox(auth, r)
	}
	r.caller, err = e.service.AuthenticateKey(r.Context(), apiKey(r))
	if sandbox.CodeOf(err) == sandbox.CodeUnauthenticated {
		return unauthenticated("the API key is missing or not valid").WithHint("Set E2B_API_KEY: `brig env` on the server prints it.")
	}
	return err
}

// sandboxHost matches the names that clients make when E2B_SANDBOX_URL is not set.
var sandboxHost = regexp.MustCompile(`^\d+-([a-z0-9]+)\.`)

func sandboxID(r *http.Request) string {
	if id := r.Header.Get("E2b-Sandbox-Id"); id != "" {
		return id
	}
	if match := sandboxHost.FindStringSubmatch(strings.ToLower(r.Host)); match != nil {
		return match[1]
	}
	return ""
}

// enterSandbox hands control the credential that r has, of those that its route takes.
func (e *edge) enterSandbox(auth Auth, r *request) (err error) {
	ctx, id, token := r.Context(), sandboxID(r.Request), r.Header.Get("X-Access-Token")
	switch {
	case auth == AuthSandboxID:
		r.sandbox, err = e.service.Locate(ctx, id)
		if sandbox.CodeOf(err) == sandbox.CodeSandboxNotFound && e.enterByName(r, id, token) {
			err = nil
		}
	case auth == AuthTokenOrSignature && token == "" && r.query.Has("signature"):
		r.caller, r.sandbox, err = e.service.AuthenticateSignedURL(ctx, control.SignedURL{
			SandboxID: id, Path: r.query.Get("path"), User: r.query.Get("username"), Write: r.Method == http.MethodPost,
			Expires: r.query.Get("signature_expiration"), Signature: r.query.Get("signature"),
		})
	case auth == AuthTraffic && token == "":
		r.caller, r.sandbox, err = e.service.AuthenticateVisitor(ctx, id, []string{r.Header.Get("E2B-Traffic-Access-Token")})
		if sandbox.CodeOf(err) == sandbox.CodeForbidden {
			return sandbox.Errorf(sandbox.CodeForbidden, "the sandbox's traffic access token is missing or not valid")
		}
	default:
		r.caller, r.sandbox, err = e.service.AuthenticateToken(ctx, id, token)
		if sandbox.CodeOf(err) == sandbox.CodeUnauthenticated {
			if !e.enterByName(r, id, token) {
				return unauthenticated("the sandbox's access token is missing or not valid")
			}
			err = nil
		}
	}
	switch sb := r.sandbox; {
	case err != nil:
		return err
	case sb.AppearsRunning(), sb.WakesOnRequest():
		return nil
	case sb.AppearsPaused():
		return pausedError(sb.ID)
	default:
		return sandbox.NotFound(sb.ID)
	}
}

// enterByName serves a client that has connected by a sandbox's name, and sends that in place of the id. Its token says whose name it is.
func (e *edge) enterByName(r *request, name, token string) bool {
	var err error
	r.caller, r.sandbox, err = e.service.AuthenticateToken(r.Context(), "", token)
	return err == nil && r.sandbox.GoesBy(name)
}
