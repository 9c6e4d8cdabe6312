// Package helm finds and opens the records that Helm keeps of each revision of a release.
package helm

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// What Helm puts on its records, and on the objects that it makes.
const (
	RecordType corev1.SecretType = "helm.sh/release.v1"

	HookKey             = "helm.sh/hook"
	ReleaseNameKey      = "meta.helm.sh/release-name"
	releaseNamespaceKey = "meta.helm.sh/release-namespace"
)

// Record is the Secret, or with HELM_DRIVER=configmap the ConfigMap, that holds one revision.
type Record struct {
	inventory.Object
	Release string
}

// ReleaseOf returns the release that a record with these labels belongs to, or nothing.
func ReleaseOf(labels map[string]string) string {
	if labels["owner"] != "helm" {
		return ""
	}
	return labels["name"]
}

// Index knows where the records are. It is not safe for concurrent use.
type Index struct {
	byNamespace, byRelease map[string][]Record
	// present has, by namespace, the releases that have made an object there.
	present map[string]map[types.NamespacedName]bool
}

// NewIndex starts with the records among the Secrets.
func NewIndex(secrets *inventory.Set) *Index {
	x := &Index{
		byNamespace: map[string][]Record{}, byRelease: map[string][]Record{},
		present: map[string]map[types.NamespacedName]bool{},
	}
	for _, s := range secrets.All {
		if s.Type == RecordType {
			x.add(Record{inventory.Object{Kind: "Secret", Namespace: s.Namespace, Name: s.Name}, s.Labels["name"]})
		}
		x.notePresence(s.Namespace, s.Annotations)
	}
	return x
}

// Observe takes any other object.
func (x *Index) Observe(resource schema.GroupResource, object metav1.Object) {
	if resource == corev1.Resource("configmaps") && ReleaseOf(object.GetLabels()) != "" {
		where := inventory.Object{Kind: "ConfigMap", Namespace: object.GetNamespace(), Name: object.GetName()}
		x.add(Record{where, ReleaseOf(object.GetLabels())})
	}
	x.notePresence(object.GetNamespace(), object.GetAnnotations())
}

func (x *Index) add(r Record) {
	x.byNamespace[r.Namespace] = append(x.byNamespace[r.Namespace], r)
	x.byRelease[r.Release] = append(x.byRelease[r.Release], r)
}

func (x *Index) notePresence(namespace string, annotations map[string]string) {
	if name := annotations[ReleaseNameKey]; name != "" {
		if x.present[namespace] == nil {
			x.present[namespace] = map[types.NamespacedName]bool{}
		}
		x.present[namespace][types.NamespacedName{Namespace: annotations[releaseNamespaceKey], Name: name}] = true
	}
}

// Has reports whether any namespace has a record of a release of that name.
func (x *Index) Has(release string) bool { return len(x.byRelease[release]) > 0 }

// For returns the records in a namespace, and those of releases elsewhere that have an object in it.
func (x *Index) For(namespace string) []Record {
	records := slices.Clone(x.byNamespace[namespace])
	for release := range x.present[namespace] {
		namesakes := x.byRelease[release.Name]
		atHome := func(r Record) bool { return r.Namespace == release.Namespace }
		// Flux keeps the records beside the HelmRelease, which may be in any namespace.
		away := !slices.ContainsFunc(namesakes, atHome)
		for _, r := range namesakes {
			if r.Namespace != namespace && (away || atHome(r)) {
				records = append(records, r)
			}
		}
	}
	return records
}
