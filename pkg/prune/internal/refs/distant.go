package refs

import (
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// half is a custom resource that may hold one half of a reference: a Secret's name or labels,
// or its namespace. An object that it links to, or that links to it, may hold the other.
type half struct {
	object            inventory.Object
	mentions          []mention
	selectors         []foundSelector
	namespaces, links []string
}

// linkKey is a key under which one custom resource names another.
var linkKey = regexp.MustCompile(`(?i)(name|ref|class|store|template|provider|config|source)$`)

// distant returns the mentions that fit a Secret outside the namespaces that the object gives.
func (v *visitor) distant() []mention {
	if v.object.Namespace == anyNamespace {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(v.mentions), func(m mention) bool {
		return !slices.ContainsFunc(v.secrets.Named(m.name),
			func(s *inventory.Secret) bool { return !slices.Contains(v.namespaces, s.Namespace) })
	})
}

func (v *visitor) keepHalf() {
	h := half{object: v.object, mentions: v.distant(), selectors: v.selectors, namespaces: v.namespaces}
	if len(h.mentions)+len(h.selectors) == 0 && len(h.namespaces) == 1 {
		return
	}
	for _, link := range v.links {
		if linkKey.MatchString(link.key) {
			h.links = append(h.links, link.value)
		}
	}
	name := types.NamespacedName{Namespace: v.object.Namespace, Name: v.object.Name}
	v.halves[name] = append(v.halves[name], h)
}

func (f *Finder) joinHalves() {
	for _, halves := range f.halves {
		for _, h := range halves {
			for _, link := range h.links {
				for _, namespace := range append([]string{anyNamespace}, h.namespaces...) {
					for _, linked := range f.halves[types.NamespacedName{Namespace: namespace, Name: link}] {
						f.join(h, linked)
						f.join(linked, h)
					}
				}
			}
		}
	}
}

func (f *Finder) join(names, places half) {
	for _, namespace := range places.namespaces {
		if namespace == anyNamespace || slices.Contains(names.namespaces, namespace) {
			continue
		}
		v, through := f.visit(names.object), ", in a namespace from "+places.object.String()
		for _, m := range names.mentions {
			m.field += through
			v.recordMentions(namespace, []mention{m})
		}
		for _, found := range names.selectors {
			found.field += through
			v.selected(namespace, found)
		}
	}
}

// setting is a name in a program's configuration, which the program may apply in any namespace.
type setting struct {
	mention
	object inventory.Object
	// everywhere is set when the text shows that. Otherwise it takes a controller beside the object.
	everywhere bool
}

var configKind = regexp.MustCompile(`(ConfigMap|Config|Configuration|Settings?|Defaults)$`)

func (v *visitor) keepSettings() {
	isConfig := len(v.mentions) > 0 && configKind.MatchString(v.object.Kind)
	if len(v.mentions) == 0 || !isConfig && !v.isWorkload {
		return
	}
	for _, m := range v.distant() {
		called := m.evidence == inventory.CalledSecret
		if !called && (!isConfig || m.evidence != inventory.WholeValue) {
			continue
		}
		foundNearby := slices.ContainsFunc(v.namespaces,
			func(namespace string) bool { return v.secrets.Get(namespace, m.name) != nil })
		s := setting{m, v.object, isConfig && called && (m.forPulling || !foundNearby)}
		name := types.NamespacedName{Namespace: v.object.Namespace, Name: m.name}
		if !v.settings[name].everywhere {
			v.settings[name] = s
		}
	}
}

// ApplySettings counts the names in controllers' configuration as uses in all namespaces.
// controllers are the namespaces in which one runs.
func (f *Finder) ApplySettings(controllers map[string]bool) {
	// One use for each name is enough, and a thousand copies of a ConfigMap would make a million.
	first := map[string]inventory.Use{}
	for _, s := range f.settings {
		s.field += ", taken as a setting for all namespaces"
		use := s.by(s.object)
		if other, found := first[s.name]; (s.everywhere || controllers[s.object.Namespace]) &&
			(!found || use.Compare(other) < 0) {
			first[s.name] = use
		}
	}
	for name, use := range first {
		use.Evidence = inventory.InText
		for _, s := range f.secrets.Named(name) {
			if s.Namespace != use.Namespace {
				f.record(s, use)
			}
		}
	}
}
