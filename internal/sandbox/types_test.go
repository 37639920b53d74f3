package sandbox

import (
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"
)

func TestErrorsKeepTheirCodeAndStatus(t *testing.T) {
	for _, c := range []struct {
		err         error
		status      int
		serverFault bool
	}{
		{Errorf(CodeInvalid, "bad"), 400, false},
		{Errorf(CodeUnauthenticated, "who"), 401, false},
		{Errorf(CodeForbidden, "no"), 403, false},
		{NotFound("box"), 404, false},
		{VolumeNotFound("data"), 404, false},
		{Errorf(CodeSandboxPaused, "asleep"), 409, false},
		{Gone("box", Ending{Cause: CauseGuestHung, Detail: "silent"}), 410, false},
		{Errorf(CodeTooLarge, "large"), 413, false},
		{Errorf(CodeQuotaExceeded, "many"), 429, false},
		{errors.New("the operator's"), 500, true},
		{Errorf(CodePortClosed, "closed"), 502, false},
		{Errorf(CodeNoCapacity, "full"), 503, false},
		{ErrNotHere, 503, true},
		{Errorf(CodeTimeout, "late"), 504, false},
		{Errorf(CodeDiskFull, "full"), 507, false},
	} {
		wrapped := fmt.Errorf("step: %w", c.err)
		if got := CodeOf(wrapped).HTTPStatus(); got != c.status || IsServerFault(wrapped) != c.serverFault {
			t.Errorf("%v has the status %d, and is the server's fault: %v", c.err, got, IsServerFault(wrapped))
		}
	}
}

func TestAnUpdateChangesOnlyWhatItNames(t *testing.T) {
	s := Sandbox{Deadline: in(time.Hour), Labels: map[string]string{"old": "x"}, Network: Network{PublicPorts: true}}
	Update{Lifecycle: &Lifecycle{AutoWake: true}, Labels: map[string]string{}}.Apply(&s, now)
	if s.Deadline != in(time.Hour) || !s.Network.PublicPorts || !s.Lifecycle.AutoWake || len(s.Labels) > 0 {
		t.Errorf("after the first: %+v", s)
	}
	Update{Timeout: new(time.Duration), Network: new(Network)}.Apply(&s, now)
	if !s.Deadline.IsZero() || s.Network.PublicPorts || !s.Lifecycle.AutoWake {
		t.Errorf("after the second: %+v", s)
	}
}

func TestConsumptionCountsWhatEachStateHolds(t *testing.T) {
	var c Consumption
	size := Resources{CPUs: 2}.Or(Resources{CPUs: 1, MemoryMiB: 512})
	for _, state := range []State{Running, Frozen, Suspended, Ended} {
		c.Add(Sandbox{State: state, StateSince: now, Resources: size}, in(10*time.Second))
	}
	if want := (Consumption{RunningSeconds: 10, CPUSeconds: 20, MemoryGiBSeconds: 10}); c != want {
		t.Errorf("got %+v, want %+v", c, want)
	}
}

func TestOnlyAKeyHasScopes(t *testing.T) {
	limited := Caller{KeyID: "key", Scopes: []Scope{ScopeVolumes}}
	if !limited.Has(ScopeVolumes) || limited.Has(ScopeTeam) || !(Caller{KeyID: "key"}).Has(ScopeTeam) || (Caller{SandboxID: "box"}).Has(ScopeSandboxes) {
		t.Error("a caller has the wrong scopes")
	}
}

func TestIDsFitADNSLabel(t *testing.T) {
	if first, second := NewID("i"), NewID("i"); first == second || !regexp.MustCompile(`^i[a-z2-7]{20}$`).MatchString(first) {
		t.Errorf("the ids are %s and %s", first, second)
	}
}
