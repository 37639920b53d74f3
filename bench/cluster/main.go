// Command cluster measures placement and the catalog with SIMULATED nodes. The
// database, the catalog and the roster are real; no node, sandbox or Kubernetes is.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/brig-sandbox/brig/internal/testenv/pgtest"
)

// scale is the size of one simulated cluster.
type scale struct{ nodes, sandboxes, teams int }

var scales = []scale{
	{100, 10_000, 1}, {100, 10_000, 100}, {1000, 10_000, 100},
	{100, 100_000, 1000}, {1000, 100_000, 1000}, {1000, 100_000, 1},
}

func (s scale) String() string {
	return fmt.Sprintf("%d nodes / %dk sandboxes / %d teams", s.nodes, s.sandboxes/1000, s.teams)
}

func main() {
	pgtest.Main(func(server *pgtest.Server) int {
		began := time.Now()
		var all []results
		for _, s := range scales {
			fmt.Fprintf(os.Stderr, "%3.0fs simulating %s\n", time.Since(began).Seconds(), s)
			r, err := simulate(context.Background(), server, s)
			if err != nil {
				fmt.Fprintln(os.Stderr, "bench-cluster:", err)
				return 1
			}
			all = append(all, r)
		}
		report(os.Stdout, all)
		fmt.Fprintf(os.Stderr, "%3.0fs done\n", time.Since(began).Seconds())
		return 0
	})
}
