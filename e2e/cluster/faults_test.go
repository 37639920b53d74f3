//go:build cluster

package cluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/network"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// serveFaults lets the JavaScript tests work the lab, by POST /ACTION/ARGUMENT.
func (l *lab) serveFaults() (url string) {
	mux := http.NewServeMux()
	ask := func(name string, answer func(argument string) any) {
		mux.HandleFunc("POST /"+name+"/{argument...}", func(w http.ResponseWriter, r *http.Request) {
			_ = json.NewEncoder(w).Encode(answer(r.PathValue("argument")))
		})
	}
	do := func(name string, action func(argument string)) {
		ask(name, func(argument string) any { action(argument); return nil })
	}
	services := map[string]interface {
		Kill()
		Restart()
	}{"postgres": l.postgres, "kubernetes": l.kube}
	for name, h := range l.hosts {
		services[name] = h
	}
	do("kill", func(name string) { services[name].Kill() })
	do("start", func(name string) { services[name].Restart() })
	do("stop", func(name string) { l.hosts[name].Stop() })
	do("freeze", func(name string) { must(0, syscall.Kill(l.hosts[name].PID(), syscall.SIGSTOP)) })
	do("thaw", func(name string) { must(0, syscall.Kill(l.hosts[name].PID(), syscall.SIGCONT)) })
	do("power-off", func(name string) { l.hosts[name].powerOff() })
	do("partition", func(name string) {
		l.hosts[name].cut(servicesAddress, l.hosts["control-1"].address, l.hosts["control-2"].address)
	})
	do("reset", func(string) { l.reset() })
	do("mend", func(name string) { l.hosts[name].mend() })
	do("cordon", func(name string) { l.kube.Kubectl("cordon", name) })
	do("uncordon", func(name string) { l.kube.Kubectl("uncordon", name) })
	// The flags last until the next start.
	do("start-with", func(argument string) {
		words := strings.Fields(argument)
		h := l.hosts[words[0]]
		defer func(flags []string) { h.Flags = flags }(h.Flags)
		h.Flags = slices.Concat(h.Flags, words[1:])
		h.Restart()
	})
	ask("whole", func(string) any { return l.whole() == nil })
	ask("seen", func(prefix string) any { return l.sightings(prefix) })
	ask("machines", func(name string) any { return slices.AppendSeq([]string{}, maps.Keys(l.hosts[name].Machines())) })
	asControl := l.controlClient()
	ask("serves", func(argument string) any {
		node, id, _ := strings.Cut(argument, "/")
		return l.serves(asControl, node, id)
	})
	server := httptest.NewServer(mux)
	l.t.Cleanup(server.Close)
	return server.URL
}

// scenario runs a subtest. One that passes must leave the lab as it found it, which the
// next one checks. After a failure the lab is reset, so that the next is judged by itself.
func (l *lab) scenario(name string, test func(*testing.T)) {
	if !run(l.t, name, test) {
		l.reset()
	}
}

// reset undoes every fault, and deletes every sandbox.
func (l *lab) reset() {
	for _, h := range l.hosts {
		h.mend()
		h.Kill() // This also ends one that is frozen.
	}
	l.postgres.Kill()
	l.postgres.Restart()
	l.kube.Kill()
	l.kube.Restart()
	for name, h := range l.hosts {
		if !slices.Contains(l.replicas, name) {
			l.kube.Kubectl("uncordon", name)
		}
		// A start ends a drain, and drops the flags of the last one.
		h.Restart()
	}
	harness.Eventually(l.t, l.whole)

	c := l.front.Client()
	defer c.Close()
	for sb, err := range c.Sandboxes(l.t.Context(), client.SandboxFilter{}) {
		if err == nil {
			err = c.DeleteSandbox(l.t.Context(), sb.ID)
		}
		if err != nil {
			l.t.Errorf("delete what a failed scenario left: %v", err)
		}
	}
}

// powerOff ends the node and its sandboxes, and leaves it silent.
func (h *host) powerOff() {
	h.cut("0.0.0.0/0")
	h.Kill()
	for _, pids := range h.Machines() {
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have gone with another.
		}
	}
}

func (l *lab) controlClient() *peer.Client {
	files := l.peerFiles("control")
	certificate := must(tls.LoadX509KeyPair(files[1], files[2]))
	return peer.NewClient(must(peer.NewIdentity(files[0], func() *tls.Certificate { return &certificate }, peer.Control)), new(net.Dialer).DialContext)
}

// serves asks a node itself for a sandbox's agent, as a replica with stale knowledge would.
// It calls from the node's own namespace, which no partition separates from it.
func (l *lab) serves(client *peer.Client, node, id string) bool {
	ctx, cancel := context.WithTimeout(l.t.Context(), time.Minute)
	defer cancel()
	to := peer.Target{Client: client, Node: node, Address: l.hosts[node].address + ":7071", Alive: ctx}
	err := network.Enter(l.hosts[node].path, func() error {
		_, conn, err := peer.Stream[map[string]string, int64]("sandbox/agent").Open(ctx, to, map[string]string{"ID": id})
		if err == nil {
			conn.Close()
		}
		return err
	})
	// A failure to reach the node would be joined to this error, and would prove nothing.
	if _, unreached := errors.AsType[net.Error](err); err != nil && (unreached || !errors.Is(err, sandbox.ErrNotHere)) {
		l.t.Errorf("ask %s for %s: %v", node, id, err)
	}
	return err == nil
}
