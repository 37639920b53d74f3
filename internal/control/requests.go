package control

import (
	"context"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Request follows one client request, on whichever edge it arrives.
type Request struct {
	service *Service
	cancel  context.CancelFunc

	mu      sync.Mutex
	caller  sandbox.Caller
	subject string
}

type requestKey struct{}

// Begin returns the context in which to serve a request. It ends when the
// request's key is revoked or expires. The caller calls [Request.End].
func (s *Service) Begin(ctx context.Context) (context.Context, *Request) {
	r := &Request{service: s}
	ctx, r.cancel = context.WithCancel(context.WithValue(ctx, requestKey{}, r))
	return ctx, r
}

// requestOf returns nil outside a request.
func requestOf(ctx context.Context) *Request {
	r, _ := ctx.Value(requestKey{}).(*Request)
	return r
}

// Caller is who the request has been authenticated as; zero if nobody.
func (r *Request) Caller() sandbox.Caller {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.caller
}

// End ends the request. If a key made it and it could change something, entry
// goes to the audit log, completed with who made it.
func (r *Request) End(entry sandbox.AuditEntry, couldChange bool) {
	defer r.cancel()
	r.mu.Lock()
	entry.Team, entry.KeyID, entry.Subject = r.caller.Team, r.caller.KeyID, r.subject
	r.mu.Unlock()
	if entry.KeyID == "" {
		return
	}
	r.service.requests.remove(r)
	if couldChange {
		r.service.audit.add(entry)
	}
}

// noteSubject tells the audit log what the request in ctx has made.
func noteSubject(ctx context.Context, id string) {
	if r := requestOf(ctx); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.subject = id
	}
}

// acceptCaller applies the rate limit to an authenticated caller, and records it
// as the maker of the request in ctx. It does both once for each request.
func (s *Service) acceptCaller(ctx context.Context, caller sandbox.Caller) (sandbox.Caller, error) {
	r := requestOf(ctx)
	if r != nil && r.Caller().Team != "" {
		return caller, nil
	}
	if err := s.limits.allow(ctx, caller); err != nil {
		return sandbox.Caller{}, err
	}
	if r != nil {
		r.mu.Lock()
		r.caller = caller
		r.mu.Unlock()
		if caller.KeyID != "" {
			s.requests.add(r, caller.KeyID)
		}
	}
	return caller, nil
}

// openRequests is the requests in progress that keys made.
type openRequests struct {
	mu   sync.Mutex
	keys map[*Request]string
}

func (o *openRequests) add(r *Request, keyID string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.keys == nil {
		o.keys = map[*Request]string{}
	}
	o.keys[r] = keyID
}

func (o *openRequests) remove(r *Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.keys, r)
}

// cancel cancels the requests of a key, except one, which may be nil.
func (o *openRequests) cancel(keyID string, except *Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for r, id := range o.keys {
		if id == keyID && r != except {
			r.cancel()
		}
	}
}

func (o *openRequests) keyIDs() map[string]bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	ids := map[string]bool{}
	for _, id := range o.keys {
		ids[id] = true
	}
	return ids
}

// cancelRequestsOfInvalidKeys cancels the requests whose keys have
// expired, or were revoked through another server.
func (s *Service) cancelRequestsOfInvalidKeys(ctx context.Context) error {
	for id := range s.requests.keyIDs() {
		key, err := s.catalog.Key(ctx, id)
		if sandbox.CodeOf(err) == sandbox.CodeNotFound || err == nil && expired(key) {
			s.requests.cancel(id, nil)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func expired(key sandbox.Key) bool { return !key.ExpiresAt.IsZero() && time.Now().After(key.ExpiresAt) }
