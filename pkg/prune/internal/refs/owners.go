package refs

import (
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// tag is a Secret's label or annotation. Operators note an owner there when an owner
// reference would cross namespaces, or would let the garbage collector take a password.
type tag struct {
	secret     *inventory.Secret
	key, value string
}

func (f *Finder) indexTags(s *inventory.Secret) {
	for _, tags := range []map[string]string{s.Labels, s.Annotations} {
		for key, value := range tags {
			if !slices.Contains(applicationKeys, key) {
				name := path.Base(value)
				f.tags[name] = append(f.tags[name], tag{s, key, value})
			}
		}
	}
}

// looseDependents finds the Secrets whose names, labels or annotations point at this custom resource.
func (v *visitor) looseDependents(object metav1.Object) {
	for _, s := range v.secrets.WithPrefix(v.object.Namespace, "") {
		if hasPart(s.Name, v.object.Name) && (s.NamedAfter == nil || v.object.String() < s.NamedAfter.String()) {
			s.NamedAfter = new(v.object)
		}
	}
	for _, t := range v.tags[string(object.GetUID())] {
		t.assign(v.object)
	}
	for _, t := range v.tags[v.object.Name] {
		if t.reaches(v.object) {
			t.assign(v.object)
		}
	}
}

// hasPart reports whether part stands in name between dashes, dots or its ends.
func hasPart(name, part string) bool {
	return strings.Contains(name, part) && strings.Contains(dashed(name), dashed(part))
}

func dashed(name string) string { return "-" + strings.ReplaceAll(name, ".", "-") + "-" }

// reaches asks more of a name from another namespace, where an equal one is likely chance.
func (t tag) reaches(owner inventory.Object) bool {
	if owner.Namespace == anyNamespace {
		return containsFold(t.key, "owner") || containsFold(t.key, strings.ToLower(owner.Kind))
	}
	if owner.Namespace == t.secret.Namespace || strings.Contains("/"+t.value, "/"+owner.Namespace+"/") {
		return true
	}
	for _, tags := range []map[string]string{t.secret.Labels, t.secret.Annotations} {
		for key, value := range tags {
			if value == owner.Namespace && containsFold(key, "namespace") {
				return true
			}
		}
	}
	return false
}

func (t tag) assign(owner inventory.Object) {
	found := &inventory.TaggedOwner{Object: owner, Key: t.key, Explicit: containsFold(t.key, "owner")}
	known := t.secret.TaggedOwner
	if known == nil || found.Explicit && !known.Explicit ||
		found.Explicit == known.Explicit && found.Key+found.String() < known.Key+known.String() {
		t.secret.TaggedOwner = found
	}
}
