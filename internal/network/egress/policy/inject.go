package policy

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	maxInjections    = 256
	maxInjectedBytes = 32 << 10
)

var (
	// secretReference also takes the spelling that E2B's clients write.
	secretReference = regexp.MustCompile(`\$\{(?:e2b\.)?secrets\.([^{}]+)\}`)
	// framingHeaders say where a request goes or ends, which is the gateway's business.
	framingHeaders = []string{"Accept-Encoding", "Connection", "Content-Length", "Host", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}
)

func compileInjections(list []sandbox.Injection) (map[string]sandbox.Injection, error) {
	if len(list) > maxInjections {
		return nil, invalid("headers can be set for at most %d hosts", maxInjections)
	}
	byHost := make(map[string]sandbox.Injection, len(list))
	for _, injection := range list {
		host, err := NamePattern(injection.Host)
		if err != nil {
			return nil, prefixError(err, "injected headers")
		}
		if _, repeated := byHost[host]; repeated {
			return nil, invalid("headers are set twice for %s", host).WithHint("List all of a host's headers in one entry.")
		}
		if err := checkInjection(injection); err != nil {
			return nil, prefixError(err, "the headers for %s", host)
		}
		byHost[host] = injection
	}
	return byHost, nil
}

// checkInjection quotes no value, since one may be a credential.
func checkInjection(injection sandbox.Injection) error {
	seen := map[string]bool{"Authorization": injection.BasicAuth != nil}
	size := 0
	for name := range injection.Headers {
		key := http.CanonicalHeaderKey(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			return invalid("%q is not a header's name", clip(name))
		case slices.Contains(framingHeaders, key):
			return invalid("%s can't be set", key)
		case seen[key]:
			return invalid("%s is set twice", key)
		}
		seen[key] = true
		size += len(name)
	}
	if injection.BasicAuth != nil && strings.Contains(injection.BasicAuth.Username, ":") {
		return invalid("a user name can't hold a colon")
	}
	for _, value := range injectedValues(injection) {
		if !httpguts.ValidHeaderFieldValue(value) {
			return invalid("a value holds a line break or another control character")
		}
		rest := secretReference.ReplaceAllString(value, "")
		if strings.Contains(rest, "${e2b.") || strings.Contains(rest, "${secret") {
			return invalid("a value holds a placeholder that names no secret").
				WithHint("Write ${secrets.NAME}. Identity tokens are not supported.")
		}
		size += len(value)
	}
	if size > maxInjectedBytes {
		return invalid("they have more than %d bytes", maxInjectedBytes)
	}
	return nil
}

func injectedValues(injection sandbox.Injection) []string {
	values := slices.Collect(maps.Values(injection.Headers))
	if login := injection.BasicAuth; login != nil {
		values = append(values, login.Username, login.Password)
	}
	return values
}

// Injection returns the headers for a name: those of the name itself, or else
// those of the longest wildcard that covers it.
func (p *Policy) Injection(name string) (sandbox.Injection, bool) {
	injection, found := p.injections[name]
	for more := len(p.injections) > 0; more && !found; {
		_, name, more = strings.Cut(name, ".")
		injection, found = p.injections["*."+name]
	}
	return injection, found
}

// SecretNames returns the secrets that an injection refers to, sorted.
func SecretNames(injection sandbox.Injection) []string {
	var names []string
	for _, value := range injectedValues(injection) {
		for _, match := range secretReference.FindAllStringSubmatch(value, -1) {
			names = append(names, strings.ToLower(match[1]))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Expand replaces each reference in text with its secret, from values by name.
func Expand(text string, values map[string]string) string {
	return secretReference.ReplaceAllStringFunc(text, func(reference string) string {
		return values[strings.ToLower(secretReference.FindStringSubmatch(reference)[1])]
	})
}
