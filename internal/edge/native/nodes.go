package native

import (
	"context"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (a *api) nodeRoutes() {
	route(a, op("listNodes", "GET /nodes", "List the hosts and their warm pools", describe("For admins.")), a.listNodes)
}

func (a *api) listNodes(ctx context.Context, caller sandbox.Caller, _ *struct{}) (v1.Page[v1.Node], error) {
	nodes, err := a.svc.Nodes(ctx, caller)
	return v1.NewPage(nodes, "", wireNode), err
}

func wireNode(node sandbox.NodeInfo) v1.Node {
	answer := v1.Node{
		ID: node.ID, Runtime: node.Runtime, Isolation: string(node.Isolation), CPUs: node.CPUs,
		MemoryMiB: node.MemoryMiB, ReservedMiB: node.ReservedMiB, Sandboxes: node.Sandboxes, Pools: []v1.NodePool{},
	}
	for _, pool := range node.Pools {
		answer.Pools = append(answer.Pools, v1.NodePool{
			Image: pool.Image, Size: v1.Size(pool.Resources), Ready: pool.Ready, Target: pool.Target, Hits: pool.Hits, Misses: pool.Misses,
		})
	}
	return answer
}
