package capi

import (
	"bytes"
	"cmp"
	"fmt"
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
}

func (o *object) isInput() bool { return o != nil && o.file != "" }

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

func readInventory(o Options) (*inventory, error) {
	inv := &inventory{byRef: map[ref]*object{}, secrets: map[types.NamespacedName]*secret{}, producers: map[types.NamespacedName]*object{}}
	for _, file := range o.Manifests {
		if o.ClusterName != "" {
			file.Data = bytes.ReplaceAll(file.Data, []byte("${CLUSTER_NAME}"), []byte(o.ClusterName))
		}
		documents, err := manifest.Documents(file)
		if err != nil {
			return nil, err
		}
		for _, document := range documents {
			if misspelt(document) {
				return nil, fmt.Errorf("%s:%d: Cluster API has no kind %q", file.Name, document.Line(), document.Text("kind"))
			}
			inv.add(document, file.Name, o.Namespace)
		}
	}
	return inv, nil
}

var plainKind = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)

// misspelt reports an object that would be passed over for a slip in its kind.
func misspelt(document manifest.Value) bool {
	kind := document.Text("kind")
	if _, known := kinds[kind]; known || kind == "" || hasVariable(kind) {
		return false
	}
	for name, info := range kinds {
		if info.group == groupOf(document) && (!plainKind.MatchString(kind) || strings.EqualFold(kind, name) || oneTypoApart(kind, name)) {
			return true
		}
	}
	return false
}

func groupOf(document manifest.Value) string {
	group, _, _ := strings.Cut(document.Text("apiVersion"), "/")
	return group
}

func (inv *inventory) add(document manifest.Value, file, defaultNamespace string) {
	o := &object{Value: document, file: file, ref: ref{
		document.Text("kind"), namespaceOr(document.Text("metadata", "namespace"), defaultNamespace), document.Text("metadata", "name"),
	}}
	group := groupOf(document)
	switch info, known := kinds[o.kind]; {
	case o.kind == kindSecret && (group == "v1" || group == ""):
		s := secretFromManifest(o)
		inv.secrets[s.NamespacedName] = s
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

// index lets a later input replace an earlier one, as applying both would.
func (inv *inventory) index(o *object) {
	if !o.isInput() {
		o.live = o.Value
	}
	switch known := inv.byRef[o.ref]; {
	case known == nil || o.name == "":
		inv.objects, inv.byRef[o.ref] = append(inv.objects, o), o
	case o.isInput():
		*known = *o
	default:
		known.live = o.live
	}
}

func fragmentConfig(document manifest.Value) manifest.Value {
	for _, path := range fragmentPaths {
		config := document.Get(path...)
		if config.Get("clusterConfiguration").Exists() || config.Exists() && strings.HasSuffix(strings.Join(path, "."), "kubeadmConfigSpec") {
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
