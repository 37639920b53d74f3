package cluster

import (
	"cmp"
	"encoding/json"
	"maps"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

var (
	placedSize  = sandbox.Resources{CPUs: 2, MemoryMiB: 512}
	placedStamp = sandbox.Stamp{Runtime: "gvisor", Format: 1, Build: "build", CPU: "cpu"}
)

// trait makes a node differ from an empty one that suits every demand.
type trait func(*nodeEntry)

func rosterOf(t *testing.T, nodes map[string][]trait) *Roster {
	roster := NewRoster(nil)
	report, err := json.Marshal(Report{Serving: true, Info: sandbox.NodeInfo{
		Runtime: "gvisor", Isolation: sandbox.IsolationUserKernel, Stamp: placedStamp, MemoryMiB: 4096, MaxSandboxes: 10, MaxReservedMiB: 8192,
	}})
	if err != nil {
		t.Fatal(err)
	}
	for id, traits := range nodes {
		roster.Observe(kube.Lease{Node: id, Report: string(report), Renewed: time.Now(), Timeout: time.Hour, Version: "1"})
		for _, apply := range traits {
			apply(roster.nodes[id])
		}
	}
	return roster
}

func withPool(image string, size sandbox.Resources, ready int) trait {
	return func(e *nodeEntry) {
		e.Info.Pools = append(e.Info.Pools, sandbox.PoolInfo{Image: image, Resources: size, Ready: ready})
		e.Info.ReservedMiB += ready * size.MemoryMiB
	}
}

func TestPlace(t *testing.T) {
	var (
		busy       trait = func(e *nodeEntry) { e.Info.Sandboxes = 8 }
		crowded    trait = func(e *nodeEntry) { e.Info.Sandboxes = 10 }
		promised   trait = func(e *nodeEntry) { e.Info.ResidentMiB += 8192 - 511 }
		full       trait = func(e *nodeEntry) { e.Info.Full = true }
		small      trait = func(e *nodeEntry) { e.Info.MemoryMiB = 511 }
		silent     trait = func(e *nodeEntry) { e.heard = time.Now().Add(-time.Hour / 2) }
		stopped    trait = func(e *nodeEntry) { e.Serving = false }
		leaving    trait = func(e *nodeEntry) { e.Leaving = true }
		draining   trait = func(e *nodeEntry) { e.Info.Draining = true }
		otherCPU   trait = func(e *nodeEntry) { e.Info.Stamp.CPU = "other" }
		otherBuild trait = func(e *nodeEntry) { e.Info.Stamp.Build = "other" }
		vm         trait = func(e *nodeEntry) {
			e.Info.Runtime, e.Info.Stamp.Runtime, e.Info.Isolation = "firecracker", "firecracker", sandbox.IsolationVM
		}
		warm, cold = withPool("image", placedSize, 1), withPool("image", placedSize, 0)
		larger     = sandbox.Resources{CPUs: 2, MemoryMiB: 1024}

		memory = &sandbox.Snapshot{Stamp: placedStamp, Node: "a"}
		disk   = &sandbox.Snapshot{Stamp: placedStamp, DiskOnly: true}
		files  = &sandbox.Snapshot{FilesOnly: true}
	)
	const noCapacity, unsupported = string(sandbox.CodeNoCapacity), string(sandbox.CodeUnsupported)
	for name, test := range map[string]struct {
		a, b   []trait
		demand Demand
		// want is a node, or the code of an error.
		want string
	}{
		"the lighter load":                         {[]trait{busy}, nil, Demand{}, "b"},
		"the image before load":                    {[]trait{busy, cold}, []trait{withPool("other", placedSize, 1)}, Demand{}, "a"},
		"a warm sandbox before the image":          {[]trait{busy, warm}, []trait{cold}, Demand{}, "a"},
		"a warm sandbox of another size is no use": {[]trait{busy, withPool("image", larger, 1)}, []trait{cold}, Demand{}, "b"},
		"the chunks before a warm sandbox":         {[]trait{busy}, []trait{warm}, Demand{From: memory}, "a"},
		"the owner before the chunks":              {nil, []trait{busy}, Demand{From: memory, Near: "b"}, "b"},
		"a free place before the chunks":           {[]trait{crowded}, []trait{busy}, Demand{From: memory}, "b"},
		"free memory before the chunks":            {[]trait{promised}, []trait{busy}, Demand{From: memory}, "b"},
		"real room before a warm sandbox":          {[]trait{full, warm}, []trait{busy}, Demand{}, "b"},
		"warm sandboxes make way":                  {[]trait{withPool("other", larger, 8)}, nil, Demand{From: memory}, "a"},
		"a full node before a silent one":          {[]trait{full}, []trait{silent}, Demand{}, "a"},
		"a silent node before none":                {[]trait{stopped}, []trait{silent}, Demand{}, "b"},
		"no closed node":                           {[]trait{leaving}, []trait{draining}, Demand{}, noCapacity},
		"no node that is too small":                {[]trait{small}, []trait{stopped}, Demand{}, noCapacity},
		"no node twice":                            {nil, []trait{full}, Demand{Refused: []string{"a"}}, "b"},
		"all have refused":                         {nil, nil, Demand{Refused: []string{"a", "b"}}, noCapacity},
		"a VM when demanded":                       {[]trait{warm}, []trait{vm, full}, Demand{RequireVM: true}, "b"},
		"no VM to be had":                          {nil, nil, Demand{RequireVM: true}, unsupported},
		"the VM node is draining":                  {nil, []trait{vm, draining}, Demand{RequireVM: true}, noCapacity},
		"the VM node has refused":                  {nil, []trait{vm}, Demand{RequireVM: true, Refused: []string{"b"}}, noCapacity},
		"processes before room":                    {[]trait{otherCPU}, []trait{full}, Demand{From: memory}, "b"},
		"another build can be fetched":             {[]trait{otherBuild, busy}, nil, Demand{From: memory}, "a"},
		"a refusal drops no processes":             {nil, []trait{otherCPU}, Demand{From: memory, Refused: []string{"a"}}, noCapacity},
		"files if no node can run the processes":   {[]trait{vm}, []trait{otherCPU, full}, Demand{From: memory}, "b"},
		"unless they are to be kept":               {[]trait{vm}, []trait{otherCPU}, Demand{From: memory, KeepMemory: true}, noCapacity},
		"a disk needs its runtime":                 {[]trait{vm}, []trait{otherCPU, full}, Demand{From: disk, KeepMemory: true}, "b"},
		"a layer runs anywhere":                    {[]trait{vm}, []trait{busy}, Demand{From: files, KeepMemory: true}, "a"},
	} {
		test.demand.Image, test.demand.Resources = "image", placedSize
		// Nodes are looked at in no fixed order.
		for range 50 {
			to, err := rosterOf(t, map[string][]trait{"a": test.a, "b": test.b}).Place(test.demand)
			if got := cmp.Or(to.Node, string(sandbox.CodeOf(err))); got != test.want {
				t.Errorf("%s: got %s, want %s", name, got, test.want)
				break
			}
		}
	}
}

func TestABurstBetweenTwoReportsIsSpread(t *testing.T) {
	roster := rosterOf(t, map[string][]trait{"a": {withPool("image", placedSize, 3)}, "b": {withPool("image", placedSize, 0)}})
	placed := map[string]int{}
	for _, want := range []map[string]int{{"a": 3}, {"a": 3, "b": 3}, {"a": 10, "b": 10}} {
		for placed["a"]+placed["b"] < want["a"]+want["b"] {
			to, err := roster.Place(Demand{Image: "image", Resources: placedSize})
			if err != nil {
				t.Fatal(err)
			}
			placed[to.Node]++
		}
		if !maps.Equal(placed, want) {
			t.Fatalf("got %v, want %v", placed, want)
		}
	}
}
