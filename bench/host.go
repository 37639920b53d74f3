package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/cli/bench"
	"github.com/brig-sandbox/brig/internal/lib/diskpool"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/testenv"
)

// The benchmarks have a network namespace to themselves, so the address is always free.
const serverAddr = "127.0.0.1:7070"

// host is a scratch directory, and the server of the row that is running.
type host struct {
	*bench.Target
	server     *exec.Cmd
	serverArgs []string
	exited     chan error
	report     *bench.Report

	brig, runsc  string
	dir, dataDir string
	key          string
	// root is the EROFS file of the base template, and mountedRoot a writable view of it.
	root, mountedRoot string
	undo              []func() error
}

// open prepares a data directory. It is on the checkout's disk, since /tmp may not be durable.
func (h *host) open(ctx context.Context) (err error) {
	h.brig = filepath.Join(testenv.Repo(), "bin", "brig")
	h.runsc = filepath.Join(testenv.Repo(), "bin", "gvisor-stock", "runsc")
	secret := make([]byte, 20)
	rand.Read(secret)
	h.key = "e2b_" + hex.EncodeToString(secret)

	if _, err := os.Stat(filepath.Join(seedDir(), "layers")); err != nil {
		return fmt.Errorf("run `make seed` first: %w", err)
	}
	if h.dir, err = os.MkdirTemp(testenv.Cache(), "bench-"); err != nil {
		return err
	}
	h.dataDir = filepath.Join(h.dir, "data")
	return h.seedData()
}

func seedDir() string { return filepath.Join(testenv.Cache(), "seed") }

// seedData makes the data directory, with the built-in templates' layers.
func (h *host) seedData() (err error) {
	seed, layers := seedDir(), filepath.Join(h.dataDir, "layers")
	if err := os.MkdirAll(layers, 0o700); err != nil {
		return err
	}
	// Hidden files belong to another setup that is still running.
	finished, _ := filepath.Glob(filepath.Join(seed, "layers", "[^.]*"))
	for _, path := range finished {
		err = errors.Join(err, os.Link(path, filepath.Join(layers, filepath.Base(path))))
	}
	qemu := filepath.Join(h.dataDir, "runtimes", "qemu")
	return errors.Join(err, os.MkdirAll(qemu, 0o700), os.Symlink(filepath.Join(seed, "runtimes", "qemu", "assets"), filepath.Join(qemu, "assets")))
}

// useOwnData gives the row a data directory that goes when it ends.
func (h *host) useOwnData() error {
	shared := h.dataDir
	h.dataDir = filepath.Join(h.dir, "own")
	h.atEnd(func() error {
		own := h.dataDir
		h.dataDir = shared
		return errors.Join(diskpool.In(own).Detach(), hostfs.RemoveAll(own))
	})
	return h.seedData()
}

func (h *host) close() error {
	if h.dir == "" {
		return nil
	}
	return errors.Join(diskpool.In(h.dataDir).Detach(), hostfs.RemoveAll(h.dir))
}

// roots lists the server's root images.
func (h *host) roots() []string {
	plain, _ := filepath.Glob(filepath.Join(h.dataDir, "roots", "*.erofs")) // The patterns are valid.
	pooled, _ := filepath.Glob(filepath.Join(h.dataDir, "pool", "roots", "*.erofs"))
	return append(plain, pooled...)
}

// usedMiB returns how much of the host's disk is used, once all is written and the server has had time to give back what it has freed.
func (h *host) usedMiB(ctx context.Context) (float64, error) {
	for range 2 {
		syscall.Sync()
		bench.Sleep(ctx, 3*time.Second)
	}
	var disk syscall.Statfs_t
	err := syscall.Statfs(h.dir, &disk)
	return float64(int64(disk.Blocks-disk.Bfree)*disk.Bsize) / (1 << 20), err
}

// environment is that of the server, and of the programs that call it.
func (h *host) environment() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "BRIG_API_KEY=" + h.key, "BRIG_URL=http://" + serverAddr, "BRIG_DATA_DIR=" + h.dataDir}
}

// launch starts the row's server, and returns once it is ready.
func (h *host) launch(ctx context.Context) error {
	log, err := os.Create(filepath.Join(h.dir, "server.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	server := exec.Command(h.brig, h.serverArgs...)
	server.Env, server.Stdout, server.Stderr = h.environment(), log, log
	// An interrupt is for this process, which still needs the server to delete sandboxes.
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := server.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- server.Wait() }()
	h.server, h.exited = server, exited
	for !ready() {
		bench.Sleep(ctx, time.Millisecond)
		if ctx.Err() != nil || len(exited) > 0 {
			logged, _ := os.ReadFile(log.Name())
			return fmt.Errorf("the server did not come up: %s", logged)
		}
	}
	return nil
}

// stop ends the server, if it runs. Its sandboxes run on.
func (h *host) stop() error {
	if h.server == nil {
		return nil
	}
	_ = h.server.Process.Signal(syscall.SIGTERM)
	h.server = nil
	return <-h.exited
}

// serve starts a server that lasts until the row ends.
func (h *host) serve(ctx context.Context, pool int, flags ...string) error {
	h.serverArgs = append([]string{"serve", "--runtime", "gvisor", "--listen", serverAddr, "--pool-size", strconv.Itoa(pool)}, flags...)
	h.atEnd(h.stop)
	if err := h.launch(ctx); err != nil {
		return err
	}
	c, err := client.New("http://"+serverAddr, h.key, client.WithRetryWindow(0))
	if err != nil {
		return err
	}
	target := bench.NewTarget(c)
	h.Target, target.Pause = target, *pause
	h.atEnd(func() error {
		defer c.Close()
		return target.Clean(ctx)
	})
	report, err := target.NewReport(ctx)
	if err != nil {
		return err
	}
	h.report = cmp.Or(h.report, report)
	roots := h.roots()
	if len(roots) != 1 {
		return fmt.Errorf("the server has the roots %q, not one", roots)
	}
	h.root = roots[0]
	bench.Sleep(ctx, time.Duration(pool)*h.Pause)
	return nil
}

// awaitRefills returns once the server's pools are full, so that no refill slows a baseline.
func (h *host) awaitRefills(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		nodes, err := h.Client.Nodes(ctx)
		if err != nil {
			return fmt.Errorf("wait for the pools to fill: %w", err)
		}
		if !slices.ContainsFunc(nodes[0].Pools, func(p v1.NodePool) bool { return p.Ready < p.Target }) {
			return nil
		}
		bench.Sleep(ctx, 20*time.Millisecond)
	}
}

func ready() bool {
	response, err := http.Get("http://" + serverAddr + "/readyz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// atEnd registers what to do when the row ends. The functions run in reverse order.
func (h *host) atEnd(undo func() error) { h.undo = append(h.undo, undo) }

func (h *host) endRow() error {
	var errs []error
	for _, undo := range slices.Backward(h.undo) {
		errs = append(errs, undo())
	}
	h.undo = nil
	return errors.Join(errs...)
}
