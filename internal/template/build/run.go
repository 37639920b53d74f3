package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/rootfs"
)

// maxReplayBytes bounds the layers that are sent to a running machine. Past it,
// writing a new root and booting on that is cheaper.
const maxReplayBytes = 256 << 20

// command is a step that runs in a sandbox. Its JSON is the step's key in the cache.
type command struct {
	Spec agent.CommandSpec
	// Mounts are there while the command runs, and no part of its result.
	Mounts []mount
	// Offline gives the command no network.
	Offline bool `json:",omitempty"`
	// SecretEnv has the variables that hold secrets, whose values are no part of the key.
	SecretEnv map[string]secret `json:",omitempty"`
}

// exitError is the failure of a command that ran.
type exitError struct{ error }

func (e exitError) Unwrap() error { return e.error }

// machine is a sandbox that holds a stage's first layers.
type machine struct {
	Machine
	layers int
	// bootKey is the stage's when it booted.
	bootKey string
	offline bool
	// template is the files that it booted with, and changes how it differed from them at the last scan.
	template *layer.Template
	changes  []layer.Change
	scanned  bool
}

func (s *stage) dropMachine() {
	if s.machine != nil {
		s.machine.Close()
		_ = s.machine.template.Close()
		s.machine = nil
	}
}

// run makes a step of what a command changes.
func (s *stage) run(ctx context.Context, c command) error {
	return s.step(ctx, c, func() (layers []sandbox.Layer, err error) {
		defer func() {
			// The machine then holds files that are in no layer.
			if err != nil || len(c.Mounts) > 0 || len(c.SecretEnv) > 0 {
				s.dropMachine()
			}
		}()
		if err := s.prepareMachine(ctx, c); err != nil {
			return nil, err
		}
		if err = s.execute(ctx, c); err == nil {
			layers, err = s.capture(ctx, c.Mounts)
		}
		// What a failed command has downloaded serves the next try.
		if _, ran := errors.AsType[exitError](err); ran || err == nil {
			s.keepCaches(ctx, c.Mounts)
		}
		return layers, err
	})
}

// bootKey identifies what of the stage takes effect only in a new root: its directories below /run, and the key stores that get the gateway's authority.
func (s *stage) bootKey() string {
	return fmt.Sprint(rootfs.RunDirs(s.files.Tree), rootfs.KeyStores(s.files.Tree))
}

// prepareMachine gives the stage a machine with all of its layers and the command's mounts, and lists its files.
func (s *stage) prepareMachine(ctx context.Context, c command) error {
	if s.machine != nil && (s.machine.offline != c.Offline || !s.canReplay(s.machine.layers, s.machine.bootKey)) {
		s.dropMachine()
	}
	if s.machine == nil {
		booted := s.inherited
		if !s.canReplay(booted, s.inheritedBootKey) {
			booted = len(s.layers)
		}
		image, err := s.store.PutImage(ctx, s.layers[:booted], sandbox.ImageConfig{})
		if err != nil {
			return err
		}
		files, err := s.store.Files(ctx, image.Digest, "")
		if err != nil {
			return err
		}
		policy := s.spec.Network
		if c.Offline {
			policy = sandbox.Network{Egress: sandbox.Egress{Default: sandbox.Deny}}
		}
		started, err := s.host.Scratch(ctx, s.team, image.Digest, s.resources, policy, s.stop)
		if err != nil {
			return errors.Join(err, files.Close())
		}
		s.machine = &machine{Machine: started, template: files, layers: booted, bootKey: s.bootKey(), offline: c.Offline}
	}

	missing := s.layers[s.machine.layers:]
	for _, stored := range missing {
		file, err := s.store.Layers().Read(ctx, stored)
		if err != nil {
			return err
		}
		err = s.machine.Agent().ApplyLayer(ctx, file)
		file.Close()
		if err != nil {
			return err
		}
	}
	s.machine.layers = len(s.layers)
	for _, m := range c.Mounts {
		if err := s.place(ctx, m); err != nil {
			return prefixError(err, "mounting %.200s", m.Target)
		}
	}
	if len(missing) > 0 || len(c.Mounts) > 0 || !s.machine.scanned {
		return s.machine.scan(ctx)
	}
	return nil
}

func (m *machine) scan(ctx context.Context) (err error) {
	m.changes, err = m.template.Changes(ctx, m.Agent(), layer.Scope{})
	m.scanned = err == nil
	return err
}

// canReplay reports whether a machine that has some of the stage's layers should be sent the rest.
func (s *stage) canReplay(has int, bootKey string) bool {
	var size int64
	for _, l := range s.layers[has:] {
		size += l.Size
	}
	return size <= maxReplayBytes && bootKey == s.bootKey()
}

func (s *stage) execute(ctx context.Context, c command) error {
	spec := c.Spec
	spec.ID, spec.Env = sandbox.NewID(""), cloneOrMake(spec.Env)
	for name, value := range c.SecretEnv {
		spec.Env[name] = string(value)
	}
	// A secret that one step has left in a file may be printed by a later one.
	mask := newMask(s.spec.Secrets)
	stdout, stderr := &lineWriter{log: s.log, mask: mask}, &lineWriter{log: s.log, mask: mask}
	exit, err := s.machine.Agent().Run(ctx, spec, stdout, stderr)
	stdout.flush()
	stderr.flush()
	switch {
	case err != nil:
		return err
	case exit.Cause == wire.CauseOutOfMemory:
		return exitError{sandbox.Errorf(sandbox.CodeInvalid, "the command ran out of memory").WithHint("Give the template more memory.")}
	case exit.Code != 0:
		how := fmt.Sprintf("exited with status %d", exit.Code)
		if exit.Signal != 0 {
			how = "was ended by " + agent.SignalName(exit.Signal)
		}
		return exitError{sandbox.Errorf(sandbox.CodeInvalid, "the command %s", how).WithHint("Its output is in the build's log.")}
	}
	// As with Docker, nothing that a step started outlives it.
	err = s.machine.Agent().Signal(ctx, agent.CommandRef{ID: spec.ID}, int(syscall.SIGKILL))
	if sandbox.CodeOf(err) == sandbox.CodeCommandNotFound {
		return nil
	}
	return err
}

// capture stores what has changed in the machine, outside the mounts, as a layer if there is any.
func (s *stage) capture(ctx context.Context, mounts []mount) ([]sandbox.Layer, error) {
	before := s.machine.changes
	if err := s.machine.scan(ctx); err != nil {
		return nil, err
	}
	var targets []string
	for _, m := range mounts {
		targets = append(targets, m.Target)
	}
	layers, err := s.export(ctx, s.machine.Agent(), s.resources, layer.Without(layer.Between(before, s.machine.changes), targets...))
	if err != nil {
		return nil, err
	}
	s.machine.layers += len(layers)
	runDirs, err := s.captureRunDirs(ctx, targets)
	return append(layers, runDirs...), err
}

func (j *job) export(ctx context.Context, client *agent.Client, size sandbox.Resources, changes []layer.Change) ([]sandbox.Layer, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	stored, err := j.store.Layers().Write(ctx, func(w io.Writer) error { return layer.Export(ctx, client, changes, size.DiskMiB, w) })
	return []sandbox.Layer{stored}, err
}
