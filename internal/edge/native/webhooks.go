package native

import (
	"context"
	"net/http"
	"strconv"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) webhookRoutes() {
	stream(a, op("followEvents", "GET /events", "Follow the events of all the team's sandboxes",
		describe("The "+v1.HeaderEventsAfter+" header has the seq that the stream begins after.")), a.followEvents)
	route(a, op("createWebhook", "POST /webhooks", "Send the team's events to a URL", status(http.StatusCreated)), a.createWebhook)
	route(a, op("listWebhooks", "GET /webhooks", "List webhooks"), a.listWebhooks)
	action(a, op("deleteWebhook", "DELETE /webhooks/{webhook}", "Delete a webhook"), a.deleteWebhook)
}

// WebhookPayload returns an event as the API shows it.
func WebhookPayload(event sandbox.Event) any { return wireEvent(event) }

func (a *api) followEvents(ctx context.Context, caller sandbox.Caller, in *struct {
	After int64 `query:"after" default:"-1" minimum:"-1" doc:"The seq of the last event seen. 0 is the whole history, and -1 is now."`
}, out *lines[v1.Event]) error {
	begin := func(after int64) error {
		exchangeOf(ctx).w.Header().Set(v1.HeaderEventsAfter, strconv.FormatInt(after, 10))
		return out.Begin()
	}
	return a.svc.FollowEvents(ctx, caller, in.After, begin, func(e sandbox.Event) error { return out.Send(wireEvent(e)) })
}

func (a *api) createWebhook(ctx context.Context, caller sandbox.Caller, in *struct{ Body v1.CreateWebhookRequest }) (v1.Webhook, error) {
	hook, secret, err := a.svc.CreateWebhook(ctx, caller, in.Body.URL, retype[sandbox.EventType](in.Body.Types))
	answer := wireWebhook(hook)
	answer.Secret = secret
	return answer, err
}

func (a *api) listWebhooks(ctx context.Context, caller sandbox.Caller, _ *struct{}) (v1.Page[v1.Webhook], error) {
	hooks, err := a.svc.Webhooks(ctx, caller)
	return v1.NewPage(hooks, "", wireWebhook), err
}

func (a *api) deleteWebhook(ctx context.Context, caller sandbox.Caller, in *struct {
	Webhook string `path:"webhook" doc:"The webhook's id."`
}) error {
	return a.svc.DeleteWebhook(ctx, caller, in.Webhook)
}

func wireWebhook(hook sandbox.Webhook) v1.Webhook {
	return v1.Webhook{
		ID: hook.ID, URL: hook.URL, Types: retype[string](hook.Types), CreatedAt: hook.CreatedAt, Failures: hook.Failures, LastError: hook.LastError,
	}
}
