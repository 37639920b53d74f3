package cli

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/network/egress/policy"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// networkFlags adds the flags that describe a sandbox's network.
func networkFlags(cmd *cobra.Command, n *v1.Network) {
	egressFlags(cmd, &n.Egress)
	flags := cmd.Flags()
	flags.BoolVar(&n.Ingress.Public, "public", false, "let anyone who knows a port's address reach it")
	flags.StringVar(&n.Ingress.RequestHost, "request-host", "", "replace the Host of inbound requests; ${PORT} stands for the port")
	flags.IntSliceVar(&n.Ingress.TLSPorts, "tls-port", nil, "the ports on which the sandbox serves HTTPS")
}

// egressFlags adds the flags of an egress policy.
func egressFlags(cmd *cobra.Command, e *v1.Egress) {
	flags := cmd.Flags()
	flags.Var(ruleFlag(e, v1.Allow, false), "allow", "allow only such traffic: [METHOD] HOST[:PORT][/PATH], where HOST is a name, *.name, CIDR or @set")
	flags.Var(ruleFlag(e, v1.Deny, false), "deny", "deny such traffic, even if it is allowed; '*' denies all that is not")
	flags.Var(ruleFlag(e, v1.Allow, true), "passthrough", "like --allow, but leave TLS alone and check only the SNI")
	flags.StringVar(&e.Default, "egress-default", "", "allow or deny what no rule matches (default deny if anything is allowed, else allow)")
	completeFlag(cmd, "egress-default", v1.Allow, v1.Deny)

	flags.Var(injectFlag(e, "HOST=SECRET", func(i *v1.Injection, secret string) bool {
		put(&i.Headers, "Authorization", "Bearer "+secretReference(secret))
		return true
	}), "inject-bearer", "send a secret to a host as a bearer token")
	flags.Var(injectFlag(e, "HOST=USER:SECRET", func(i *v1.Injection, text string) bool {
		user, secret, ok := strings.Cut(text, ":")
		i.BasicAuth = &v1.Credentials{Username: user, Password: secretReference(secret)}
		return ok
	}), "inject-basic", "send a secret to a host as a password, as git needs")
	flags.Var(injectFlag(e, "HOST=HEADER:VALUE", func(i *v1.Injection, text string) bool {
		name, value, ok := strings.Cut(text, ":")
		put(&i.Headers, name, strings.TrimSpace(value))
		return ok
	}), "inject-header", "set a header on requests to a host; ${secrets.NAME} in the value stands for a secret")
}

func secretReference(name string) string { return "${secrets." + name + "}" }

// ruleFlag takes rules in the short form, with commas between them.
func ruleFlag(e *v1.Egress, action string, passthrough bool) setter {
	return setter{"RULE", func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			r, err := policy.ParseRule(sandbox.Action(action), text)
			if problem, ok := errors.AsType[*sandbox.Error](err); ok {
				return errors.New(strings.TrimSpace(problem.Message + ". " + problem.Hint))
			}
			// To deny everything is to set the default: --allow still makes its exceptions.
			if all := policy.FormatRule(r); action == v1.Deny && (all == "*" || all == "0.0.0.0/0") {
				e.Default = v1.Deny
				continue
			}
			addRule(e, v1.Rule{Action: action, Hosts: r.Hosts, Ports: r.Ports, Methods: r.Methods, Paths: r.Paths, Passthrough: passthrough})
		}
		return nil
	}}
}

// addRule keeps denials first and passthroughs next, so that the order of flags does not matter.
func addRule(e *v1.Egress, r v1.Rule) {
	rank := func(r v1.Rule) int {
		if r.Action == v1.Deny {
			return 0
		} else if r.Passthrough {
			return 1
		}
		return 2
	}
	at := slices.IndexFunc(e.Rules, func(other v1.Rule) bool { return rank(other) > rank(r) })
	if at < 0 {
		at = len(e.Rules)
	}
	e.Rules = slices.Insert(e.Rules, at, r)
}

// injectFlag takes HOST=TEXT, and lets set add to that host's injection.
func injectFlag(e *v1.Egress, form string, set func(i *v1.Injection, text string) bool) setter {
	return setter{form, func(text string) error {
		host, rest, ok := strings.Cut(text, "=")
		at := slices.IndexFunc(e.Inject, func(i v1.Injection) bool { return strings.EqualFold(i.Host, host) })
		if at < 0 {
			at = len(e.Inject)
			e.Inject = append(e.Inject, v1.Injection{Host: host})
		}
		if !ok || !set(&e.Inject[at], rest) {
			return errors.New("write it as " + form)
		}
		return nil
	}}
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, errors.New(strconv.Quote(text) + " is not a port")
	}
	return int(port), nil
}
