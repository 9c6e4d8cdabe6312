// Package clusterapi makes a test control plane into a Cluster API management cluster, without
// its controllers, for the tests and the benchmark.
package clusterapi

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

var kindsByGroup = map[string]string{
	"cluster.x-k8s.io": "Cluster ClusterClass Machine MachineSet MachineDeployment MachinePool",
	"controlplane.cluster.x-k8s.io": "KubeadmControlPlane KubeadmControlPlaneTemplate KThreesControlPlane " +
		"KThreesControlPlaneTemplate " +
		"RKE2ControlPlane RKE2ControlPlaneTemplate",
	"bootstrap.cluster.x-k8s.io": "KubeadmConfig KubeadmConfigTemplate KThreesConfig KThreesConfigTemplate " +
		"RKE2Config RKE2ConfigTemplate",
}

const definition = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  names: {plural: %[1]s, kind: %[3]s}
  scope: Namespaced
  versions:
    - {name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func plural(kind string) string { return strings.Replace(strings.ToLower(kind)+"s", "sss", "sses", 1) }

// Install serves Cluster API's kinds. They have no status subresource, so a manifest can set the status.
func Install(ctx context.Context, plane *testplane.Plane) error {
	var definitions strings.Builder
	for group, kinds := range kindsByGroup {
		for kind := range strings.FieldsSeq(kinds) {
			fmt.Fprintf(&definitions, definition, plural(kind), group, kind)
		}
	}
	command := exec.CommandContext(
		ctx,
		plane.Kubectl(),
		"create",
		"--kubeconfig",
		plane.Kubeconfig,
		"--cache-dir",
		plane.Dir+"/cache",
		"-f",
		"-",
	)
	command.Stdin = strings.NewReader(definitions.String())
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return plane.AwaitCRDs(ctx)
}
