package control_test

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/control/controltest"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// fixture is a service with two teams. us and them hold keys with every scope.
type fixture struct {
	*controltest.Env
	t        *testing.T
	ctx      context.Context
	us, them sandbox.Caller
}

// run calls test with a new service, in simulated time.
func run(t *testing.T, test func(*testing.T, *fixture), options ...func(*control.Config)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		defer func() {
			if failure := recover(); failure != nil {
				t.Errorf("%v\n%s", failure, debug.Stack())
			}
		}()
		f := &fixture{Env: controltest.Start(t, options...), t: t, ctx: t.Context()}
		f.us, f.them = f.newTeam("us"), f.newTeam("them")
		test(t, f)
	})
}

func (f *fixture) newTeam(name string) sandbox.Caller {
	must(f.CreateTeam(f.ctx, f.Admin, name, sandbox.Quota{}))
	caller, _ := f.newKey(f.Admin, sandbox.Key{Team: name})
	return caller
}

func (f *fixture) newKey(maker sandbox.Caller, key sandbox.Key) (holder sandbox.Caller, secret string) {
	_, secret, err := f.CreateKey(f.ctx, maker, key)
	check(err)
	return must(f.Authenticate(f.ctx, secret)), secret
}

// scoped returns the holder of a new key of our team.
func (f *fixture) scoped(scopes ...sandbox.Scope) sandbox.Caller {
	caller, _ := f.newKey(f.us, sandbox.Key{Scopes: scopes})
	return caller
}

// create makes a sandbox of our team.
func (f *fixture) create(req control.CreateRequest) sandbox.Sandbox {
	sb, _, err := f.Create(f.ctx, f.us, req)
	check(err)
	return sb
}

func (f *fixture) createError(req control.CreateRequest) error {
	return errorOf(f.Create(f.ctx, f.us, req))
}

func (f *fixture) pause(id string, pause sandbox.Pause) {
	check(errorOf(f.Pause(f.ctx, f.us, id, pause)))
}

func (f *fixture) setQuota(quota sandbox.Quota) { must(f.SetQuota(f.ctx, f.Admin, "us", quota)) }

func (f *fixture) write(id, path, content string) {
	guest := must(f.Agent(f.ctx, f.us, id))
	must(guest.Files("").Write(f.ctx, path, strings.NewReader(content), agent.WriteOptions{}))
}

func (f *fixture) hasFile(id, path string) bool {
	_, err := must(f.Agent(f.ctx, f.us, id)).Files("").Stat(f.ctx, path)
	if sandbox.CodeOf(err) == sandbox.CodeFileNotFound {
		return false
	}
	check(err)
	return true
}

// maintain runs the periodic jobs until the test ends.
func (f *fixture) maintain() {
	stop := f.StartMaintenance(f.ctx)
	f.t.Cleanup(func() { check(stop()) })
}

func idsOf(sandboxes []sandbox.Sandbox) (ids []string) {
	for _, sb := range sandboxes {
		ids = append(ids, sb.ID)
	}
	return ids
}

// check panics, since must has no t among its arguments. run turns that into a failure.
func check(err error) {
	if err != nil {
		panic(fmt.Sprintf("unexpected error: %v", err))
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// errorOf returns the error that a call returned last.
func errorOf(results ...any) error {
	err, _ := results[len(results)-1].(error)
	return err
}

func wantCode(t *testing.T, err error, code sandbox.Code) {
	t.Helper()
	if err == nil || sandbox.CodeOf(err) != code {
		t.Errorf("got the error %v, want %s", err, code)
	}
}

// wantInvalid also demands that the error names its cause.
func wantInvalid(t *testing.T, err error, cause string) {
	t.Helper()
	if sandbox.CodeOf(err) != sandbox.CodeInvalid || !strings.Contains(err.Error(), cause) {
		t.Errorf("got the error %v, want %s about %q", err, sandbox.CodeInvalid, cause)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
