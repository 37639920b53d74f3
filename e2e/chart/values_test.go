//go:build cluster

package chart

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/brig-sandbox/brig/internal/server"
)

// everything turns each option on.
const everything = `
image: {pullSecrets: [pull]}
settings: {domain: "https://Sandboxes.example.com:8443"}
snapshotStore: {encryptionSecret: snapshots}
control:
  autoscaling: {enabled: true}
  affinity: &affinity
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
node:
  autoscaling: {enabled: true, minNodes: 3}
  affinity: *affinity
  maxUnavailable: 10%
  nodeSelector: {pool: sandboxes}
  tolerations: [{key: sandboxes, operator: Exists}]
  priorityClassName: high
  podAnnotations: {a: b}
  serviceAccountAnnotations: {role: store}
  env: [{name: AWS_REGION, value: r}]
  volumes: [{name: ca, configMap: {name: ca}}]
  volumeMounts: [{name: ca, mountPath: /ca}]
service: {type: LoadBalancer, port: 80, annotations: {a: b}}
ingress: {enabled: true, host: brig.example.com, className: web, tlsSecret: web, annotations: {a: b}}
networkPolicy: {apiFrom: [{ipBlock: {cidr: 10.0.0.0/8}}], nodeMetricsFrom: []}
serviceMonitor: {enabled: true, labels: {release: monitoring}}
`

// serviceMonitors stands in for the Prometheus Operator's definition, and checks no field.
const serviceMonitors = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func testLint(_ *testing.T, r release) {
	for _, values := range []string{"", everything} {
		_, err := r.helm("lint --strict", "--values", r.file([]byte(values)))
		r.check(err)
	}
}

func testBadValues(t *testing.T, r release) {
	for values, want := range map[string]string{
		"image.repository=":                      "set image.repository",
		"image.tag=a b":                          "tag",
		"catalog.url=":                           "either catalog.url or catalog.existingSecret",
		"catalog.existingSecret=db":              "either catalog.url or catalog.existingSecret",
		"catalog.url=mysql://u:hunter2@db":       "catalog.url must be postgres://",
		"snapshotStore.url=s3://u:hunter2@b":     "snapshotStore.url must be s3://",
		"snapshotStore.secretAccessKey=":         "snapshotStore.secretAccessKey",
		"snapshotStore.existingSecret=s3":        "not both",
		"peerTLS.nodeSecret=tls":                 "both peerTLS.controlSecret and peerTLS.nodeSecret",
		"settings.Data_Dir=/x":                   "remove settings.Data_Dir",
		"settings.tls-cert=/x":                   "TLS ends at the Ingress",
		"settings.egress.deny=x":                 "egress",
		"ingress.enabled=true":                   "set ingress.host",
		"node.onStop=kill":                       "onStop",
		"node.dataDir=/":                         "dataDir",
		"node.dataDir=/var/..":                   "dataDir",
		"node.maxUnavailable=0":                  "maxUnavailable",
		"node.autoscaling.minNodes=21":           "minNodes is above maxNodes",
		"control.autoscaling.minReplicas=11":     "minReplicas is above maxReplicas",
		"control.replica=3":                      "replica",
		"snapshotStore.acessKeyId=misspelled-id": "acessKeyId",
	} {
		_, err := r.helm("install brig", "--set", values)
		if err == nil {
			t.Fatalf("%s was installed", values)
		}
		// The first line is the command.
		if _, said, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(said, want) || strings.Contains(said, "hunter2") {
			t.Errorf("%s: want %q and no password in: %s", values, want, said)
		}
	}
	if left := r.kubectl("get", "secrets,deployments,daemonsets", "--output", "name"); left != "" {
		t.Errorf("the refused installations left %s", left)
	}
}

// The server's own parser reads what the chart renders.
func testSettings(t *testing.T, r release) {
	r.apply("--values", r.file([]byte("settings: {max-sandboxes: 2000000, require-vm: true, egress-allow-private: [10.20.0.0/16, 10.30.0.0/16]}")))
	var config server.Config
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	config.Bind(flags)
	r.check(flags.Set("config", r.file([]byte(r.field("configmap/brig", `{.data.config\.yaml}`)))))
	r.check(config.Load(flags))
	for name, want := range map[string]string{"max-sandboxes": "2000000", "require-vm": "true"} {
		if got := flags.Lookup(name).Value.String(); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	if !flags.Changed("egress-allow-private") {
		t.Error("the list was not read")
	}
	if got := string(r.secret("brig-catalog")["url"]); got != catalogURL {
		t.Errorf("the catalog's URL became %s", got)
	}
}

func testOptions(_ *testing.T, r release) {
	r.kubectl("create", "--filename", r.file([]byte(serviceMonitors)))
	r.kubectl("wait", "--for", "condition=Established", "crd/servicemonitors.monitoring.coreos.com")
	r.apply("--values", r.file([]byte(everything)))

	r.expect("ingress/brig", "{.spec.rules[*].host}", "brig.example.com *.sandboxes.example.com")
	r.expect("hpa/brig-control", "{.spec.scaleTargetRef.name}", "brig-control")
	r.expect("hpa/brig-placeholder", "{.spec.minReplicas} {.spec.metrics[0].external.target.value} {..scaleDown.selectPolicy}", "3 700m Disabled")
	const placement = "{.spec.template.spec['nodeSelector', 'tolerations']} {.spec.template.spec.affinity.nodeAffinity}"
	r.expect("deployment/brig-placeholder", placement, r.field("daemonset/brig-node", placement))
	r.expect("daemonset/brig-node", "{.spec.template.spec.nodeSelector.pool}", "sandboxes")
	r.expect("servicemonitor/brig-control", "{.metadata.labels.release} {..credentials.name}", "monitoring brig-keys")
	r.expect("networkpolicy/brig-node", `{..port} {.spec.ingress[*].from[*].podSelector.matchLabels.app\.kubernetes\.io/component}`, "7071 control node")

	// The longest name that Helm takes, beside the first release.
	_, err := r.helm("install "+strings.Repeat("x", 53), "--values", r.file([]byte(everything)))
	r.check(err)
}
