package e2b

import (
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/network/egress/policy"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func networkRoutes() []Route {
	return []Route{{"PUT /sandboxes/{id}/network", AuthKey, (*edge).updateNetwork}}
}

// egressConfig is what both a create and an update say of outbound traffic.
type egressConfig struct {
	AllowOut    []string                 `json:"allowOut,omitempty"`
	DenyOut     []string                 `json:"denyOut,omitempty"`
	Rules       map[string][]networkRule `json:"rules,omitempty"`
	EgressProxy *egressProxy             `json:"egressProxy,omitempty"`
	DNSServers  []string                 `json:"dnsServers,omitzero"`
}

type networkRule struct {
	Transform struct {
		Headers map[string]string `json:"headers,omitempty"`
	} `json:"transform"`
}

type egressProxy struct {
	Address  string   `json:"address"`
	Username string   `json:"username,omitempty"`
	Password string   `json:"password,omitempty"`
	TLS      proxyTLS `json:"tls,omitzero"`
}

type proxyTLS struct {
	Enabled    bool   `json:"enabled"`
	ServerName string `json:"serverName,omitempty"`
	CACert     string `json:"caCert,omitempty"`
}

func (p egressProxy) proxy() (*sandbox.Proxy, error) {
	proxy := &sandbox.Proxy{Address: p.Address, Credentials: sandbox.Credentials{Username: p.Username, Password: p.Password}}
	if p.TLS.Enabled {
		proxy.TLS = &sandbox.ProxyTLS{ServerName: p.TLS.ServerName, CA: p.TLS.CACert}
	} else if p.TLS != (proxyTLS{}) {
		return nil, invalid("egressProxy.tls has settings, and is not enabled")
	}
	return proxy, nil
}

const (
	maxDNSServers  = 10
	dnsServersRule = "dnsServers"
)

func checkDNSServers(servers []string) error {
	if len(servers) > maxDNSServers {
		return invalid("dnsServers can list %d addresses", maxDNSServers)
	}
	for _, server := range servers {
		if addr, _ := netip.ParseAddr(server); !addr.Is4() {
			return invalid("dnsServers takes IPv4 addresses, and %.100q is none", server)
		}
	}
	return nil
}

