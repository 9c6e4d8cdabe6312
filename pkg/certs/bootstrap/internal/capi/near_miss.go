package capi

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
)

// Shorter suffixes, such as ca and sa, are all a typo away from each other.
const shortestMistypable = 4

// checkNearMisses looks for the Secret that was meant for an empty slot. Cluster API
// would pass it over without a word.
func (c *clusterCheck) checkNearMisses(s slot) {
	if c.Name == unnamed {
		return
	}
	want := c.secretName(s.suffix)
	report := func(found *secret) {
		c.Warnf(finding.SecretNearMiss, found.place, "it looks meant for cluster %s, but Cluster API reads only %s and will pass it over", c.Name, want).
			Fixf("create it as %s in namespace %s", want.Name, want.Namespace)
	}
	for _, found := range c.byNamespace[c.Namespace] {
		if c.resembles(s, found) && !c.inUse(found) {
			report(found)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(c.byNamespace)) {
		if found := c.secrets[types.NamespacedName{Namespace: namespace, Name: want.Name}]; found != nil && !c.inUse(found) {
			report(found)
		}
	}
}

func (c *clusterCheck) resembles(s slot, found *secret) bool {
	prefixes := []string{c.Name}
	if c.controlPlane != nil && c.controlPlane.name != "" {
		prefixes = append(prefixes, c.controlPlane.name)
	}
	for _, prefix := range prefixes {
		if rest, ok := strings.CutPrefix(found.Name, prefix+"-"); ok &&
			(rest == s.suffix || slices.Contains(misnomers[s.suffix], rest) || len(s.suffix) >= shortestMistypable && oneTypoApart(rest, s.suffix)) {
			return true
		}
	}
	return found.labels[clusterNameLabel] == c.Name && !c.mayOwn(found.NamespacedName) && strings.HasSuffix("-"+found.Name, "-"+s.suffix)
}

// inUse reports whether a controller owns the Secret, or it has its right name for some cluster.
func (r *run) inUse(found *secret) bool {
	for suffix := range misnomers {
		if name, ok := strings.CutSuffix(found.Name, "-"+suffix); ok && r.byName[types.NamespacedName{Namespace: found.Namespace, Name: name}] != nil {
			return true
		}
	}
	return found.owned
}

// oneTypoApart reports whether one letter is added, dropped or changed, or two neighbours are swapped.
func oneTypoApart(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return max(len(a), len(b)) == 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
}
