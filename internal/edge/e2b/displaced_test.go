package e2b_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/control/controltest"
	"github.com/brig-sandbox/brig/internal/edge/e2b"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// client calls the edge as E2B's SDKs do.
type client struct {
	t       *testing.T
	env     *controltest.Env
	handler http.Handler
	// made is the last sandbox that create made.
	made info
}

type info struct {
	SandboxID, State, EnvdAccessToken string
	EndAt                             time.Time
}

func run(t *testing.T, test func(*testing.T, *client)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		env := controltest.Start(t)
		test(t, &client{t: t, env: env, handler: e2b.New(env.Service, e2b.Options{})})
	})
}

// call sends "METHOD /path", in which ID is the last sandbox made, and demands a status.
func (c *client) call(route, body string, status int) *httptest.ResponseRecorder {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	path = strings.Replace(path, "ID", c.made.SandboxID, 1)
	r := httptest.NewRequestWithContext(c.t.Context(), method, path, strings.NewReader(body))
	r.Header.Set("X-API-Key", c.env.Config.AdminKey)
	r.Header.Set("E2b-Sandbox-Id", c.made.SandboxID)
	r.Header.Set("X-Access-Token", c.made.EnvdAccessToken)
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, r)
	if w.Code != status {
		c.t.Fatalf("%s: got %d %s, want %d", route, w.Code, w.Body, status)
	}
	return w
}

