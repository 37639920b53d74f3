// Package kubetest runs a real Kubernetes API server on a real etcd. It has no
// controllers and no kubelet, so no pod runs. Its callers run under
// [testenv.Seal], so it can reach nothing else.
package kubetest

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

// Cluster is an API server and its data.
type Cluster struct {
	t       testing.TB
	dir     string
	url     string
	apiArgs []string
	api     *Process
}

// clusters counts the clusters of this process, which gives each its own ports.
var clusters atomic.Int32

// Start runs a cluster until the test ends, and returns once it is ready. The
// API server listens on address, an IP address of the caller's namespace.
func Start(t testing.TB, address string) *Cluster {
	t.Helper()
	if os.Getenv("BRIG_TEST_SEALED") == "" {
		t.Fatal("Kubernetes runs only in a sealed network namespace")
	}
	ip := net.ParseIP(address)
	if ip == nil {
		t.Fatalf("%q is not an IP address", address)
	}
	port := 6440 + 3*int(clusters.Add(1))
	c := &Cluster{t: t, dir: t.TempDir(), url: "https://" + net.JoinHostPort(address, strconv.Itoa(port))}
	c.writeKeys(ip)
	token := rand.Text()
	c.write("tokens.csv", []byte(token+",admin,admin,system:masters\n"))
	c.writeKubeconfig("admin.kubeconfig", "default", token)

	c.Background("etcd", strings.Fields(fmt.Sprintf(`--data-dir=etcd
		--listen-client-urls=http://127.0.0.1:%[1]d --advertise-client-urls=http://127.0.0.1:%[1]d
		--listen-peer-urls=http://127.0.0.1:%[2]d --initial-advertise-peer-urls=http://127.0.0.1:%[2]d
		--initial-cluster=default=http://127.0.0.1:%[2]d`, port+1, port+2))...)
	// Without the endpoint reconciler, a loopback address may be advertised.
	c.apiArgs = strings.Fields(fmt.Sprintf(`--bind-address=%[1]s --advertise-address=%[1]s --secure-port=%[2]d
		--etcd-servers=http://127.0.0.1:%[3]d --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
		--tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv
		--authorization-mode=RBAC --allow-privileged=true --service-account-issuer=https://kubernetes.default.svc
		--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key`, address, port, port+1))
	c.Restart()
	return c
}

// URL returns the API server's address.
func (c *Cluster) URL() string { return c.url }

// CA returns the file of the certificate that the API server's clients trust.
func (c *Cluster) CA() string { return filepath.Join(c.dir, "server.crt") }

// Kubeconfig returns the administrator's kubeconfig file.
func (c *Cluster) Kubeconfig() string { return filepath.Join(c.dir, "admin.kubeconfig") }

// KubeconfigFor returns a kubeconfig file with an existing service account's token and namespace.
func (c *Cluster) KubeconfigFor(namespace, serviceAccount string) string {
	c.t.Helper()
	token := c.Kubectl("create", "token", serviceAccount, "--namespace", namespace, "--duration", "24h")
	return c.writeKubeconfig(namespace+"_"+serviceAccount+".kubeconfig", namespace, token)
}

// Kill ends the API server at once, and leaves etcd running. It may be repeated.
func (c *Cluster) Kill() { c.api.Kill() }

// Restart starts a killed API server, and waits until it is ready.
func (c *Cluster) Restart() {
	c.t.Helper()
	c.api = c.Background("kube-apiserver", c.apiArgs...)
	c.api.Await(func() error {
		if _, err := c.Try("kubectl", "get", "--raw", "/readyz"); err != nil {
			return err
		}
		_, err := c.Try("kubectl", "get", "namespace", "default")
		return err
	})
}

func (c *Cluster) writeKubeconfig(name, namespace, token string) string {
	c.t.Helper()
	return c.write(name, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: %q}}]
`, c.url, c.CA(), token, namespace))
}

func (c *Cluster) write(name string, content []byte) string {
	c.t.Helper()
	path := filepath.Join(c.dir, name)
	c.check(os.WriteFile(path, content, 0o600))
	return path
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
