package rules

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-secrets/kubectl-secrets/internal/duration"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// Match chooses Secrets in a rules file. Every part that is given must fit.
type Match struct {
	// Source is the file and line.
	Source string

	names, namespaces []string
	types             []corev1.SecretType
	selector          labels.Selector
}

// Fits reports whether the Secret is chosen.
func (m Match) Fits(s *inventory.Secret) bool {
	return (m.names == nil || matchesAny(s.Name, m.names...)) &&
		(m.namespaces == nil || matchesAny(s.Namespace, m.namespaces...)) &&
		(m.types == nil || slices.Contains(m.types, s.Type)) &&
		(m.selector == nil || m.selector.Matches(labels.Set(s.Labels)))
}

// userRule is an entry of a rules file.
type userRule struct {
	Match
	name      Name
	olderThan *time.Duration
	owner     *ownerSource
	overrides []Name
}

// ownerSource says where a Secret has the name of the object that it serves.
type ownerSource struct{ resource, label, annotation string }

// rule lets the entry override the conventions that it names, and no others.
func (u userRule) rule() Rule {
	r := Rule{
		Name: u.name, evidence: u.judge, overrides: []string{managedBy}, standsInFor: u.overrides,
		heedsAnyTag: u.owner == nil && u.overrides == nil,
	}
	if u.owner != nil {
		r.RestsOnAbsence, r.OwnerResource = true, u.owner.resource
	}
	for _, builtIn := range All {
		if slices.Contains(u.overrides, builtIn.Name) {
			r.ownerGroups = append(r.ownerGroups, builtIn.ownerGroups...)
		}
	}
	r.RestsOnAbsence = r.RestsOnAbsence || u.overrides != nil
	if u.types != nil {
		r.overrides = append(r.overrides, foreignType, accountTokenType)
	}
	// A glob does not show that the user meant to reach into kube-system.
	if u.namespaces != nil && !strings.ContainsAny(strings.Join(u.namespaces, ""), "*?[") {
		r.overrides = append(r.overrides, systemNamespace)
	}
	return r
}

// Suggestion is an entry for a rules file that would delete some leftovers of one namespace.
type Suggestion struct {
	Name       Name                `json:"name"`
	Namespaces []string            `json:"namespaces"`
	Names      []string            `json:"names"`
	Types      []corev1.SecretType `json:"types"`
	Overrides  []Name              `json:"overrides,omitempty"`
	OlderThan  string              `json:"olderThan"`
}

// Suggest returns the entry that would delete a Secret which the rule could not prove to be an
// orphan, or else the protection that would stop that entry too.
func (r Rule) Suggest(s *inventory.Secret, f *Facts, olderThan time.Duration) (entry *Suggestion, protection string) {
	entry = &Suggestion{
		Name: Name(s.Namespace+"-") + r.Name, Namespaces: []string{s.Namespace}, Names: []string{s.Name},
		Types: []corev1.SecretType{s.Type}, OlderThan: duration.Format(olderThan),
	}
	if r.Name != accountToken {
		entry.Overrides = []Name{r.Name}
	}
	written := userRule{Match: Match{namespaces: entry.Namespaces, types: entry.Types}, overrides: entry.Overrides}
	return entry, written.rule().Protection(s, f)
}

func (u userRule) judge(s *inventory.Secret, f *Facts) Finding {
	if !u.Fits(s) {
		return Finding{}
	}
	var evidence []string
	if u.owner != nil {
		finding := u.owner.judge(s, f)
		if finding.Conclusion == NoOpinion {
			return finding
		}
		if finding.Conclusion != Delete {
			return finding.Conclusion.because("rule %s: %s", u.name, finding.Reason)
		}
		evidence = append(evidence, finding.Reason)
	}
	if u.olderThan != nil {
		if f.Now.Sub(s.Created) < *u.olderThan {
			return Needed.because("rule %s: not yet older than %s", u.name, duration.Format(*u.olderThan))
		}
		evidence = append(evidence, "older than "+duration.Format(*u.olderThan))
	}
	return Delete.because("rule %s: %s", u.name, strings.Join(evidence, ", and "))
}

func (o ownerSource) judge(s *inventory.Secret, f *Facts) Finding {
	written := s.Labels[o.label] + s.Annotations[o.annotation]
	if written == "" {
		return Finding{}
	}
	resource, served := f.OwnerResources[o.resource]
	if !served {
		return Undecidable.because(
			"%s is not exactly one resource that this cluster can list; write it as RESOURCE.GROUP", o.resource)
	}
	owner := inventory.Object{Kind: resource.Kind, Name: written}
	if resource.Namespaced {
		owner.Namespace = s.Namespace
		if namespace, name, qualified := strings.Cut(written, "/"); qualified {
			owner.Namespace, owner.Name = namespace, name
		}
	}
	// No object has such a name, so its absence would prove nothing.
	if len(validation.IsDNS1123Subdomain(owner.Name)) > 0 ||
		resource.Namespaced && len(validation.IsDNS1123Label(owner.Namespace)) > 0 {
		return Undecidable.because("its %s is not the name of a %s", o.label+o.annotation, owner.Kind)
	}
	return f.deleteIfGone(resource.GroupResource(), owner)
}
