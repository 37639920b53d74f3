//go:build cluster

// Package chart tests the Helm chart against a real API server. No pod runs: e2e/kubelet runs them.
package chart

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/testenv"
	"github.com/brig-sandbox/brig/internal/testenv/kubetest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// catalogURL has characters that YAML, a shell or Kubernetes would interpret.
const catalogURL = `postgres://brig:p%40ss'"$(HOME)#{{x}}@db/brig?sslmode=require`

// required is the least that installs.
var required = map[string]any{
	"image":         map[string]any{"repository": "brig", "tag": "1"},
	"catalog":       map[string]any{"url": catalogURL},
	"snapshotStore": map[string]any{"url": "s3://bucket/brig?region=r", "accessKeyId": "id", "secretAccessKey": "secret"},
}

// release is the chart in a namespace of its own, under the name brig.
type release struct {
	t         *testing.T
	cluster   *kubetest.Cluster
	namespace string
}

func TestChart(t *testing.T) {
	cluster := kubetest.Start(t, "127.0.0.1")
	for _, test := range []struct {
		name string
		run  func(*testing.T, release)
	}{
		{"lint", testLint},
		{"bad-values", testBadValues},
		{"generated-keys", testGeneratedKeys},
		{"upgrade", testUpgrade},
		{"existing-secrets", testExistingSecrets},
		{"access", testAccess},
		{"pod-security", testPodSecurity},
		{"settings", testSettings},
		{"options", testOptions},
		{"restricted-data-dir", testRestrictedDataDir},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := release{t, cluster, test.name}
			r.kubectl("create", "namespace", r.namespace)
			test.run(t, r)
		})
	}
}

// helm runs a command on the chart, with the required values and then flags.
func (r release) helm(command string, flags ...string) (string, error) {
	values, err := json.Marshal(required)
	r.check(err)
	chart := filepath.Join(testenv.Repo(), "deploy", "chart")
	return r.cluster.Try("helm", slices.Concat(strings.Fields(command), []string{chart, "--namespace", r.namespace, "--values", r.file(values)}, flags)...)
}

// apply installs or upgrades the release.
func (r release) apply(flags ...string) {
	r.t.Helper()
	_, err := r.helm("upgrade --install brig", flags...)
	r.check(err)
}

func (r release) kubectl(args ...string) string {
	r.t.Helper()
	output, err := r.cluster.Try("kubectl", append([]string{"--namespace", r.namespace}, args...)...)
	r.check(err)
	return output
}

// field returns what a JSONPath selects of an object.
func (r release) field(object, path string) string {
	r.t.Helper()
	return r.kubectl("get", object, "--output", "jsonpath="+path)
}

func (r release) expect(object, path, want string) {
	r.t.Helper()
	if got := r.field(object, path); got != want {
		r.t.Errorf("%s has %s = %s, want %s", object, path, got, want)
	}
}

func (r release) secret(name string) (data map[string][]byte) {
	r.t.Helper()
	r.check(json.Unmarshal([]byte(r.field("secret/"+name, "{.data}")), &data))
	return data
}

func (r release) file(content []byte) string {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "file")
	r.check(os.WriteFile(path, content, 0o600))
	return path
}

func (r release) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}
