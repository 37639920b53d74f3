//go:build cluster

// Package cluster runs two control planes and three nodes, each in a network
// namespace of its own, on real PostgreSQL, S3 and Kubernetes.
package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/testenv"
	"github.com/brig-sandbox/brig/internal/testenv/kubetest"
	"github.com/brig-sandbox/brig/internal/testenv/pgtest"
	"github.com/brig-sandbox/brig/internal/testenv/s3test"
)

// nodeTimeout is short enough to wait out, and long enough for a busy machine.
const nodeTimeout = "12s"

func TestMain(m *testing.M) { testenv.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// run is t.Run, except that a panic of [must] fails the subtest alone.
func run(t *testing.T, name string, test func(*testing.T)) bool {
	return t.Run(name, func(t *testing.T) {
		defer func() {
			if failure := recover(); failure != nil {
				t.Errorf("%v\n%s", failure, debug.Stack())
			}
		}()
		test(t)
	})
}

func writeFile(t *testing.T, name string, content []byte) string {
	path := filepath.Join(t.TempDir(), name)
	must(0, os.WriteFile(path, content, 0o600))
	return path
}

// services is what clusters depend on.
type services struct {
	outside
	postgres          *pgtest.Server
	kube              *kubetest.Cluster
	s3, witnessCAFile string
	wires             int
}

func startServices(t *testing.T) *services {
	makeBridge(t)
	s := &services{postgres: pgtest.Start(t, servicesAddress), kube: kubetest.Start(t, servicesAddress), wires: 10}
	s.s3, s.witnessCAFile = s.serveS3(t, s3test.Start(t)), s.serveWitness(t)
	return s
}

// lab is one installation: the chart's service accounts and certificates, and real servers in place of its pods.
type lab struct {
	*services
	t                       *testing.T
	name, catalog, storeURL string
	// keys is the data directory whose admin key, secrets key and egress authority the cluster has.
	keys     *harness.Server
	hosts    map[string]*host
	replicas []string
	// front is the control plane as clients see it.
	front *harness.Server
}

type host struct {
	*harness.Server
	wire
}

func (s *services) newLab(t *testing.T, name string, keys *harness.Server) *lab {
	l := &lab{services: s, t: t, name: name, keys: keys, catalog: s.postgres.NewDatabase(), hosts: map[string]*host{}}
	l.storeURL = fmt.Sprintf("s3://%s/%s?endpoint=%s&region=us-east-1", s3test.Bucket, name, s.s3)
	s.kube.Helm("install", "brig", filepath.Join(testenv.Repo(), "deploy", "chart"), "--namespace", name, "--create-namespace",
		"--set-string", "image.repository=brig,image.tag=test,snapshotStore.accessKeyId=unused,snapshotStore.secretAccessKey=unused",
		"--set-literal", "catalog.url="+l.catalog, "--set-literal", "snapshotStore.url="+l.storeURL)
	return l
}

func (l *lab) secret(name string) (data map[string][]byte) {
	must(0, json.Unmarshal([]byte(l.kube.Kubectl("get", "secret", name, "--namespace", l.name, "--output", "jsonpath={.data}")), &data))
	return data
}

// peerFiles writes out the authority, certificate and key that the chart made for a role.
func (l *lab) peerFiles(role string) (paths []string) {
	secret := l.secret("brig-" + role + "-tls")
	for _, name := range []string{"ca.crt", "tls.crt", "tls.key"} {
		paths = append(paths, writeFile(l.t, name, secret[name]))
	}
	return paths
}

var s3Credentials = []string{"AWS_ACCESS_KEY_ID=" + s3test.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s3test.SecretKey}

// add returns a host that has not been started.
func (l *lab) add(name, role string) *host {
	l.wires++
	files, w := l.peerFiles(role), newWire(l.t, l.wires)
	s := harness.Prepare(l.t, "", "--role", role, "--catalog", l.catalog, "--kubeconfig", l.kube.KubeconfigFor(l.name, "brig-"+role),
		"--peer-ca", files[0], "--peer-cert", files[1], "--peer-key", files[2], "--node-timeout", nodeTimeout,
		"--secrets-key", filepath.Join(l.keys.DataDir, "secrets.key"), "--domain", "localhost")
	s.URL, s.Key, s.Network, s.Env = "http://"+w.address+":7070", l.keys.Key, w.path, []string{"BRIG_API_KEY=" + l.keys.Key}
	if role == "node" {
		must(0, os.Remove(filepath.Join(s.DataDir, "catalog.db")))
		s.Env = slices.Clone(s3Credentials)
		s.Flags = append(s.Flags, "--node-name", name, "--peer-address", w.address, "--snapshot-store", l.storeURL,
			"--egress-authority", filepath.Join(l.keys.DataDir, "authority", "authority.pem"),
			"--egress-allow-private", outsideAddress+"/32", "--dns", outsideAddress, "--egress-ca", l.witnessCAFile,
			"--snapshot-interval", "3s", "--snapshot-stall-budget", "0.2", "--admission-wait", "1s")
		l.kube.Kubectl("create", "--filename", writeFile(l.t, "node.json", fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Node","metadata":{"name":%q}}`, name)))
	}
	l.names.Store(w.address, name)
	l.hosts[name] = &host{s, w}
	return l.hosts[name]
}

// empty takes a node's templates away, so that it must fetch them.
func (h *host) empty() *host {
	for _, dir := range []string{"layers", "roots"} {
		must(0, os.RemoveAll(filepath.Join(h.DataDir, dir)))
	}
	return h
}

// open starts control planes, and waits until they see every node at work.
func (l *lab) open(replicas ...string) {
	var backends []string
	for _, name := range replicas {
		h := l.add(name, "control")
		h.Restart()
		backends = append(backends, strings.TrimPrefix(h.URL, "http://"))
	}
	l.replicas = replicas
	harness.Eventually(l.t, l.whole)
	l.front = new(*l.hosts[replicas[0]].Server)
	l.front.URL = balance(l.t, backends...)
}

// whole fails unless every replica sees every node at work.
func (l *lab) whole() error {
	for _, name := range l.replicas {
		c := l.hosts[name].Client()
		defer c.Close()
		nodes, err := c.Nodes(l.t.Context())
		if err != nil {
			return err
		}
		if len(nodes) != len(l.hosts)-len(l.replicas) || slices.ContainsFunc(nodes, func(node v1.Node) bool { return node.Away || node.Draining }) {
			return fmt.Errorf("%s sees %+v", name, nodes)
		}
	}
	return nil
}
