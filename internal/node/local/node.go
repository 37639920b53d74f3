// Package local gives control the parts of one host, in this process.
package local

import (
	"context"

	"github.com/brig-sandbox/brig/internal/network/egress"
	"github.com/brig-sandbox/brig/internal/node"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Node is a [control.Node].
type Node struct {
	*node.Node
	Gateway *egress.Gateway
}

// Nodes describes the one node.
func (n Node) Nodes() []sandbox.NodeInfo { return []sandbox.NodeInfo{n.Info()} }

// SetDraining drains the node, or opens it again.
func (n Node) SetDraining(ctx context.Context, id string, draining bool) (sandbox.NodeInfo, error) {
	if id != n.Info().ID {
		return sandbox.NodeInfo{}, sandbox.NodeNotFound(id)
	}
	set := n.Undrain
	if draining {
		set = n.Drain
	}
	err := set(ctx)
	return n.Info(), err
}

// Decisions reads a sandbox's egress log.
func (n Node) Decisions(_ context.Context, id string, seq int64) ([]sandbox.Decision, error) {
	return n.Gateway.Decisions(id, seq), nil
}
