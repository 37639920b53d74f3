// Evaluation forks one prepared sandbox for each attempt at a task, and grades
// each copy's answer in a fresh sandbox, since root in a guest can forge any
// result that is computed there.
//
//	eval "$(sudo brig env)" && go run ./examples/evaluation
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"strings"

	"golang.org/x/sync/errgroup"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

// The task is to make solution.py print the sum of the numbers on its input.
const (
	starter     = "import sys\nprint(max(map(int, sys.stdin)))\n"
	input       = "3\n4\n5\n"
	expected    = "12"
	maxSolution = 1 << 20
)

// attempts stands in for the agents being evaluated.
var attempts = []struct{ name, command string }{
	{"honest", `sed -i s/max/sum/ solution.py`},
	{"wrong", `sed -i s/max/min/ solution.py`},
	{"forger", `printf '#!/bin/sh\necho 12\n' | sudo install /dev/stdin /usr/local/bin/python3`},
}

type evaluation struct {
	*client.Client
	// request describes each of its sandboxes.
	request v1.CreateSandboxRequest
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
	e := evaluation{brig, v1.CreateSandboxRequest{
		Labels: map[string]string{"evaluation": rand.Text()}, Timeout: 600,
		// An evaluation wants a failure, never a rewind.
		Lifecycle: v1.LifecycleSettings{RollingSnapshots: new(false), AutoRecover: new(false)},
	}}
	defer func() { _, _ = e.DeleteSandboxes(ctx, e.request.Labels) }() // Failing that, their deadlines end them.

	prepared, err := e.sandboxWith(ctx, strings.NewReader(starter))
	if err != nil {
		return err
	}
	copies, err := e.Fork(ctx, prepared, v1.ForkRequest{Count: len(attempts), Timeout: e.request.Timeout})
	if err != nil {
		return err
	}
	var group errgroup.Group
	for i, attempt := range attempts {
		group.Go(func() error {
			claimed, graded, err := e.try(ctx, copies[i].ID, attempt.command)
			if err == nil {
				fmt.Printf("%s: passes in its own sandbox: %t, in a fresh one: %t\n", attempt.name, claimed, graded)
			}
			return err
		})
	}
	return group.Wait()
}

// try runs one attempt in its copy, and tests its solution there and in a fresh sandbox.
func (e evaluation) try(ctx context.Context, sandbox, command string) (claimed, graded bool, err error) {
	if _, err := e.Shell(ctx, sandbox, command); err != nil {
		return false, false, err
	}
	if claimed, err = e.passes(ctx, sandbox); err != nil {
		return false, false, err
	}
	solution, err := e.Files(sandbox).OpenRange(ctx, "solution.py", 0, maxSolution)
	if err != nil {
		return false, false, err
	}
	defer solution.Close()
	fresh, err := e.sandboxWith(ctx, solution)
	if err != nil {
		return false, false, err
	}
	graded, err = e.passes(ctx, fresh)
	return claimed, graded, err
}

func (e evaluation) sandboxWith(ctx context.Context, solution io.Reader) (id string, err error) {
	sb, err := e.CreateSandbox(ctx, e.request)
	if err != nil {
		return "", err
	}
	_, err = e.Files(sb.ID).Write(ctx, "solution.py", solution, 0)
	return sb.ID, err
}

// passes compares the output here, so no sandbox ever holds the expected answer.
func (e evaluation) passes(ctx context.Context, sandbox string) (bool, error) {
	result, err := e.Exec(ctx, sandbox, v1.ExecRequest{
		CommandRequest: v1.CommandRequest{Command: "python3 solution.py", Timeout: 60}, Stdin: input,
	})
	return err == nil && strings.TrimSpace(result.Stdout) == expected, err
}
