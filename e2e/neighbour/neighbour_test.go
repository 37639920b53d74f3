//go:build full

// Package neighbour has one team abuse a server, within bounds, while another works on it and must meet no error.
package neighbour

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv"
)

var runtime = flag.String("neighbour-runtime", "gvisor", "the runtime of the server")

func TestMain(m *testing.M) { harness.Main(m) }

func TestNeighbour(t *testing.T) {
	disk := t.TempDir()
	size, reserve := int64(2304<<20), "512MiB"
	if *runtime != "gvisor" {
		size, reserve = 5<<30, "2GiB" // A microVM's snapshots hold its kernel and its cache.
	}
	testenv.SmallExt4(t, disk, size)
	s := harness.Prepare(t, disk, "--runtime", *runtime, "--vm-pool-gib=5", "--disk-reserve", reserve,
		"--default-cpus=1", "--default-memory=256MiB", "--default-disk=64MiB", "--snapshot-cache=0", "--snapshot-interval=0")
	s.Restart()
	good := &neighbour{Client: newTeam(t, s, "good").Client}
	for _, abuse := range []struct {
		name string
		do   func(abuser)
	}{
		{"unread answers", abuser.leaveAnswersUnread},
		{"unfinished bodies", abuser.leaveBodiesUnfinished},
		{"unfinished headers", abuser.leaveHeadersUnfinished},
		{"leaked token", abuser.loseToken},
		{"holes", abuser.copyHoles},
		{"odd paths", abuser.makeOddPaths},
		{"storage quota", abuser.passStorageQuota},
		{"guest memory", abuser.exhaustGuestMemory},
		{"damage", abuser.damagePack},
		{"newest snapshot", abuser.deleteNewestSnapshot},
		{"prune", abuser.pruneDuringBuild},
		{"shared blocks", abuser.overwriteSharedBlocks},
		{"full disk", abuser.fillDisk},
	} {
		t.Run(abuse.name, func(t *testing.T) {
			a := abuser{newTeam(t, s, strings.ReplaceAll(abuse.name, " ", "-")), good}
			defer good.keepWorking(t)()
			abuse.do(a)
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }

// team has a client that repeats nothing, and methods that fail the test on an error.
type team struct {
	*client.Client
	t         *testing.T
	server    *harness.Server
	name, key string
}

func newTeam(t *testing.T, s *harness.Server, name string) team {
	must(s.Client().CreateTeam(t.Context(), v1.CreateTeamRequest{Name: name}))
	key := must(s.Client().CreateKey(t.Context(), v1.CreateKeyRequest{Team: name})).Secret
	return team{must(client.New(s.URL, key, client.WithRetryWindow(0))), t, s, name, key}
}

func (m team) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m team) wantError(err error, code v1.Code, text string) {
	m.t.Helper()
	if v1.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		m.t.Fatalf("got %v (%s), want %s with %q", err, v1.CodeOf(err), code, text)
	}
}

// create makes a sandbox that is deleted when the test ends.
func (m team) create(req v1.CreateSandboxRequest) *v1.Sandbox {
	m.t.Helper()
	sb, err := m.CreateSandbox(m.t.Context(), req)
	m.check(err)
	m.t.Cleanup(func() { _ = m.DeleteSandbox(context.Background(), sb.ID) })
	return sb
}

// sh returns the output of a script that must succeed.
func (m team) sh(id, script string) string {
	m.t.Helper()
	output, err := run(m.t.Context(), m.Client, id, script)
	m.check(err)
	return output
}

func posix(script string) v1.CommandRequest {
	return v1.CommandRequest{Args: []string{"sh", "-ec", script}}
}

func run(ctx context.Context, c *client.Client, id, script string) (string, error) {
	result, err := c.Exec(ctx, id, v1.ExecRequest{CommandRequest: posix(script)})
	if err != nil {
		return "", err
	}
	if result.ExitCode != 0 {
		return "", fmt.Errorf("%s: %+v", script, result)
	}
	return strings.TrimSpace(result.Stdout), nil
}

// cli runs a brig command with the team's key.
func (m team) cli(args ...string) (string, error) {
	cmd := m.server.CLI(args...)
	cmd.Env = append(cmd.Env, "BRIG_API_KEY="+m.key)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

type abuser struct {
	team
	good *neighbour
}

// neighbour is the team that does no harm.
type neighbour struct {
	*client.Client
	// turn is held for each round of work.
	turn sync.Mutex
}

// round takes a sandbox through its life, with a file that script makes.
func (n *neighbour) round(ctx context.Context, script string) error {
	n.turn.Lock()
	defer n.turn.Unlock()
	sb, err := n.CreateSandbox(ctx, v1.CreateSandboxRequest{})
	if err != nil {
		return fmt.Errorf("create: %w", err)
	}
	before, err := run(ctx, n.Client, sb.ID, script+" >file; cksum file")
	err = errors.Join(err,
		second(n.Checkpoint(ctx, sb.ID, v1.CheckpointRequest{})),
		second(n.PauseSandbox(ctx, sb.ID, v1.PauseRequest{})),
		second(n.ResumeSandbox(ctx, sb.ID, v1.ResumeRequest{})))
	after, failure := run(ctx, n.Client, sb.ID, "cksum file")
	if failure == nil && after != before {
		failure = fmt.Errorf("the file was %q, and is %q", before, after)
	}
	return errors.Join(err, failure, n.DeleteSandbox(ctx, sb.ID))
}

const randomMiB = "head -c 1M /dev/urandom"

// keepWorking does rounds until stop is called.
func (n *neighbour) keepWorking(t *testing.T) (stop func()) {
	stopped, cancel := context.WithCancel(t.Context())
	var working sync.WaitGroup
	working.Go(func() {
		for stopped.Err() == nil {
			if err := n.round(t.Context(), randomMiB); err != nil {
				t.Errorf("the neighbour was harmed: %v", err)
				return
			}
		}
	})
	return func() {
		cancel()
		working.Wait()
	}
}

// wantNeighbourServed has the neighbour do one whole round with things as they are now.
func (a abuser) wantNeighbourServed() {
	a.t.Helper()
	a.check(a.good.round(a.t.Context(), randomMiB))
}

// alone runs do while the neighbour has no sandbox and makes no request.
func (a abuser) alone(do func()) {
	a.good.turn.Lock()
	defer a.good.turn.Unlock()
	do()
}