type networkConfig struct {
	egressConfig
	AllowPublicTraffic *bool  `json:"allowPublicTraffic"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []int  `json:"httpsPorts,omitempty"`
}

// networkBody is the part of a create request that is about the network.
type networkBody struct {
	AllowInternetAccess *bool         `json:"allow_internet_access"`
	Network             networkConfig `json:"network"`
}

// network has E2B's defaults: the internet is open, and so are the ports if the operator lets them be.
func (b networkBody) network(publicByDefault bool) (n sandbox.Network, err error) {
	n = sandbox.Network{PublicPorts: publicByDefault, RequestHost: b.Network.MaskRequestHost, TLSPorts: b.Network.HTTPSPorts}
	if b.Network.AllowPublicTraffic != nil {
		n.PublicPorts = *b.Network.AllowPublicTraffic
	}
	n.Egress, err = b.Network.egress(b.AllowInternetAccess)
	return n, err
}

// egress has E2B's order: allowOut beats denyOut, and what neither lists is allowed.
func (c egressConfig) egress(allowInternet *bool) (e sandbox.Egress, err error) {
	// The default is always named, or control would take an allow list to deny the rest.
	e.Default = sandbox.Allow
	closed := allowInternet != nil && !*allowInternet
	if closed {
		e.Default = sandbox.Deny
	}
	for _, entry := range c.DenyOut {
		prefix, err := policy.ParseRange(entry)
		if err != nil {
			return e, invalid("denyOut takes addresses and CIDR ranges, and %.100q is neither", entry).
				WithHint("Deny 0.0.0.0/0, and list names in allowOut.")
		}
		closed = closed || prefix.Bits() == 0 && prefix.Addr().Is4()
	}
	hasName := false
	for _, entry := range c.AllowOut {
		_, notRange := policy.ParseRange(entry)
		if hasName = hasName || notRange != nil; hasName && !closed {
			return e, invalid("allowOut lists the name %.100q, which restricts nothing while all else is allowed", entry).
				WithHint("Add ALL_TRAFFIC (0.0.0.0/0) to denyOut.")
		}
	}
	if len(c.AllowOut) > 0 {
		e.Rules = append(e.Rules, sandbox.Rule{Name: "allowOut", Action: sandbox.Allow, Hosts: c.AllowOut})
	}
	if err := checkDNSServers(c.DNSServers); err != nil {
		return e, err
	}
	if e.DNSServers = c.DNSServers; hasName && len(c.DNSServers) > 0 {
		e.Rules = append(e.Rules, sandbox.Rule{Name: dnsServersRule, Action: sandbox.Allow, Hosts: c.DNSServers})
	}
	if len(c.DenyOut) > 0 {
		e.Rules = append(e.Rules, sandbox.Rule{Name: "denyOut", Action: sandbox.Deny, Hosts: c.DenyOut})
	}
	for _, host := range slices.Sorted(maps.Keys(c.Rules)) {
		injection := sandbox.Injection{Host: strings.ToLower(host), Headers: map[string]string{}}
		for _, rule := range c.Rules[host] {
			// A later rule replaces an earlier one's header, however each spells it.
			for name := range rule.Transform.Headers {
				maps.DeleteFunc(injection.Headers, func(earlier, _ string) bool { return strings.EqualFold(earlier, name) })
			}
			maps.Copy(injection.Headers, rule.Transform.Headers)
		}
		e.Inject = append(e.Inject, injection)
	}
	if c.EgressProxy != nil {
		e.Proxy, err = c.EgressProxy.proxy()
	}
	return e, err
}

// updateNetwork replaces the whole egress policy, and leaves the ports as they are.
func (e *edge) updateNetwork(w http.ResponseWriter, r *request) error {
	var body struct {
		egressConfig
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	egress, err := body.egress(body.AllowInternetAccess)
	if err != nil {
		return err
	}
	sb, err := e.find(r)
	if err != nil {
		return err
	}
	_, err = e.service.UpdateNetwork(r.Context(), r.caller, sb.ID, control.NetworkUpdate{Egress: &egress})
	return noContent(w, err)
}

// networkDetail is the part of a sandbox's details that is about the network.
type networkDetail struct {
	AllowInternetAccess bool          `json:"allowInternetAccess"`
	Network             networkConfig `json:"network"`
}

// describeNetwork gives a native rule's hosts alone: E2B has no word for its ports, methods or paths.
func describeNetwork(n sandbox.Network) networkDetail {
	c := networkConfig{AllowPublicTraffic: &n.PublicPorts, MaskRequestHost: n.RequestHost, HTTPSPorts: n.TLSPorts}
	c.DNSServers = n.Egress.DNSServers
	for _, rule := range n.Egress.Rules {
		if rule.Name == dnsServersRule && c.DNSServers != nil {
			continue
		}
		if rule.Action == sandbox.Allow {
			c.AllowOut = append(c.AllowOut, rule.Hosts...)
		} else {
			c.DenyOut = append(c.DenyOut, rule.Hosts...)
		}
	}
	c.Rules = map[string][]networkRule{}
	for _, injection := range n.Egress.Inject {
		var rule networkRule
		rule.Transform.Headers = injection.Headers
		c.Rules[injection.Host] = []networkRule{rule}
	}
	if p := n.Egress.Proxy; p != nil {
		c.EgressProxy = &egressProxy{Address: p.Address, Username: p.Username}
		if p.TLS != nil {
			c.EgressProxy.TLS = proxyTLS{Enabled: true, ServerName: p.TLS.ServerName}
		}
	}
	return networkDetail{AllowInternetAccess: n.Egress.Default != sandbox.Deny, Network: c}
}
