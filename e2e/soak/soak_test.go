//go:build e2e

// Package soak runs clients against a server that is killed and abused, and whose
// runtimes, disk and bucket fail. Its defaults are the short form; `make soak` is the long one.
package soak

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv"
	"github.com/brig-sandbox/brig/internal/testenv/s3test"
)

var (
	seed         = flag.Uint64("soak-seed", 1, "the seed of each client's operations, and of the faults")
	total        = flag.Int64("soak-operations", 360, "how many operations the clients make in all")
	clients      = flag.Int64("soak-clients", 6, "how many clients work at once, each on a sandbox")
	faultEvery   = flag.Int64("soak-fault-every", 20, "the mean number of operations between faults")
	runtime      = flag.String("soak-runtime", "gvisor", "the runtime of the server")
	withBucket   = flag.Bool("soak-bucket", false, "keep snapshots in an S3 service too, which fails, and damage the host's copies")
	hangTimeout  = flag.Duration("soak-hang-timeout", 8*time.Second, "the server's --hang-timeout")
	waitTimeout  = flag.Duration("soak-wait", 2*time.Minute, "how long one server process may leave a request unacknowledged before its sandbox counts as stuck")
	timeLimit    = flag.Duration("soak-time", 10*time.Minute, "the time after which the run fails")
	memoryGrowth = flag.Float64("soak-memory-growth", 0, "the most that the server's memory may grow by, as a ratio; 0 only reports it")
)

// A long run must count some of each.
const (
	abusesCompleted = "abuses completed"
	damageFound     = "damaged chunks found"
	hangsEnded      = "ended: its runtime was stopped"
)

func TestMain(m *testing.M) { harness.Main(m) }

// soak is what the clients and the faults of one run share.
type soak struct {
	t      *testing.T
	server *harness.Server
	// c repeats nothing by itself, so that every failure is judged.
	c      *client.Client
	disk   string
	volume string
	// bucket is nil without -soak-bucket.
	bucket *s3test.Service
	abuser *abuser
	// The clients share one count of operations, so all are at work until the end.
	begun, done atomic.Int64

	// mu guards the rest.
	mu    sync.Mutex
	tally map[string]int
	// stopped has the machines that were stopped and their sandboxes, which alone may hang.
	stopped map[string]bool
}

func (s *soak) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally[what]++
}

func (s *soak) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func start(t *testing.T) *soak {
	s := &soak{t: t, disk: t.TempDir(), tally: map[string]int{}, stopped: map[string]bool{}}
	if *runtime == "gvisor" {
		testenv.SmallDisk(t, s.disk, 1<<30)
	} else {
		testenv.SmallExt4(t, s.disk, 8<<30)
	}
	s.server = harness.Prepare(t, s.disk, "--runtime", *runtime, "--vm-pool-gib=4", "--disk-reserve=128MiB", "--hang-timeout", hangTimeout.String(),
		"--default-cpus=1", "--default-memory=128MiB", "--default-disk=64MiB", "--snapshot-cache=128MiB", "--snapshot-interval=10s")
	if *withBucket {
		s.bucket = s3test.Start(t)
		s.server.Flags = append(s.server.Flags, "--snapshot-store", s.bucket.URL("soak"), "--scrub-interval=2m")
		s.server.Env = []string{"AWS_ACCESS_KEY_ID=" + s3test.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s3test.SecretKey}
	}
	s.server.Restart()
	if *withBucket {
		// The scrub's first round leaves a file, which is no leak.
		harness.Eventually(t, func() error {
			_, err := os.Stat(filepath.Join(s.server.DataDir, "snapshots", "scrub.json"))
			return err
		})
	}
	s.c = s.server.Client(client.WithRetryWindow(0))
	s.abuser = newAbuser(s)
	return s
}

func TestSoak(t *testing.T) {
	s := start(t)
	ctx, cancel := context.WithTimeout(t.Context(), *timeLimit)
	defer cancel()
	before := s.server.RestingFootprint()
	volume, err := s.c.CreateVolume(ctx, v1.CreateVolumeRequest{Name: "soak"})
	s.check(err)
	s.volume = volume.ID

	began := time.Now()
	users := make([]*user, *clients)
	var working sync.WaitGroup
	defer working.Wait()
	defer cancel()
	for i := range *clients {
		u := &user{soak: s, name: fmt.Sprint("client-", i), random: rand.New(rand.NewPCG(*seed, uint64(i+1)))}
		users[i] = u
		working.Go(func() {
			if err := u.work(ctx); err != nil {
				s.fail(ctx, u, err)
				cancel()
			}
		})
	}
	memory := s.injectFaults(ctx)
	working.Wait()
	s.abuser.wait()
	defer s.report()
	if t.Failed() {
		return
	}
	t.Logf("seed %d: %d operations from %d clients in %v", *seed, s.done.Load(), *clients, time.Since(began).Round(time.Second))
	memory.judge(t)
	if s.bucket != nil {
		s.tally[damageFound] = strings.Count(s.server.Log(), "a chunk is damaged")
		for _, effect := range []string{abusesCompleted, damageFound, hangsEnded} {
			if s.tally[effect] == 0 {
				t.Errorf("a fault had no effect: the run has no %q", effect)
			}
		}
	}

	for _, u := range users {
		if err := u.finish(ctx); err != nil {
			s.fail(ctx, u, err)
			return
		}
	}
	s.check(s.abuser.retry(ctx, s.abuser.cleanUp))
	s.abuser.c.Close()
	s.check(s.c.DeleteVolume(ctx, s.volume))
	sandboxes, err := client.Collect(s.c.Sandboxes(ctx, client.SandboxFilter{}))
	s.check(err)
	snapshots, err := client.Collect(s.c.Snapshots(ctx, client.SnapshotFilter{}))
	s.check(err)
	if len(sandboxes)+len(snapshots) > 0 {
		t.Fatalf("these outlived their deletion, or were made twice: %+v %+v", sandboxes, snapshots)
	}
	s.c.Close()
	s.server.ExpectFootprint(before)
	t.Logf("the server held %+v before, and %+v after", before, s.server.RestingFootprint())
}

// fail reports a client's failure with what the server logged of its sandbox,
// unless it only follows from another's.
func (s *soak) fail(ctx context.Context, u *user, err error) {
	if ctx.Err() != nil && s.t.Failed() {
		return
	}
	var logged []string
	for line := range strings.Lines(s.server.Log()) {
		if strings.Contains(line, u.box.id) {
			logged = append(logged, line)
		}
	}
	s.t.Errorf("seed %d, %s, sandbox %s: %v\n%s", *seed, u.name, u.box.id, err, strings.Join(logged[max(len(logged)-20, 0):], ""))
}

func (s *soak) report() {
	for _, what := range slices.Sorted(maps.Keys(s.tally)) {
		s.t.Logf("%6d %s", s.tally[what], what)
	}
}
