package control

import (
	"context"
	"crypto/hmac"
	"fmt"
	"net/url"
	"reflect"
	"slices"

	"github.com/brig-sandbox/brig/internal/control/secrets"
	"github.com/brig-sandbox/brig/internal/guest/wire"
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

// EndsAtHost reports whether the server itself answers for a port of every
// sandbox. These are where E2B's clients look for its agent and its interpreter.
func EndsAtHost(port int) bool { return port == 49983 || port == 49999 }

// checkPort refuses a port that can't be reached from outside.
func checkPort(port int) error {
	if port < 1 || port > 65535 {
		return invalid("there is no port %d", port)
	}
	if port == wire.Port || EndsAtHost(port) {
		return sandbox.Errorf(sandbox.CodeForbidden, "port %d belongs to brig", port).WithHint("Listen on another port.")
	}
	return nil
}

// PublicPortsAllowed reports whether the operator lets a sandbox make its ports public.
func (s *Service) PublicPortsAllowed() bool { return !s.config.Network.PrivatePorts }

// NetworkOf returns the settings that are in force for a sandbox.
func (s *Service) NetworkOf(sb sandbox.Sandbox) sandbox.Network {
	sb.Network.PublicPorts = sb.Network.PublicPorts && s.PublicPortsAllowed()
	return sb.Network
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
			if err == nil {
				err = secrets.CheckHost(secret, host)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Network returns a sandbox's settings, to a key alone: they may hold credentials.
func (s *Service) Network(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Network, error) {
	sb, err := s.manage(ctx, caller, ref)
	return s.NetworkOf(sb), err
}

// UpdateNetwork replaces a sandbox's settings with what change makes of them.
// They apply at once, to open connections too, and the sandbox is not woken.
func (s *Service) UpdateNetwork(ctx context.Context, caller sandbox.Caller, ref string, change func(sandbox.Network) sandbox.Network) (sandbox.Network, error) {
	sb, err := s.manage(ctx, caller, ref)
	if err != nil {
		return sandbox.Network{}, err
	}
	ctx, unlock, err := s.catalog.Lock(ctx, "edit "+sb.ID)
	if err != nil {
		return sandbox.Network{}, err
	}
	defer unlock()
	old, err := s.Network(ctx, caller, sb.ID)
	if err != nil {
		return sandbox.Network{}, err
	}
	next := change(old)
	if err := s.checkNetwork(ctx, caller, next, old); err != nil {
		return sandbox.Network{}, err
	}
	sb, err = s.node.Update(ctx, sb.ID, sandbox.Update{Network: &next})
	return sb.Network, err
}

// Decisions returns a sandbox's egress log after the entry numbered seq, oldest first.
func (s *Service) Decisions(ctx context.Context, caller sandbox.Caller, ref string, seq int64) ([]sandbox.Decision, error) {
	sb, err := s.manage(ctx, caller, ref)
	if err != nil {
		return nil, err
	}
	return s.node.Decisions(ctx, sb.ID, seq)
}

// Port is how to reach a sandbox's port over HTTP.
type Port struct {
	URL string
	// Token is empty if the port is public.
	Token string
}

// Port returns the address of a sandbox's port, whether or not anything listens there.
func (s *Service) Port(ctx context.Context, caller sandbox.Caller, ref string, number int) (Port, error) {
	sb, err := s.manage(ctx, caller, ref)
	if err == nil {
		err = checkPort(number)
	}
	if err != nil {
		return Port{}, err
	}
	origin := s.config.Network.PortOrigin
	port := Port{URL: fmt.Sprintf("%s://%d-%s.%s", origin.Scheme, number, sb.ID, origin.Host)}
	if !s.NetworkOf(sb).PublicPorts {
		port.Token = s.TrafficToken(sb.ID)
	}
	return port, nil
}

// IsTrafficToken reports whether token opens the private ports of a sandbox.
func (s *Service) IsTrafficToken(id, token string) bool {
	return hmac.Equal([]byte(token), []byte(s.TrafficToken(id)))
}

// AdmitVisitor decides whether someone with no key, who presents tokens, may
// reach a port. It wakes nothing. The caller that it returns is for [Service.DialPort].
func (s *Service) AdmitVisitor(ctx context.Context, id string, port int, tokens []string) (sandbox.Caller, sandbox.Network, error) {
	sb, err := s.catalog.Sandbox(ctx, id)
	network := s.NetworkOf(sb)
	switch {
	case err != nil:
	case sb.State == sandbox.Ended:
		err = sandbox.NotFound(id)
	case !network.PublicPorts && !slices.ContainsFunc(tokens, func(token string) bool { return s.IsTrafficToken(id, token) }):
		err = sandbox.Errorf(sandbox.CodeForbidden, "the sandbox's ports are private, and its port token is missing or not valid").
			WithHint("`brig net url` prints the token. Send it in Brig-Port-Token or E2B-Traffic-Access-Token.")
	default:
		err = checkPort(port)
	}
	if err != nil {
		return sandbox.Caller{}, sandbox.Network{}, err
	}
	return sandbox.Caller{Team: sb.Team, SandboxID: sb.ID}, network, nil
}
