//go:build system && linux

package kubeadm

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

var nodeCount = flag.Int("nodes", 1, "control-plane nodes in each cluster")

// patient keeps a busy machine from failing a test.
const patient = "--wait-timeout=10m"

func (c cluster) seed(t *testing.T, count int) {
	t.Helper()
	harness.Must(t, (&testplane.Plane{Client: c.Client}).SeedSecrets(t.Context(), 0, count))
}

// config returns the file that every node has.
func (c cluster) config(t *testing.T, path string) []byte {
	t.Helper()
	first, err := os.ReadFile(c.Nodes[0].Path(path))
	harness.Must(t, err)
	for _, node := range c.Nodes[1:] {
		if other, err := os.ReadFile(node.Path(path)); err != nil || !bytes.Equal(other, first) {
			t.Fatalf("%s differs on %s: %v", path, node.Name, err)
		}
	}
	return first
}

var keyName = regexp.MustCompile(`name: (\S+)`)

// onlyKey demands that the config has one key, and that etcd shows no other.
func (c cluster) onlyKey(t *testing.T, path string) string {
	t.Helper()
	keys := keyName.FindAllSubmatch(c.config(t, path), -1)
	if len(keys) != 1 {
		t.Fatalf("the config has the keys %s", keys)
	}
	c.storedOnlyUnder(t, string(keys[0][1]))
	return string(keys[0][1])
}

func (c cluster) storedOnlyUnder(t *testing.T, key string) {
	t.Helper()
	stored, err := c.StoredKeys(t.Context(), "/registry/secrets/")
	if err != nil || len(stored) != 1 || stored[key] == 0 {
		t.Fatalf("etcd holds %v, want only %s: %v", stored, key, err)
	}
}

func (c cluster) ourPods(t *testing.T, namespace string) (names []string) {
	t.Helper()
	eventually(t, func() error {
		pods, err := c.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if strings.HasPrefix(pod.Name, "kubectl-secrets-") {
				names = append(names, pod.Name)
			}
		}
		return nil
	})
	return names
}

func (c cluster) noPodLeft(t *testing.T, namespace string) {
	t.Helper()
	if names := c.ourPods(t, namespace); names != nil {
		t.Fatalf("Pods are left: %s", names)
	}
}

// ready asks each API server.
func (c cluster) ready(t *testing.T) (err error) {
	t.Helper()
	for _, client := range c.clientOfEachServer(t) {
		err = errors.Join(err, client.RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error())
	}
	return err
}

// serverContainers changes whenever an API server restarts.
func (c cluster) serverContainers(t *testing.T) string {
	t.Helper()
	return c.kubectl(t, "", "get", "pods", "-n", "kube-system", "-l", "component=kube-apiserver", "-o",
		"jsonpath={..containerStatuses[*].containerID}").Stdout
}

// as returns the kubeconfig of a new ServiceAccount with one shipped role everywhere, and the others in kube-system.
func (c cluster) as(t *testing.T, role string, inKubeSystem ...string) string {
	t.Helper()
	name := strings.Join(append([]string{role}, inKubeSystem...), "-")
	c.kubectl(t, "", "create", "serviceaccount", name)
	c.kubectl(t, "", "create", "clusterrolebinding", name, "--clusterrole=kubectl-secrets-"+role,
		"--serviceaccount=default:"+name)
	for _, role := range inKubeSystem {
		c.kubectl(t, "", "create", "rolebinding", name+"-"+role, "-n", "kube-system",
			"--clusterrole=kubectl-secrets-"+role, "--serviceaccount=default:"+name)
	}
	token := strings.TrimSpace(c.kubectl(t, "", "create", "token", name, "--duration=2h").Stdout)
	return c.writeKubeconfig(t, c.Config.Host, token)
}

func (c cluster) writeKubeconfig(t *testing.T, server, token string) string {
	t.Helper()
	dir := t.TempDir()
	harness.Must(t, os.WriteFile(dir+"/ca.crt", c.Config.CAData, 0o600))
	harness.Must(t, os.WriteFile(dir+"/config", fmt.Appendf(nil, `current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: %q, certificate-authority: ca.crt}}]
users: [{name: test, user: {token: %q}}]`, server, token), 0o600))
	return dir + "/config"
}

func (c cluster) pluginAs(t *testing.T, kubeconfig string, args ...string) harness.Result {
	t.Helper()
	return harness.Capture(t, c.Enter(harness.Command(t, kubeconfig, args...)))
}

func (c cluster) applyRoles(t *testing.T) {
	t.Helper()
	c.kubectl(t, "", "apply", "--server-side", "--force-conflicts", "-f", harness.Root+"/deploy/rbac")
}

func (c cluster) clientOfEachServer(t *testing.T) (clients []typedcorev1.CoreV1Interface) {
	t.Helper()
	for _, node := range c.Nodes {
		config := rest.CopyConfig(c.Config)
		config.Host = "https://" + node.IP + ":6443"
		client, err := typedcorev1.NewForConfig(config)
		harness.Must(t, err)
		clients = append(clients, client)
	}
	return clients
}
