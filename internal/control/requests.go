package control

import (
	"context"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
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
// request's key is revoked or expires, or its token is rotated. The caller calls [Request.End].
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
	r.service.requests.remove(r)
	if entry.KeyID != "" && couldChange {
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

// acceptCaller applies the rate limit and the memory budget to an authenticated caller, and
// records it as the maker of the request in ctx. It does all that once for each request.
func (s *Service) acceptCaller(ctx context.Context, caller sandbox.Caller) (sandbox.Caller, error) {
	r := requestOf(ctx)
	if r != nil && r.Caller().Team != "" {
		return caller, nil
	}
	if err := s.limits.allow(ctx, caller); err != nil {
		return sandbox.Caller{}, err
	}
	if err := budget.Admit(ctx, caller.Team, caller.SandboxID); err != nil {
		return sandbox.Caller{}, err
	}
	if r != nil {
		r.mu.Lock()
		r.caller = caller
		r.mu.Unlock()
		s.requests.add(r, caller)
	}
	return caller, nil
}

// openRequests is the requests in progress that keys and tokens made.
type openRequests struct {
	mu      sync.Mutex
	callers map[*Request]sandbox.Caller
}

func (o *openRequests) add(r *Request, caller sandbox.Caller) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.callers == nil {
		o.callers = map[*Request]sandbox.Caller{}
	}
	o.callers[r] = caller
}

func (o *openRequests) remove(r *Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.callers, r)
}

// cancel cancels the requests of a key, except one, which may be nil.
func (o *openRequests) cancel(keyID string, except *Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for r, caller := range o.callers {
		if caller.KeyID == keyID && r != except {
			r.cancel()
		}
	}
}

// cancelRotated cancels the requests of tokens older than the versions given, by sandbox.
func (o *openRequests) cancelRotated(versions map[string]int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for r, caller := range o.callers {
		if caller.TokenVersion < versions[caller.SandboxID] {
			r.cancel()
		}
	}
}

// credentials returns the ids of the keys that have requests open, and whether any token has.
func (o *openRequests) credentials() (keyIDs map[string]bool, tokens bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	keyIDs = map[string]bool{}
	for _, caller := range o.callers {
		keyIDs[caller.KeyID] = true
	}
	tokens = keyIDs[""]
	delete(keyIDs, "")
	return keyIDs, tokens
}

// cancelInvalidRequests cancels the requests whose keys have expired, or whose
// keys were revoked or tokens rotated through another server.
func (s *Service) cancelInvalidRequests(ctx context.Context) error {
	keyIDs, tokens := s.requests.credentials()
	for id := range keyIDs {
		key, err := s.catalog.Key(ctx, id)
		if sandbox.CodeOf(err) == sandbox.CodeNotFound || err == nil && expired(key) {
			s.requests.cancel(id, nil)
		} else if err != nil {
			return err
		}
	}
	if !tokens {
		return nil
	}
	versions, err := s.catalog.RotatedTokens(ctx)
	s.requests.cancelRotated(versions)
	return err
}

func expired(key sandbox.Key) bool { return !key.ExpiresAt.IsZero() && time.Now().After(key.ExpiresAt) }
