package drivertest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
)

// The keeper is a process that runs in the template. It holds a word in its
// memory alone, and swaps it for each word that it is sent.
const keeper = `mkfifo /run/ask /run/answer; held=first
(while read -r word </run/ask; do echo $held >/run/answer; held=$word; done) >/dev/null 2>&1 &`

func swapWord(word string) string { return "echo " + word + " >/run/ask; cat /run/answer" }

func (s *suite) boot(t *testing.T) {
	g := s.Ready(t, s.Spec(t, ""))
	g.Expect(t, "test -x /.brig/brig-guest -a -c /dev/fuse -a -c /dev/ptmx -a -d /sys/devices && echo $PPID", 1)
	g.Expect(t, "stat -f -c %T /run /dev/shm", "tmpfs\ntmpfs")
	g.Expect(t, "stat -c '%d %a' /tmp", g.Sh(t, "stat -c '%d 1777' /"))
	if out, _ := g.Try(t, "user", "id -u; sudo -n id -u"); out != "1000\n0" {
		t.Errorf("user and sudo have the ids %q", out)
	}
	g.Sh(t, "echo template >/root/file; rm /usr/bin/yes; cat /proc/sys/kernel/random/boot_id; "+keeper)

	check(t, g.Agent.Flush(s.Context(t)))
	taken, err := g.Snapshot(s.Context(t), s.template)
	check(t, err)
	if taken.Stamp != s.Info().Stamp {
		t.Errorf("a new machine's stamp is %+v, and the driver's is %+v", taken.Stamp, s.Info().Stamp)
	}
	g.pool.Reset()
	g.Expect(t, "echo later >/root/file; "+swapWord("later"), "first")
}

// digest hashes a snapshot's directory, which must hold only regular files.
func digest(t *testing.T, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	hash := sha256.New()
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			t.Fatalf("%s is not a regular file", entry.Name())
		}
		f, err := os.Open(filepath.Join(dir, entry.Name()))
		check(t, err)
		_, err = io.Copy(hash, f)
		check(t, errors.Join(err, f.Close()))
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (s *suite) clones(t *testing.T) {
	before := digest(t, s.template)
	guests := make([]*Guest, 3)
	var starting sync.WaitGroup
	for i := range guests {
		spec := s.Spec(t, s.template)
		starting.Go(func() { guests[i] = s.Ready(t, spec) })
	}
	starting.Wait()
	if t.Failed() {
		return
	}
	for _, g := range guests {
		g.Expect(t, "cat /root/file; test ! -e /usr/bin/yes; echo "+g.ID+" >/root/file; "+swapWord(g.ID), "template\nfirst")
	}
	seen := map[string]bool{}
	for _, g := range guests {
		g.Expect(t, "cat /root/file; "+swapWord("done"), g.ID+"\n"+g.ID)
		own := g.Sh(t, "od -An -tx8 -N8 /dev/urandom; uname -n; cat /etc/machine-id /proc/sys/kernel/random/boot_id")
		for _, value := range strings.Fields(own) {
			if seen[value] {
				t.Errorf("two clones share %q", value)
			}
			seen[value] = true
		}
		s.expectClock(t, g)
	}
	if digest(t, s.template) != before {
		t.Error("the clones changed their snapshot")
	}
}

func (s *suite) expectClock(t *testing.T, g *Guest) {
	t.Helper()
	// The time is set by a call that takes a while itself.
	slack := time.Duration(s.Info().Slowdown) * 500 * time.Millisecond
	earliest := time.Now().Add(-slack)
	nanoseconds, err := strconv.ParseInt(g.Sh(t, "date +%s%N"), 10, 64)
	check(t, err)
	if now := time.Unix(0, nanoseconds); now.Before(earliest) || now.After(time.Now().Add(slack)) {
		t.Errorf("the guest's clock says %s at %s", now, time.Now())
	}
}

