package rules

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// NoRule gives the protections of a Secret that no rule has an opinion on.
var NoRule = Rule{heedsAnyTag: true}

// Protection returns why a Secret is kept although nothing names it, or nothing. A rule
// overrides its own convention and its own vanished owners.
func (r Rule) Protection(s *inventory.Secret, f *Facts) string {
	if len(s.Finalizers) > 0 {
		return "has the finalizer " + s.Finalizers[0]
	}
	for _, owner := range s.Owners {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		ownKind := slices.Contains(r.ownerGroups, kind.Group) && (kind.Group != nodes.Group || kind.Kind == "Node")
		switch {
		case s.HasLiveOwner, !ownKind && (f.Unsearched[kind] || f.unreadable(schema.GroupResource{Group: kind.Group})):
			return "owned by " + owner.Kind + " " + owner.Name
		case !ownKind:
			return "owned by " + owner.Kind + " " + owner.Name + ", which is gone; it is left to the garbage collector"
		}
	}
	for _, c := range conventions {
		if c.matches(s) && !slices.Contains(r.overrides, c.reason) && !slices.ContainsFunc(c.rules, r.speaksFor) {
			return c.reason
		}
	}
	if owner := s.TaggedOwner; owner != nil && (owner.Explicit || r.heedsAnyTag) {
		return fmt.Sprintf("its %s names %s, which exists", owner.Key, owner.Object)
	}
	return ""
}

func (r Rule) speaksFor(name Name) bool {
	return name == r.Name || slices.Contains(r.standsInFor, name)
}

// OptsOut reports whether a Secret or a Namespace has the keep label or annotation.
func OptsOut(labels, annotations map[string]string) bool {
	return slices.ContainsFunc([]map[string]string{labels, annotations}, func(keys map[string]string) bool {
		value, set := keys[kube.KeepLabel]
		return set && value != "false"
	})
}
