// Package hypershift holds the names that HyperShift gives to things.
package hypershift

import "strings"

// API groups.
const (
	Group           = "hypershift.openshift.io"
	ClusterAPIGroup = "cluster.x-k8s.io"
)

// Annotations and labels.
const (
	// NodePoolKey holds NAMESPACE/NAME, on the Secrets and on the pool's Cluster API objects.
	NodePoolKey = Group + "/nodePool"
	// CurrentHashKey holds the hash of the last completed rollout. The similar
	// nodePoolCurrentConfig holds another hash, which is in no Secret's name.
	CurrentHashKey = Group + "/nodePoolCurrentConfigVersion"
	// TargetHashKey is only on the MachineSet of a pool that upgrades in place.
	TargetHashKey = Group + "/nodePoolTargetConfigVersion"
	ExpiryKey     = Group + "/ignition-token-expiration-timestamp"
	KarpenterKey  = Group + "/managed-by-karpenter"
	RestoredKey   = Group + "/restored-from-backup"
)

// A pool has two Secrets for each hash, named PREFIX + POOL-HASH.
const (
	TokenPrefix    = "token-"
	UserDataPrefix = "user-data-"
)

// Pair returns the names of a pool's two Secrets for a hash.
func Pair(pool, hash string) []string {
	return []string{TokenPrefix + pool + "-" + hash, UserDataPrefix + pool + "-" + hash}
}

// ControlPlaneNamespace returns where a hosted cluster's Secrets and Machines are.
func ControlPlaneNamespace(namespace, cluster string) string {
	return namespace + "-" + strings.ReplaceAll(cluster, ".", "-")
}
