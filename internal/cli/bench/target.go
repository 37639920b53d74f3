package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

const (
	// runLabel marks every sandbox of one run.
	runLabel = "brig-bench"
	// lifetime ends the sandboxes of a run that was killed.
	lifetime    = v1.Seconds(3600)
	cleanupTime = 5 * time.Minute
)

// Probe is the first command: a login shell that does nothing.
var Probe = []string{"bash", "-lc", "true"}

// Target is a server to measure.
type Target struct {
	Client *client.Client
	// Template and Size are those of every sandbox. The zero values are the server's defaults.
	Template string
	Size     v1.Size
	// Pause comes before each timed create, so that a warm pool can refill.
	Pause time.Duration

	labels map[string]string
}

// NewTarget returns a target whose sandboxes [Target.Clean] can find.
func NewTarget(c *client.Client) *Target {
	return &Target{Client: c, labels: map[string]string{runLabel: rand.Text()}}
}

// Request returns the request that makes the target's sandboxes.
func (t *Target) Request() v1.CreateSandboxRequest {
	return v1.CreateSandboxRequest{
		Template:  t.Template,
		Size:      t.Size,
		Labels:    t.labels,
		Timeout:   lifetime,
		Lifecycle: v1.LifecycleSettings{OnTimeout: v1.OnTimeoutEnd},
	}
}

// NewSandbox returns the id of a sandbox that has run a command.
func (t *Target) NewSandbox(ctx context.Context) (string, error) {
	sandbox, err := t.Client.CreateSandbox(ctx, t.Request())
	if err != nil {
		return "", err
	}
	return sandbox.ID, t.Probe(ctx, sandbox.ID)
}

// Exec runs a program, which must succeed, and returns its output.
func (t *Target) Exec(ctx context.Context, id string, args ...string) (string, error) {
	result, err := t.Client.Exec(ctx, id, v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: args}})
	if err != nil {
		return "", err
	}
	if result.ExitCode != 0 {
		return "", fmt.Errorf("%s ended with %s %d: %.500q", args[0], result.Cause, result.ExitCode, result.Stderr)
	}
	return result.Stdout, nil
}

// Probe runs [Probe].
func (t *Target) Probe(ctx context.Context, id string) error {
	_, err := t.Exec(ctx, id, Probe...)
	return err
}

// Rest waits for the target's Pause.
func (t *Target) Rest(ctx context.Context) { Sleep(ctx, t.Pause) }

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// Clean deletes the target's sandboxes and no others, also after ctx has ended.
func (t *Target) Clean(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
	defer cancel()
	_, err := t.Client.DeleteSandboxes(ctx, t.labels)
	return err
}

// Subject describes the sandboxes that were measured.
type Subject struct {
	Runtime   string `json:"runtime"`
	Isolation string `json:"isolation"`
	Template  string `json:"template"`
	v1.Size
	// CPU is the processor as a sandbox sees it, which tells of a remote server's hardware.
	CPU string `json:"cpu,omitempty"`
}

// Emulated reports whether the sandboxes' CPU is emulated.
func (s Subject) Emulated() bool { return s.Isolation == "emulated_vm" }

func (s Subject) String() string {
	text := fmt.Sprintf("%s on %s, %d CPUs, %d MiB", s.Template, s.Runtime, s.CPUs, s.MemoryMiB)
	if s.CPU != "" {
		text += fmt.Sprintf(", seeing the CPU %.80q", s.CPU)
	}
	return text
}

// NewReport returns a report with no results. Its sandbox also does the work that only a first create does.
func (t *Target) NewReport(ctx context.Context) (*Report, error) {
	sandbox, err := t.Client.CreateSandbox(ctx, t.Request())
	if err != nil {
		return nil, err
	}
	const printModel = `while IFS=: read -r key value; do [[ $key == 'model name'* ]] && printf %s "${value# }" && break; done </proc/cpuinfo; true`
	cpu, err := t.Exec(ctx, sandbox.ID, "bash", "-c", printModel)
	if err != nil {
		return nil, fmt.Errorf("the benchmarks need bash in the template: %w", err)
	}
	if cpu == "unknown" {
		cpu = ""
	}
	subject := Subject{
		Runtime: sandbox.Runtime, Isolation: sandbox.Isolation, Template: sandbox.Template, CPU: cpu,
		Size: v1.Size{CPUs: sandbox.CPUs, MemoryMiB: sandbox.MemoryMiB, DiskMiB: sandbox.DiskMiB},
	}
	return &Report{Version: ReportVersion, At: time.Now().UTC(), Hardware: LocalHardware(), Sandbox: subject}, t.Clean(ctx)
}
