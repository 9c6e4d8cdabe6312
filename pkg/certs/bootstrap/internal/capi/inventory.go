package capi

import (
	"cmp"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// ref names an object. A fragment has no name.
type ref struct{ kind, namespace, name string }

func (r ref) String() string { return r.kind + " " + r.namespace + "/" + cmp.Or(r.name, "<unnamed>") }

type object struct {
	manifest.Value
	ref
	// file is empty for an object of the management cluster.
	file string
	// config is the bootstrap config, if the kind has one.
	config manifest.Value
	// live is what the management cluster has under this name.
	live manifest.Value
	// clashes are the input's later, differing objects of this name.
	clashes []*object
	// undetermined are the patches that a ClusterClass may yet apply to this template.
	undetermined []undeterminedPatch
}

func (o *object) isInput() bool { return o != nil && o.file != "" }

// isSpent reports whether a live config has yielded its bootstrap data, after which it is never read again.
func (o *object) isSpent() bool { return !o.isInput() && o.Text("status", "dataSecretName") != "" }

func (o *object) at(value manifest.Value) finding.Place {
	return finding.Place{Object: o.String(), File: o.file, Line: cmp.Or(value.Line(), o.Line())}
}

func (o *object) place() finding.Place { return o.at(o.Value) }

// follow returns the object that a reference in o names.
func (o *object) follow(reference manifest.Value) ref {
	return ref{reference.Text("kind"), namespaceOr(reference.Text("namespace"), o.namespace), reference.Text("name")}
}

// inventory is the input, laid over what the management cluster has.
type inventory struct {
	objects []*object
	byRef   map[ref]*object
	secrets map[types.NamespacedName]*secret
	// producers are the objects that will create a Secret of that name.
	producers map[types.NamespacedName]*object
	// declaredNamespaces are those that the input creates, and unlisted those whose Secrets we may not list.
	declaredNamespaces, unlisted map[string]bool
	// unreadable is the error of the first file that did not parse.
	unreadable error
}

var variable = regexp.MustCompile(`\$\{ *\w`)

func hasVariable(text string) bool { return variable.MatchString(text) }

// namespaceOr takes a variable for the default: clusterctl puts all objects in one namespace.
func namespaceOr(namespace, fallback string) string {
	if namespace == "" || hasVariable(namespace) {
		return fallback
	}
	return namespace
}

func groupOf(document manifest.Value) string {
	group, _, _ := strings.Cut(document.Text("apiVersion"), "/")
	return group
}

func (inv *inventory) add(document manifest.Value, file, defaultNamespace string) {
	namespace := namespaceOr(document.Text("metadata", "namespace"), defaultNamespace)
	o := &object{
		Value: document,
		file:  file,
		ref:   ref{document.Text("kind"), namespace, document.Text("metadata", "name")},
	}
	group := groupOf(document)
	switch info, known := kinds[o.kind]; {
	case o.kind == kindSecret && (group == "v1" || group == ""):
		if s := secretFromManifest(o); inv.secrets[s.NamespacedName] == nil {
			inv.secrets[s.NamespacedName] = s
		} else {
			inv.secrets[s.NamespacedName].source.meet(o)
		}
	case o.kind == "Namespace":
		inv.declaredNamespaces[o.name] = true
	case known && (group == info.group || group == ""):
		if info.config != nil {
			o.config = document.Get(info.config...)
		}
		inv.index(o)
	case o.kind == "" && fragmentConfig(document).Exists():
		o.kind, o.config = kindKCP, fragmentConfig(document)
		inv.index(o)
	default:
		for _, name := range producedSecrets(o) {
			inv.producers[types.NamespacedName{Namespace: o.namespace, Name: name}] = o
		}
	}
}

// meet takes note of another input of the same name.
func (o *object) meet(other *object) {
	if !o.Equal(other.Value) {
		o.clashes = append(o.clashes, other)
	}
}

func (inv *inventory) index(o *object) {
	if !o.isInput() {
		o.live = o.Value
	}
	switch known := inv.byRef[o.ref]; {
	case known == nil || o.name == "":
		inv.objects, inv.byRef[o.ref] = append(inv.objects, o), o
	case o.isInput():
		known.meet(o)
	default:
		known.live = o.live
	}
}

func fragmentConfig(document manifest.Value) manifest.Value {
	for _, path := range fragmentPaths {
		config := document.Get(path...)
		if config.Get("clusterConfiguration").Exists() ||
			config.Exists() && strings.HasSuffix(strings.Join(path, "."), "kubeadmConfigSpec") {
			return config
		}
	}
	return manifest.Value{}
}

// producedSecrets returns the names of the Secrets that a controller or kustomize makes from o.
func producedSecrets(o *object) []string {
	var listed []manifest.Value
	switch o.kind {
	case "ExternalSecret":
		return []string{cmp.Or(o.Text("spec", "target", "name"), o.name)}
	case "SealedSecret", "OnePasswordItem":
		return []string{o.name}
	case "Certificate":
		return []string{o.Text("spec", "secretName")}
	case "VaultStaticSecret", "VaultPKISecret":
		return []string{o.Text("spec", "destination", "name")}
	case "SopsSecret":
		listed = o.Items("spec", "secretTemplates")
	case "Kustomization", "":
		o.kind, o.namespace = "Kustomization", cmp.Or(o.Text("namespace"), o.namespace)
		listed = o.Items("secretGenerator")
	}
	var names []string
	for _, item := range listed {
		names = append(names, item.Text("name"))
	}
	return names
}

const (
	coreGroup         = "cluster.x-k8s.io"
	controlPlaneGroup = "controlplane.cluster.x-k8s.io"
	bootstrapGroup    = "bootstrap.cluster.x-k8s.io"

	clusterNameLabel  = "cluster.x-k8s.io/cluster-name"
	controlPlaneLabel = "cluster.x-k8s.io/control-plane"

	kindCluster       = "Cluster"
	kindClusterClass  = "ClusterClass"
	kindKCP           = "KubeadmControlPlane"
	kindKubeadmConfig = "KubeadmConfig"
	kindSecret        = "Secret"
)

// provider is who names and reads a cluster's Secrets.
type provider int

const (
	otherProvider provider = iota
	kubeadmProvider
	k3s
	rke2
)

// kindInfo says where a kind keeps what we read. The paths are the same from v1alpha3 to v1beta2.
type kindInfo struct {
	group    string
	provider provider
	// config is the path of the bootstrap config, which has files and users.
	config []string
	// machine is the path of a Machine's spec.
	machine []string
}

var (
	inSpec     = []string{"spec"}
	inTemplate = []string{"spec", "template", "spec"}
)

var kinds = map[string]kindInfo{
	kindCluster:         {group: coreGroup},
	kindClusterClass:    {group: coreGroup},
	"Machine":           {group: coreGroup, machine: inSpec},
	"MachineSet":        {group: coreGroup, machine: inTemplate},
	"MachineDeployment": {group: coreGroup, machine: inTemplate},
	"MachinePool":       {group: coreGroup, machine: inTemplate},

	kindKCP: {group: controlPlaneGroup, provider: kubeadmProvider,
		config: []string{"spec", "kubeadmConfigSpec"}},
	"KubeadmControlPlaneTemplate": {group: controlPlaneGroup, provider: kubeadmProvider,
		config: []string{"spec", "template", "spec", "kubeadmConfigSpec"}},
	kindKubeadmConfig:       {group: bootstrapGroup, provider: kubeadmProvider, config: inSpec},
	"KubeadmConfigTemplate": {group: bootstrapGroup, provider: kubeadmProvider, config: inTemplate},

	"KThreesControlPlane": {group: controlPlaneGroup, provider: k3s,
		config: []string{"spec", "kthreesConfigSpec"}},
	"KThreesControlPlaneTemplate": {group: controlPlaneGroup, provider: k3s,
		config: []string{"spec", "template", "spec", "kthreesConfigSpec"}},
	"KThreesConfig":         {group: bootstrapGroup, provider: k3s, config: inSpec},
	"KThreesConfigTemplate": {group: bootstrapGroup, provider: k3s, config: inTemplate},

	"RKE2ControlPlane":         {group: controlPlaneGroup, provider: rke2, config: inSpec},
	"RKE2ControlPlaneTemplate": {group: controlPlaneGroup, provider: rke2, config: inTemplate},
	"RKE2Config":               {group: bootstrapGroup, provider: rke2, config: inSpec},
	"RKE2ConfigTemplate":       {group: bootstrapGroup, provider: rke2, config: inTemplate},
}

// fragmentPaths are where a document without a kind, cut from a control plane, may have its config.
var fragmentPaths = [][]string{
	kinds[kindKCP+"Template"].config, kinds[kindKCP].config, {"kubeadmConfigSpec"}, inTemplate, inSpec, {},
}
