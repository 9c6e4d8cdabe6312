package refs

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// mention is free text that matches the name of some Secret.
type mention struct{ field, name string }

func (v *visitor) annotations(path string, annotations map[string]string) {
	for key, value := range annotations {
		// That one repeats the object as it once was.
		if key != corev1.LastAppliedConfigAnnotation {
			v.mention(field{path, key}, value)
		}
	}
}

// mention reads a value of unknown meaning: a name, a list of names or, when it or its
// key speaks of Secrets, any text with names in it.
func (v *visitor) mention(at field, text string) {
	key := at[len(at)-1]
	if containsFold(key, "namespace") {
		v.namespaces = append(v.namespaces, text)
	}
	if containsFold(key, "secret") || containsFold(text, "secret") {
		v.words(at, text)
		return
	}
	for item := range strings.SplitSeq(text, ",") {
		v.word(at, strings.TrimSpace(item))
	}
}

// words reads command lines and embedded files.
func (v *visitor) words(at field, texts ...string) {
	var previous string
	for _, text := range texts {
		for word := range strings.FieldsFuncSeq(text, endsWord) {
			if previous == "-n" || containsFold(previous, "namespace") {
				v.namespaces = append(v.namespaces, word)
			}
			previous = word
			v.word(at, strings.TrimRight(word, "."))
		}
	}
}

func endsWord(r rune) bool {
	inWord := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-./_", r)
	return !inWord
}

// word reads NAME, NAMESPACE/NAME, secret/NAME, and longer paths such as k8s://NAMESPACE/NAME/KEY.
func (v *visitor) word(at field, word string) {
	var parent string
	for part := range strings.SplitSeq(word, "/") {
		switch {
		case len(v.secrets.Named(part)) == 0:
		case part == word || strings.EqualFold(parent, "secret") || strings.EqualFold(parent, "secrets"):
			v.mentions = append(v.mentions, mention{at.String(), part})
			fallthrough
		default:
			if s := v.secrets.Get(parent, part); s != nil {
				v.record(s, inventory.Use{Object: v.object, Field: at.String(), Loose: true})
			}
		}
		if part == "secrets" && parent != "" { // .../namespaces/NAMESPACE/secrets/NAME
			v.namespaces = append(v.namespaces, parent)
		}
		parent = part
	}
}

// resolve records the mentions. Those of a cluster-scoped object hold in every namespace.
func (v *visitor) resolve() {
	if len(v.mentions) == 0 {
		return
	}
	namespaces := slices.DeleteFunc(v.namespaces, func(namespace string) bool { return namespace == anyNamespace })
	namespaces = append(namespaces, v.object.Namespace)
	slices.Sort(namespaces)
	for _, namespace := range slices.Compact(namespaces) {
		for _, m := range v.mentions {
			for _, s := range v.lookUp(namespace, m.name) {
				v.record(s, inventory.Use{Object: v.object, Field: m.field, Loose: true})
			}
		}
	}
}

func containsFold(text, lowerCase string) bool {
	return strings.Contains(strings.ToLower(text), lowerCase)
}
