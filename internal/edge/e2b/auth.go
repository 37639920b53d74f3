package e2b

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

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

// maxSearches bounds the processors that forged signatures can keep busy.
const maxSearches = 2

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
	r.caller, err = e.service.Authenticate(r.Context(), apiKey(r))
	if err == nil && r.caller.KeyID != "" {
		return nil
	} else if sandbox.IsServerFault(err) || sandbox.CodeOf(err) == sandbox.CodeRateLimited {
		return err
	}
	return unauthenticated("the API key is missing or not valid").WithHint("Set E2B_API_KEY: `brig env` on the server prints it.")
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

func (e *edge) enterSandbox(auth Auth, r *request) (err error) {
	id, token := sandboxID(r.Request), r.Header.Get("X-Access-Token")
	if token == "" && auth == AuthTokenOrSignature && r.query.Has("signature") {
		if token, err = e.signingToken(r, id); err != nil {
			return err
		}
	}
	switch {
	case auth == AuthSandboxID:
		r.sandbox, err = e.service.Locate(r.Context(), id)
	case auth == AuthTraffic && token == "":
		if token, err = e.tokenForTraffic(r, id); err == nil {
			err = e.useToken(r, id, token)
		}
	default:
		err = e.useToken(r, id, token)
	}
	switch sb := r.sandbox; {
	case err != nil:
		return err
	case sb.State == sandbox.Ended:
		return sandbox.NotFound(sb.ID)
	case sb.State.Paused() && !sb.WakesOnRequest():
		return pausedError(sb.ID)
	}
	return nil
}

// useToken admits r to the token's own sandbox, which must be id unless that is empty.
func (e *edge) useToken(r *request, id, token string) (err error) {
	r.caller, err = e.service.Authenticate(r.Context(), token)
	if sandbox.CodeOf(err) == sandbox.CodeUnauthenticated || err == nil && (r.caller.SandboxID == "" || id != "" && id != r.caller.SandboxID) {
		return unauthenticated("the sandbox's access token is missing or not valid")
	}
	if err == nil {
		r.sandbox, err = e.service.Get(r.Context(), r.caller, r.caller.SandboxID)
	}
	return err
}

// tokenForTraffic returns the sandbox's token, if r may reach its ports.
func (e *edge) tokenForTraffic(r *request, id string) (string, error) {
	sb, err := e.service.Locate(r.Context(), id)
	if err != nil {
		return "", err
	}
	if !e.service.NetworkOf(sb).PublicPorts && !e.service.IsTrafficToken(id, r.Header.Get("E2B-Traffic-Access-Token")) {
		return "", sandbox.Errorf(sandbox.CodeForbidden, "the sandbox's traffic access token is missing or not valid")
	}
	return e.service.Token(id), nil
}

// signingToken returns the token that r's URL was signed with. With no id to
// go by, the only way to find it is to try every sandbox's.
func (e *edge) signingToken(r *request, id string) (token string, err error) {
	operation := "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	expiry, given := r.query.Get("signature_expiration"), []byte(r.query.Get("signature"))
	signedWith := func(token string) bool {
		return hmac.Equal(given, []byte(signature(r.query.Get("path"), operation, r.query.Get("username"), token, expiry)))
	}

	if id != "" {
		token = e.service.Token(id)
		if !signedWith(token) {
			return "", unauthenticated("the signature is not valid")
		}
	} else {
		select {
		case e.searching <- struct{}{}:
			defer func() { <-e.searching }()
		case <-r.Context().Done():
			return "", r.Context().Err()
		}
		if token, err = e.service.FindToken(r.Context(), signedWith); err != nil {
			return "", err
		}
	}
	if until, err := strconv.ParseInt(expiry, 10, 64); expiry != "" && (err != nil || until < time.Now().Unix()) {
		return "", unauthenticated("signature is already expired")
	}
	return token, nil
}

// signature is what E2B's clients sign a file's URL with.
func signature(path, operation, user, token, expiry string) string {
	parts := []string{path, operation, user, token}
	if expiry != "" {
		parts = append(parts, expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}
