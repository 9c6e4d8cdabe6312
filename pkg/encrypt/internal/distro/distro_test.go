package distro

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/staticpod"
)

const (
	plainRecord = "apiVersion: kubeadm.k8s.io/v1beta4\n"
	fullRecord  = plainRecord + "apiServer: {extraArgs: [{name: encryption-provider-config, value: /k/c}], extraVolumes: [{hostPath: /k, mountPath: /k}]}"
)

// nodes are named cp1, cp2 and so on.
func nodes(texts ...string) (all []corev1.Node) {
	for i, text := range texts {
		var node corev1.Node
		if err := yaml.UnmarshalStrict([]byte(text), &node); err != nil {
			panic(err)
		}
		node.Name = fmt.Sprint("cp", i+1)
		all = append(all, node)
	}
	return all
}

func labelled(key string) string  { return "metadata: {labels: {" + key + ": x}}" }
func annotated(key string) string { return "metadata: {annotations: {" + key + ": x}}" }

// kubeadm has a node for each path, which is empty for a server without a config.
func kubeadm(record string, paths ...string) Facts {
	f := Facts{ClusterConfiguration: record, ControlPlane: nodes(make([]string, len(paths))...)}
	for i, path := range paths {
		server := staticpod.Server{Node: f.ControlPlane[i].Name, ConfigPath: path, Ready: true}
		if path != "" {
			server.Setup = staticpod.SetupFor(path)
		}
		f.Servers = append(f.Servers, server)
	}
	return f
}

func (f Facts) on(texts ...string) Facts {
	f.ControlPlane = nodes(texts...)
	return f
}

