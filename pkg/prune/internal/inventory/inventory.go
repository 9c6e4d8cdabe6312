// Package inventory holds what is known of a cluster's Secrets.
package inventory

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
)

// Metadata is the part of a Secret's metadata that verdicts depend on.
type Metadata struct {
	Namespace       string                  `json:"namespace"`
	Name            string                  `json:"name"`
	UID             types.UID               `json:"uid"`
	ResourceVersion string                  `json:"resourceVersion"`
	Created         time.Time               `json:"creationTimestamp"`
	Labels          map[string]string       `json:"labels"`
	Annotations     map[string]string       `json:"annotations"`
	Owners          []metav1.OwnerReference `json:"ownerReferences"`
	Finalizers      []string                `json:"finalizers"`
	Writes          []Write                 `json:"managedFields"`
}

// Secret is a Secret without its values, and what names it.
type Secret struct {
	Metadata
	Type corev1.SecretType

	// Uses holds the strongest use first. Unless all were asked for, it is the only one.
	Uses []Use
	// Users counts the objects that name the Secret.
	Users int
	// HasLiveOwner is set when one of Owners was seen to exist.
	HasLiveOwner bool
	// TaggedOwner is a live custom resource that a label or annotation names.
	TaggedOwner *TaggedOwner
	// NamedAfter is a custom resource of its namespace whose name is part of its own.
	NamedAfter *Object
	// AppliedBy is an object that has the Secret in its inventory.
	AppliedBy *Object
}

// TaggedOwner is an owner without an owner reference.
type TaggedOwner struct {
	Object
	Key string
	// Explicit is set when the key itself says "owner".
	Explicit bool
}

// InUse reports whether anything names the Secret.
func (s *Secret) InUse() bool { return s.Users > 0 }

// Set is every Secret of a cluster, sorted by namespace and name.
type Set struct {
	All         []*Secret
	byName      map[string][]*Secret
	byNamespace map[string][]*Secret
}

// NewSet sorts and indexes the Secrets.
func NewSet(secrets []*Secret) *Set {
	slices.SortFunc(secrets, func(a, b *Secret) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	set := &Set{All: secrets, byName: map[string][]*Secret{}, byNamespace: map[string][]*Secret{}}
	for _, s := range secrets {
		set.byName[s.Name] = append(set.byName[s.Name], s)
		set.byNamespace[s.Namespace] = append(set.byNamespace[s.Namespace], s)
	}
	return set
}

// Named returns the Secrets of that name in all namespaces.
func (set *Set) Named(name string) []*Secret { return set.byName[name] }

// WithPrefix returns the Secrets of a namespace whose names start with prefix.
func (set *Set) WithPrefix(namespace, prefix string) []*Secret {
	secrets := set.byNamespace[namespace]
	start, _ := slices.BinarySearchFunc(secrets, prefix,
		func(s *Secret, prefix string) int { return cmp.Compare(s.Name, prefix) })
	end := start
	for end < len(secrets) && strings.HasPrefix(secrets[end].Name, prefix) {
		end++
	}
	return secrets[start:end]
}

// Get returns the Secret, or nil.
func (set *Set) Get(namespace, name string) *Secret {
	named := set.byName[name]
	i, found := slices.BinarySearchFunc(named, namespace,
		func(s *Secret, namespace string) int { return cmp.Compare(s.Namespace, namespace) })
	if !found {
		return nil
	}
	return named[i]
}

// Object identifies something that names a Secret.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (o Object) String() string {
	return o.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
}

// Use is one place where a Secret is named. It never holds the text that was found there.
type Use struct {
	Object
	Field    string   `json:"field"`
	Evidence Evidence `json:"-"`
}

// Evidence is how an object points at a Secret. A lower one is stronger.
type Evidence int

const (
	// Named is a field that is known to hold a Secret's name.
	Named Evidence = iota
	// CalledSecret is the name, under a key or after a word that speaks of Secrets.
	CalledSecret
	// Selected is a label selector that matches.
	Selected
	// WholeValue is a string of unknown meaning that equals the name.
	WholeValue
	// InText is the name as a word in a longer text.
	InText
)

// Compare puts the stronger use first.
func (u Use) Compare(other Use) int {
	return cmp.Or(cmp.Compare(u.Evidence, other.Evidence), cmp.Compare(remoteness(u.Kind), remoteness(other.Kind)),
		cmp.Compare(u.Kind, other.Kind), cmp.Compare(u.Namespace, other.Namespace),
		cmp.Compare(u.Name, other.Name), cmp.Compare(u.Field, other.Field))
}

// remoteness puts what needs a Secret now before what a rollback or a grant may need.
func remoteness(kind string) int {
	switch kind {
	case "Pod":
		return 0
	case "ReplicaSet", "ControllerRevision", "Role", "ClusterRole", "Secret":
		return 2
	}
	return 1
}

// OnlyExcludes is true of a selector that a Secret matches by having no labels.
func OnlyExcludes(selector labels.Selector) bool {
	requirements, _ := selector.Requirements()
	return !slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Operator() != selection.NotIn && r.Operator() != selection.NotEquals &&
			r.Operator() != selection.DoesNotExist
	})
}
