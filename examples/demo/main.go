// Demo runs Python in a sandbox, and prints the result and how long the create
// took. If no server is running it starts one, and stops it afterwards.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

const program = `import platform; print(f"Python {platform.python_version()} on Linux {platform.release()} says 6 * 7 = {6 * 7}")`

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo PATH-OF-BRIG")
		os.Exit(2)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(brig string) error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	url := cmp.Or(os.Getenv("BRIG_URL"), client.DefaultURL)
	stop, err := ensureServer(ctx, brig, url)
	if err != nil {
		return err
	}
	defer stop()

	key := os.Getenv("BRIG_API_KEY")
	if key == "" {
		stored, err := os.ReadFile(filepath.Join(cmp.Or(os.Getenv("BRIG_DATA_DIR"), "/var/lib/brig"), "admin.key"))
		if err != nil {
			return err
		}
		key = strings.TrimSpace(string(stored))
	}
	c, err := client.New(url, key)
	if err != nil {
		return err
	}
	awaitWarmPool(ctx, c)

	began := time.Now()
	sandbox, err := c.CreateSandbox(ctx, v1.CreateSandboxRequest{})
	if err != nil {
		return err
	}
	took := time.Since(began)
	result, err := c.Exec(ctx, sandbox.ID, v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"python", "-c", program}}})
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("python failed: %s", result.Stderr)
	}
	if err == nil {
		fmt.Printf("\n%sThe sandbox ran on %s, and took %.1f ms to create.\n", result.Stdout, sandbox.Runtime, took.Seconds()*1000)
	}
	return errors.Join(err, c.DeleteSandbox(context.WithoutCancel(ctx), sandbox.ID))
}

// ensureServer starts a server unless one answers at url. A first start makes the base template.
func ensureServer(ctx context.Context, brig, url string) (stop func(), err error) {
	answers := func() bool {
		response, err := (&http.Client{Timeout: time.Second}).Get(url + "/healthz")
		if err == nil {
			response.Body.Close()
		}
		return err == nil
	}
	if answers() {
		return func() {}, nil
	}
	server := exec.Command(brig, "serve", "--listen", strings.TrimPrefix(url, "http://"))
	server.Stderr = os.Stderr
	if err := server.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = server.Wait() // ProcessState has the outcome.
		close(exited)
	}()
	for !answers() {
		select {
		case <-exited:
			return nil, errors.Join(fmt.Errorf("the server did not start: %s", server.ProcessState), ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
	return func() {
		_ = server.Process.Signal(os.Interrupt)
		<-exited
	}, nil
}

// awaitWarmPool gives a server that has just started time to fill its pools.
func awaitWarmPool(ctx context.Context, c *client.Client) {
	for limit := time.Now().Add(time.Minute); time.Now().Before(limit); time.Sleep(100 * time.Millisecond) {
		nodes, err := c.Nodes(ctx)
		filling := false
		for _, node := range nodes {
			for _, pool := range node.Pools {
				filling = filling || pool.Ready < pool.Target
			}
		}
		if err != nil || !filling {
			return
		}
	}
}
