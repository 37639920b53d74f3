package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// cgroup is the directory of a control group. Each command has its own, which
// its descendants can't leave by a fork or a setsid.
type cgroup string

const (
	rootCgroup     cgroup = "/sys/fs/cgroup"
	agentCgroup           = rootCgroup + "/agent"
	commandsCgroup        = rootCgroup + "/commands"
	// agentReserve is the memory that a VM's commands leave to its kernel and agent.
	agentReserve = 24 << 20
)

// prepareCgroups bounds all commands together, so that the agent can always
// make a thread and allocate.
func prepareCgroups(k kernel) error {
	controllers := "+pids"
	if k == linux {
		controllers += " +memory"
	}
	// gVisor's top group is a namespace's, which can't have both processes and controllers.
	if err := os.Mkdir(string(agentCgroup), 0o755); err != nil {
		return err
	}
	if err := agentCgroup.set("cgroup.procs", "1"); err != nil {
		return err
	}
	if err := rootCgroup.set("cgroup.subtree_control", controllers); err != nil {
		return err
	}
	if err := os.Mkdir(string(commandsCgroup), 0o755); err != nil {
		return err
	}
	var processes unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &processes); err != nil {
		return err
	}
	if err := commandsCgroup.set("pids.max", strconv.FormatUint(min(processes.Cur, 30_000), 10)); err != nil || k == gvisor {
		return err
	}
	available := readMeminfo()["MemAvailable"]
	return errors.Join(
		commandsCgroup.set("cgroup.subtree_control", "+memory"),
		commandsCgroup.set("memory.max", strconv.FormatInt(max(available-agentReserve, available/2), 10)),
	)
}

func (g cgroup) set(file, value string) error {
	path := string(g) + "/" + file
	fd, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return at(path, err)
	}
	defer syscall.Close(fd)
	_, err = syscall.Write(fd, []byte(value))
	return at(path, err)
}

// create makes the group and returns a descriptor of it.
func (g cgroup) create() (int, error) {
	if err := syscall.Mkdir(string(g), 0o755); err != nil {
		return 0, fmt.Errorf("make a control group: %w", err)
	}
	return syscall.Open(string(g), syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
}

// kill ends every process in the group. A group that has been removed has none.
func (g cgroup) kill() error {
	err := g.set("cgroup.kill", "1")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) {
		return nil
	}
	return err
}

// remove reports whether the group is gone, which it is once no process is in it.
func (g cgroup) remove() bool {
	if err := syscall.Rmdir(string(g)); err == nil || errors.Is(err, syscall.ENOENT) {
		return true
	}
	if g.counter("cgroup.events", "populated") != 0 {
		return false
	}
	for _, child := range g.children() {
		child.remove()
	}
	return syscall.Rmdir(string(g)) == nil
}

func (g cgroup) children() []cgroup {
	var children []cgroup
	entries, _ := os.ReadDir(string(g))
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, cgroup(filepath.Join(string(g), entry.Name())))
		}
	}
	return children
}

// processes lists the processes in the group and below it.
func (g cgroup) processes() []int {
	var pids []int
	data, _ := os.ReadFile(string(g) + "/cgroup.procs")
	for field := range strings.FieldsSeq(string(data)) {
		if pid, _ := strconv.Atoi(field); pid > 1 {
			pids = append(pids, pid)
		}
	}
	for _, child := range g.children() {
		pids = append(pids, child.processes()...)
	}
	return pids
}

// number reads a file that holds one number.
func (g cgroup) number(file string) (int64, error) {
	data, err := os.ReadFile(string(g) + "/" + file)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
}

func (g cgroup) counter(file, name string) int64 { return readCounters(string(g) + "/" + file)[name] }

// readCounters reads a file with a name and a number on each line.
func readCounters(path string) map[string]int64 {
	counters := map[string]int64{}
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			counters[strings.TrimSuffix(fields[0], ":")], _ = strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return counters
}
