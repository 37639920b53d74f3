package e2b

import "github.com/brig-sandbox/brig/internal/sandbox"

// networkBody is the part of a create request that is about the network.
type networkBody struct {
	AllowInternetAccess *bool `json:"allow_internet_access"`
}

// network has E2B's defaults: the internet is open, and so are the ports.
func (b networkBody) network() (sandbox.Network, error) {
	network := sandbox.Network{PublicPorts: true}
	if b.AllowInternetAccess != nil && !*b.AllowInternetAccess {
		network.Egress.Default = sandbox.Deny
	}
	return network, nil
}

// networkDetail is the part of a sandbox's details that is about the network.
type networkDetail struct {
	AllowInternetAccess bool `json:"allowInternetAccess"`
}

func describeNetwork(network sandbox.Network) networkDetail {
	return networkDetail{AllowInternetAccess: network.Egress.Default != sandbox.Deny}
}
