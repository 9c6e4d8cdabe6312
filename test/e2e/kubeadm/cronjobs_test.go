//go:build system && linux

package kubeadm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
)

const jobNamespace = "kubectl-secrets"

func (c cluster) testExampleCronJobs(t *testing.T) {
	deploy := filepath.Join(harness.Root, "deploy")
	c.kubectl(t, "", "apply", "--validate=strict", "--warnings-as-errors", "-f", deploy+"/rbac", "-f",
		deploy+"/cronjobs")
	t.Cleanup(func() { c.kubectl(t, "", "delete", "cronjobs", "--all", "-n", jobNamespace) })
	image := c.kubectl(t, "", "get", "cronjob", "prune-orphans", "-n", jobNamespace, "-o", "jsonpath={..image}").Stdout
	harness.Must(t, c.Load(t.Context(), testkubeadm.Image{Name: image, Program: harness.Binary}))

	t.Run("the namespace enforces restricted Pod security", func(t *testing.T) {
		eventually(t, func() error {
			lax := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: "lax"},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "lax", Image: image}}},
			}
			_, err := c.Client.CoreV1().Pods(jobNamespace).Create(t.Context(), lax, metav1.CreateOptions{})
			if err == nil {
				t.Fatal("the Pod was admitted")
			}
			if strings.Contains(err.Error(), "restricted") {
				return nil
			}
			return err
		})
	})

	t.Run("prune-orphans", func(t *testing.T) {
		c.kubectl(t, "", "create", "secret", "generic", "bootstrap-token-abcdef", "-n", "kube-system",
			"--type=bootstrap.kubernetes.io/token", "--from-literal=token-id=abcdef",
			"--from-literal=expiration=2020-01-01T00:00:00Z")
		secrets := func() harness.Result { return c.kubectl(t, "", "get", "secrets", "-n", "kube-system") }

		key, err := age.GenerateX25519Identity()
		backups := t.TempDir()
		harness.Must(t, errors.Join(err, os.Chown(backups, 65532, 65532)))
		c.kubectl(t, "", "create", "configmap", "prune-orphans", "-n", jobNamespace,
			"--from-literal=recipient="+key.Recipient().String())
		c.kubectl(t, `---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: backups},
 spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {type: Directory, path: "`+backups+`"}}}`, "create", "-f", "-")

		c.runJob(t, "prune-orphans", 0)
		secrets().Exits(0, "bootstrap-token-abcdef")

		c.runJob(t, "prune-orphans", 0, "--min-age=0")
		secrets().Lacks("bootstrap-token-abcdef")
		if saved, _ := filepath.Glob(backups + "/pruned-*.age"); len(saved) != 1 {
			t.Errorf("the volume holds the backups %v", saved)
		}
	})

	t.Run("sync-cert-check", func(t *testing.T) {
		store := func(name string, validity time.Duration) {
			pair := testcert.SelfSigned(name, testcert.Hosts("shop.example"), testcert.Valid(-time.Hour, validity))
			_, err := c.Client.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Type:       corev1.SecretTypeTLS,
				Data: map[string][]byte{
					corev1.TLSCertKey:       pair.CertPEM(),
					corev1.TLSPrivateKeyKey: pair.KeyPEM(),
				},
			}, metav1.CreateOptions{})
			harness.Must(t, err)
		}
		for _, step := range []struct {
			name           string
			days, exitCode int
		}{{"fifteen-days", 15, 0}, {"thirteen-days", 13, 1}} {
			store(step.name, time.Duration(step.days)*24*time.Hour)
			c.kubectl(t, "", "logs", "-n", jobNamespace, c.runJob(t, "sync-cert-check", step.exitCode)).
				Exits(0, step.name)
		}
	})
}

// runJob runs a CronJob's Job now, demands an exit code, and returns the name of its Pod.
func (c cluster) runJob(t *testing.T, cronJob string, exitCode int, moreArgs ...string) string {
	t.Helper()
	name := cronJob + "-" + rand.String(5)
	job := c.kubectl(t, "", "create", "job", name, "-n", jobNamespace, "--from=cronjob/"+cronJob, "--dry-run=client",
		"-o", "json").Stdout
	for _, arg := range moreArgs {
		job = strings.Replace(job, `"--all-namespaces",`, fmt.Sprintf(`"--all-namespaces", %q,`, arg), 1)
	}
	c.kubectl(t, job, "create", "-f", "-")
	var pod corev1.Pod
	eventually(t, func() error {
		pods, err := c.Client.CoreV1().
			Pods(jobNamespace).
			List(t.Context(), metav1.ListOptions{LabelSelector: "job-name=" + name})
		if err != nil || len(pods.Items) == 0 {
			return fmt.Errorf("the Job has no Pod: %w", err)
		}
		pod = pods.Items[0]
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			return fmt.Errorf("the Pod has not ended: %+v", pod.Status)
		}
		return nil
	})
	if ended := pod.Status.ContainerStatuses[0].State.Terminated; int(ended.ExitCode) != exitCode {
		t.Fatalf("want exit code %d: %+v", exitCode, ended)
	}
	return pod.Name
}
