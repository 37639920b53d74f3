// Package kube is all that brig asks of Kubernetes: a Lease for each node, and
// whether a node is being taken out of service.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

// removalTaints are how autoscalers mark a node that they are about to delete.
var removalTaints = []string{"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}

// Client is safe for concurrent use.
type Client struct {
	rest               *rest.RESTClient
	namespace, cluster string
}

// Connect reads a kubeconfig or, if that is empty, the pod's service account.
// cluster tells installations in one namespace apart. It makes no request.
func Connect(kubeconfig, cluster string) (*Client, error) {
	if problems := validation.IsDNS1123Label(cluster); len(problems) > 0 {
		return nil, fmt.Errorf("the cluster's name %q: %s", cluster, problems[0])
	}
	klog.SetSlogLogger(slog.Default())
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("a cluster needs Kubernetes: run in a pod with a service account, or give --kubeconfig")
	}
	if err != nil {
		return nil, err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, err
	}
	return newClient(config, namespace, cluster)
}

func newClient(config *rest.Config, namespace, cluster string) (*Client, error) {
	// The generated clients would link every type of Kubernetes into the program.
	scheme := runtime.NewScheme()
	if err := coordination.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath = "/apis"
	config.GroupVersion = &coordination.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS = -1
	config.UserAgent = "brig"
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{rest: client, namespace: namespace, cluster: cluster}, nil
}

// IsNodeName reports whether name can be that of a Kubernetes node.
func IsNodeName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// Retiring reports whether a node is cordoned, or marked for removal by an autoscaler.
func (c *Client) Retiring(ctx context.Context, name string) (bool, error) {
	data, err := c.rest.Get().AbsPath("/api/v1/nodes", name).VersionedParams(&meta.GetOptions{ResourceVersion: "0"}, meta.ParameterCodec).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var node struct {
		Spec struct {
			Unschedulable bool
			Taints        []struct{ Key string }
		}
	}
	if err := json.Unmarshal(data, &node); err != nil {
		return false, err
	}
	marked := slices.ContainsFunc(node.Spec.Taints, func(taint struct{ Key string }) bool { return slices.Contains(removalTaints, taint.Key) })
	return node.Spec.Unschedulable || marked, nil
}
