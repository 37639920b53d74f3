//go:build cluster

package chart

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func testAccess(t *testing.T, r release) {
	r.apply()
	// rules lists what an account may do in a namespace, a line for each resource.
	rules := func(account, namespace string) (lines []string) {
		list := r.kubectl("auth", "can-i", "--list", "--no-headers", "--namespace", namespace, "--as", "system:serviceaccount:"+r.namespace+":"+account)
		for line := range strings.Lines(list) {
			lines = append(lines, strings.Join(strings.Fields(line), " "))
		}
		return lines
	}
	const nodes = "nodes [] [] [get]"
	for _, test := range []struct {
		account, namespace string
		want               []string
	}{
		{"brig-control", r.namespace, []string{"leases.coordination.k8s.io [] [] [get list watch update delete]"}},
		{"brig-control", "kube-node-lease", nil},
		{"brig-node", r.namespace, []string{"leases.coordination.k8s.io [] [] [get create update]", nodes}},
		{"brig-node", "kube-node-lease", []string{nodes}},
	} {
		anyone := rules("stranger", test.namespace)
		got := slices.DeleteFunc(rules(test.account, test.namespace), func(rule string) bool { return slices.Contains(anyone, rule) })
		slices.Sort(got)
		if !slices.Equal(got, test.want) {
			t.Errorf("in %s, %s may %q, want %q", test.namespace, test.account, got, test.want)
		}
	}
	r.expect("deployment/brig-control", "{..serviceAccountName}", "brig-control")
	r.expect("daemonset/brig-node", "{..serviceAccountName}", "brig-node")
}

// Only the nodes need more than the strictest Pod Security Standard allows.
func testPodSecurity(t *testing.T, r release) {
	r.apply("--set", "node.autoscaling.enabled=true")
	r.kubectl("create", "serviceaccount", "default")
	r.kubectl("label", "namespace", r.namespace, "pod-security.kubernetes.io/enforce=restricted")
	admit := func(object string) error {
		pod := fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": %s}`, r.field(object, "{.spec.template.spec}"))
		_, err := r.cluster.Try("kubectl", "create", "--namespace", r.namespace, "--dry-run=server", "--filename", r.file(pod))
		return err
	}
	r.check(admit("deployment/brig-control"))
	r.check(admit("deployment/brig-placeholder"))
	if err := admit("daemonset/brig-node"); err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
		t.Errorf("the standard is not enforced: %v", err)
	}
	r.kubectl("label", "namespace", r.namespace, "--overwrite", "pod-security.kubernetes.io/enforce=privileged")
	r.check(admit("daemonset/brig-node"))
}
