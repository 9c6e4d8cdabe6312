//go:build system

package rotation

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestAConfigInAnotherClustersSecret(t *testing.T) {
	t.Parallel()
	c := underOldKey(t, testplane.Options{}, 30)
	host := &cluster{Plane: harness.Plane(t, testplane.Options{}), t: t}
	host.as("kubectl-secrets-config-holder")
	ctx, original := t.Context(), c.config()
	kept := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "encryption"},
		StringData: map[string]string{"config.yaml": original, "other": "stays"},
	}
	secrets := host.Client.CoreV1().Secrets("default")
	_, err := secrets.Create(ctx, kept, metav1.CreateOptions{})
	c.must(err)

	// One kubeconfig with a context for each cluster.
	both, hostOnly := clientcmd.GetConfigFromFileOrDie(c.Kubeconfig), clientcmd.GetConfigFromFileOrDie(host.kubeconfig)
	both.Clusters["host"], both.AuthInfos["host"], both.Contexts["host"] = hostOnly.Clusters["test"], hostOnly.AuthInfos["test"], hostOnly.Contexts["test"]
	both.Contexts["host"].Cluster, both.Contexts["host"].AuthInfo = "host", "host"
	c.must(clientcmd.WriteToFile(*both, c.Kubeconfig))

	// The Lease of a Pod from an earlier rollout.
	_, err = c.Client.CoordinationV1().Leases("kube-system").Create(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: "apiserver-zzz",
			Labels: map[string]string{
				"apiserver.kubernetes.io/identity": "kube-apiserver",
				"kubernetes.io/hostname":           "old-pod",
			},
		},
		Spec: coordinationv1.LeaseSpec{
			RenewTime:            new(metav1.NewMicroTime(time.Now().Add(-5 * time.Minute))),
			LeaseDurationSeconds: new(int32(3600)),
		},
	}, metav1.CreateOptions{})
	c.must(err)
	c.refused(words("prepare"), "old-pod is down")

	c.locations = []string{"secret://default/encryption/config.yaml"}
	_, err = c.Client.CoreV1().Secrets("default").Create(ctx, kept, metav1.CreateOptions{})
	c.must(err)
	c.remember()
	c.run("prepare", "--config-context=test").Exits(1, "in the cluster that it encrypts")

	// A silent server is gone only if its Pod is, beside that of one which runs.
	c.refused(words("prepare --config-context=host"), "old-pod is down")
	hostname, err := os.Hostname()
	c.must(err)
	harness.Kubectl(t, host.Plane, `---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: apiserver}}
---
{apiVersion: v1, kind: Pod, metadata: {name: `+strings.ToLower(hostname)+`},
  spec: {serviceAccountName: apiserver, containers: [{name: kube-apiserver, image: none}]}}`, "create", "-f", "-")

	rollOut := c.reloadFlagFor(func(string, string) error {
		secret, err := secrets.Get(ctx, "encryption", metav1.GetOptions{})
		if err != nil {
			return err
		}
		c.write(secret.Data["config.yaml"])
		return c.Restart(ctx)
	})
	r := c.report(0, "rotate-keys", "--config-context=host", rollOut)
	equal(t, "the reload command's environment", c.takeReloads()[0], " default/encryption/config.yaml")

	stored := func(location string) map[string][]byte {
		secret, err := secrets.Get(ctx, strings.Split(location, "/")[3], metav1.GetOptions{})
		c.must(err)
		return secret.Data
	}
	equal(t, "the Secret", fmt.Sprintf("%s", stored(c.locations[0])),
		fmt.Sprintf("map[config.yaml:%s other:stays]", c.config()))
	equal(t, "backups", len(r.Backups), 3)
	equal(t, "the first backup", string(stored(r.Backups[0])["config.yaml"]), original)
	c.finishedWith(r.NewKey)
}
