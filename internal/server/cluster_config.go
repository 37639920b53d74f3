package server

import (
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/brig-sandbox/brig/internal/cluster/kube"
	"github.com/brig-sandbox/brig/internal/cluster/peer"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

// The roles of a process in a cluster.
const (
	roleBoth    = "both"
	roleControl = "control"
	roleNode    = "node"
)

// ClusterConfig is the settings that only a cluster needs.
type ClusterConfig struct {
	// Catalog is empty on a single host.
	Catalog                     string
	role, name, kubeconfig      string
	peerCA, peerCert, peerKey   string
	node, peerListen, address   string
	authority, onStop           string
	nodeTimeout, restartTimeout units.Duration
}

// Bind defines the cluster's flags.
func (c *ClusterConfig) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&c.Catalog, "catalog", "", "`URL` of a cluster's PostgreSQL database; without it the server is a single host")
	flags.StringVar(&c.role, "role", roleBoth, "in a cluster: control, node or both")
	flags.StringVar(&c.name, "cluster-name", "brig", "`name` that tells clusters in one Kubernetes namespace apart")
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "`file` that leads to Kubernetes and names a namespace (default the pod's service account)")
	flags.StringVar(&c.peerCA, "peer-ca", "", "`file` of the authority that a cluster's processes trust")
	flags.StringVar(&c.peerCert, "peer-cert", "", "`file` of this process's certificate, for brig-control, brig-node or both")
	flags.StringVar(&c.peerKey, "peer-key", "", "`file` of that certificate's key")
	flags.StringVar(&c.node, "node-name", "", "`name` of this Kubernetes node")
	flags.StringVar(&c.peerListen, "peer-listen", ":7071", "`address` on which a node serves its peers")
	flags.StringVar(&c.address, "peer-address", "", "`address` at which its peers reach this node, with an optional port")
	flags.StringVar(&c.authority, "egress-authority", "", "`file` of the certificate and key that every node's gateway signs with")
	flags.StringVar(&c.onStop, "on-stop", "keep", "what a stopping node does with its sandboxes: keep them running, or suspend them")
	c.nodeTimeout, c.restartTimeout = units.Duration(30*time.Second), units.Duration(5*time.Minute)
	flags.Var(&c.nodeTimeout, "node-timeout", "silence after which a node counts as lost")
	flags.Var(&c.restartTimeout, "restart-timeout", "the same, for a node that was stopped cleanly")
}

func (c *ClusterConfig) enabled() bool     { return c.Catalog != "" }
func (c *ClusterConfig) runsNode() bool    { return c.role != roleControl }
func (c *ClusterConfig) runsControl() bool { return c.role != roleNode }

func (c *Config) clusterRules() []rule {
	k := &c.Cluster
	k.role, k.onStop = strings.ToLower(k.role), strings.ToLower(k.onStop)
	rules := []rule{
		{slices.Contains([]string{roleBoth, roleControl, roleNode}, k.role), "role", "must be control, node or both"},
		{k.onStop == "keep" || k.onStop == "suspend", "on-stop", "must be keep or suspend"},
	}
	if !k.enabled() {
		const alone = "is for a cluster, which needs --catalog"
		return append(rules, rule{k.role == roleBoth, "role", alone}, rule{k.node == "", "node-name", alone},
			rule{k.authority == "", "egress-authority", alone}, rule{k.onStop == "keep", "on-stop", alone})
	}
	const needed = "must be given in a cluster"
	rules = append(rules, rule{k.peerCA != "", "peer-ca", needed}, rule{k.peerCert != "", "peer-cert", needed}, rule{k.peerKey != "", "peer-key", needed},
		rule{c.Network.secretsKey != "", "secrets-key", needed},
		rule{time.Duration(k.nodeTimeout) >= 3*time.Second, "node-timeout", "must be 3s or more"},
		rule{k.restartTimeout >= k.nodeTimeout, "restart-timeout", "must be at least --node-timeout"})
	if k.runsNode() {
		rules = append(rules, rule{kube.IsNodeName(k.node), "node-name", "must be the name of this Kubernetes node"},
			rule{k.address != "", "peer-address", needed}, rule{k.authority != "", "egress-authority", needed},
			rule{c.Store.URL != "", "snapshot-store", needed})
	}
	return rules
}

// identity reads the files of mutual TLS.
func (c *ClusterConfig) identity() (peer.Identity, error) {
	files := &certificateFiles{paths: [2]string{c.peerCert, c.peerKey}}
	if _, err := files.current(nil); err != nil {
		return peer.Identity{}, fmt.Errorf("--peer-cert and --peer-key: %w", err)
	}
	var roles []peer.Role
	if c.runsControl() {
		roles = append(roles, peer.Control)
	}
	if c.runsNode() {
		roles = append(roles, peer.Node)
	}
	id, err := peer.NewIdentity(c.peerCA, func() *tls.Certificate {
		certificate, _ := files.current(nil) // Having loaded once, it keeps the last good one.
		return certificate
	}, roles...)
	if err != nil {
		return id, fmt.Errorf("--peer-ca and --peer-cert: %w", err)
	}
	return id, nil
}

// peerAddress completes --peer-address with the port that is listened on.
func (c *ClusterConfig) peerAddress(listener net.Listener) string {
	if _, _, err := net.SplitHostPort(c.address); err == nil {
		return c.address
	}
	return net.JoinHostPort(strings.Trim(c.address, "[]"), strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
}
