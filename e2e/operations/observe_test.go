//go:build e2e

package operations

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestEventsReachStreamsAndWebhooksAcrossARestart(t *testing.T) {
	s, ctx := harness.Start(t, "--pool-size", "0", "--server-allow-private", "127.0.0.1/32"), t.Context()
	c := s.Client()
	var (
		mu       sync.Mutex
		key      []byte
		refused  int
		received []string
	)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		body := must(io.ReadAll(r.Body))
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(r.Header.Get("webhook-id") + "." + r.Header.Get("webhook-timestamp") + "." + string(body)))
		var event v1.Event
		if err := json.Unmarshal(body, &event); err != nil || r.Header.Get("webhook-signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			t.Errorf("a delivery is not a signed event: %s, %v", body, r.Header)
		}
		if refused++; refused == 1 {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			received = append(received, event.Type)
		}
	}))
	defer receiver.Close()
	hook := must(c.CreateWebhook(ctx, v1.CreateWebhookRequest{URL: receiver.URL, Types: []string{"created", "deleted"}}))
	mu.Lock()
	key = must(base64.StdEncoding.DecodeString(strings.TrimPrefix(hook.Secret, "whsec_")))
	mu.Unlock()
	// Only 127.0.0.1 is open.
	closed := must(c.CreateWebhook(ctx, v1.CreateWebhookRequest{URL: strings.Replace(receiver.URL, "127.0.0.1", "127.0.0.2", 1)}))

	sb := must(c.CreateSandbox(ctx, v1.CreateSandboxRequest{}))
	var streamed []string
	for event, err := range c.FollowEvents(ctx, 0) {
		if err != nil {
			t.Fatal(err)
		}
		if streamed = append(streamed, event.Type); event.Type == "deleted" {
			break
		}
		if event.Type == "created" {
			s.Kill()
			s.Restart()
			must(c.PauseSandbox(ctx, sb.ID, v1.PauseRequest{Depth: v1.DepthFreeze}))
			must(0, c.DeleteSandbox(ctx, sb.ID))
		}
	}
	if want := []string{"created", "frozen", "deleted"}; !slices.Equal(streamed, want) {
		t.Errorf("the stream had %v, want %v", streamed, want)
	}
	harness.Eventually(t, func() error {
		mu.Lock()
		defer mu.Unlock()
		// A delivery may be repeated, but never lost or overtaken.
		if got := slices.Compact(slices.Clone(received)); !slices.Equal(got, []string{"created", "deleted"}) {
			return fmt.Errorf("the webhook got %v", got)
		}
		return nil
	})
	harness.Eventually(t, func() error {
		got := must(client.Collect(c.Webhooks(ctx)))[1]
		if got.ID != closed.ID || !strings.Contains(got.LastError, "the address is closed") || got.Secret != "" {
			return fmt.Errorf("the webhook to a closed address is %+v", got)
		}
		return nil
	})
}

func TestTracesMetricsAndLogs(t *testing.T) {
	var (
		mu     sync.Mutex
		traces = map[string][]string{}
	)
	otlp := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collector.ExportTraceServiceRequest
		must(0, proto.Unmarshal(must(io.ReadAll(r.Body)), &export))
		mu.Lock()
		defer mu.Unlock()
		for _, scope := range export.ResourceSpans[0].ScopeSpans {
			for _, span := range scope.Spans {
				id := fmt.Sprintf("%x", span.TraceId)
				traces[id] = append(traces[id], span.Name)
			}
		}
	}))
	defer otlp.Close()
	config := filepath.Join(t.TempDir(), "brig.yaml")
	must(0, os.WriteFile(config, []byte("log-level: debug\nlog-format: json\notlp-endpoint: "+otlp.URL+"\n"), 0o600))
	s, ctx := harness.Start(t, "--pool-size", "0", "--config", config), t.Context()

	const traceID, private = "0af7651916cd43dd8448eb211c80319c", "a-private-value"
	request := must(http.NewRequest(http.MethodPost, s.URL+"/api/v1/sandboxes", strings.NewReader(`{"env":{"A":"`+private+`"}}`)))
	request.Header.Set("Authorization", "Bearer "+s.Key)
	request.Header.Set("Traceparent", "00-"+traceID+"-b7ad6b7169203331-01")
	response := must(http.DefaultClient.Do(request))
	var sb v1.Sandbox
	must(0, json.NewDecoder(response.Body).Decode(&sb))
	response.Body.Close()
	must(s.Client().CreateSecret(ctx, v1.CreateSecretRequest{Name: "s", Value: private}))
	must(must(client.New(s.URL, sb.Token)).Shell(ctx, sb.ID, "echo "+private))

	for series, want := range map[string]float64{`brig_phase_seconds_count{outcome="ok",phase="create"}`: 1, "brig_node_sandboxes": 1} {
		if got := s.Metric(series); got != want {
			t.Errorf("%s is %v, want %v", series, got, want)
		}
	}
	s.Stop()
	for _, phase := range []string{"request", "create", "admit", "link", "start_machine", "await_agent", "activate", "commit"} {
		if !slices.Contains(traces[traceID], phase) {
			t.Errorf("the trace of a create lacks %s: %v", phase, traces[traceID])
		}
	}
	log := s.Log()
	if !strings.Contains(log, `"request_id":"`+response.Header.Get(v1.HeaderRequestID)+`"`) {
		t.Error("the log does not have the request's id")
	}
	for _, secret := range []string{s.Key, sb.Token, private} {
		if strings.Contains(log, secret) {
			t.Errorf("the log has %s", secret)
		}
	}
}
