// Package refs finds the places where objects name Secrets. When in doubt it finds one:
// a false reference only keeps a Secret.
package refs

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/helm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// anyNamespace stands for a namespace that the object does not settle.
const anyNamespace = ""

// Finder records in each Secret what uses it. It keeps nothing of most objects, so memory
// grows mainly with the Secrets. It is not safe for concurrent use.
type Finder struct {
	secrets *inventory.Set
	// explained is the name of the Secrets for which every use is kept.
	explained string
	owned     map[types.UID][]*inventory.Secret
	lastUser  map[*inventory.Secret]inventory.Object
	// tags are indexed by the name or UID that they may hold.
	tags            map[string][]tag
	knownNamespaces map[string]bool

	// These name Secrets only in combination, and wait for Finish.
	templates    []template
	claims       []claim
	bindings     []binding
	secretParams map[inventory.Object]bool
	halves       map[types.NamespacedName][]half
	settings     map[types.NamespacedName]setting
}

// NewFinder starts with the references between the Secrets themselves.
func NewFinder(secrets *inventory.Set, explained string) *Finder {
	f := &Finder{
		secrets: secrets, explained: explained,
		owned:           map[types.UID][]*inventory.Secret{},
		lastUser:        map[*inventory.Secret]inventory.Object{},
		secretParams:    map[inventory.Object]bool{},
		tags:            map[string][]tag{},
		knownNamespaces: map[string]bool{},
		halves:          map[types.NamespacedName][]half{},
		settings:        map[types.NamespacedName]setting{},
	}
	for _, s := range secrets.All {
		f.knownNamespaces[s.Namespace] = true
		f.indexTags(s)
		for _, owner := range s.Owners {
			f.owned[owner.UID] = append(f.owned[owner.UID], s)
		}
	}
	for _, s := range secrets.All {
		v := f.visit(inventory.Object{Kind: "Secret", Namespace: s.Namespace, Name: s.Name})
		f.ownerExists(s.UID)
		v.owners(s.Owners)
		for key, value := range s.Annotations {
			// cert-manager notes a Certificate's names here, which other Secrets may share.
			if !strings.HasPrefix(key, "cert-manager.io/") {
				v.mention(field{"metadata.annotations", key}, value)
			}
		}
		v.resolve()
	}
	return f
}

// Read looks through one object, which is in the form that FormOf gives for its kind.
// Namespaces should come first.
func (f *Finder) Read(kind schema.GroupKind, object metav1.Object) {
	f.ownerExists(object.GetUID())
	if kind == (schema.GroupKind{Kind: "Namespace"}) {
		f.knownNamespaces[object.GetName()] = true
	}
	v := f.visit(inventory.Object{Kind: kind.Kind, Namespace: object.GetNamespace(), Name: object.GetName()})
	v.owners(object.GetOwnerReferences())
	v.annotations("metadata.annotations", object.GetAnnotations())
	v.impliedByName(kind)
	custom, isCustom := object.(*unstructured.Unstructured)
	if isCustom {
		v.custom(kind, custom)
	} else {
		v.builtIn(object)
	}
	v.resolve()
	v.keepSettings()
	if isCustom {
		v.keepHalf()
	}
}

func (f *Finder) ownerExists(uid types.UID) {
	for _, s := range f.owned[uid] {
		s.HasLiveOwner = true
	}
}

// Finish adds the references that take two objects to make.
func (f *Finder) Finish() {
	f.resolveTemplates()
	f.resolveBindings()
	f.joinHalves()
	f.sortExplained()
}

func (f *Finder) sortExplained() {
	for _, s := range f.secrets.Named(f.explained) {
		slices.SortFunc(s.Uses, inventory.Use.Compare)
		s.Uses = slices.Compact(s.Uses)
	}
}

// visitor reads one object.
type visitor struct {
	*Finder
	object inventory.Object
	// mentions are resolved last, in the object's namespace and in those that it names.
	mentions   []mention
	selectors  []foundSelector
	namespaces []string
	// spansNamespaces is set when the object says that its selectors reach further.
	spansNamespaces bool
	// isWorkload is set when it has containers, whose flags may configure a controller.
	isWorkload bool
	// links are the strings that may name another custom resource.
	links []keyValue
}

type keyValue struct{ key, value string }

func (f *Finder) visit(object inventory.Object) *visitor { return &visitor{Finder: f, object: object} }

// local records a field that names a Secret of the object's own namespace.
func (v *visitor) local(at field, name string) { v.named(at, v.object.Namespace, name) }

func (v *visitor) named(at field, namespace, name string) {
	for _, s := range v.lookUp(namespace, name) {
		v.record(s, inventory.Use{Object: v.object, Field: at.String()})
	}
}

// owners counts being an owner as a use, since deleting one deletes its dependents.
func (v *visitor) owners(owners []metav1.OwnerReference) {
	for _, owner := range owners {
		if owner.Kind == "Secret" {
			v.local(field{"metadata.ownerReferences"}, owner.Name)
		}
	}
}

func (f *Finder) lookUp(namespace, name string) []*inventory.Secret {
	if namespace == anyNamespace {
		return f.secrets.Named(name)
	}
	if s := f.secrets.Get(namespace, name); s != nil {
		return []*inventory.Secret{s}
	}
	return nil
}

func (f *Finder) record(s *inventory.Secret, use inventory.Use) {
	if use.Object == (inventory.Object{Kind: "Secret", Namespace: s.Namespace, Name: s.Name}) {
		return
	}
	if f.lastUser[s] != use.Object {
		f.lastUser[s] = use.Object
		s.Users++
	}
	switch {
	case len(s.Uses) == 0 || s.Name == f.explained:
		s.Uses = append(s.Uses, use)
	case use.Compare(s.Uses[0]) < 0:
		s.Uses[0] = use
	}
	// No field names a HyperShift token: whoever boots from the user-data presents it.
	if generation, ok := strings.CutPrefix(s.Name, hypershift.UserDataPrefix); ok {
		if token := f.secrets.Get(s.Namespace, hypershift.TokenPrefix+generation); token != nil {
			use.Field += ", through its user-data"
			f.record(token, use)
		}
	}
}

// ReadRevision finds what a rollback to a Helm revision, its hooks or the next upgrade may need. It goes by
// words, since a hook's script or a template's lookup names a Secret in no field.
func (f *Finder) ReadRevision(record helm.Record, revision *helm.Revision) {
	read := func(look func(*visitor)) {
		v := f.visit(record.Object)
		v.namespaces = []string{revision.Namespace}
		look(v)
		v.resolve()
	}
	// A namespace that one object gives says nothing of the others.
	documents := func(at field, manifest helm.Manifest) {
		for document := range manifest.Documents() {
			read(func(v *visitor) { v.words(at, document) })
		}
	}
	documents(field{"Helm manifest"}, revision.Manifest)
	for _, hook := range revision.Hooks {
		documents(field{"Helm hook " + hook.Name}, hook.Manifest)
	}
	read(func(v *visitor) {
		v.walk(field{"Helm values"}, revision.Config)
		v.walk(field{"Helm chart's values"}, revision.Chart.Values)
	})
	for _, template := range revision.Chart.Templates {
		read(func(v *visitor) { v.words(field{"Helm " + template.Name}, string(template.Lookup)) })
	}
	f.sortExplained()
}
