// Package distro tests how the config is found, on an API server with the objects of a cluster but no kubelet.
package distro

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	kubeadmConfig = `{apiVersion: v1, kind: ConfigMap, metadata: {name: kubeadm-config, namespace: kube-system},
  data: {ClusterConfiguration: "apiVersion: kubeadm.k8s.io/v1beta3"}}`
	shootInfo = `{apiVersion: v1, kind: ConfigMap, metadata: {name: shoot-info, namespace: kube-system}}`
)

func node(labels, annotations string) string {
	return `{apiVersion: v1, kind: Node, metadata: {name: cp1, labels: {` + labels + `}, annotations: {` + annotations + `}}}`
}

const controlPlane = `node-role.kubernetes.io/control-plane: ""`

// mirrorPod sees the node's folder dir as /config.
func mirrorPod(dir, file string) string {
	return `{apiVersion: v1, kind: Pod, metadata: {name: kube-apiserver-cp1, namespace: kube-system,
  labels: {component: kube-apiserver}, annotations: {kubernetes.io/config.mirror: x}},
  spec: {nodeName: cp1, terminationGracePeriodSeconds: 0, volumes: [{name: v, hostPath: {path: ` + dir + `}}], containers: [{name: kube-apiserver, image: server,
    command: [kube-apiserver, --encryption-provider-config=/config/` + file + `], volumeMounts: [{name: v, mountPath: /config}]}]}}`
}

// with gives the shared plane these objects until the test ends.
func with(t *testing.T, objects ...string) *testplane.Plane {
	t.Helper()
	plane, all := harness.SharedPlane(t), "---\n"+strings.Join(objects, "\n---\n")
	harness.Kubectl(t, plane, all, "create", "-f", "-")
	t.Cleanup(func() { harness.Kubectl(t, plane, all, "delete", "-f", "-") })
	return plane
}

func noPodOfOurs(t *testing.T, plane *testplane.Plane) {
	t.Helper()
	harness.Kubectl(t, plane, "", "get", "pods", "--all-namespaces").Lacks("kubectl-secrets-")
}

func TestAnOwnersKeyIsLeftAlone(t *testing.T) {
	for name, c := range map[string]struct {
		objects   []string
		procedure string
	}{
		"AKS":         {[]string{node("kubernetes.azure.com/cluster: x", "")}, "az aks update"},
		"Gardener":    {[]string{shootInfo}, "rotate-etcd-encryption-key"},
		"Kubespray":   {[]string{kubeadmConfig, node(controlPlane, ""), mirrorPod("/etc/kubernetes/ssl", "secrets_encryption.yaml")}, "--key-name key"},
		"KubeOne":     {[]string{kubeadmConfig, node(controlPlane, ""), mirrorPod("/etc/kubernetes/encryption-providers", "c.yaml")}, "kubeone apply"},
		"Cluster API": {[]string{kubeadmConfig, node(controlPlane, "cluster.x-k8s.io/machine: m"), mirrorPod("/srv/enc", "c.yaml")}, "KubeadmControlPlane"},
	} {
		t.Run(name, func(t *testing.T) {
			plane := with(t, c.objects...)
			harness.Run(t, plane.Kubeconfig, "rotate-keys", "--yes").Exits(1, name, c.procedure)
			harness.Run(t, plane.Kubeconfig, "status").Exits(0, "Distribution: "+name, c.procedure).Lacks("LOCATION")
		})
	}
}

func TestClusterAPIOwnsAFileThatIsNamed(t *testing.T) {
	plane, file := with(t, node(controlPlane, "cluster.x-k8s.io/machine: m")), filepath.Join(t.TempDir(), "enc.yaml")
	harness.Run(t, plane.Kubeconfig, "enable", "--encryption-config", file).
		Exits(1, "Cluster API", "--allow-managed-config")
	if _, err := os.Stat(file); err == nil {
		t.Error("the file was written")
	}
}

func TestEnableLeavesMinikubesManifestAlone(t *testing.T) {
	withoutConfig := strings.Replace(mirrorPod("/srv", "c"), "--encryption-provider-config=", "--audit-policy-file=", 1)
	plane := with(t, kubeadmConfig, node(controlPlane+", minikube.k8s.io/name: m", ""), withoutConfig)
	harness.Run(t, plane.Kubeconfig, "enable", "--yes").Exits(1, "minikube start", "--allow-managed-config")
	harness.Run(t, plane.Kubeconfig, "status").Exits(0, "minikube").Lacks("Next: to turn encryption on")
}

