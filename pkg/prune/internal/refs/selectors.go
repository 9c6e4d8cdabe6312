package refs

import (
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// foundSelector waits until the whole object has shown which namespaces it reaches.
type foundSelector struct {
	field string
	fits  func(*inventory.Secret) bool
}

func byLabels(at field, selector labels.Selector) foundSelector {
	return foundSelector{at.String(), func(s *inventory.Secret) bool { return selector.Matches(labels.Set(s.Labels)) }}
}

// namePattern reads a regular expression for names, as in find: {name: {regexp: key-.*}}.
func (v *visitor) namePattern(at field, pattern string) {
	if !containsFold(at.key(), "regex") || pattern == "" ||
		!slices.Contains(at, "name") && !slices.ContainsFunc(at, speaksOfSecrets) {
		return
	}
	if compiled, err := regexp.Compile(pattern); err == nil {
		v.selectors = append(v.selectors,
			foundSelector{at.String(), func(s *inventory.Secret) bool { return compiled.MatchString(s.Name) }})
	}
}

// selector reads a label selector in any of its three spellings, if the value is one.
func (v *visitor) selector(at field, value any) {
	content, _ := value.(map[string]any)
	structured := content["matchLabels"] != nil || content["matchExpressions"] != nil
	if !structured && !containsFold(at.key(), "selector") && !isSearchByTags(at) ||
		containsFold(at.key(), "namespace") {
		return
	}
	var selector labels.Selector
	var err error
	if written, isText := value.(string); isText {
		selector, err = labels.Parse(written)
	} else if structured {
		selector, err = labelSelector(content)
	} else {
		selector, err = labelSelector(map[string]any{"matchLabels": content})
	}
	ofSecrets := slices.ContainsFunc(at, speaksOfSecrets)
	switch {
	case err != nil && structured && ofSecrets: // There is no telling which ones were meant.
		selector = labels.Everything()
	case err != nil || selector.Empty() || !ofSecrets && inventory.OnlyExcludes(selector):
		return
	}
	v.selectors = append(v.selectors, byLabels(at, selector))
}

// isSearchByTags is for secret stores, to which a Kubernetes Secret's labels are its tags.
func isSearchByTags(at field) bool { return at.key() == "tags" && slices.Contains(at, "find") }

// labelSelector takes a wildcard or a template, which policy engines allow, for any value.
func labelSelector(content map[string]any) (labels.Selector, error) {
	var written metav1.LabelSelector
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, &written); err != nil {
		return labels.Everything(), err
	}
	for key, value := range written.MatchLabels {
		if strings.ContainsAny(value, "*?{") {
			delete(written.MatchLabels, key)
			written.MatchExpressions = append(written.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpExists})
		}
	}
	selector, err := metav1.LabelSelectorAsSelector(&written)
	if err != nil {
		return labels.Everything(), err
	}
	return selector, nil
}

func (v *visitor) resolveSelectors() {
	namespaces := v.namespaces
	if v.spansNamespaces {
		namespaces = []string{anyNamespace}
	}
	for _, found := range v.selectors {
		for _, namespace := range namespaces {
			v.selected(namespace, found)
		}
	}
}

func (v *visitor) selected(namespace string, found foundSelector) {
	candidates := v.secrets.All
	if namespace != anyNamespace {
		candidates = v.secrets.WithPrefix(namespace, "")
	}
	for _, s := range candidates {
		if found.fits(s) {
			v.record(s, inventory.Use{Object: v.object, Field: found.field, Evidence: inventory.Selected})
		}
	}
}
