package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/cli/bench"
)

// The baselines are runc and runsc with nothing around them. Where there is a
// choice, each is set up in the way that makes it fastest.

var containerCount atomic.Int64

// containerID returns a name that is unique on the host, since it also names a cgroup.
// No id is a prefix of another, since runsc accepts a prefix as an abbreviation.
func containerID() string {
	return fmt.Sprintf("brig-bench-%d-%06d", os.Getpid(), containerCount.Add(1))
}

// output runs a program to its end, and returns what it printed.
func output(ctx context.Context, name string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w: %.500s", filepath.Base(name), err, stderr.Bytes())
	}
	return stdout.String(), nil
}

// newBundle writes runc's default configuration, changed to run args as a sandbox would and then by adjust.
func (h *host) newBundle(ctx context.Context, args []string, adjust func(*specs.Spec)) (string, error) {
	dir, err := os.MkdirTemp(h.dir, "bundle-")
	if err != nil {
		return "", err
	}
	if _, err := output(ctx, "runc", "spec", "--bundle", dir); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "config.json")
	config, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	var spec specs.Spec
	if err := json.Unmarshal(config, &spec); err != nil {
		return "", err
	}
	spec.Root.Readonly = false
	spec.Process.Args, spec.Process.Terminal = args, false
	spec.Process.User, spec.Process.Cwd = specs.User{UID: 1000, GID: 1000}, "/home/user"
	spec.Process.Env = append(spec.Process.Env, "HOME=/home/user", "SHELL=/bin/bash")
	adjust(&spec)
	if config, err = json.Marshal(spec); err != nil {
		return "", err
	}
	return dir, os.WriteFile(path, config, 0o600)
}

// runc returns a function that runs args in a new container on the server's root.
func (h *host) runc(ctx context.Context, args ...string) (func() error, error) {
	root, err := h.mountRoot(ctx)
	if err != nil {
		return nil, err
	}
	bundle, err := h.newBundle(ctx, args, func(spec *specs.Spec) { spec.Root.Path = root })
	return func() error {
		// A killed runc would leave its container behind.
		_, err := output(context.WithoutCancel(ctx), "runc", "--root", filepath.Join(h.dir, "runc"), "run", "--bundle", bundle, containerID())
		return err
	}, err
}

// mountRoot mounts the server's root under a writable overlay, once for all of a row's containers.
func (h *host) mountRoot(ctx context.Context) (string, error) {
	if h.mountedRoot != "" {
		return h.mountedRoot, nil
	}
	dir, err := os.MkdirTemp(h.dir, "root-")
	if err != nil {
		return "", err
	}
	lower, upper, work, merged := dir+"/lower", dir+"/upper", dir+"/work", dir+"/merged"
	for _, path := range []string{lower, upper, work, merged} {
		if err := os.Mkdir(path, 0o755); err != nil {
			return "", err
		}
	}
	if _, err := output(ctx, "mount", "-t", "erofs", "-o", "ro,loop", h.root, lower); err != nil {
		return "", err
	}
	h.atEnd(func() error { return unix.Unmount(lower, unix.MNT_DETACH) })
	if err := unix.Mount("overlay", merged, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", lower, upper, work)); err != nil {
		return "", fmt.Errorf("mount an overlay: %w", err)
	}
	h.mountedRoot = merged
	h.atEnd(func() error {
		h.mountedRoot = ""
		return unix.Unmount(merged, unix.MNT_DETACH)
	})
	return merged, nil
}

// runsc drives idle gVisor sandboxes on the server's root, with no gofer and no agent.
type runsc struct {
	host    *host
	bundle  string
	network string
}

// newRunsc prepares sandboxes that take over the network namespace at the given path, or have none.
func (h *host) newRunsc(ctx context.Context, namespace string) (*runsc, error) {
	bundle, err := h.newBundle(ctx, []string{"sleep", "infinity"}, func(spec *specs.Spec) {
		spec.Root.Path = "."
		spec.Annotations = map[string]string{
			"dev.gvisor.spec.rootfs.source":  h.root,
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.overlay": "memory",
		}
		i := slices.IndexFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.NetworkNamespace })
		spec.Linux.Namespaces[i].Path = namespace
	})
	r := &runsc{host: h, bundle: bundle, network: "none"}
	if namespace != "" {
		r.network = "sandbox"
	}
	return r, err
}

// do runs one runsc command. Its streams are discarded, because a sandbox would keep them open.
func (r *runsc) do(args ...string) error {
	log := filepath.Join(r.bundle, "errors.log")
	flags := []string{
		"--platform=systrap", "--host-settings=ignore", "--network=" + r.network,
		"--root=" + filepath.Join(r.host.dir, "runsc"), "--log=" + log,
	}
	if err := exec.Command(r.host.runsc, append(flags, args...)...).Run(); err != nil {
		logged, _ := os.ReadFile(log)
		return fmt.Errorf("runsc %s: %w: %s", args[0], err, logged[max(len(logged)-500, 0):])
	}
	return nil
}

// boot starts a sandbox that lasts until the row ends.
func (r *runsc) boot() (id string, err error) {
	id = containerID()
	r.host.atEnd(func() error { return r.delete(id) })
	return id, r.do("run", "--detach", "--bundle", r.bundle, id)
}

// checkpoint writes a sandbox to a new directory, and leaves it running.
func (r *runsc) checkpoint(id string) (image string, err error) {
	if image, err = os.MkdirTemp(r.bundle, "image-"); err != nil {
		return "", err
	}
	return image, r.do("checkpoint", "--leave-running", "--compression=none", "--image-path", image, id)
}

// restoreAndRun restores an image under a new id and runs args in it. The caller deletes it.
func (r *runsc) restoreAndRun(id, image string, args ...string) error {
	if err := r.do("restore", "--detach", "--bundle", r.bundle, "--image-path", image, id); err != nil {
		return err
	}
	return r.exec(id, args...)
}

func (r *runsc) exec(id string, args ...string) error {
	return r.do(append([]string{"exec", id}, args...)...)
}

func (r *runsc) delete(id string) error { return r.do("delete", "--force", id) }

// template is a running bare sandbox and a checkpoint of it.
type template struct {
	*runsc
	id, image string
}

func (h *host) newTemplate(ctx context.Context) (*template, error) {
	r, err := h.newRunsc(ctx, "")
	if err != nil {
		return nil, err
	}
	t := &template{runsc: r}
	if t.id, err = r.boot(); err == nil {
		t.image, err = r.checkpoint(t.id)
	}
	return t, err
}

// sampleRestore times a restore of the checkpoint and the probe in it.
func (t *template) sampleRestore(ctx context.Context, trial *bench.Trial) error {
	t.host.Rest(ctx)
	id := containerID()
	trial.Time(runscRestore, func() error { return t.restoreAndRun(id, t.image, bench.Probe...) })
	return t.delete(id)
}