func decode[T any](t *testing.T, w *httptest.ResponseRecorder) (value T) {
	t.Helper()
	if err := json.Unmarshal(w.Body.Bytes(), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func (c *client) create(body string) string {
	c.t.Helper()
	c.made = decode[info](c.t, c.call("POST /v2/sandboxes", body, http.StatusCreated))
	return c.made.SandboxID
}

func (c *client) info() info {
	c.t.Helper()
	return decode[info](c.t, c.call("GET /sandboxes/ID", "", http.StatusOK))
}

func (c *client) wantInfo(state string, endAt time.Time) {
	c.t.Helper()
	if got := c.info(); got.State != state || !got.EndAt.Equal(endAt) {
		c.t.Errorf("the sandbox is %s until %v, want %s until %v", got.State, got.EndAt, state, endAt)
	}
}

func (c *client) wantList(path string, want ...string) {
	c.t.Helper()
	var got []string
	for _, sb := range decode[[]info](c.t, c.call("GET "+path, "", http.StatusOK)) {
		got = append(got, sb.SandboxID)
	}
	if !slices.Equal(got, want) {
		c.t.Errorf("%s: got %v, want %v", path, got, want)
	}
}

func TestADisplacedSandboxLooksAsItDid(t *testing.T) {
	run(t, func(t *testing.T, c *client) {
		paused := c.create(`{}`)
		c.call("POST /sandboxes/ID/pause", "", http.StatusNoContent)
		time.Sleep(time.Second)
		id := c.create(`{"timeout":100}`)
		look := func() (answers []string) {
			for _, path := range []string{"/sandboxes/ID", "/sandboxes", "/v2/sandboxes", "/v2/sandboxes?state=running", "/v2/sandboxes?state=paused"} {
				answers = append(answers, c.call("GET "+path, "", http.StatusOK).Body.String())
			}
			c.call("GET /health", "", http.StatusNoContent)
			return answers
		}
		before := look()
		c.env.Displace(id)
		if after := look(); !slices.Equal(before, after) {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
		c.wantList("/sandboxes", id)
		c.wantList("/v2/sandboxes?state=paused", paused)
		c.wantList("/v2/sandboxes?state=paused&state=running", id, paused)
		if phase := c.env.Node.Record(id).Phase(); phase != sandbox.PhaseDisplaced {
			t.Errorf("looking at the sandbox made it %s", phase)
		}
	})
}

func TestADisplacedSandboxTakesATimeoutAndKeepsItsFiles(t *testing.T) {
	run(t, func(t *testing.T, c *client) {
		id := c.create(`{"timeout":30}`)
		guest := c.env.Node.Agent(id)
		if _, err := guest.Files("").Write(t.Context(), "/note", strings.NewReader("kept"), agent.WriteOptions{}); err != nil {
			t.Fatal(err)
		}
		c.env.Displace(id)
		c.call("POST /sandboxes/ID/timeout", `{"timeout":120}`, http.StatusNoContent)
		end := time.Now().Add(2 * time.Minute)
		time.Sleep(time.Minute)
		c.wantInfo("running", end)
		if got := c.call("GET /files?path=/note", "", http.StatusOK).Body.String(); got != "kept" {
			t.Errorf("the file holds %q", got)
		}
		c.wantInfo("running", end)
	})
}

func TestConnectingToADisplacedSandboxIsNoResume(t *testing.T) {
	run(t, func(t *testing.T, c *client) {
		id := c.create(`{"timeout":200}`)
		end, generation := c.info().EndAt, c.env.Node.Record(id).Generation
		c.env.Displace(id)
		// For a running sandbox, a connect neither shortens its time nor reboots it.
		c.call("POST /sandboxes/ID/connect", `{"timeout":60,"memory":false}`, http.StatusOK)
		c.wantInfo("running", end)
		if got := c.env.Node.Record(id).Generation; got != generation {
			t.Errorf("the sandbox went from generation %d to %d", generation, got)
		}
		c.env.Displace(id)
		end = time.Now().Add(500 * time.Second)
		c.call("POST /sandboxes/ID/connect", `{"timeout":500}`, http.StatusOK)
		c.wantInfo("running", end)
	})
}

func TestADisplacedSandboxCanBeForkedAndPaused(t *testing.T) {
	run(t, func(t *testing.T, c *client) {
		id := c.create(`{}`)
		c.env.Displace(id)
		forks := decode[[]struct{ Sandbox info }](t, c.call("POST /sandboxes/ID/fork", `{"timeout":1}`, http.StatusCreated))
		if len(forks) != 1 || forks[0].Sandbox.SandboxID == "" {
			t.Errorf("the fork gave %v", forks)
		}
		c.env.Displace(id)
		c.call("POST /sandboxes/ID/pause", "", http.StatusNoContent)
		c.wantInfo("paused", time.Now())
		c.wantList("/sandboxes")
		c.call("POST /sandboxes/ID/pause", "", http.StatusConflict)
		c.call("POST /sandboxes/ID/timeout", `{"timeout":60}`, http.StatusConflict)
		c.call("GET /health", "", http.StatusBadGateway)
		c.call("POST /sandboxes/ID/connect", `{}`, http.StatusCreated)
	})
}

func TestADisplacedSandboxIsKilledAtItsDeadline(t *testing.T) {
	run(t, func(_ *testing.T, c *client) {
		c.env.Displace(c.create(`{"timeout":60}`))
		end := c.info().EndAt
		time.Sleep(time.Until(end) - time.Millisecond)
		c.wantInfo("running", end)
		time.Sleep(time.Millisecond)
		c.call("GET /sandboxes/ID", "", http.StatusNotFound)
		c.call("GET /health", "", http.StatusBadGateway)
		c.wantList("/v2/sandboxes")
	})
}

func TestADisplacedSandboxAutoPausesAtItsDeadline(t *testing.T) {
	run(t, func(t *testing.T, c *client) {
		id := c.create(`{"timeout":60,"autoPause":true}`)
		c.env.Displace(id)
		end := c.info().EndAt
		time.Sleep(time.Until(end))
		if got := c.info(); got.State != "paused" || got.EndAt.Before(end) {
			t.Errorf("at its deadline of %v, the sandbox is %s with the end %v", end, got.State, got.EndAt)
		}
		c.wantList("/sandboxes")
		c.wantList("/v2/sandboxes?state=paused", id)
		c.call("GET /files?path=/note", "", http.StatusBadGateway)
		c.call("POST /sandboxes/ID/connect", `{}`, http.StatusCreated)
	})
}
