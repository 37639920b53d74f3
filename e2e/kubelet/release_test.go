//go:build kubelet

package kubelet

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/template/builtin"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
	"github.com/brig-sandbox/brig/internal/testenv"
	"github.com/brig-sandbox/brig/internal/testenv/pgtest"
	"github.com/brig-sandbox/brig/internal/testenv/s3test"
)

const (
	dataDir     = "/var/lib/brig-node"
	nodePods    = "--selector=app.kubernetes.io/component=node"
	controlPods = "--selector=app.kubernetes.io/component=control"
)

// release is the chart, installed with its database and store.
type release struct{ *host }

func chart() string { return filepath.Join(testenv.Repo(), "deploy", "chart") }

func install(h *host) release {
	r := release{h}
	r.run("ctr", "--namespace=k8s.io", "images", "import", os.Getenv("BRIG_TEST_IMAGE"))
	repository, tag, _ := strings.Cut(r.run("ctr", "--namespace=k8s.io", "images", "list", "--quiet", "name~=brig"), ":")
	r.seedBase()
	catalog := pgtest.Start(r.t, hostIP).NewDatabase()
	store := r.expose("9000", s3test.Start(r.t).Client.EndpointURL().Host)

	r.Helm("install", "brig", chart(), "--values", r.write("/run/values.yaml", fmt.Sprintf(`
image: {repository: %q, tag: %q, pullPolicy: Never}
catalog: {url: %q}
snapshotStore: {url: "s3://%s/brig?region=us-east-1&endpoint=http://%s", accessKeyId: %q, secretAccessKey: %q}
settings: {runtime: gvisor, pool-size: 0, blank-machines: 0, egress-allow-private: [%s/32]}
node: {autoscaling: {enabled: true, minNodes: 1}}
`, repository, tag, catalog, s3test.Bucket, store, s3test.AccessKey, s3test.SecretKey, hostIP)))
	r.awaitPods()
	return r
}

// seedBase gives the node the packages of the base template, as it can reach no mirror.
func (r release) seedBase() {
	seed, err := layerstore.Open(filepath.Join(testenv.Cache(), "seed", "layers"))
	r.check(err)
	layers, key := builtin.Base.System(seed)
	if key == "" {
		r.t.Fatal("run `make seed` first")
	}
	own, err := layerstore.Open(filepath.Join(dataDir, "layers"))
	r.check(err)
	for _, layer := range layers {
		file, err := seed.Read(r.t.Context(), layer)
		r.check(err)
		_, err = own.Write(r.t.Context(), func(w io.Writer) error {
			defer file.Close()
			_, err := io.Copy(w, file)
			return err
		})
		r.check(err)
	}
	r.check(builtin.Base.SetSystem(own, layers))
}

// awaitPods returns once the release's newest pods are ready, and no others are left.
func (r release) awaitPods() {
	r.t.Helper()
	for _, workload := range []string{"deployment/brig-control", "daemonset/brig-node", "deployment/brig-placeholder"} {
		r.Kubectl("rollout", "status", workload, "--timeout=4m")
	}
	r.await("four ready pods", func() bool {
		return r.Kubectl("get", "pods", "--output=jsonpath={..deletionTimestamp}{..containerStatuses[0].ready}") == "true true true true"
	})
}

// replicas returns a client of each control plane pod, with the admin key that the chart made.
func (r release) replicas() (clients []*client.Client) {
	r.t.Helper()
	key := r.Kubectl("get", "secret", "brig-keys", `--output=go-template={{index .data "admin.key" | base64decode}}`)
	for ip := range strings.FieldsSeq(r.Kubectl("get", "pods", controlPods, "--output=jsonpath={..status.podIP}")) {
		replica, err := client.New("http://"+ip+":7070", key)
		r.check(err)
		clients = append(clients, replica)
	}
	if len(clients) != 2 {
		r.t.Fatalf("the control plane has %d replicas", len(clients))
	}
	return clients
}

func (r release) await(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			r.t.Fatal("waited in vain for", what)
		}
	}
}
