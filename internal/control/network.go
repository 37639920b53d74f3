package control

import (
	"context"
	"net/url"
	"reflect"
	"slices"

	"github.com/brig-sandbox/brig/internal/control/secrets"
	"github.com/brig-sandbox/brig/internal/network/egress/policy"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// NetworkConfig is the part of a [Config] that is about the network.
type NetworkConfig struct {
	Secrets *secrets.Vault
	// PortOrigin is the scheme and host before which "PORT-ID." names a sandbox's port.
	PortOrigin url.URL
	// PrivatePorts keeps every port private, whatever its sandbox says.
	PrivatePorts bool
}

// PublicPortsAllowed reports whether the operator lets a sandbox make its ports public.
func (s *Service) PublicPortsAllowed() bool { return !s.config.Network.PrivatePorts }

// NetworkOf returns the settings that are in force for a sandbox.
func (s *Service) NetworkOf(sb sandbox.Sandbox) sandbox.Network {
	sb.Network.PublicPorts = sb.Network.PublicPorts && s.PublicPortsAllowed()
	return sb.Network
}

// withImpliedDefault fills in the default of a requested policy. Whoever lists
// what is allowed, and names no default, means that nothing else is.
func withImpliedDefault(e sandbox.Egress) sandbox.Egress {
	allows := slices.ContainsFunc(e.Rules, func(r sandbox.Rule) bool { return r.Action == sandbox.Allow })
	if e.Default == "" && allows {
		e.Default = sandbox.Deny
	}
	return e
}

// checkNetwork checks settings that replace old ones. Secrets are looked up only
// if the headers change, so that a deleted secret never blocks a stricter policy.
func (s *Service) checkNetwork(ctx context.Context, caller sandbox.Caller, n, old sandbox.Network) error {
	if err := policy.Validate(n); err != nil {
		return err
	}
	if n.PublicPorts && !s.PublicPortsAllowed() {
		return sandbox.Errorf(sandbox.CodeForbidden, "this server keeps every port private").
			WithHint("Leave the ports private, and send the sandbox's port token with each request.")
	}
	if i := slices.IndexFunc(n.TLSPorts, func(port int) bool { return checkPort(port) != nil }); i >= 0 {
		return invalid("port %d belongs to brig, and can't be listed as a TLS port", n.TLSPorts[i])
	}
	if reflect.DeepEqual(n.Egress.Inject, old.Egress.Inject) {
		return nil
	}
	for _, injection := range n.Egress.Inject {
		host, _ := policy.NamePattern(injection.Host) // Validate has checked it.
		for _, name := range policy.SecretNames(injection) {
			secret, err := s.Secret(ctx, caller, name)
			if sandbox.CodeOf(err) == sandbox.CodeSecretNotFound {
				return invalid("the headers for %s need the secret %.128q, which does not exist", host, name).WithHint("Create the secret first.")
			}
			if err != nil {
				return err
			}
			if err := secrets.CheckHost(secret, host); err != nil {
				return err
			}
		}
		for _, name := range policy.SecretNames(sandbox.Injection{Headers: injection.Headers}) {
			if err := s.config.Network.Secrets.CheckHeader(ctx, caller.Team, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// Network returns a sandbox's settings, to a key alone: they may hold credentials.
func (s *Service) Network(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Network, error) {
	sb, err := s.getForKey(ctx, caller, ref)
	return s.NetworkOf(sb), err
}

// Ingress is the part of a [sandbox.Network] that is about inbound requests.
type Ingress struct {
	PublicPorts bool
	RequestHost string
	TLSPorts    []int
}

// NetworkUpdate replaces parts of a sandbox's settings. A nil part is left as it is.
type NetworkUpdate struct {
	// Egress denies by default if it has a rule that allows, and names no default.
	Egress  *sandbox.Egress
	Ingress *Ingress
	// KeepProxyPassword gives a proxy with no password the old one, if its address
	// and user are the same. It serves clients that write back what they read.
	KeepProxyPassword bool
}

func (u NetworkUpdate) apply(old sandbox.Network) sandbox.Network {
	next := old
	if in := u.Ingress; in != nil {
		next.PublicPorts, next.RequestHost, next.TLSPorts = in.PublicPorts, in.RequestHost, in.TLSPorts
	}
	if u.Egress != nil {
		next.Egress = withImpliedDefault(*u.Egress)
	}
	proxy, oldProxy := next.Egress.Proxy, old.Egress.Proxy
	sameAccount := proxy != nil && oldProxy != nil && proxy.Address == oldProxy.Address && proxy.Username == oldProxy.Username
	if u.KeepProxyPassword && sameAccount && proxy.Password == "" {
		kept := *proxy
		kept.Password = oldProxy.Password
		next.Egress.Proxy = &kept
	}
	return next
}

// UpdateNetwork changes a sandbox's settings. They apply at once, to open
// connections too, and the sandbox is not woken.
func (s *Service) UpdateNetwork(ctx context.Context, caller sandbox.Caller, ref string, update NetworkUpdate) (sandbox.Network, error) {
	sb, err := s.edit(ctx, caller, ref, func(ctx context.Context, sb sandbox.Sandbox) (sandbox.Sandbox, error) {
		old := s.NetworkOf(sb)
		next := update.apply(old)
		if err := s.checkNetwork(ctx, caller, next, old); err != nil {
			return sandbox.Sandbox{}, err
		}
		return s.node.Update(ctx, sb.ID, sandbox.Update{Network: &next})
	})
	return sb.Network, err
}

// Decisions returns a sandbox's egress log after the entry numbered seq, oldest first.
func (s *Service) Decisions(ctx context.Context, caller sandbox.Caller, ref string, seq int64) ([]sandbox.Decision, error) {
	sb, err := s.getForKey(ctx, caller, ref)
	if err != nil {
		return nil, err
	}
	return s.node.Decisions(ctx, sb.ID, seq)
}
