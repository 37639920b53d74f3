package egress

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	queryTimeout = 2 * time.Second
	queryRounds  = 2
	// maxDatagram is the EDNS size that avoids fragments on nearly every path.
	maxDatagram    = 1232
	maxAliasChain  = 16
	maxRecords     = 64
	maxCachedNames = 16384
	minTTL         = time.Second
	maxTTL         = time.Minute
)

var (
	errNoSuchName = errors.New("the name does not exist")
	errNoAddress  = errors.New("the name has no IPv4 address")
	errNoAnswer   = errors.New("the upstream resolver gave no answer")
)

// resolver looks names up for sandboxes. It writes each query itself, adds no
// search domain, and believes only the records that answer its question.
type resolver struct {
	// servers is empty if the host's are used.
	servers []netip.AddrPort
	permit  func() error

	mu sync.Mutex
	// cache is guarded by mu.
	cache map[string]cachedAddrs
}

type cachedAddrs struct {
	addrs   []netip.Addr
	expires time.Time
}

// addresses returns a name's IPv4 addresses: at least one, in a slice of the caller's own.
func (r *resolver) addresses(ctx context.Context, name string) ([]netip.Addr, error) {
	r.mu.Lock()
	cached := r.cache[name]
	r.mu.Unlock()
	if time.Now().Before(cached.expires) {
		return slices.Clone(cached.addrs), nil
	}

	records, err := r.query(ctx, name, dns.TypeA)
	if err != nil {
		return nil, err
	}
	var addrs []netip.Addr
	ttl := maxTTL
	for _, record := range records {
		if a, ok := record.(*dns.A); ok {
			if addr, ok := netip.AddrFromSlice(a.A.To4()); ok {
				addrs = append(addrs, addr)
				ttl = min(ttl, time.Duration(a.Hdr.Ttl)*time.Second)
			}
		}
	}
	if len(addrs) == 0 {
		return nil, errNoAddress
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	putBounded(r.cache, name, cachedAddrs{addrs, time.Now().Add(max(ttl, minTTL))}, maxCachedNames)
	return slices.Clone(addrs), nil
}

// query returns the records of one type that a name, or the end of its chain of aliases, has.
func (r *resolver) query(ctx context.Context, name string, recordType uint16) ([]dns.RR, error) {
	servers := r.upstreams()
	for attempt := 0; attempt < queryRounds*len(servers) && ctx.Err() == nil && r.permit() == nil; attempt++ {
		question := new(dns.Msg).SetQuestion(name+".", recordType).SetEdns0(maxDatagram, false)
		server := servers[attempt%len(servers)].String()
		reply, _, err := (&dns.Client{Timeout: queryTimeout}).ExchangeContext(ctx, question, server)
		if reply != nil && reply.Truncated {
			reply, _, err = (&dns.Client{Net: "tcp", Timeout: queryTimeout}).ExchangeContext(ctx, question, server)
		}
		switch {
		case err != nil:
		case reply.Rcode == dns.RcodeNameError:
			return nil, errNoSuchName
		case reply.Rcode == dns.RcodeSuccess:
			return answersTo(name+".", recordType, reply.Answer), nil
		}
	}
	return nil, errNoAnswer
}

// upstreams reads the host's resolvers anew, so that a change needs no restart.
func (r *resolver) upstreams() []netip.AddrPort {
	if len(r.servers) > 0 {
		return r.servers
	}
	var servers []netip.AddrPort
	if config, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		for _, server := range config.Servers {
			if addr, err := netip.ParseAddr(server); err == nil {
				servers = append(servers, netip.AddrPortFrom(addr, dnsPort))
			}
		}
	}
	return servers
}

func answersTo(owner string, recordType uint16, answers []dns.RR) []dns.RR {
	for range maxAliasChain {
		var found []dns.RR
		var alias string
		for _, record := range answers {
			if header := record.Header(); !strings.EqualFold(header.Name, owner) || header.Class != dns.ClassINET {
				continue
			}
			if record.Header().Rrtype == recordType {
				found = append(found, record)
			} else if cname, ok := record.(*dns.CNAME); ok {
				alias = cname.Target
			}
		}
		if len(found) > 0 || alias == "" {
			return found[:min(len(found), maxRecords)]
		}
		owner = alias
	}
	return nil
}
