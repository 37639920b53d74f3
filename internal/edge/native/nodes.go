package native

import (
	"context"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) nodeRoutes() {
	route(a, op("listNodes", "GET /nodes", "List the hosts and their warm pools", describe("For admins.")), a.listNodes)
	route(a, op("drainNode", "PUT /nodes/{node}/drain", "Suspend all of a host's sandboxes, and close it to new ones",
		describe("For admins. It lasts until it is undone, or the host's server starts again.")), a.setDraining(true))
	route(a, op("undrainNode", "DELETE /nodes/{node}/drain", "Open a host again, and resume what the drain suspended",
		describe("For admins.")), a.setDraining(false))
}

// NodePath is the input of each route under /nodes/{node}.
type NodePath struct {
	Node string `path:"node" doc:"The node's id."`
}

func (a *api) setDraining(draining bool) func(context.Context, sandbox.Caller, *NodePath) (v1.Node, error) {
	return func(ctx context.Context, caller sandbox.Caller, in *NodePath) (v1.Node, error) {
		node, err := a.svc.SetDraining(ctx, caller, in.Node, draining)
		return wireNode(node), err
	}
}

func (a *api) listNodes(ctx context.Context, caller sandbox.Caller, _ *struct{}) (v1.Page[v1.Node], error) {
	nodes, err := a.svc.Nodes(ctx, caller)
	return v1.NewPage(nodes, "", wireNode), err
}

func wireNode(node sandbox.NodeInfo) v1.Node {
	answer := v1.Node{
		ID: node.ID, Runtime: node.Runtime, Isolation: string(node.Isolation), CPUs: node.CPUs,
		MemoryMiB: node.MemoryMiB, ReservedMiB: node.ReservedMiB, Sandboxes: node.Sandboxes, Pools: []v1.NodePool{},
		Queued: node.Queued, Draining: node.Draining, Away: node.Away,
		Disk: v1.NodeDisk{
			TotalBytes: node.Disk.Total, FreeBytes: node.Disk.Free, ReserveBytes: node.Disk.Reserve,
			Parts: node.Disk.Parts, DamagedChunks: node.Disk.DamagedChunks,
		},
	}
	for _, pool := range node.Pools {
		answer.Pools = append(answer.Pools, v1.NodePool{
			Image: pool.Image, Size: v1.Size(pool.Resources), Ready: pool.Ready, Target: pool.Target, Hits: pool.Hits, Misses: pool.Misses,
			Waiting: pool.Waiting,
		})
	}
	return answer
}
