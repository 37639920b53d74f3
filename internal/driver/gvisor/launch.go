package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
)

const (
	// nobody is the host user of every sentry.
	nobody = 65534
	// consoleBytes is how much of the agent's output is kept. Later writes fail.
	consoleBytes = 64 << 10
	// containerID is the same in every guest, because a snapshot holds it.
	containerID = "sandbox"
	// cleanupTimeout bounds the undoing of a failed start.
	cleanupTimeout = time.Minute
)

// sentryFlags come before the boot command.
var sentryFlags = []string{
	"--platform=systrap", // Any other may open /dev/kvm.
	"--host-settings=ignore",
	"--network=sandbox",
	"--directfs=false", // The sentry may open no host file.
	"--allow-suid",
	"--in-sandbox-cgroup=v2",
	"--signal-unkillable-policy=linux",
	"--allow-live-tcp-migration=false", // A clone's peers belong to its parent.
	"--restore-spec-validation=ignore", // A snapshot keeps the mounts that it was booted with.
	"--traceback=single",               // Bounds the crash log.
}

// Start implements [driver.Driver].
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	size := spec.Resources
	if !validID.MatchString(spec.ID) || min(size.CPUs, size.MemoryMiB, size.DiskMiB) < 1 {
		return nil, fmt.Errorf("can't start a machine with id %q and size %+v", spec.ID, size)
	}
	from, err := d.openOrigin(spec)
	if err != nil {
		return nil, err
	}
	defer from.close()
	m := d.newMachine(handle{
		Version:  handleVersion,
		ID:       spec.ID,
		HostBoot: d.hostBoot,
		Manifest: manifest{Stamp: from.stamp, Root: spec.Root.Digest, Resources: size},
	})
	if err := os.Mkdir(m.dir, 0o700); err != nil {
		return nil, err
	}
	if err := m.start(ctx, spec, from); err != nil {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		return nil, errors.Join(fmt.Errorf("start gVisor: %w", err), m.Destroy(cleanup))
	}
	return m, nil
}

func (m *machine) start(ctx context.Context, spec driver.Spec, from *origin) (err error) {
	if _, err := m.driver.cgroups.Create(spec.ID, hostLimits(spec.Resources, from.loadBytes())); err != nil {
		return err
	}
	if spec.Background {
		if err := m.group.SetLowPriority(true); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, m.group.SetLowPriority(false)) }()
	}
	namespace, err := spec.Link.AttachVeth()
	if err != nil {
		return err
	}
	var nic *os.File
	err = inNamespace(namespace, func() (err error) {
		if err := m.launch(spec, from); err != nil {
			return err
		}
		nic, err = openNIC()
		return err
	})
	if err != nil {
		return err
	}
	defer nic.Close()

	restore := len(from.memory) > 0
	err = m.call(ctx, "SetNetworkArgs", networkArguments(restore), nic)
	if err == nil && restore {
		err = m.restore(ctx, from)
	} else if err == nil {
		err = m.call(ctx, "StartRoot", containerID)
	}
	if err == nil && len(from.tree) > 0 {
		err = m.awaitFiles(ctx, from)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, errRefused) {
		// The connection broke because the sentry is dying, and its ending says more.
		select {
		case <-m.done:
			return fmt.Errorf("%w: %s", err, m.ending)
		case <-ctx.Done():
		case <-time.After(5 * time.Second):
		}
	}
	return err
}

