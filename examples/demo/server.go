package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/client"
)

// ensureServer starts a server unless one answers at url. Its output is added to the file logPath.
func ensureServer(ctx context.Context, brig, url, logPath string) (stop func(), err error) {
	if answers(url) {
		return func() {}, nil
	}
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	fmt.Println("Starting a server. Its first start makes the base template, which takes a few minutes.")
	server := exec.Command(brig, "serve", "--listen", strings.TrimPrefix(url, "http://"))
	server.Stdout, server.Stderr = log, log
	if err := server.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = server.Wait() // ProcessState has the outcome.
		close(exited)
	}()
	for !answers(url) {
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

func answers(url string) bool {
	response, err := (&http.Client{Timeout: time.Second}).Get(url + "/healthz")
	if err == nil {
		response.Body.Close()
	}
	return err == nil
}

// connect uses BRIG_API_KEY, or else the admin key in the data directory.
func connect(url string) (*client.Client, error) {
	if key := os.Getenv("BRIG_API_KEY"); key != "" {
		return client.New(url, key)
	}
	key, err := os.ReadFile(filepath.Join(cmp.Or(os.Getenv("BRIG_DATA_DIR"), "/var/lib/brig"), "admin.key"))
	if err != nil {
		return nil, err
	}
	return client.New(url, strings.TrimSpace(string(key)))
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
