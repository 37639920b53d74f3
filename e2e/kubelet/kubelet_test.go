//go:build kubelet

// Package kubelet runs the chart and the image on a real kubelet with containerd.
package kubelet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSandboxOutlivesItsPods(t *testing.T) {
	r := install(startHost(t))
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "outside") }))
	defer outside.Close()
	outsideURL := "http://" + r.expose("8080", outside.Listener.Addr().String())

	egress := v1.Egress{Rules: []v1.Rule{{Action: v1.Allow, Hosts: []string{hostIP}}}}
	box, err := r.replicas()[0].CreateSandbox(t.Context(), v1.CreateSandboxRequest{Network: v1.Network{Egress: egress}})
	r.check(err)
	_, err = r.replicas()[1].StartCommand(t.Context(), box.ID, v1.CommandRequest{Args: []string{"sleep", "86400"}})
	r.check(err)

	// expectAlive checks through every replica that the process runs and reaches out, with no rewind.
	expectAlive := func(after string) {
		t.Helper()
		for _, replica := range r.replicas() {
			result, err := replica.Shell(t.Context(), box.ID, "pgrep --count --exact sleep; curl --silent --show-error --max-time 20 "+outsideURL)
			if err != nil || result.Stdout != "1\noutside" || result.Generation != 1 {
				t.Fatalf("after %s: %+v, %v", after, result, err)
			}
		}
		t.Log("alive after", after)
	}
	// sentry returns the host's process id of the sandbox's kernel, if it runs.
	sentry := func() string {
		pid, _ := exec.Command("pgrep", "--oldest", "--full", "^brig-sentry").Output()
		return strings.TrimSpace(string(pid))
	}
	expectAlive("its start")
	first := sentry()
	expectUntouched := func(after string) {
		t.Helper()
		r.awaitPods()
		expectAlive(after)
		if now := sentry(); now != first || now == "" {
			t.Fatalf("after %s the sentry is process %q, not %q", after, now, first)
		}
	}

	r.Kubectl("delete", "pods", nodePods, "--timeout=2m")
	expectUntouched("the deletion of the node's pod")

	r.run("kill", "-KILL", r.run("pgrep", "--full", "brig serve --role=node"))
	r.Kubectl("wait", "pods", nodePods, "--for=jsonpath={.status.containerStatuses[0].restartCount}=1", "--timeout=2m")
	expectUntouched("a crash of the node's server")

	r.Helm("upgrade", "brig", chart(), "--reset-then-reuse-values", "--set", "settings.default-cpus=1,node.onStop=suspend")
	expectUntouched("an upgrade that replaces every pod")

	r.Kubectl("delete", "pods", nodePods, "--timeout=2m")
	r.awaitPods()
	expectAlive("the deletion of a pod that suspends")
	if sentry() == first {
		t.Fatal("the sandbox was not suspended")
	}

	r.Kubectl("cordon", "host")
	r.await("the cordoned node to give up its sandbox", func() bool { return sentry() == "" })
	r.Kubectl("uncordon", "host")
	r.await("the node to take work", func() bool {
		nodes, err := r.replicas()[0].Nodes(t.Context())
		return err == nil && len(nodes) == 1 && !nodes[0].Draining
	})
	expectAlive("a cordon")

	r.Helm("upgrade", "brig", chart(), "--reset-then-reuse-values", "--set", "node.onStop=keep")
	r.awaitPods()
	expectAlive("a second upgrade")
	r.Helm("uninstall", "brig", "--cascade=foreground", "--wait")
	r.Kubectl("wait", "pods", "--all", "--for=delete", "--timeout=2m")
	if sentry() == "" {
		t.Fatal("the sandbox ended with the release")
	}
	r.run(filepath.Join(testenv.Repo(), "bin", "brig"), "purge", "--yes", "--data-dir", dataDir)
	if sentry() != "" {
		t.Fatal("the sandbox outlived a purge")
	}
}
