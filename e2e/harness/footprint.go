package harness

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/server"
)

// Footprint is what a server holds on the host.
type Footprint struct {
	Processes, Cgroups, Mounts, Files int
	// Descriptors counts the server's open files, which include the namespaces that no mount holds.
	Descriptors, Goroutines int
}

func glob(pattern string) []string {
	matches, _ := filepath.Glob(pattern) // The patterns are valid.
	return matches
}

func read(path string) string {
	text, _ := os.ReadFile(path) // A process may just have gone.
	return string(text)
}

// cgroup is the name of the parent of all the server's cgroups.
func (s *Server) cgroup() string {
	return (&server.Config{DataDir: s.DataDir}).DriverConfig(s.Runtime).Cgroup
}

// Machines returns the ids of the processes in the server's own cgroups, by the name of their cgroup.
func (s *Server) Machines() map[string][]int {
	machines, parent := map[string][]int{}, "/"+s.cgroup()+"/"
	for _, path := range glob("/proc/[0-9]*/cgroup") {
		if _, rest, found := strings.Cut(read(path), parent); found {
			name, _, _ := strings.Cut(rest, "\n")
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path))) // It matched the pattern.
			machines[name] = append(machines[name], pid)
		}
	}
	return machines
}

// RestingFootprint is the footprint once the server's pools are full, and its blank machines made.
func (s *Server) RestingFootprint() Footprint {
	s.t.Helper()
	c := s.Client()
	Eventually(s.t, func() error {
		nodes, err := c.Nodes(s.t.Context())
		if err != nil {
			return err
		}
		for _, pool := range nodes[0].Pools {
			if pool.Ready < pool.Target {
				return fmt.Errorf("a pool is not full: %+v", pool)
			}
		}
		if blanks := s.Metric("brig_node_blank_machines"); blanks < s.Metric("brig_node_blank_machines_wanted") {
			return fmt.Errorf("only %v blank machines are ready", blanks)
		}
		return nil
	})
	c.Close()
	return s.Footprint()
}

// ExpectFootprint waits until the resting server holds no more than limit.
func (s *Server) ExpectFootprint(limit Footprint) {
	s.t.Helper()
	Eventually(s.t, func() error {
		if got := s.RestingFootprint(); !got.Within(limit) {
			return fmt.Errorf("the server holds %+v, and held %+v before. Its files are:\n%s", got, limit, strings.Join(s.files(), "\n"))
		}
		return nil
	})
}

// files lists all that is in the data directory.
func (s *Server) files() (paths []string) {
	_ = fs.WalkDir(os.DirFS(s.DataDir), ".", func(path string, _ fs.DirEntry, _ error) error {
		paths = append(paths, path)
		return nil
	})
	return paths
}

// Footprint measures the server now. Clients' idle connections count, so close them first.
func (s *Server) Footprint() (f Footprint) {
	s.t.Helper()
	parent := s.cgroup()
	for _, pids := range s.Machines() {
		f.Processes += len(pids)
	}
	f.Cgroups = len(glob("/sys/fs/cgroup/"+parent+"/*/cgroup.procs")) + len(glob("/sys/fs/cgroup/*/"+parent+"/*/cgroup.procs"))
	f.Mounts = strings.Count(read(fmt.Sprintf("/proc/%d/mountinfo", s.PID())), "\n")
	f.Files = len(s.files())
	for _, path := range glob(fmt.Sprintf("/proc/%d/fd/*", s.PID())) {
		// The catalog opens connections as it needs them, up to a fixed number.
		if target, err := os.Readlink(path); err == nil && !strings.Contains(target, "catalog.db") {
			f.Descriptors++
		}
	}
	f.Goroutines = int(s.Metric("go_goroutines"))
	return f
}

// Within reports whether f holds no more than limit of anything.
func (f Footprint) Within(limit Footprint) bool {
	return f.Processes <= limit.Processes && f.Cgroups <= limit.Cgroups && f.Mounts <= limit.Mounts &&
		f.Files <= limit.Files && f.Descriptors <= limit.Descriptors && f.Goroutines <= limit.Goroutines
}

var nodeLabel = regexp.MustCompile(`\{node="[^"]*"\}`)

// Metric returns one of the server's Prometheus series, named as it is printed but for the label of its only node.
func (s *Server) Metric(series string) float64 {
	s.t.Helper()
	request, err := http.NewRequest(http.MethodGet, s.URL+"/metrics", nil)
	if err != nil {
		s.t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+s.Key)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	for line := range strings.Lines(string(text)) {
		if number, ok := strings.CutPrefix(nodeLabel.ReplaceAllString(line, ""), series+" "); ok {
			if value, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil {
				return value
			}
		}
	}
	s.t.Fatalf("the server has no metric %s: %v", series, err)
	return 0
}

// Eventually repeats check until it returns nil, and fails the test with its last error after two minutes.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for limit := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(limit) {
			t.Fatal(err)
		}
	}
}
