package control_test

import (
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/control/secrets"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (f *fixture) setEgress(id string, egress sandbox.Egress) error {
	return errorOf(f.UpdateNetwork(f.ctx, f.us, id, control.NetworkUpdate{Egress: &egress}))
}

// visit returns why a visitor with tokens is turned away from a port, or nil.
func (f *fixture) visit(id string, port int, tokens ...string) error {
	_, visit, err := f.BeginVisit(f.ctx, id, port, tokens)
	if err == nil {
		visit.End()
	}
	return err
}

func TestAnAllowListImpliesADefaultOfDeny(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		allow, deny := sandbox.Rule{Action: sandbox.Allow, Hosts: []string{"a.test"}}, sandbox.Rule{Action: sandbox.Deny, Hosts: []string{"b.test"}}
		updated := f.create(control.CreateRequest{})
		for _, c := range []struct {
			asked sandbox.Egress
			want  sandbox.Action
		}{
			{sandbox.Egress{Rules: []sandbox.Rule{deny, allow}}, sandbox.Deny},
			{sandbox.Egress{Rules: []sandbox.Rule{allow}, Default: sandbox.Allow}, sandbox.Allow},
			{sandbox.Egress{Rules: []sandbox.Rule{deny}}, ""},
		} {
			created := f.create(control.CreateRequest{Network: sandbox.Network{Egress: c.asked}})
			check(f.setEgress(updated.ID, c.asked))
			for _, id := range []string{created.ID, updated.ID} {
				inForce, _ := f.Node.Gateway.Policy(f.Node.Machine(id))
				same(t, inForce, sandbox.Egress{Default: c.want, Rules: c.asked.Rules})
			}
		}
		wantCode(t, f.setEgress(updated.ID, sandbox.Egress{Default: "maybe"}), sandbox.CodeInvalid)
	})
}

func TestHeadersNeedASecretThatMayGoToTheirHost(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		inject := func(host string) sandbox.Egress {
			return sandbox.Egress{Inject: []sandbox.Injection{{Host: host, Headers: labels{"X-Key": "${secrets.key}"}}}}
		}
		id := f.create(control.CreateRequest{}).ID
		must(f.CreateSecret(f.ctx, f.them, "key", secrets.Change{Value: new("theirs")}))
		wantInvalid(t, f.setEgress(id, inject("a.test")), "does not exist")
		must(f.CreateSecret(f.ctx, f.us, "key", secrets.Change{Value: new("ours"), Hosts: []string{"a.test"}}))
		wantCode(t, f.setEgress(id, inject("b.test")), sandbox.CodeForbidden)
		egress := inject("a.test")
		wantCode(t, errorOf(f.Create(f.ctx, f.scoped(sandbox.ScopeSandboxes), control.CreateRequest{Network: sandbox.Network{Egress: egress}})), sandbox.CodeForbidden)
		check(f.setEgress(id, egress))

		// A deleted secret must not keep the policy from becoming stricter.
		check(f.DeleteSecret(f.ctx, f.us, "key"))
		egress.Default = sandbox.Deny
		check(f.setEgress(id, egress))
		same(t, must(f.Network(f.ctx, f.us, id)).Egress, egress)
	})
}

func TestAProxysPasswordIsKeptOnlyForTheSameAccount(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		proxy := func(address, password string) *sandbox.Egress {
			return &sandbox.Egress{Proxy: &sandbox.Proxy{Address: address, Credentials: sandbox.Credentials{Username: "u", Password: password}}}
		}
		id := f.create(control.CreateRequest{Network: sandbox.Network{Egress: *proxy("a.test:1080", "secret")}}).ID
		writeBack := func(address string) string {
			update := control.NetworkUpdate{Egress: proxy(address, ""), KeepProxyPassword: true}
			return must(f.UpdateNetwork(f.ctx, f.us, id, update)).Egress.Proxy.Password
		}
		same(t, writeBack("a.test:1080"), "secret")
		same(t, writeBack("b.test:1080"), "")
	})
}

