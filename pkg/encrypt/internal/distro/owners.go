package distro

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// Name is a distribution, as its makers write it.
type Name string

// The distributions that can be told apart. Unknown is any other.
const (
	Unknown    Name = ""
	AKS        Name = "AKS"
	ClusterAPI Name = "Cluster API"
	EKS        Name = "EKS"
	Gardener   Name = "Gardener"
	GKE        Name = "GKE"
	K0s        Name = "k0s"
	K3s        Name = "k3s"
	Kind       Name = "kind"
	KOps       Name = "kOps"
	Kubeadm    Name = "kubeadm"
	KubeOne    Name = "KubeOne"
	Kubespray  Name = "Kubespray"
	MicroK8s   Name = "MicroK8s"
	Minikube   Name = "minikube"
	OpenShift  Name = "OpenShift"
	RKE1       Name = "RKE1"
	RKE2       Name = "RKE2"
	Talos      Name = "Talos"
)

// Owner is a system that keeps the key, and would undo an edit of the config.
type Owner struct {
	Name Name
	// Steps are how that system changes the key.
	Steps []problem.Advice
	// OutOfReach is set where a Pod on a node is no way to edit the config.
	OutOfReach bool
	// KeyName is set where the owner keeps the first key's bytes, but gives it this name.
	KeyName string

	path *regexp.Regexp
}

func step(text, commandLine string) problem.Advice {
	return problem.Advise(text, problem.Shell(strings.Fields(commandLine)...))
}

var (
	rewrite = problem.Advise("then rewrite the Secrets", problem.Plugin("reencrypt").Without("encryption-config"))
	// byHand is for an owner whose users write the config themselves.
	byHand = problem.Sayf("first add the new key after the old one, and in a second round put it first; " +
		"roll out the control plane after each, and keep the old key until the Secrets are rewritten")
)

var owners = []Owner{
	{
		Name: EKS, OutOfReach: true,
		Steps: []problem.Advice{
			step("AWS rotates a key of its own by itself; rotate one of yours in AWS KMS",
				"aws kms rotate-key-on-demand --key-id KEY"),
			problem.Sayf(
				"the API servers see no change, so rewriting moves nothing until the control plane is replaced, " +
					"as by an upgrade",
			),
			problem.Sayf("from 1.28 the key protects all API data, not only Secrets; never disable or delete it"),
		},
	},
	{
		Name: GKE, OutOfReach: true,
		Steps: []problem.Advice{
			step("make a new primary version of the cluster's key in Cloud KMS",
				"gcloud kms keys versions create --primary --key KEY --keyring RING --location REGION"),
			problem.Advise("give it three hours to take effect, then force a write of each Secret",
				problem.Plugin("reencrypt", "--rewrite-all").Without("encryption-config")),
			problem.Sayf(
				"on Autopilot the system namespaces cannot be rewritten, so the old version must stay enabled"),
		},
	},
	{
		Name: AKS, OutOfReach: true,
		Steps: []problem.Advice{
			problem.Sayf(
				"with the newer KMS data encryption, AKS follows a new key version and rewrites the Secrets by itself"),
			step(
				"with the legacy KMS, make a new version of the key in Key Vault, and give it to the cluster",
				"az aks update --name CLUSTER --resource-group GROUP --enable-azure-keyvault-kms "+
					"--azure-keyvault-kms-key-id KEY_ID",
			),
			rewrite,
			problem.Sayf("AKS needs the previous version until the next rotation: do not disable it or let it expire"),
		},
	},
	{
		Name:       OpenShift,
		OutOfReach: true,
		path: regexp.MustCompile(
			`/etc/kubernetes/static-pod-resources/(.+/)?secrets/encryption-config/encryption-config$`),
	},
	{
		Name:       Talos,
		OutOfReach: true,
		path:       regexp.MustCompile(`/system/secrets/kubernetes/kube-apiserver/encryptionconfig\.yaml$`),
		Steps: []problem.Advice{
			problem.Sayf(
				"before Talos 1.14 the key cannot be rotated: " +
					"replacing it in the machine config makes every Secret unreadable",
			),
			problem.Sayf("a cluster upgraded to 1.14 must first carry its key over into a KubeEtcdEncryptionConfig, " +
				"under the name key2 for secretbox or key1 for aescbc"),
			step("change the keys in that document", "talosctl patch machineconfig --patch @FILE"),
			byHand,
			rewrite,
		},
	},
	{
		Name:       KOps,
		OutOfReach: true,
		path:       regexp.MustCompile(`/srv/kubernetes/(kube-apiserver/)?encryptionconfig\.yaml$`),
		Steps: []problem.Advice{
			problem.Advise("store the changed config and roll it out",
				problem.Shell("kops", "create", "secret", "encryptionconfig", "-f", "FILE", "--force").
					And(problem.Shell("kops", "update", "cluster", "--yes")).
					And(problem.Shell("kops", "rolling-update", "cluster", "--yes"))),
			byHand, rewrite,
		},
	},
	{
		Name:       Gardener,
		OutOfReach: true,
		path:       regexp.MustCompile(`/etc/kubernetes/etcd-encryption-secret/(.+/)?encryption-configuration\.yaml$`),
		Steps: []problem.Advice{
			problem.Sayf("annotate the Shoot with gardener.cloud/operation=rotate-etcd-encryption-key"),
		},
	},
	{
		Name: RKE1, path: regexp.MustCompile(`/etc/kubernetes/ssl/encryption\.yaml$`),
		Steps: []problem.Advice{step("rotate with RKE", "rke encrypt rotate-key")},
	},
	{
		Name: Kubespray, KeyName: "key", path: regexp.MustCompile(`/(ssl|pki)/secrets_encryption\.yaml$`),
		Steps: []problem.Advice{
			problem.Sayf(
				"kube_encrypt_secret_data in the inventory turns encryption on; " +
					"each playbook run keeps the first key, but renames it",
			),
			problem.Advise("rotate to that name, and run no playbook until this has finished",
				problem.Plugin("rotate-keys", "--key-name", "key")),
		},
	},
	{
		Name: KubeOne, path: regexp.MustCompile(`/etc/kubernetes/encryption-providers/[^/]+$`),
		Steps: []problem.Advice{
			step("set features.encryptionProviders in its manifest, and rotate",
				"kubeone apply --force-upgrade --rotate-encryption-key"),
		},
	},
	{
		Name: ClusterAPI,
		Steps: []problem.Advice{
			problem.Sayf("a new machine gets the config from the KubeadmControlPlane's files, so change it there"),
			byHand,
			rewrite,
		},
	},
}

