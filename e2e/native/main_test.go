//go:build e2e

// Package native tests the native API, the Go client and the CLI against a real server.
package native

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const waitTimeout = 2 * time.Minute

// rig is a test's view of a server. Every answer that it gets is checked against the OpenAPI document.
type rig struct {
	*testing.T
	*client.Client
	server *harness.Server
	http   *http.Client
	ctx    context.Context
	// id is the sandbox that the helpers act on.
	id string
}

func newRig(t *testing.T, server *harness.Server) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 5*waitTimeout)
	t.Cleanup(cancel)
	r := &rig{T: t, server: server, ctx: ctx, http: &http.Client{Transport: newConformance(t)}}
	r.Client = r.clientOf(server.URL, server.Key)
	return r
}

func (r *rig) clientOf(url, key string) *client.Client {
	return must(client.New(url, key, client.WithHTTPClient(r.http)))(r)
}

// run runs tests, which share r's sandbox, side by side.
func (r *rig) run(tests map[string]func(*rig)) {
	for name, test := range tests {
		r.Run(name, func(t *testing.T) {
			t.Parallel()
			sub := newRig(t, r.server)
			sub.id = r.id
			test(sub)
		})
	}
}

// create makes a sandbox that lasts as long as the test.
func (r *rig) create(request v1.CreateSandboxRequest) *v1.Sandbox {
	r.Helper()
	sb := must(r.CreateSandbox(r.ctx, request))(r)
	r.adopt(sb.ID)
	return sb
}

func (r *rig) adopt(id string) {
	r.id = id
	r.Cleanup(func() {
		if err := r.DeleteSandbox(r.ctx, id); err != nil && v1.CodeOf(err) != v1.CodeSandboxNotFound {
			r.Errorf("deleting %s: %v", id, err)
		}
	})
}

// sh runs a script that must succeed, and returns its output without the last newline.
func (r *rig) sh(script string) string {
	r.Helper()
	result := r.exec(v1.ExecRequest{CommandRequest: posix(script)})
	if result.ExitCode != 0 {
		r.Fatalf("%s: exit code %d: %s", script, result.ExitCode, result.Stderr)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

func (r *rig) exec(request v1.ExecRequest) *v1.ExecResult {
	r.Helper()
	return must(r.Exec(r.ctx, r.id, request))(r)
}

// posix runs a script with no login shell, which is slow under emulation.
func posix(script string) v1.CommandRequest {
	return v1.CommandRequest{Args: []string{"/bin/sh", "-c", script}}
}

// raw makes a request as curl would, with header names and values.
func (r *rig) raw(method, path, body string, header ...string) (*http.Response, string) {
	r.Helper()
	req := must(http.NewRequestWithContext(r.ctx, method, r.server.URL+v1.Prefix+path, strings.NewReader(body)))(r)
	req.Header.Set("Authorization", "Bearer "+r.server.Key)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp := must(r.http.Do(req))(r)
	defer resp.Body.Close()
	return resp, string(must(io.ReadAll(resp.Body))(r))
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func must[T any](value T, err error) func(*rig) T {
	return func(r *rig) T {
		r.Helper()
		r.check(err)
		return value
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *rig) contains(what, got, want string) {
	r.Helper()
	if !strings.Contains(got, want) {
		r.Errorf("%s: %.500q lacks %q", what, got, want)
	}
}

func (r *rig) failsWith(code v1.Code, err error) {
	r.Helper()
	if v1.CodeOf(err) != code {
		r.Errorf("got the error %v (%s), want %s", err, v1.CodeOf(err), code)
	}
}

// second drops the first of two results.
func second[T any](_ T, err error) error { return err }

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

// noise returns bytes that are the same on every run, and are not text.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}