func TestWhoMayReachAPort(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		sb, other := f.create(control.CreateRequest{Timeout: time.Minute}), f.create(control.CreateRequest{})
		port := must(f.Port(f.ctx, f.us, sb.ID, 8080))
		same(t, port.URL, "https://8080-"+sb.ID+".ports.test")
		wantCode(t, f.visit(sb.ID, 8080), sandbox.CodeForbidden)
		wantCode(t, f.visit(sb.ID, 8080, "", f.Tokens(f.us, other).Port, f.Tokens(f.us, sb).Sandbox), sandbox.CodeForbidden)
		wantCode(t, errorOf(f.AuthenticateVisitor(f.ctx, sb.ID, nil)), sandbox.CodeForbidden)
		check(f.visit(sb.ID, 8080, "stale", port.Token))

		ingress := control.Ingress{PublicPorts: true, TLSPorts: []int{8443}, RequestHost: "app.test"}
		must(f.UpdateNetwork(f.ctx, f.us, sb.ID, control.NetworkUpdate{Ingress: &ingress}))
		same(t, must(f.Port(f.ctx, f.us, sb.ID, 8080)).Token, "")
		_, visit, err := f.BeginVisit(f.ctx, sb.ID, 8443, nil)
		check(err)
		same(t, []any{visit.TLS, visit.RequestHost}, []any{true, "app.test"})
		visitor, _, err := f.AuthenticateVisitor(f.ctx, sb.ID, nil)
		check(err)
		same(t, visitor, sandbox.Caller{Team: "us", SandboxID: sb.ID})

		for number, code := range map[int]sandbox.Code{
			0: sandbox.CodeInvalid, 65536: sandbox.CodeInvalid,
			wire.Port: sandbox.CodeForbidden, 49983: sandbox.CodeForbidden, 49999: sandbox.CodeForbidden,
		} {
			wantCode(t, f.visit(sb.ID, number, port.Token), code)
			wantCode(t, errorOf(f.Port(f.ctx, f.us, sb.ID, number)), code)
			wantCode(t, errorOf(f.DialPort(f.ctx, f.us, sb.ID, number)), code)
			wantCode(t, f.createError(control.CreateRequest{Network: sandbox.Network{TLSPorts: []int{number}}}), sandbox.CodeInvalid)
		}
		wantCode(t, errorOf(f.DialPort(f.ctx, f.them, sb.ID, 8080)), sandbox.CodeSandboxNotFound)

		time.Sleep(2 * time.Minute)
		wantCode(t, f.visit(sb.ID, 8080, port.Token), sandbox.CodeSandboxNotFound)
	})
}

func TestAnOperatorCanKeepEveryPortPrivate(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		public := control.CreateRequest{Network: sandbox.Network{PublicPorts: true}}
		sb := f.create(public)
		config := f.Config
		config.Network.PrivatePorts = true
		f.Service = must(control.New(f.ctx, config))
		wantCode(t, f.createError(public), sandbox.CodeForbidden)
		wantCode(t, f.visit(sb.ID, 80), sandbox.CodeForbidden)
		check(f.visit(sb.ID, 80, f.Tokens(f.us, sb).Port))
		check(f.setEgress(sb.ID, sandbox.Egress{Default: sandbox.Deny}))
	})
}

func TestVisitsAreBoundedForEachSandbox(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		public := control.CreateRequest{Network: sandbox.Network{PublicPorts: true}}
		busy, other := f.create(public), f.create(public)
		var last *control.Visit
		for range 1024 {
			_, visit, err := f.BeginVisit(f.ctx, busy.ID, 80, nil)
			check(err)
			last = visit
		}
		wantCode(t, f.visit(busy.ID, 80), sandbox.CodeRateLimited)
		check(f.visit(other.ID, 80))
		last.End()
		check(f.visit(busy.ID, 80))
	})
}