// openShiftSteps names every case that the facts leave open.
func openShiftSteps(topology, encryption string) []problem.Advice {
	weekly := problem.Sayf("with aescbc or aesgcm, its operator rotates the key every week and rewrites the Secrets")
	kms := problem.Sayf("with KMS, OpenShift does not rotate the key: rotate it in the KMS, and keep the old version")
	guest := problem.Sayf("a HyperShift guest is never rotated for you: " +
		"its key is in spec.secretEncryption of its HostedCluster, in the management cluster")
	setting := step("the type is in spec.encryption", "oc edit apiserver cluster")
	switch {
	case topology == "External":
		return []problem.Advice{guest}
	case topology == "" || encryption == "":
		return []problem.Advice{weekly, kms, guest, setting}
	case encryption == "KMS":
		return []problem.Advice{kms}
	case encryption == "identity":
		setting.Text = "encryption is off; set spec.encryption.type"
		return []problem.Advice{setting}
	}
	return []problem.Advice{weekly}
}

// OwnerOf returns the system that is known to render the file at a path.
func OwnerOf(path string) (Owner, bool) {
	return Facts{}.findOwner(func(owner Owner) bool { return owner.path != nil && owner.path.MatchString(path) })
}

// Owner returns the distribution as an owner, unless it leaves the config to the user.
func (f Facts) Owner() (Owner, bool) {
	name := f.Recognise()
	return f.findOwner(func(owner Owner) bool { return owner.Name == name })
}

func (f Facts) findOwner(matches func(Owner) bool) (Owner, bool) {
	i := slices.IndexFunc(owners, matches)
	if i < 0 {
		return Owner{}, false
	}
	owner := owners[i]
	owner.Steps = slices.Clone(owner.Steps)
	if owner.Name == OpenShift {
		owner.Steps = openShiftSteps(f.OpenShiftTopology, f.OpenShiftEncryption)
	}
	return owner, true
}

// Procedure is the steps as one line.
func (o Owner) Procedure() string {
	steps := make([]string, len(o.Steps))
	for i, step := range o.Steps {
		steps[i] = step.String()
	}
	return strings.Join(steps, "; ")
}

// CheckConfigEdit refuses an edit that the distribution would undo, whatever the file's path.
func (f Facts) CheckConfigEdit(file string) error {
	if owner, _ := f.Owner(); owner.Name == ClusterAPI {
		return owner.RefuseEdit(file)
	}
	return nil
}

// CheckManifestEdit refuses to add flags that the distribution would drop.
func (f Facts) CheckManifestEdit() error {
	if owner, managed := f.Owner(); managed {
		return owner.RefuseEdit("the API servers' manifest")
	}
	if f.Recognise() == Minikube {
		return problem.Refusef("'minikube start' may render the API server's manifest anew, " +
			"and the server could then read no Secret").
			Hintf("on a cluster that you can throw away, pass --allow-managed-config")
	}
	return nil
}

// RefuseUnencrypted is the answer to a command that needs a config, where no API server has one.
func (f Facts) RefuseUnencrypted() error {
	refusal := problem.Refusef("encryption is off: no API server has an encryption config")
	if owner, managed := f.Owner(); managed {
		return refusal.Hintf("that is a setting of %s", owner.Name).With(owner.Steps...)
	}
	refusal = refusal.Then("turn it on", problem.Plugin("enable"))
	if f.ClusterConfiguration != "" && !f.MayHaveLostFlag() {
		return refusal
	}
	return refusal.With(f.LostFlag())
}

// RefuseEdit explains why a copy of the config is not ours to edit.
func (o Owner) RefuseEdit(what string) error {
	return problem.Refusef("%s is rendered by %s, which would undo the edit and lose the new key", what, o.Name).
		With(o.Steps...).
		Hintf("if %s does not manage this file, pass --allow-managed-config", o.Name)
}

// RefuseCluster explains why no copy of the config can be found.
func (o Owner) RefuseCluster() error {
	return problem.Refusef("this cluster's encryption key belongs to %s, and only %[1]s can change it", o.Name).
		With(o.Steps...)
}