func (s *suite) snapshotOfAClone(t *testing.T) {
	parent := s.clone(t)
	const sums = "cksum /root/data /dev/shm/data"
	want := parent.Sh(t, swapWord("second")+" >/dev/null; head -c 4M /dev/urandom | tee /root/data >/dev/shm/data; "+sums)
	dir := parent.Save(t)
	check(t, parent.Destroy(s.Context(t)))

	child := s.Launch(t, s.Spec(t, dir))
	check(t, hostfs.RemoveAll(dir))
	child.activate(t, false)
	child.Expect(t, sums, want)
	child.Expect(t, swapWord("third"), "second")
}

func (s *suite) outputAcrossSnapshots(t *testing.T) {
	g := s.clone(t)
	ctx := s.Context(t)
	stream, err := g.Agent.StartAttached(ctx, agent.CommandSpec{
		Args: []string{"bash", "-c", "i=0; until test -e /run/stop; do echo $((i++)); done; echo end $i"},
	})
	check(t, err)
	defer stream.Close()
	var out strings.Builder
	for range 2 {
		event, err := stream.Next(ctx)
		check(t, err)
		out.Write(event.Data)
		g.Save(t)
	}
	g.Sh(t, "touch /run/stop")
	exit, err := stream.Copy(ctx, &out, &out)
	check(t, err)
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	for i, line := range lines[:len(lines)-1] {
		if line != strconv.Itoa(i) {
			t.Fatalf("line %d is %q", i, line)
		}
	}
	if last := lines[len(lines)-1]; exit.Code != 0 || last != fmt.Sprint("end ", len(lines)-1) {
		t.Errorf("after %d lines came %q and %+v", len(lines)-1, last, exit)
	}
}

func (s *suite) failedSnapshot(t *testing.T) {
	g := s.clone(t)
	full := s.SnapshotDir(t)
	check(t, unix.Mount("tmpfs", full, "tmpfs", 0, "size=64k"))
	defer func() { check(t, unix.Unmount(full, unix.MNT_DETACH)) }()
	if _, err := g.Snapshot(s.Context(t), full); err == nil {
		t.Error("a snapshot fit in 64 KiB")
	}
	g.pool.Reset()
	g.Expect(t, swapWord("after"), "first")
	s.Ready(t, s.Spec(t, g.Save(t))).Expect(t, swapWord("done"), "after")
}

func (s *suite) failedStart(t *testing.T) {
	damaged := s.SnapshotDir(t)
	entries, err := os.ReadDir(s.template)
	check(t, err)
	// Small files describe the snapshot. Keeping them lets a start get as far as it can.
	for _, entry := range entries {
		content := []byte("damaged")
		if info, err := entry.Info(); err == nil && info.Size() < 4096 {
			content, err = os.ReadFile(filepath.Join(s.template, entry.Name()))
			check(t, err)
		}
		check(t, os.WriteFile(filepath.Join(damaged, entry.Name()), content, 0o600))
	}
	noRoot := s.Spec(t, "")
	noRoot.Root.Path += ".missing"
	for name, spec := range map[string]driver.Spec{
		"an empty snapshot":  s.Spec(t, s.SnapshotDir(t)),
		"a damaged snapshot": s.Spec(t, damaged),
		"a missing root":     noRoot,
	} {
		if machine, err := s.Start(s.Context(t), spec); err == nil {
			t.Errorf("a machine started from %s", name)
			check(t, machine.Destroy(s.Context(t)))
		}
		s.checkNothingLeft(t, spec.ID)
	}
}

func (s *suite) coldStart(t *testing.T) {
	spec := s.Spec(t, s.template)
	spec.Cold, spec.Resources.CPUs, spec.Resources.MemoryMiB = true, 2, 2*Size.MemoryMiB
	g := s.Ready(t, spec)
	g.Expect(t, "cat /root/file; test ! -e /usr/bin/yes -a ! -e /run/ask", "template")
	expectSize(t, g, spec.Resources)
}