// launch starts the sentry, which then waits for control calls. It runs as root
// of a user namespace that maps only to nobody, with no namespace of the host's.
// The sentry goes on to enter an empty root, drop its capabilities and filter
// its own system calls.
func (m *machine) launch(spec driver.Spec, from *origin) error {
	build := m.driver.buildDir(from.stamp.Build)
	if err := os.Symlink(filepath.Join("..", "..", buildsDir, from.stamp.Build), filepath.Join(m.dir, buildLink)); err != nil {
		return err
	}
	var files inheritedFiles
	defer files.close()
	program := func(name string) string { return files.add(os.OpenFile(filepath.Join(build, name), unix.O_PATH, 0)) }
	program(sentryProgram) // The prewarmer runs descriptor 3.
	prewarmer := program(prewarmerProgram)

	size := spec.Resources
	memory := strconv.FormatInt(int64(size.MemoryMiB)<<20, 10)
	args := append([]string{"brig-sentry"}, sentryFlags...)
	args = append(args, "boot", "--bundle=/", "--setup-root", "--apply-caps", "--product-name=brig",
		"--cpu-num="+strconv.Itoa(size.CPUs),
		"--total-memory="+memory,
		"--total-host-memory="+memory,
		fmt.Sprintf("--gofer-mount-confs=erofs:anon:size=%dm,erofs:none", size.DiskMiB),
		"--io-fds="+files.add(os.Open(spec.Root.Path)),
		"--io-fds="+files.add(os.Open(filepath.Join(build, agentImage))),
		"--gofer-filestore-fds="+files.add(m.makeDisk(from)),
		"--proc-umounter-fd="+program(umounterProgram),
		"--controller-fd="+files.add(listenControl(m.dir)),
		"--spec-fd="+files.add(jsonFile(guestSpec(size))),
		"--final-metrics-log-fd="+files.add(os.Create(filepath.Join(m.dir, exitReport))),
	)
	for _, f := range from.tree {
		args = append(args, "--fs-restore-fds="+files.add(duplicate(f)))
	}
	console, err := newConsole()
	if err != nil {
		return err
	}
	defer console.Close()
	args = append(args,
		"--stdio-fds="+files.add(os.Open(os.DevNull)),
		"--stdio-fds="+files.add(duplicate(console)),
		"--stdio-fds="+files.add(duplicate(console)),
		containerID,
	)
	if files.err != nil {
		return files.err
	}
	crashes, err := os.Create(filepath.Join(m.dir, crashLog))
	if err != nil {
		return err
	}
	defer crashes.Close()

	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: nobody, Size: 1}}
	cmd := &exec.Cmd{
		// The user nobody can't follow the program's own path.
		Path:       "/proc/self/fd/" + prewarmer,
		Args:       args,
		Env:        []string{"GOMAXPROCS=" + strconv.Itoa(size.CPUs), "GODEBUG=containermaxprocs=0,memprofilerate=0", "TZ=UTC"},
		Dir:        "/",
		Stdout:     console, // The sentry never writes here. This is where watch finds the console.
		Stderr:     crashes,
		ExtraFiles: files.open,
		SysProcAttr: &syscall.SysProcAttr{
			Setsid: true,
			Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC |
				unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP,
			UidMappings:                ids,
			GidMappings:                ids,
			GidMappingsEnableSetgroups: true,
			Credential:                 &syscall.Credential{},
		},
	}
	if err := m.group.Start(cmd); err != nil {
		return err
	}
	m.handle.PID = cmd.Process.Pid
	if m.handle.StartTicks, err = startTicks(m.handle.PID); err == nil {
		err = m.watch()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return err
	}
	return cmd.Process.Release()
}

// inheritedFiles collects the files that a sentry inherits, and the errors in opening them.
type inheritedFiles struct {
	open []*os.File
	err  error
}

// add takes f over and returns its descriptor in the sentry.
func (d *inheritedFiles) add(f *os.File, err error) string {
	const firstExtra = 3
	d.open, d.err = append(d.open, f), errors.Join(d.err, err)
	return strconv.Itoa(firstExtra + len(d.open) - 1)
}

func (d *inheritedFiles) close() { closeAll(d.open) }

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

func duplicate(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.Name()), nil
}

func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

func jsonFile(value any) (*os.File, error) {
	f, err := memoryFile("spec")
	if err != nil {
		return nil, err
	}
	return f, json.NewEncoder(f).Encode(value)
}

// newConsole returns a file that the host's kernel keeps from growing, with or without the server.
func newConsole() (*os.File, error) {
	f, err := memoryFile("console")
	if err != nil {
		return nil, err
	}
	if err = f.Truncate(consoleBytes); err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// startTicks returns when a process started, which tells it from a later one with its id.
func startTicks(pid int) (uint64, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	// The 22nd field. The second is the name, which may hold anything.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 20 {
		return 0, fmt.Errorf("process %d has no start time", pid)
	}
	return strconv.ParseUint(fields[19], 10, 64)
}
