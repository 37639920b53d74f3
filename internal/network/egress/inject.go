package egress

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/brig-sandbox/brig/internal/network/egress/policy"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// injection is what is set on one request. The zero value sets nothing.
type injection struct {
	header http.Header
	// secrets names the secrets in header, and mask hides them in the answer.
	secrets []string
	mask    mask
}

// injectionFor reads secrets anew for each request, so a rotation applies at once.
func (g *Gateway) injectionFor(ctx context.Context, r *rules, host string) (injection, error) {
	source, found := r.own.Injection(host)
	if !found {
		return injection{}, nil
	}
	result := injection{header: http.Header{}, secrets: policy.SecretNames(source)}
	values := map[string]string{}
	for _, name := range result.secrets {
		value, err := g.Secrets.Reveal(ctx, r.team, name, host)
		if problem, ok := errors.AsType[*sandbox.Error](err); ok && !sandbox.IsServerFault(err) {
			return injection{}, &refusal{rule: "secrets", reason: problem.Message}
		}
		if err != nil {
			g.Log.Error("the egress gateway can't read a secret", "sandbox", r.sandboxID, "secret", name, "error", err)
			return injection{}, errors.New("the secret " + name + " could not be read")
		}
		// Servers drop the space around a header's value, and would echo what is left.
		values[name] = strings.TrimSpace(value)
		result.mask = result.mask.with(values[name])
	}
	for name, text := range source.Headers {
		value := policy.Expand(text, values)
		if !httpguts.ValidHeaderFieldValue(value) {
			return injection{}, &refusal{rule: "secrets", reason: "the secret for " + name + " holds a character that a header can't"}
		}
		result.header.Set(name, value)
	}
	if login := source.BasicAuth; login != nil {
		expanded := sandbox.Credentials{Username: policy.Expand(login.Username, values), Password: policy.Expand(login.Password, values)}
		token := basicToken(expanded)
		result.header.Set("Authorization", "Basic "+token)
		if expanded != *login {
			result.mask = result.mask.with(token)
		}
	}
	return result, nil
}

func (i injection) apply(r *http.Request) {
	for name, values := range i.header {
		r.Header[name] = values
	}
	i.mask.request(r)
}
