package server

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/control/controltest"
	"github.com/brig-sandbox/brig/internal/edge/e2b"
	"github.com/brig-sandbox/brig/internal/edge/mcp"
	"github.com/brig-sandbox/brig/internal/edge/native"
)

func TestEveryEdgeSaysThatATeamHasNoMemoryLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env, memory := controltest.Start(t), budget.NewMemory(1<<20)
		nativeAPI, e2bAPI := native.New(env.Service), e2b.New(env.Service, e2b.Options{})
		var made struct{ SandboxID, EnvdAccessToken string }
		post := func(edge http.Handler, path, body string) *httptest.ResponseRecorder {
			web := &http.Server{Handler: edge}
			memory.Govern(web)
			r := httptest.NewRequestWithContext(web.ConnContext(t.Context(), nil), http.MethodPost, path, strings.NewReader(body))
			r.Header.Set("Content-Type", "application/json")
			r.Header.Set("X-API-Key", env.Config.AdminKey)
			if strings.HasPrefix(path, "/process.") {
				r.Header.Set("E2b-Sandbox-Id", made.SandboxID)
				r.Header.Set("X-Access-Token", made.EnvdAccessToken)
			}
			w := httptest.NewRecorder()
			web.Handler.ServeHTTP(w, r)
			return w
		}
		if err := json.Unmarshal(post(e2bAPI, "/v2/sandboxes", `{"templateID":"base"}`).Body.Bytes(), &made); err != nil {
			t.Fatal(err)
		}

		hog, release := memory.Open(context.Background(), env.Admin.Team, "")
		defer release()
		if err := budget.Await(hog, 1<<30); err != nil {
			t.Fatal(err)
		}
		for path, edge := range map[string]http.Handler{
			"/api/v1/sandboxes": nativeAPI, mcp.Path: native.Guard(env.Service, mcp.New(nativeAPI)),
			"/v2/sandboxes": e2bAPI, "/process.Process/List": e2bAPI,
		} {
			w := post(edge, path, "{"+strings.Repeat(" ", 1<<20)+"}")
			if w.Code != http.StatusTooManyRequests || !strings.Contains(w.Body.String(), "memory") {
				t.Errorf("%s: %d %s", path, w.Code, w.Body)
			}
		}
	})
}
