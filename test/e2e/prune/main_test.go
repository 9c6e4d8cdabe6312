// Package prune tests prune-orphans against a real API server. Other projects' resources are
// defined without a schema, and none of their controllers run.
//
// Tests share one cluster. Those that disturb all of it do not call t.Parallel.
package prune

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

// customKinds are "GROUP/VERSION KIND PLURAL SCOPE".
var customKinds = []string{
	"hypershift.openshift.io/v1beta1 NodePool nodepools Namespaced",
	"hypershift.openshift.io/v1beta1 HostedCluster hostedclusters Namespaced",
	"karpenter.sh/v1 NodePool nodepools Cluster",
	"cluster.x-k8s.io/v1beta2 Cluster clusters Namespaced",
	"cluster.x-k8s.io/v1beta2 Machine machines Namespaced",
	"cluster.x-k8s.io/v1beta2 MachineSet machinesets Namespaced",
	"cluster.x-k8s.io/v1beta2 MachineDeployment machinedeployments Namespaced",
	"cert-manager.io/v1 Certificate certificates Namespaced",
	"cert-manager.io/v1 ClusterIssuer clusterissuers Cluster",
	"networking.istio.io/v1 Gateway gateways Namespaced",
	"wgpolicyk8s.io/v1 PolicyReport policyreports Namespaced",
	"example.com/v1 Widget widgets Namespaced",
}

func definition(customKind string, served bool) string {
	words := strings.Fields(strings.Replace(customKind, "/", " ", 1))
	return fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[4]s.%[1]s, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: %[1]s
  scope: %[5]s
  names: {kind: %[3]s, plural: %[4]s}
  versions:
  - {name: %[2]s, served: %[6]t, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, words[0], words[1], words[2], words[3], words[4], served)
}

var install sync.Once

func sharedPlane(t *testing.T) *testplane.Plane {
	t.Helper()
	plane := harness.SharedPlane(t)
	install.Do(func() {
		var definitions string
		for _, kind := range customKinds {
			definitions += definition(kind, true)
		}
		harness.Kubectl(t, plane, definitions, "create", "-f", "-", "-f",
			filepath.Join(harness.Root, "deploy/rbac/prune-orphans.yaml"))
		awaitFullView(t, plane)
	})
	return plane
}

// awaitFullView waits until discovery has caught up with a change to the served APIs.
func awaitFullView(t *testing.T, plane *testplane.Plane) {
	t.Helper()
	harness.Eventually(t, func() error {
		result := harness.Run(t, plane.Kubeconfig, "prune-orphans", "--dry-run")
		if result.Code != 0 || strings.Contains(result.Stderr, "Warning") {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
}