func TestAnUnknownClusterAsksForTheLocation(t *testing.T) {
	plane := harness.SharedPlane(t)
	harness.Run(t, plane.Kubeconfig, "rotate-keys").Exits(2, "does not show where", "--encryption-config")
	harness.Run(t, plane.Kubeconfig, "status").Exits(0, "--encryption-config").Lacks("LOCATION")
	harness.Run(t, plane.Kubeconfig, "prepare", "--encryption-config=auto", "--encryption-config=x").Exits(2, "alone")
	harness.Run(t, plane.Kubeconfig, "status", "--encryption-config=auto", "--watch").Exits(2, "--watch")
}

func TestEnablePrintsTheLinesForOtherLocations(t *testing.T) {
	plane, dir := with(t, kubeadmConfig), t.TempDir()
	harness.Run(t, plane.Kubeconfig, "enable", "--dry-run", "--encryption-config", dir+"/enc.yaml").Exits(0,
		"      - --encryption-provider-config="+dir+"/enc.yaml\n", "      - mountPath: "+dir+"\n",
		"    extraArgs:\n      encryption-provider-config: "+dir+"/enc.yaml\n", "    - hostPath: "+dir+"\n")
}

func TestStatusOnKubeadm(t *testing.T) {
	plane := with(t, kubeadmConfig, node(controlPlane, ""), mirrorPod("/srv/enc", "c.yaml"))
	harness.Run(t, plane.Kubeconfig, "status").
		Exits(0, "Distribution: kubeadm", "cp1:/srv/enc/c.yaml", "an upgrade by kubeadm would drop").
		Lacks("LOCATION")

	harness.Kubectl(t, plane, "", "apply", "-f", harness.Root+"/deploy/rbac")
	harness.Run(t, harness.As(t, plane, "kubectl-secrets-status"), "status").Exits(0).Lacks("/srv/enc")
	type status struct{ Distribution struct{ Files []string } }
	account := harness.As(t, plane, "kubectl-secrets-status", "kubectl-secrets-find-config")
	if got := harness.JSON[status](harness.Run(t, account, "status", "-o", "json")); len(got.Distribution.Files) != 1 {
		t.Errorf("got %+v", got)
	}
	noPodOfOurs(t, plane)
}

func TestAPodThatCannotRunIsNamed(t *testing.T) {
	const strict = `{apiVersion: v1, kind: Namespace, metadata: {name: strict, labels: {pod-security.kubernetes.io/enforce: baseline}}}`
	account := func(namespace string) string {
		return `{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: ` + namespace + `}}`
	}
	harness.Kubectl(t, harness.SharedPlane(t), strict, "apply", "-f", "-")
	plane := with(t, kubeadmConfig, node(controlPlane, ""), mirrorPod("/srv/enc", "c.yaml"), account("kube-system"),
		account("strict"))
	harness.Kubectl(t, plane, "", "apply", "-f", harness.Root+"/deploy/rbac")
	admin := plane.Kubeconfig

	harness.Run(t, admin, "prepare").Exits(2, "node://cp1/srv/enc/c.yaml", "only API server", "--yes")
	harness.Run(t, admin, "recover", "--encryption-config=auto").Exits(2, "only API server", "--yes")
	harness.Run(t, admin, "rotate-keys", "--keep-old-keys").Exits(2, "--yes").Lacks("retire")
	harness.Run(t, admin, "prepare", "--dry-run").Exits(2, "--yes").Lacks("--dry-run to see")
	harness.Run(t, harness.As(t, plane, "kubectl-secrets-rotate", "kubectl-secrets-find-config"), "prepare", "--yes").
		Exits(2, "create pods", "--encryption-config ssh://cp1/srv/enc/c.yaml")
	harness.Run(t, admin, "prepare", "--yes", "--node-namespace=strict").
		Exits(2, "the Pod strict/kubectl-secrets-", "PodSecurity", "ssh://cp1/")
	harness.Run(t, admin, "prepare", "--yes", "--wait-timeout=2s").
		Exits(2, "the Pod kube-system/kubectl-secrets-", "has not started", "ssh://cp1/")
	harness.Run(t, admin, "prepare", "--yes", "--encryption-config=node://cp9/srv/enc/c.yaml").Exits(2, "no node cp9")
	noPodOfOurs(t, plane)
}
