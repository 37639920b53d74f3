package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// rule is a [sandbox.Rule] made ready for matching.
type rule struct {
	label string
	allow bool
	// anyHost is set by "*" and by 0.0.0.0/0.
	anyHost     bool
	names       []string
	ranges      []netip.Prefix
	ports       []portRange
	methods     []string
	paths       []string
	passthrough bool
	// downloads are those of the sets among its hosts.
	downloads []string
}

func compileRule(number int, source sandbox.Rule) (rule, error) {
	r := rule{allow: source.Action == sandbox.Allow, passthrough: source.Passthrough}
	if !r.allow && source.Action != sandbox.Deny {
		return r, invalid("the action is %q, not allow or deny", clip(string(source.Action)))
	}
	if len(source.Name) > maxRuleName || !httpguts.ValidHeaderFieldValue(source.Name) {
		return r, invalid("a rule's name is one line of at most %d bytes", maxRuleName)
	}
	if len(source.Hosts) == 0 {
		return r, invalid("it has no hosts").WithHint(`Use "*" to match every host.`)
	}
	for _, host := range source.Hosts {
		if err := r.addHost(strings.TrimSpace(host)); err != nil {
			return r, err
		}
	}
	for _, text := range source.Ports {
		ports, err := parsePorts(text)
		if err != nil {
			return r, err
		}
		r.ports = append(r.ports, ports)
	}
	for _, method := range source.Methods {
		if !httpguts.ValidHeaderFieldName(method) || len(method) > maxRuleName || method == "*" {
			return r, invalid("%q is not an HTTP method", clip(method)).WithHint("List no methods to match them all.")
		}
		r.methods = append(r.methods, strings.ToUpper(method))
	}
	for _, pattern := range source.Paths {
		if !strings.HasPrefix(pattern, "/") || len(pattern) > maxPathPattern ||
			strings.ContainsFunc(pattern, func(r rune) bool { return r < ' ' || r == '?' || r == '%' }) {
			return r, invalid("%q is not a path pattern", clip(pattern)).
				WithHint("It starts with /, has no query or percent-encoding, and has at most %d bytes. * stands for any text.", maxPathPattern)
		}
	}
	r.paths = source.Paths
	if r.passthrough && (!r.allow || r.needsHTTP()) {
		return r, invalid("only an allow rule with no methods or paths can be passthrough")
	}
	r.label = fmt.Sprintf("rule %d (%s %s)", number, source.Action, clip(FormatRule(source)))
	if source.Name != "" {
		r.label = fmt.Sprintf("rule %d (%s)", number, source.Name)
	}
	return r, nil
}

func (r *rule) addHost(host string) error {
	if set, isSet := strings.CutPrefix(host, "@"); isSet {
		hosts := Set(strings.ToLower(set))
		if hosts == nil {
			return invalid("there is no set %q", clip(host)).WithHint("The sets are @%s.", strings.Join(SetNames(), ", @"))
		}
		r.names = append(r.names, hosts...)
		r.downloads = append(r.downloads, SetDownloads(strings.ToLower(set))...)
		return nil
	}
	prefix, notRange := ParseRange(host)
	switch {
	case host == "*" || notRange == nil && prefix.Bits() == 0 && prefix.Addr().Is4():
		r.anyHost = true
	case notRange == nil:
		r.ranges = append(r.ranges, prefix)
	case strings.Trim(host, "0123456789./") == "":
		return notRange
	default:
		pattern, err := NamePattern(host)
		if err != nil {
			return err
		}
		r.names = append(r.names, pattern)
	}
	return nil
}

// downloadRules returns the rules that let r's downloads be read. A rule with paths
// of its own has none, nor has one that leaves TLS alone and so can't see a path.
func (r *rule) downloadRules() []rule {
	methods := slices.DeleteFunc([]string{"GET", "HEAD"}, func(method string) bool {
		return len(r.methods) > 0 && !slices.Contains(r.methods, method)
	})
	if !r.allow || r.passthrough || len(r.paths) > 0 || len(methods) == 0 {
		return nil
	}
	var rules []rule
	for _, download := range slices.Compact(slices.Sorted(slices.Values(r.downloads))) {
		host, path, _ := strings.Cut(download, "/")
		rules = append(rules, rule{label: r.label, allow: true, names: []string{host}, ports: r.ports, methods: methods, paths: []string{"/" + path}})
	}
	return rules
}

func (r *rule) needsHTTP() bool { return len(r.methods) > 0 || len(r.paths) > 0 }

func (r *rule) coversName(name string) bool {
	return slices.ContainsFunc(r.names, func(pattern string) bool { return MatchName(pattern, name) })
}

func (r *rule) coversAddr(addr netip.Addr) bool {
	return slices.ContainsFunc(r.ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (r *rule) coversPort(port uint16) bool {
	return len(r.ports) == 0 || slices.ContainsFunc(r.ports, func(p portRange) bool { return p.low <= port && port <= p.high })
}

// coversRequest errs toward refusal: a request in doubt matches a deny rule and no allow rule.
func (r *rule) coversRequest(method string, path requestPath) bool {
	matches := path.mustMatch
	if !r.allow {
		method, matches = strings.ToUpper(method), path.mayMatch
	}
	return (len(r.methods) == 0 || slices.Contains(r.methods, method)) &&
		(len(r.paths) == 0 || slices.ContainsFunc(r.paths, matches))
}

var shortRule = regexp.MustCompile(`^((?:[A-Za-z-]+ +)*)([0-9.]+/[0-9]+|[^ :/]+)(?::([0-9-]+))?(/.*)?$`)

// ParseRule reads the short form of a rule, as flags take it:
// [METHOD ...] HOST[:PORTS][/PATH], such as "GET api.example.com/v1/*".
func ParseRule(action sandbox.Action, text string) (sandbox.Rule, error) {
	parts := shortRule.FindStringSubmatch(strings.TrimSpace(text))
	// "a.example b.example" must not pass, nor "localhost b.example" as a method and a host.
	if parts == nil || parts[1] != strings.ToUpper(parts[1]) {
		return sandbox.Rule{}, invalid("%q is not a rule", clip(text)).
			WithHint("Write [METHOD] HOST[:PORT][/PATH] with no scheme, such as example.com, 10.1.0.0/16:5432 or 'GET api.example.com/v1/*'.")
	}
	parsed := sandbox.Rule{Action: action, Hosts: []string{parts[2]}}
	if parts[1] != "" {
		parsed.Methods = strings.Fields(parts[1])
	}
	if parts[3] != "" {
		parsed.Ports = []string{parts[3]}
	}
	if parts[4] != "" {
		parsed.Paths = []string{parts[4]}
	}
	_, err := compileRule(1, parsed)
	return parsed, err
}

// FormatRule writes what a rule matches in the short form, with commas in its lists.
func FormatRule(r sandbox.Rule) string {
	text := strings.Join(append(slices.Clone(r.Methods), strings.Join(r.Hosts, ",")), " ")
	if len(r.Ports) > 0 {
		text += ":" + strings.Join(r.Ports, ",")
	}
	return text + strings.Join(r.Paths, ",")
}
