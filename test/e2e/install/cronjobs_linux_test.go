package install

import (
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/internal/testplane"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

const jobNamespace = "kubectl-secrets"

func TestPruneOrphansCronJob(t *testing.T) {
	plane := harness.SharedPlane(t)
	pod := applyCronJob(t, plane, "prune-orphans")
	harness.Kubectl(t, plane, "", "create", "secret", "generic", "bootstrap-token-abcdef", "-n", "kube-system",
		"--type=bootstrap.kubernetes.io/token", "--from-literal=token-id=abcdef", "--from-literal=expiration=2020-01-01T00:00:00Z")
	secrets := func() harness.Result { return harness.Kubectl(t, plane, "", "get", "secrets", "-n", "kube-system") }

	runPod(t, plane, pod).Exits(0)
	secrets().Exits(0, "bootstrap-token-abcdef")

	runPod(t, plane, pod, "--min-age=0").Exits(0)
	secrets().Lacks("bootstrap-token-abcdef")
}

func TestSyncCertCheckCronJob(t *testing.T) {
	plane := harness.SharedPlane(t)
	pod, namespace := applyCronJob(t, plane, "sync-cert-check"), harness.Namespace(t, plane)
	store := func(name string, validity time.Duration) {
		pair := testcert.SelfSigned(name, testcert.Hosts("shop.example"), testcert.Valid(-time.Hour, validity))
		_, err := plane.Client.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Type:       corev1.SecretTypeTLS,
			Data:       map[string][]byte{corev1.TLSCertKey: pair.CertPEM(), corev1.TLSPrivateKeyKey: pair.KeyPEM()},
		}, metav1.CreateOptions{})
		harness.Must(t, err)
	}

	store("fifteen-days", 15*24*time.Hour)
	runPod(t, plane, pod).Exits(0, "fifteen-days")

	store("thirteen-days", 13*24*time.Hour)
	runPod(t, plane, pod).Exits(1, "thirteen-days")
}

// applyCronJob applies the examples as the manual says, and returns the Pod of one.
func applyCronJob(t *testing.T, plane *testplane.Plane, name string) *corev1.Pod {
	t.Helper()
	deploy := filepath.Join(harness.Root, "deploy")
	harness.Kubectl(t, plane, "", "apply", "--validate=strict", "--warnings-as-errors", "-f", deploy+"/rbac", "-f", deploy+"/cronjobs")
	job, err := plane.Client.BatchV1().CronJobs(jobNamespace).Get(t.Context(), name, metav1.GetOptions{})
	harness.Must(t, err)

	// No controller runs here, and Pod security is enforced on Pods alone.
	pods := plane.Client.CoreV1().Pods(jobNamespace)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: job.Spec.JobTemplate.Spec.Template.Spec}
	lax := pod.DeepCopy()
	lax.Spec.SecurityContext = nil
	if _, err := pods.Create(t.Context(), lax, metav1.CreateOptions{}); err == nil || !strings.Contains(err.Error(), "restricted") {
		t.Fatalf("the namespace does not enforce restricted Pod security: %v", err)
	}
	pod, err = pods.Create(t.Context(), pod, metav1.CreateOptions{})
	harness.Must(t, err)
	return pod
}

// runPod stands in for a kubelet. The plugin gets the Pod's arguments, no kubeconfig, and a root
// folder that holds only itself and the account's files, and that it must leave as it is.
func runPod(t *testing.T, plane *testplane.Plane, pod *corev1.Pod, moreArgs ...string) harness.Result {
	t.Helper()
	root := t.TempDir()
	binary, err := os.ReadFile(harness.Binary)
	harness.Must(t, err)
	token := harness.Kubectl(t, plane, "", "create", "token", pod.Spec.ServiceAccountName, "-n", pod.Namespace).Stdout
	const account = "var/run/secrets/kubernetes.io/serviceaccount/"
	harness.Must(t, os.MkdirAll(filepath.Join(root, account), 0o700))
	for name, data := range map[string][]byte{
		"kubectl-secrets":     binary,
		account + "token":     []byte(strings.TrimSpace(token)),
		account + "ca.crt":    plane.CA.CertPEM(),
		account + "namespace": []byte(pod.Namespace),
	} {
		harness.Must(t, os.WriteFile(filepath.Join(root, name), data, 0o700))
	}
	server, err := url.Parse(plane.Config.Host)
	harness.Must(t, err)

	args := []string{"--root=" + root}
	if os.Geteuid() != 0 {
		args = append(args, "--map-root-user")
	}
	args = slices.Concat(args, []string{"/kubectl-secrets"}, pod.Spec.Containers[0].Args, moreArgs)
	command := exec.CommandContext(t.Context(), "unshare", args...)
	command.Env = []string{"HOME=/", "KUBERNETES_SERVICE_HOST=" + server.Hostname(), "KUBERNETES_SERVICE_PORT=" + server.Port()}
	before := pathsBelow(t, root)
	result := harness.Capture(t, command)
	if after := pathsBelow(t, root); !slices.Equal(after, before) {
		t.Errorf("the Pod's root is read-only, but the plugin wrote to it: %q", after)
	}
	return result
}

func pathsBelow(t *testing.T, root string) (paths []string) {
	t.Helper()
	harness.Must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}))
	return paths
}
