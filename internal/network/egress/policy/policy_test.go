package policy

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func single(t testing.TB, action sandbox.Action, text string) *Policy {
	t.Helper()
	r, err := ParseRule(action, text)
	if err != nil {
		t.Fatal(err)
	}
	e := sandbox.Egress{Rules: []sandbox.Rule{r}}
	if action == sandbox.Allow {
		e.Default = sandbox.Deny
	}
	p, err := Compile(e)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestHostName(t *testing.T) {
	for text, want := range map[string]string{
		"Example.COM.": "example.com", "_sip._tcp.a1": "_sip._tcp.a1", "1password.com": "1password.com", "db": "db",
		"": "", ".": "", "a..b": "", "a.com..": "", "a.com:80": "", "a b": "", "a\\.b": "", "\u212aey.com": "", strings.Repeat("a", 64): "",
		"127.0.0.1": "", "127.1": "", "2130706433": "", "0x7f000001": "", "0177.0.0.0X1": "", "::1": "",
	} {
		if got, ok := HostName(text); got != want || ok != (want != "") {
			t.Errorf("%q is %q, %v; want %q", text, got, ok, want)
		}
	}
}

func TestParseRule(t *testing.T) {
	type list = []string
	for text, want := range map[string]sandbox.Rule{
		"*.example.com":             {Hosts: list{"*.example.com"}},
		" @pypi:443 ":               {Hosts: list{"@pypi"}, Ports: list{"443"}},
		"10.1.0.0/16:8000-8999":     {Hosts: list{"10.1.0.0/16"}, Ports: list{"8000-8999"}},
		"10.1.0.1/v1/*":             {Hosts: list{"10.1.0.1"}, Paths: list{"/v1/*"}},
		"GET HEAD example.com/v1/*": {Hosts: list{"example.com"}, Methods: list{"GET", "HEAD"}, Paths: list{"/v1/*"}},
	} {
		want.Action = sandbox.Allow
		if got, err := ParseRule(sandbox.Allow, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q is %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"", "https://example.com", "a.com b.com", "db a.com", "a.*.com", "*example.com", "@nope", "a.com:0", "a.com:9-1", "a.com:70000",
		"10.0.0.0/33", "10.0.0.256", "010.0.0.1", "a.com/x?y", "bücher.de",
	} {
		if _, err := ParseRule(sandbox.Allow, text); sandbox.CodeOf(err) != sandbox.CodeInvalid {
			t.Errorf("%q: %v, want invalid", text, err)
		}
	}
}

func TestPathsInDoubtAreRefused(t *testing.T) {
	allow, deny := single(t, sandbox.Allow, "a.test/pub/*"), single(t, sandbox.Deny, "a.test/admin/*")
	for path, want := range map[string][2]bool{
		"/pub/a/b.c": {true, true}, "/pub/@scope/name": {true, true}, "/pub/100%": {true, true}, "/pub/a...b": {true, true},
		"/public": {false, true}, "/PUB/a": {false, true}, "/administer": {false, true},
		"/admin/x": {}, "/admin": {}, "//admin//x": {}, "/Admin/x": {}, "/admin;v=1/x": {}, `/admin\x`: {}, "/%61dmin/x": {},
		"/pub/../admin/x": {}, "/pub/..;/x": {}, `/pub/..\x`: {}, "/pub/%2e%2e/x": {}, "/pub/%zz/%2e%2e/x": {}, "/pub/\x00": {}, "": {},
	} {
		target := Target{Name: "a.test", Port: 443, Method: "GET", Path: path}
		if got := [2]bool{allow.Decide(target).Allowed, deny.Decide(target).Allowed}; got != want {
			t.Errorf("%q passes the allow and the deny rule: %v, want %v", path, got, want)
		}
	}
}

func TestHTTPRulesBindOtherProtocolsOnlyIfTheyMust(t *testing.T) {
	for rules, want := range map[string]Verdict{
		"allow GET a.test":                 {Allowed: true, HTTPOnly: true},
		"allow GET a.test,deny a.test":     {Allowed: true, HTTPOnly: true},
		"allow GET a.test,allow a.test:22": {Allowed: true},
		"deny PUT a.test,allow a.test":     {Allowed: true, HTTPOnly: true},
		"deny PUT a.test:443,allow a.test": {Allowed: true},
		"deny a.test,allow GET a.test":     {},
	} {
		e := sandbox.Egress{Default: sandbox.Deny}
		for text := range strings.SplitSeq(rules, ",") {
			action, rest, _ := strings.Cut(text, " ")
			r, _ := ParseRule(sandbox.Action(action), rest)
			e.Rules = append(e.Rules, r)
		}
		p, err := Compile(e)
		if err != nil {
			t.Fatal(err)
		}
		if got := p.Decide(Target{Name: "a.test", Port: 22}); got.Allowed != want.Allowed || got.HTTPOnly != want.HTTPOnly {
			t.Errorf("%s: %+v", rules, got)
		}
	}
}

func TestLookupsFollowTheRules(t *testing.T) {
	for _, c := range []struct {
		action sandbox.Action
		rule   string
		want   bool
	}{
		{sandbox.Allow, "GET a.test:443/x", true},
		{sandbox.Allow, "*:53", true},
		{sandbox.Allow, "*.a.test", false},
		{sandbox.Allow, "10.0.0.0/8", false},
		{sandbox.Deny, "*.test", false},
		{sandbox.Deny, "0.0.0.0/0", false},
		{sandbox.Deny, "a.test:22", true},
		{sandbox.Deny, "POST a.test", true},
	} {
		if got := single(t, c.action, c.rule).DecideLookup("a.test").Allowed; got != c.want {
			t.Errorf("%s %s: a look-up is allowed: %v", c.action, c.rule, got)
		}
	}
}

func TestEverySetCompilesToItsHosts(t *testing.T) {
	for _, name := range SetNames() {
		p := single(t, sandbox.Allow, "@"+name)
		for _, host := range Set(name) {
			if canonical, err := NamePattern(host); err != nil || canonical != host || !p.DecideLookup(strings.Replace(host, "*", "a", 1)).Allowed {
				t.Errorf("@%s does not allow %s (%v)", name, host, err)
			}
		}
	}
}

func TestASetReadsOnlyItsOwnPathOnASharedHost(t *testing.T) {
	const module = "/proxy-golang-org-prod/a.zip"
	for _, c := range []struct {
		rule, method, path string
		want               bool
	}{
		{"@go", "GET", module, true},
		{"@PACKAGES:443", "HEAD", module, true},
		{"@go", "PUT", module, false},
		{"@go", "GET", "/another-bucket/a.zip", false},
		{"@go", "GET", "/proxy-golang-org-prod/../another-bucket/a.zip", false},
		{"@go:80", "GET", module, false},
		{"HEAD @go", "GET", module, false},
		{"POST @go", "POST", module, false},
		{"@go/golang.org/*", "GET", module, false},
		{"@npm", "GET", module, false},
	} {
		target := Target{Name: "storage.googleapis.com", Port: 443, Method: c.method, Path: c.path}
		if got := single(t, sandbox.Allow, c.rule).Decide(target); got.Allowed != c.want {
			t.Errorf("under %s, %s %s gets %+v", c.rule, c.method, c.path, got)
		}
	}
	if v := single(t, sandbox.Allow, "@go").Decide(Target{Name: "storage.googleapis.com", Port: 443}); !v.Allowed || !v.Inspect || !v.HTTPOnly {
		t.Errorf("a connection gets %+v", v)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	header := func(name, value string) sandbox.Network {
		return sandbox.Network{Egress: sandbox.Egress{Inject: []sandbox.Injection{{Host: "a.test", Headers: map[string]string{name: value}}}}}
	}
	rule := func(r sandbox.Rule) sandbox.Network {
		return sandbox.Network{Egress: sandbox.Egress{Rules: []sandbox.Rule{r}}}
	}
	for want, n := range map[string]sandbox.Network{
		"default":     {Egress: sandbox.Egress{Default: "block"}},
		"action":      rule(sandbox.Rule{Hosts: []string{"*"}}),
		"no hosts":    rule(sandbox.Rule{Action: sandbox.Deny}),
		"passthrough": rule(sandbox.Rule{Action: sandbox.Allow, Hosts: []string{"*"}, Methods: []string{"GET"}, Passthrough: true}),
		"more than":   rule(sandbox.Rule{Action: sandbox.Deny, Hosts: make([]string, maxEntries+1)}),
		"Host can't":  header("host", "b.test"),
		"line break":  header("A", "private\r\nB: c"),
		"placeholder": header("A", "private ${e2b.identity.tokens.aws}"),
		"host name":   {Egress: sandbox.Egress{Inject: []sandbox.Injection{{Host: "*"}}}},
		"twice":       {Egress: sandbox.Egress{Inject: []sandbox.Injection{{Host: "a.test"}, {Host: "A.test"}}}},
		"HOST:PORT":   {Egress: sandbox.Egress{Proxy: &sandbox.Proxy{Address: "user:private@a.test"}}},
		"TLS port":    {TLSPorts: []int{0}},
		"request":     {RequestHost: "a b"},
	} {
		if err := Validate(n); sandbox.CodeOf(err) != sandbox.CodeInvalid || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "private") {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

// FuzzRule checks that what an allow rule lets through, the same deny rule stops.
func FuzzRule(f *testing.F) {
	f.Add("GET *.a.test:1-999/x*y/*", "b.a.test", "GET", "/xzy/../%2e")
	f.Add("10.0.0.0/8:443/a", "", "POST", "/a")
	f.Fuzz(func(t *testing.T, text, host, method, path string) {
		parsed, err := ParseRule(sandbox.Allow, text)
		if err != nil {
			return
		}
		if again, err := ParseRule(sandbox.Allow, FormatRule(parsed)); err != nil || !reflect.DeepEqual(again, parsed) {
			t.Errorf("%+v reads back as %+v, %v", parsed, again, err)
		}
		name, _ := HostName(host)
		target := Target{Name: name, Addr: netip.MustParseAddr("10.0.0.1"), Port: 443, Method: method, Path: path}
		if method != "" && single(t, sandbox.Allow, text).Decide(target).Allowed && single(t, sandbox.Deny, text).Decide(target).Allowed {
			t.Errorf("%+v passes both", target)
		}
	})
}
