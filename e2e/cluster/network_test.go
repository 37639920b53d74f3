//go:build cluster

package cluster

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/network/networktest"
)

// The test's own namespace has two addresses on the bridge, so that a host can be cut off from one.
const (
	// servicesAddress has PostgreSQL and Kubernetes.
	servicesAddress = "10.77.0.1"
	// outsideAddress has S3 and the witness.
	outsideAddress = "10.77.0.2"
	bridge         = "lab"
)

func command(t testing.TB, line string) {
	t.Helper()
	if output, err := exec.Command("sh", "-ec", line).CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", line, err, output)
	}
}

// makeBridge fixes the bridge's address. It would otherwise take the lowest of its ports', and a new host could cut the others off.
func makeBridge(t *testing.T) {
	command(t, fmt.Sprintf("ip link add %[1]s address 02:00:00:00:00:01 type bridge; ip addr add %[2]s/24 dev %[1]s; ip addr add %[3]s/24 dev %[1]s; ip link set %[1]s up",
		bridge, servicesAddress, outsideAddress))
}

// wire is a network namespace on the bridge.
type wire struct {
	t             testing.TB
	address, path string
}

func newWire(t *testing.T, number int) wire {
	namespace := must(networktest.New())
	t.Cleanup(func() { namespace.Close() })
	w := wire{t, fmt.Sprint("10.77.0.", number), fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd())}
	command(t, fmt.Sprintf("ip link add host%[1]d type veth peer name eth0 netns %[2]s; ip link set host%[1]d master %[3]s up", number, w.path, bridge))
	w.inside("ip link set lo up; ip addr add " + w.address + "/24 dev eth0; ip link set eth0 up")
	return w
}

func (w wire) inside(line string) {
	command(w.t, fmt.Sprintf("nsenter --net=%s sh -ec '%s'", w.path, line))
}

// cut drops, silently, all that the namespace sends to or gets from the addresses.
func (w wire) cut(addresses ...string) {
	w.inside(fmt.Sprintf(`nft "table ip cut {
		chain in { type filter hook input priority 0; ip saddr { %[1]s } drop; }
		chain out { type filter hook output priority 0; ip daddr { %[1]s } drop; }
	}"`, strings.Join(addresses, ",")))
}

func (w wire) mend() { w.inside("nft flush ruleset") }

// balance passes each connection to the next of the backends that answers, as a Service does.
func balance(t *testing.T, backends ...string) (url string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				for i := range backends {
					if backend, err := net.Dial("tcp", backends[(turn+i)%len(backends)]); err == nil {
						relay.Join(client, backend)
						return
					}
				}
			}()
		}
	}()
	return "http://" + listener.Addr().String()
}