func TestRecogniseAndFind(t *testing.T) {
	const ownFile = `metadata: {annotations: {k3s.io/node-args: '["server","--kube-apiserver-arg","encryption-provider-config=/k/c"]'}}`
	const down = "status: {conditions: [{type: Ready, status: Unknown}]}"
	flags := map[string]string{staticpod.ConfigFlag: "/k/c"}
	unmounted := kubeadm(plainRecord, "/k/c")
	unmounted.Servers[0].ConfigPath = ""
	for _, c := range []struct {
		facts Facts
		name  Name
		want  string
	}{
		{kubeadm(plainRecord, "/k/c", "/other/c"), Kubeadm, "{ [{cp1 /k/c} {cp2 /other/c}] false}"},
		{kubeadm(plainRecord, "", "/k/c"), Kubeadm, "{ [{cp1 /k/c} {cp2 /k/c}] false}"},
		{kubeadm(plainRecord, ""), Kubeadm, "{ [{cp1 " + DefaultPath + "}] true}"},
		{kubeadm(plainRecord, "/k/c").on("", ""), Kubeadm, "--ignore-apiserver cp2"},
		{kubeadm(plainRecord, "/k/c", "/k/c", "/k/c"), Kubeadm, "{ [{cp1 /k/c} {cp2 /k/c}] false}"},
		{kubeadm(plainRecord, "/k/c", "/k/c").on("", down), Kubeadm, "cp2 has stopped reporting"},
		{kubeadm(plainRecord, "/k/c", "/k/c").on("", "status: {addresses: [{address: 192.0.2.1}]}"), Kubeadm, "{ [{cp1 /k/c}] false}"},
		{kubeadm(plainRecord, "/k/c").on(strings.Replace(down, "Unknown", `"False"`, 1)), Kubeadm, "cp1 /k/c"},
		{unmounted, Kubeadm, "in no folder that it mounts"},
		{Facts{ClusterConfiguration: plainRecord, Unread: errors.New("forbidden")}, Kubeadm, "cannot look"},
		{kubeadm(plainRecord, "/k/c").on("spec: {providerID: kind://docker/a/b}"), Kind, "cp1 /k/c"},
		{kubeadm(plainRecord, "/k/c").on(labelled("minikube.k8s.io/name")), Minikube, "cp1 /k/c"},
		{kubeadm(plainRecord, "/etc/kubernetes/ssl/secrets_encryption.yaml"), Kubespray, "cp1"},
		{kubeadm(plainRecord+"certificatesDir: /etc/kubernetes/ssl", ""), Kubespray, "true}"},
		{kubeadm(plainRecord, "/etc/kubernetes/encryption-providers/custom.yaml"), KubeOne, "cp1"},
		{kubeadm(plainRecord, "/k/c").on(annotated("cluster.x-k8s.io/machine")), ClusterAPI, "cp1"},
		{Facts{AnyNode: nodes(annotated("cluster.x-k8s.io/machine"))}, Unknown, "does not show"},
		{Facts{}.on(annotated("k3s.io/node-args")), K3s, "{k3s [{cp1 /var/lib/rancher/k3s/server/cred/encryption-config.json}] false}"},
		{kubeadm("", "/var/lib/rancher/rke2/server/cred/encryption-config.json").on(annotated("rke2.io/node-args")), RKE2, "{rke2 [{cp1 /var/lib/rancher/rke2/server/"},
		{Facts{}.on(`metadata: {annotations: {k3s.io/node-args: '["server","--data-dir","/d"]'}}`), K3s, "{k3s [{cp1 /d/server/"},
		{Facts{}.on(ownFile, ownFile), K3s, "{ [{cp1 /k/c} {cp2 /k/c}] false}"},
		{Facts{}.on(ownFile, annotated("k3s.io/node-args")), K3s, "on cp2 it does not"},
		{Facts{Flags: flags, Hostnames: []string{"cp1"}, ServerNodes: nodes(""), AnyNode: nodes(labelled("microk8s.io/cluster"))}, MicroK8s, "{ [{cp1 /k/c}] false}"},
		{Facts{Flags: flags, Hostnames: []string{"a", "b"}, Version: "v1.36.0+k0s"}, K0s, "--encryption-config ssh://a/k/c --encryption-config ssh://b/k/c"},
		{Facts{FlagsForbidden: true, Hostnames: []string{"cp1"}, Version: "v1.36.0+k0s"}, K0s, "permission to get /flagz"},
		{Facts{Version: "v1.33.1-eks-1a2b", Unread: errors.New("forbidden")}, EKS, "AWS KMS"},
		{Facts{Version: "v1.33.1-eks-1a2b", ClusterConfiguration: plainRecord}.on(""), Kubeadm, "does not show"},
		{Facts{Version: "v1.33.1-gke.100"}, GKE, "Cloud KMS"},
		{Facts{AnyNode: nodes(labelled("kubernetes.azure.com/cluster"))}, AKS, "az aks update"},
		{Facts{OpenShift: true}, OpenShift, "oc edit"},
		{Facts{ShootInfo: true}, Gardener, "rotate-etcd-encryption-key"},
		{kubeadm("", "/k/c").on("status: {nodeInfo: {osImage: Talos (v1.9.0)}}"), Talos, "talosctl"},
		{kubeadm("", "/k/c").on(labelled("kops.k8s.io/instancegroup")), KOps, "kops create secret"},
		{Facts{}.on(annotated("rke.cattle.io/internal-ip")), RKE1, "rke encrypt"},
	} {
		finding, err := c.facts.Without([]string{"cp3", "192.0.2.1"}).Find()
		got := fmt.Sprint(finding)
		if err != nil {
			got = fmt.Sprint(err, problem.Hints(err))
		}
		if name := c.facts.Recognise(); name != c.name || !strings.Contains(got, c.want) {
			t.Errorf("got %q and %s, want %q and %s", name, got, c.name, c.want)
		}
	}
}

