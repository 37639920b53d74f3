// Agentloop is a coding agent's loop with a checkpoint for each turn: a turn
// that makes the tests worse is rolled back, whatever it did to the machine.
//
//	eval "$(sudo brig env)" && go run ./examples/agentloop
package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"strings"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

var project = map[string]string{
	"stats.py": `def mean(xs): return sum(xs) // len(xs)
def span(xs): return max(xs) + min(xs)
def count(xs): return len(xs)
`,
	"check.py": `import stats
print(sum([stats.mean([1, 2]) == 1.5, stats.span([1, 4]) == 3, stats.count([7]) == 1]))
`,
}

// turns stands in for a model, which would choose each command from the results so far.
var turns = []string{
	`sed -i 's|//|/|' stats.py`,
	`rm stats.py && sudo rm /usr/bin/python3`,
	`sed -i 's|) + min|) - min|' stats.py`,
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	brig, err := client.FromEnv()
	if err != nil {
		return err
	}
	sb, err := brig.CreateSandbox(ctx, v1.CreateSandboxRequest{Timeout: 600})
	if err != nil {
		return err
	}
	defer func() { _ = brig.DeleteSandbox(ctx, sb.ID) }() // Failing that, its deadline ends it.
	for name, content := range project {
		if _, err := brig.Files(sb.ID).Write(ctx, name, strings.NewReader(content), 0); err != nil {
			return err
		}
	}

	best, err := passing(ctx, brig, sb.ID)
	if err != nil {
		return err
	}
	for i, command := range turns {
		before, err := brig.Checkpoint(ctx, sb.ID, v1.CheckpointRequest{})
		if err != nil {
			return err
		}
		if _, err := brig.Shell(ctx, sb.ID, command); err != nil {
			return err
		}
		now, err := passing(ctx, brig, sb.ID)
		if err != nil {
			return err
		}
		if now >= best {
			best = now
			fmt.Printf("turn %d: %d of 3 tests pass\n", i+1, now)
			continue
		}
		if _, err := brig.Rollback(ctx, sb.ID, before.ID); err != nil {
			return err
		}
		fmt.Printf("turn %d: %d of 3 tests pass, rolled back\n", i+1, now)
	}
	return nil
}

// passing returns how many tests pass.
func passing(ctx context.Context, brig *client.Client, sandbox string) (int, error) {
	result, err := brig.Shell(ctx, sandbox, "python3 -B check.py")
	if err != nil || result.ExitCode != 0 {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(result.Stdout))
}
