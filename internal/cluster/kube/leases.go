package kube

import (
	"context"
	"errors"
	"math"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

const (
	leases            = "leases"
	reportAnnotation  = "brig/report-v1"
	revokedAnnotation = "brig/revoked"
)

// ErrChanged means that a lease is not at the version that was given.
var ErrChanged = errors.New("the lease has changed")

// Lease is a node's sign of life.
type Lease struct {
	Node string
	// Report is what the node says of itself.
	Report string
	// Renewed is by the node's clock, so it tells only whether there was a renewal.
	Renewed time.Time
	// Timeout is the silence after which the node counts as lost.
	Timeout time.Duration
	// Version is empty if the lease does not exist.
	Version string
	uid     types.UID
}

func leaseOf(object *coordination.Lease) Lease {
	lease := Lease{Report: object.Annotations[reportAnnotation], Version: object.ResourceVersion, uid: object.UID}
	spec := object.Spec
	if spec.HolderIdentity != nil {
		lease.Node = *spec.HolderIdentity
	}
	if spec.RenewTime != nil {
		lease.Renewed = spec.RenewTime.Time
	}
	if spec.LeaseDurationSeconds != nil {
		lease.Timeout = time.Duration(*spec.LeaseDurationSeconds) * time.Second
	}
	return lease
}

func (c *Client) labels() labels.Set {
	return labels.Set{"app.kubernetes.io/name": "brig", "app.kubernetes.io/instance": c.cluster, "app.kubernetes.io/component": "node-lease"}
}

func (c *Client) leaseName(node string) string { return c.cluster + "." + node }

func (c *Client) object(lease Lease) *coordination.Lease {
	return &coordination.Lease{
		ObjectMeta: meta.ObjectMeta{
			Name: c.leaseName(lease.Node), Labels: c.labels(), ResourceVersion: lease.Version,
			// Without the UID, Kubernetes would take the update of a deleted lease as its creation.
			UID:         lease.uid,
			Annotations: map[string]string{reportAnnotation: lease.Report},
		},
		Spec: coordination.LeaseSpec{
			HolderIdentity: &lease.Node, RenewTime: &meta.MicroTime{Time: lease.Renewed}, LeaseDurationSeconds: new(int32(math.Ceil(lease.Timeout.Seconds()))),
		},
	}
}

func markChanged(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return errors.Join(ErrChanged, err)
	}
	return err
}

// Lease reads a node's lease, which need not exist.
func (c *Client) Lease(ctx context.Context, node string) (Lease, error) {
	var object coordination.Lease
	err := c.rest.Get().Namespace(c.namespace).Resource(leases).Name(c.leaseName(node)).Do(ctx).Into(&object)
	if apierrors.IsNotFound(err) {
		return Lease{Node: node}, nil
	}
	return leaseOf(&object), err
}

// Write stores a lease if it is still at its version, and returns it with the next.
func (c *Client) Write(ctx context.Context, lease Lease) (Lease, error) {
	return c.write(ctx, c.object(lease))
}

// Revoke is Write for another than the holder, whose next Write then fails.
func (c *Client) Revoke(ctx context.Context, lease Lease) (Lease, error) {
	object := c.object(lease)
	// A write that changes nothing would leave the version as it is.
	object.Annotations[revokedAnnotation] = lease.Version
	return c.write(ctx, object)
}

func (c *Client) write(ctx context.Context, object *coordination.Lease) (Lease, error) {
	request := c.rest.Put().Name(object.Name)
	if object.ResourceVersion == "" {
		request = c.rest.Post()
	}
	var stored coordination.Lease
	if err := request.Namespace(c.namespace).Resource(leases).Body(object).Do(ctx).Into(&stored); err != nil {
		return Lease{}, markChanged(err)
	}
	return leaseOf(&stored), nil
}

// Delete removes a lease if it is still at its version.
func (c *Client) Delete(ctx context.Context, lease Lease) error {
	return markChanged(c.rest.Delete().Namespace(c.namespace).Resource(leases).Name(c.leaseName(lease.Node)).
		Body(&meta.DeleteOptions{Preconditions: &meta.Preconditions{ResourceVersion: &lease.Version}}).Do(ctx).Error())
}