func TestWarnings(t *testing.T) {
	crashing := kubeadm(fullRecord, "/k/c", "/k/c")
	crashing.Servers[1].Ready = false
	for want, facts := range map[string][]Facts{
		"": {kubeadm(fullRecord, "/k/c"), kubeadm(plainRecord, ""), kubeadm("", "/k/c")},
		"would drop --encryption-provider-config=/k/c": {kubeadm(plainRecord, "/k/c")},
		"upload-config overwrites":                     {kubeadm(plainRecord, "/k/c")},
		"would drop the mount of /k":                   {kubeadm(strings.Replace(fullRecord, "hostPath: /k", "hostPath: /x", 1), "/k/c")},
		"on cp1 runs without":                          {kubeadm(fullRecord, "", "/k/c")},
		"lacks /k/c, which kubeadm does not":           {crashing, kubeadm(fullRecord, "/k/c").on("", "")},
	} {
		for _, f := range facts {
			if got := strings.Trim(fmt.Sprint(f.Warnings()), "[]"); !strings.Contains(got, want) ||
				want == "" && got != "" {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

func TestAMountThatMayHoldAKMSSocket(t *testing.T) {
	f := kubeadm(fullRecord, "/k/c")
	for _, dir := range []string{"/k", "/etc/ssl/certs", "/etc/kubernetes/pki"} {
		f.Servers[0].Mounts = append(f.Servers[0].Mounts, staticpod.Mount{HostPath: dir, MountPath: dir})
	}
	if got := f.KMSWarnings(); got != nil {
		t.Errorf("got %q", got)
	}
	f.Servers[0].Mounts = append(f.Servers[0].Mounts, staticpod.Mount{HostPath: "/run/kms", MountPath: "/kms"})
	if got := f.KMSWarnings(); len(got) != 1 || !strings.Contains(got[0].Text, "mount of /run/kms from") {
		t.Errorf("got %q", got)
	}
}

func TestALostFlagIsNotTakenForEncryptionThatIsOff(t *testing.T) {
	unready := kubeadm(plainRecord, "")
	unready.Servers[0].Ready = false
	if kubeadm(plainRecord, "").MayHaveLostFlag() || !kubeadm(fullRecord, "").MayHaveLostFlag() ||
		!unready.MayHaveLostFlag() {
		t.Error("want it only for a recorded flag, or a server that is not ready")
	}
}

func TestOpenShiftRotatesWeeklyOnlyWithItsOwnLocalKeys(t *testing.T) {
	for _, c := range []struct{ topology, encryption, want string }{
		{"HighlyAvailable", "aesgcm", "every week"},
		{"SingleReplica", "KMS", "in the KMS"},
		{"HighlyAvailable", "identity", "is off"},
		{"External", "aescbc", "HostedCluster"},
	} {
		owner, _ := Facts{OpenShift: true, OpenShiftTopology: c.topology, OpenShiftEncryption: c.encryption}.Owner()
		if len(owner.Steps) != 1 || !strings.Contains(owner.Procedure(), c.want) {
			t.Errorf("%+v: %s", c, owner.Procedure())
		}
	}
}

func TestAnOwnersProcedureHasTheStepsThatKeepTheData(t *testing.T) {
	for _, c := range []struct {
		facts Facts
		want  []string
	}{
		{Facts{Version: "v1.33.1-eks-1a2b"}, []string{"until the control plane is replaced", "not only Secrets"}},
		{Facts{Version: "v1.33.1-gke.100"}, []string{"reencrypt --rewrite-all", "on Autopilot"}},
		{Facts{AnyNode: nodes(labelled("kubernetes.azure.com/cluster"))}, []string{"by itself", "previous version"}},
		{Facts{}.on("status: {nodeInfo: {osImage: Talos (v1.14.0)}}"), []string{"key2 for secretbox or key1 for aescbc"}},
		{Facts{}.on(labelled("kops.k8s.io/instancegroup")), []string{"-f FILE", "update cluster --yes && kops rolling-update"}},
	} {
		owner, _ := c.facts.Owner()
		for _, want := range c.want {
			if !strings.Contains(owner.Procedure(), want) {
				t.Errorf("%s lacks %q: %s", owner.Name, want, owner.Procedure())
			}
		}
	}
}
