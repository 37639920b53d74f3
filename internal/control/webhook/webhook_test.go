package webhook_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/control/controltest"
	"github.com/brig-sandbox/brig/internal/control/webhook"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// fixture runs a sender, and is the transport to every receiver.
type fixture struct {
	*controltest.Env
	t *testing.T

	mu sync.Mutex
	// status is the answer of each host. One that has none never answers.
	status  map[string]int
	secrets map[string]string
	bodies  map[string][]string
}

func run(t *testing.T, test func(*fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Env: controltest.Start(t), t: t, status: map[string]int{}, secrets: map[string]string{}, bodies: map[string][]string{}}
		sender := webhook.Sender{Catalog: f.Config.Catalog, Transport: f, Key: f.WebhookKey, Payload: func(e sandbox.Event) any { return e.Type }}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { sender.Run(ctx) })
		defer running.Wait()
		defer cancel()
		test(f)
	})
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	host := r.URL.Host
	f.mu.Lock()
	f.bodies[host] = append(f.bodies[host], strings.Trim(string(body), `"`))
	status, secret := f.status[host], f.secrets[host]
	f.mu.Unlock()

	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
	if got := r.Header.Get("Webhook-Signature"); got != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
		f.t.Errorf("%s can't verify the signature %q", host, got)
	}
	if status == 0 {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	w := httptest.NewRecorder()
	w.Header().Set("Location", "https://elsewhere.test")
	w.WriteHeader(status)
	return w.Result(), nil
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) addHook(host string, status int, types ...sandbox.EventType) {
	_, secret, err := f.CreateWebhook(f.t.Context(), f.Admin, "https://"+host, types)
	f.check(err)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.secrets[host], f.status[host] = secret, status
}

func (f *fixture) createAndDelete() {
	sb, _, err := f.Create(f.t.Context(), f.Admin, control.CreateRequest{})
	f.check(err)
	f.check(f.Delete(f.t.Context(), f.Admin, sb.ID))
}

func (f *fixture) wantReceived(host string, want ...string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if got := f.bodies[host]; !slices.Equal(got, want) {
		f.t.Errorf("%s received %q, want %q", host, got, want)
	}
}

func TestEachWebhookGetsItsNewEventsInOrder(t *testing.T) {
	run(t, func(f *fixture) {
		f.createAndDelete()
		f.addHook("silent.test", 0)
		f.addHook("all.test", http.StatusOK)
		f.addHook("some.test", http.StatusNoContent, sandbox.EventDeleted)
		f.createAndDelete()
		time.Sleep(2 * time.Second)
		f.wantReceived("silent.test", "created")
		f.wantReceived("all.test", "created", "deleted")
		f.wantReceived("some.test", "deleted")
	})
}

func TestAFailedEventIsRetriedWithBackoffBeforeTheNext(t *testing.T) {
	run(t, func(f *fixture) {
		lastError := func() string {
			hooks, err := f.Webhooks(f.t.Context(), f.Admin)
			f.check(err)
			return hooks[0].LastError
		}
		f.addHook("moved.test", http.StatusTemporaryRedirect)
		f.createAndDelete()
		// The pauses are 1, 2, 4 and 8 seconds.
		time.Sleep(12 * time.Second)
		f.wantReceived("moved.test", slices.Repeat([]string{"created"}, 4)...)
		f.wantReceived("elsewhere.test")
		if got := lastError(); !strings.Contains(got, "307") {
			f.t.Errorf("the last error is %q", got)
		}

		f.mu.Lock()
		f.status["moved.test"], f.bodies["moved.test"] = http.StatusOK, nil
		f.mu.Unlock()
		time.Sleep(10 * time.Second)
		f.wantReceived("moved.test", "created", "deleted")
		if got := lastError(); got != "" {
			f.t.Errorf("after a success, the last error is %q", got)
		}
	})
}
