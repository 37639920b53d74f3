package sandbox

// Network is what may leave and enter a sandbox. The zero value opens the
// public internet and keeps every port private.
type Network struct {
	// PublicPorts lets anyone who knows a port's address reach it.
	PublicPorts bool `json:"public_ports,omitempty"`
}
