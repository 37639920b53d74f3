package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/brig-sandbox/brig/internal/driver/runtimes"
)

// killTimeout bounds the ending of the machines that could not be suspended.
const killTimeout = 30 * time.Second

// Shutdown readies a host whose server has stopped for going down. It suspends
// every sandbox, so that the next server runs it again, and after timeout kills
// the machines that are left. Those come back as after a crash of the host.
func Shutdown(ctx context.Context, config *Config, timeout time.Duration) error {
	if err := config.check(); err != nil {
		return err
	}
	if config.Cluster.enabled() {
		return errors.New("this is a cluster's node: move its sandboxes away with `brig drain` while its server runs")
	}
	// Every machine has a link.
	if links, _ := os.ReadDir(config.path(linksDir)); len(links) == 0 {
		slog.Info("there is nothing to suspend", "data_dir", config.DataDir)
		return nil
	}
	unlock, err := config.lockDataDir()
	if err != nil {
		return err
	}
	defer func() { _ = unlock() }()

	suspending, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err = suspendAll(suspending, config); err != nil {
		err = fmt.Errorf("suspend the sandboxes: %w", err)
	}
	// A monitor is the first process of its namespace, so it would ignore the SIGTERM of the host's init.
	killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
	defer cancel()
	for _, name := range runtimes.Names {
		err = errors.Join(err, killMachines(killing, config, name))
	}
	return err
}

// suspendAll needs the data directory's lock.
func suspendAll(ctx context.Context, config *Config) (err error) {
	s := &server{host: host{config: config}, shuttingDown: true}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.openLocked(ctx, io.Discard); err != nil {
		return err
	}
	if err := s.startNodeOnly(ctx); err != nil {
		return err
	}
	slog.Info("suspending", "sandboxes", s.node.Info().Sandboxes)
	return s.node.Drain(ctx)
}
