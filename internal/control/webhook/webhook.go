// Package webhook delivers events to users' URLs: in order, at least once, and
// signed as the Standard Webhooks specification says.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

const (
	pollInterval    = 500 * time.Millisecond
	deliveryTimeout = 10 * time.Second
	batchSize       = 100
	maxBackoff      = 10 * time.Minute
	// maxEventAge is the age at which an event that still fails is passed over.
	maxEventAge = 24 * time.Hour
	// maxAnswer is how much of an answer is read, to keep its connection.
	maxAnswer = 64 << 10
)

// Sender delivers the events of every team.
type Sender struct {
	Catalog *catalog.Catalog
	// Transport must refuse the addresses that users may not reach.
	Transport http.RoundTripper
	// Key returns the signing key of a webhook.
	Key func(id string) []byte
	// Payload returns the value whose JSON is an event's body.
	Payload func(sandbox.Event) any
}

// Run delivers until ctx ends. Each webhook has a goroutine of its own while it
// is behind, so a slow receiver holds up no other.
func (s Sender) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	busy := map[string]chan struct{}{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
		}
		// Finished workers are forgotten before the read, so that the read shows all that they stored.
		for id, done := range busy {
			select {
			case <-done:
				delete(busy, id)
			default:
			}
		}
		behind, err := s.Catalog.WebhooksBehind(ctx)
		logFailure(ctx, err)
		for _, hook := range behind {
			if busy[hook.ID] == nil && time.Now().After(hook.RetryAt) {
				done := make(chan struct{})
				busy[hook.ID] = done
				workers.Go(func() {
					defer close(done)
					logFailure(ctx, s.catchUp(ctx, hook))
				})
			}
		}
	}
}

func logFailure(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		slog.Error("deliver webhooks", "error", err)
	}
}

// catchUp sends events until there are none, one fails, or the webhook is deleted.
func (s Sender) catchUp(ctx context.Context, hook sandbox.Webhook) error {
	for {
		events, err := s.Catalog.Events(ctx, sandbox.EventQuery{Team: hook.Team, After: hook.Delivered, Limit: batchSize})
		if err != nil || len(events) == 0 {
			return err
		}
		sendErr := s.sendBatch(ctx, &hook, events)
		if sendErr != nil {
			hook.RetryAt = time.Now().Add(min(time.Second<<min(hook.Failures, 16), maxBackoff))
			hook.Failures++
			hook.LastError = fmt.Sprintf("%.300s", sendErr)
		}
		exists, err := s.Catalog.UpdateWebhook(ctx, hook)
		if err != nil || !exists || sendErr != nil {
			return err
		}
	}
}

// sendBatch sends the events that hook wants, up to the first failure, and records its progress in hook.
func (s Sender) sendBatch(ctx context.Context, hook *sandbox.Webhook, events []sandbox.Event) error {
	for _, event := range events {
		if len(hook.Types) == 0 || slices.Contains(hook.Types, event.Type) {
			if err := s.send(ctx, *hook, event); err != nil {
				if time.Since(event.At) > maxEventAge {
					hook.Delivered = event.Seq
				}
				return err
			}
			hook.Failures, hook.LastError = 0, ""
		}
		hook.Delivered = event.Seq
	}
	return nil
}

func (s Sender) send(ctx context.Context, hook sandbox.Webhook, event sandbox.Event) error {
	body, err := json.Marshal(s.Payload(event))
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, hook.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	id := "evt_" + strconv.FormatInt(event.Seq, 10)
	at := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, s.Key(hook.ID))
	fmt.Fprintf(mac, "%s.%s.%s", id, at, body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", at)
	request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))

	client := http.Client{
		Transport: s.Transport, Timeout: deliveryTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswer)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered %d", response.StatusCode)
	}
	return nil
}
