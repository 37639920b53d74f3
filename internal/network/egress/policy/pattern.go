package policy

import (
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
)

const (
	maxNameLength  = 253
	maxLabelLength = 63
)

// HostName returns the one spelling of a DNS name that rules are matched with:
// lower case, with no final dot. It reports false for anything else, which
// includes every way to write an address, such as 127.1 or 0x7f000001.
func HostName(text string) (string, bool) {
	text = strings.TrimSuffix(text, ".")
	if len(text) > maxNameLength || strings.ContainsFunc(text, func(r rune) bool { return !isNameRune(r) }) {
		return "", false
	}
	name := strings.ToLower(text)
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > maxLabelLength {
			return "", false
		}
	}
	hex, isHex := strings.CutPrefix(last, "0x")
	if strings.Trim(last, "0123456789") == "" || isHex && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", false
	}
	return name, true
}

func isNameRune(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '_' || r == '.'
}

// NamePattern returns the canonical form of a name or a *.name.
func NamePattern(text string) (string, error) {
	rest, wild := strings.CutPrefix(text, "*.")
	name, ok := HostName(rest)
	if !ok {
		return "", invalid("%q is not a host name", clip(text)).
			WithHint("Write a name such as example.com or *.example.com, in ASCII, with no scheme, port or path.")
	}
	if wild {
		return "*." + name, nil
	}
	return name, nil
}

// MatchName reports whether a canonical pattern covers a canonical name. A
// wildcard covers subdomains at any depth, but not the domain itself.
func MatchName(pattern, name string) bool {
	if suffix, wild := strings.CutPrefix(pattern, "*"); wild {
		return strings.HasSuffix(name, suffix)
	}
	return pattern == name
}

// ParseRange reads an address or a CIDR range.
func ParseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if addr, notAddr := netip.ParseAddr(text); notAddr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if err != nil {
		return prefix, invalid("%q is not an address or a CIDR range", clip(text))
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), nil
}

type portRange struct{ low, high uint16 }

func parsePorts(text string) (portRange, error) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, badLow := strconv.ParseUint(first, 10, 16)
	high, badHigh := strconv.ParseUint(last, 10, 16)
	if badLow != nil || badHigh != nil || low == 0 || low > high {
		return portRange{}, invalid("%q is not a port from 1 to 65535, or a range such as 8000-8999", clip(text))
	}
	return portRange{uint16(low), uint16(high)}, nil
}

// matchGlob reports whether text fits a pattern in which * stands for any text.
func matchGlob(pattern, text string) bool {
	head, rest, wild := strings.Cut(pattern, "*")
	if !wild {
		return pattern == text
	}
	text, found := strings.CutPrefix(text, head)
	for found {
		var part string
		part, rest, wild = strings.Cut(rest, "*")
		if !wild {
			return strings.HasSuffix(text, part)
		}
		_, text, found = strings.Cut(text, part)
	}
	return false
}

// requestPath is a decoded path, with what a lenient server might take it for.
type requestPath struct {
	exact string
	// lenient is in lower case, with no parameters, backslashes or empty segments.
	lenient string
	// ambiguous paths can't be judged: servers disagree on where they lead.
	ambiguous bool
}

// maxDecodings is how many layers of percent-encoding a path may have.
const maxDecodings = 3

func readPath(decoded string) requestPath {
	p := requestPath{exact: decoded}
	for layers := 1; ; layers++ {
		again, err := url.PathUnescape(decoded)
		if err != nil {
			// A stray % is text, unless it shields escapes that a lenient server would decode.
			lower := strings.ToLower(decoded)
			p.ambiguous = strings.Contains(lower, "%2") || strings.Contains(lower, "%5c") || strings.Contains(lower, "%u")
		}
		if err != nil || again == decoded {
			break
		}
		if layers == maxDecodings {
			p.ambiguous = true
			break
		}
		decoded = again
	}
	if !strings.HasPrefix(decoded, "/") || strings.ContainsFunc(decoded, func(r rune) bool { return r < ' ' }) {
		p.ambiguous = true
	}
	var lenient strings.Builder
	for segment := range strings.FieldsFuncSeq(decoded, func(r rune) bool { return r == '/' || r == '\\' }) {
		segment, _, _ = strings.Cut(segment, ";")
		if segment != "" && strings.Trim(segment, ". ") == "" && strings.Count(segment, ".") <= 2 {
			p.ambiguous = true
		}
		lenient.WriteString("/" + strings.ToLower(segment))
	}
	p.lenient = path.Clean("/" + lenient.String())
	return p
}

// mustMatch reports whether every server would take p to match pattern.
func (p requestPath) mustMatch(pattern string) bool {
	return !p.ambiguous && matchGlob(pattern, p.exact)
}

// mayMatch reports whether some server might take p to match pattern.
func (p requestPath) mayMatch(pattern string) bool {
	lower := strings.ToLower(pattern)
	return p.ambiguous || matchGlob(pattern, p.exact) || matchGlob(lower, p.lenient) || matchGlob(lower, p.lenient+"/")
}
