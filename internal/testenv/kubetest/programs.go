package kubetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/testenv"
)

// Kubectl runs kubectl as the administrator and returns its trimmed output. An error fails the test.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	output, err := c.Try("kubectl", args...)
	c.check(err)
	return output
}

// Helm is [Cluster.Kubectl] for helm.
func (c *Cluster) Helm(args ...string) string {
	c.t.Helper()
	output, err := c.Try("helm", args...)
	c.check(err)
	return output
}

// Try runs kubectl or helm as the administrator. It returns the trimmed
// standard output, and an error that holds both streams.
func (c *Cluster) Try(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := c.command(program, args)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, output, &stderr)
	}
	return strings.TrimSpace(string(output)), err
}

func (c *Cluster) command(program string, args []string) *exec.Cmd {
	path, err := exec.LookPath(program)
	if err != nil {
		path = filepath.Join(testenv.Cache(), "kubernetes", "bin", program)
	}
	cmd := exec.Command(path, args...)
	cmd.Env = []string{"HOME=" + c.dir, "PATH=" + os.Getenv("PATH"), "KUBECONFIG=" + c.Kubeconfig()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Process is one of a cluster's servers.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Background runs a server until the test ends.
func (c *Cluster) Background(program string, args ...string) *Process {
	c.t.Helper()
	log, err := os.Create(filepath.Join(c.dir, program+".log"))
	c.check(err)
	defer log.Close()
	p := &Process{t: c.t, cmd: c.command(program, args), log: log.Name(), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = c.dir, log, log
	if err := p.cmd.Start(); err != nil {
		c.t.Fatalf("run `make kubernetes` first: %v", err)
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	c.t.Cleanup(p.Kill)
	return p
}

// Kill ends the process at once. It may be repeated.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Await returns once ready does without an error. It fails the test if the process ends first.
func (p *Process) Await(ready func() error) {
	p.t.Helper()
	deadline := time.After(3 * time.Minute)
	for {
		err := ready()
		if err == nil {
			return
		}
		select {
		case <-p.exited:
			p.t.Fatalf("%s ended: %v\n%s", p.cmd.Path, p.cmd.ProcessState, p.Log())
		case <-deadline:
			p.t.Fatalf("%s is not ready: %v\n%s", p.cmd.Path, err, p.Log())
		case <-time.After(300 * time.Millisecond):
		}
	}
}

// Log returns the end of the process's output.
func (p *Process) Log() string {
	output, _ := os.ReadFile(p.log)
	return string(output[max(0, len(output)-3000):])
}
