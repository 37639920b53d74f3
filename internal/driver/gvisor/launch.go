package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// nobody is the host user of every sentry.
	nobody = 65534
	// consoleBytes is how much of the agent's output is kept. Later writes fail.
	consoleBytes = 64 << 10
	// containerID is the same in every guest, because a snapshot holds it.
	containerID = "sandbox"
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

// bootFlag is a flag of the boot command. Its value is the descriptor of file, if it has one.
type bootFlag struct {
	name, value string
	file        *os.File
}

// bootFlags collects flags, and the errors in opening their files.
type bootFlags struct {
	list []bootFlag
	err  error
}

func (b *bootFlags) set(name, value string) {
	b.list = append(b.list, bootFlag{name: name, value: value})
}

// file returns a function that takes over a file that has just been opened.
func (b *bootFlags) file(name string) func(*os.File, error) {
	return func(f *os.File, err error) {
		b.list, b.err = append(b.list, bootFlag{name: name, file: f}), errors.Join(b.err, err)
	}
}

func (b *bootFlags) close() {
	for _, flag := range b.list {
		_ = flag.file.Close()
	}
}

// launch starts a sentry of the given build, with flags beside those that every sentry has. It runs as
// root of a user namespace that maps only to nobody, with no namespace of the host's.
// The sentry goes on to enter an empty root, drop its capabilities and filter its own system calls.
func (m *machine) launch(buildName string, flags *bootFlags, env ...string) error {
	build := m.driver.buildDir(buildName)
	if err := os.Symlink(filepath.Join("..", "..", buildsDir, buildName), filepath.Join(m.dir, buildLink)); err != nil {
		return err
	}
	var files inheritedFiles
	defer files.close()
	program := func(name string) string { return files.add(os.OpenFile(filepath.Join(build, name), unix.O_PATH, 0)) }
	program(sentryProgram) // The prewarmer runs descriptor 3.
	prewarmer := program(prewarmerProgram)

	args := append([]string{"brig-sentry"}, sentryFlags...)
	args = append(args, "boot", "--bundle=/", "--setup-root", "--apply-caps", "--product-name=brig",
		"--proc-umounter-fd="+program(umounterProgram),
		"--controller-fd="+files.add(listenControl(m.dir)),
		"--final-metrics-log-fd="+files.add(os.Create(filepath.Join(m.dir, exitReport))),
	)
	for _, flag := range flags.list {
		if flag.file != nil {
			flag.value = files.add(duplicate(flag.file))
		}
		args = append(args, "--"+flag.name+"="+flag.value)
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
	if err := errors.Join(flags.err, files.err); err != nil {
		return err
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
		Env:        append(env, "GODEBUG=containermaxprocs=0,memprofilerate=0", "TZ=UTC"),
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
	if m.handle.StartTicks, err = startTicks(m.handle.PID); err != nil {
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
