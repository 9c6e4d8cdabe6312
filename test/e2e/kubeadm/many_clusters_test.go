//go:build system && linux

package kubeadm

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// jobsForManyClusters runs the examples' arguments on this machine, with two contexts of one cluster.
func (c cluster) jobsForManyClusters(t *testing.T) func(name string, more ...string) harness.Result {
	t.Helper()
	c.applyRoles(t)
	deploy := filepath.Join(harness.Root, "deploy")
	c.kubectl(t, "", "apply", "--validate=strict", "--warnings-as-errors", "-f", deploy+"/cronjobs/namespace.yaml", "-f", deploy+"/many-clusters")
	account, kubeconfig := c.as(t, "rotate", "node-access"), filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, testplane.MergeKubeconfigs(kubeconfig, map[string]string{"prod": account, "prod-again": account}))
	return func(name string, more ...string) harness.Result {
		args := c.kubectl(t, "", "get", "cronjob", name, "-n=kubectl-secrets", "-o=jsonpath={.spec.jobTemplate.spec.template.spec.containers[0].args[*]}")
		return c.pluginAs(t, kubeconfig, append(strings.Fields(args.Stdout), more...)...)
	}
}
