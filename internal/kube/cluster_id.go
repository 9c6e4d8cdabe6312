package kube

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClusterID returns a text that is the same through two connections only if they reach one cluster,
// or "" if it cannot be read. It is made of the API servers' identities, which every start renews,
// because a cluster restored from another's snapshot has the same UIDs.
func (c *Clients) ClusterID(ctx context.Context) string {
	leases, err := c.Coordination.Leases(metav1.NamespaceSystem).List(ctx,
		metav1.ListOptions{LabelSelector: "apiserver.kubernetes.io/identity=kube-apiserver"})
	if err != nil {
		return ""
	}
	var holders []string
	for _, lease := range leases.Items {
		if lease.Spec.HolderIdentity != nil {
			holders = append(holders, *lease.Spec.HolderIdentity)
		}
	}
	slices.Sort(holders)
	return strings.Join(holders, ",")
}
