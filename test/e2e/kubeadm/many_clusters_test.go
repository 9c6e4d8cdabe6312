//go:build system && linux

package kubeadm

import (
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// jobsForManyClusters runs the examples' arguments on this machine, as their accounts, with two contexts of
// one cluster. Like a kubelet, it stops at the first container that fails.
func (c cluster) jobsForManyClusters(t *testing.T) func(name string, more ...string) harness.Result {
	t.Helper()
	c.applyRoles(t)
	deploy := filepath.Join(harness.Root, "deploy")
	c.kubectl(t, "", "apply", "--validate=strict", "--warnings-as-errors",
		"-f", deploy+"/cronjobs/namespace.yaml", "-f", deploy+"/many-clusters")
	return func(name string, more ...string) harness.Result {
		token := strings.TrimSpace(c.kubectl(t, "", "create", "token", name, "-n", jobNamespace).Stdout)
		account, kubeconfig := c.writeKubeconfig(t, c.Config.Host, token), filepath.Join(t.TempDir(), "kubeconfig")
		harness.Must(t,
			testplane.MergeKubeconfigs(kubeconfig, map[string]string{"prod": account, "prod-again": account}))
		job, err := c.Client.BatchV1().CronJobs(jobNamespace).Get(t.Context(), name, metav1.GetOptions{})
		harness.Must(t, err)
		pod := job.Spec.JobTemplate.Spec.Template.Spec
		for _, container := range pod.InitContainers {
			if result := c.pluginAs(t, kubeconfig, container.Args...); result.Code != 0 {
				return result
			}
		}
		return c.pluginAs(t, kubeconfig, append(pod.Containers[0].Args, more...)...)
	}
}
