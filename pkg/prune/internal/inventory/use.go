package inventory

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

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
		return r.Operator() != selection.NotIn && r.Operator() != selection.NotEquals && r.Operator() != selection.DoesNotExist
	})
}
