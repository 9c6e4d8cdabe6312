package capi

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
)

// Shorter suffixes, such as ca and sa, are all a typo away from each other.
const shortestMistypable = 4

// lookalikes indexes the Secrets, so that the search for each cluster's does not go through them all.
type lookalikes struct {
	// byOwner and byName have those that are not in use. An owner is a prefix of the name, or the label.
	byOwner map[types.NamespacedName][]*secret
	byName  map[string][]*secret
	// suffixes has those of the slots that some Secret in a namespace ends in.
	suffixes map[types.NamespacedName]bool
}

func (r *run) indexLookalikes(secrets []*secret) lookalikes {
	index := lookalikes{map[types.NamespacedName][]*secret{}, map[string][]*secret{}, map[types.NamespacedName]bool{}}
	for _, s := range secrets {
		for suffix := range misnomers {
			if strings.HasSuffix(s.Name, "-"+suffix) {
				index.suffixes[types.NamespacedName{Namespace: s.Namespace, Name: suffix}] = true
			}
		}
		if r.inUse(s) {
			continue
		}
		index.byName[s.Name] = append(index.byName[s.Name], s)
		for _, owner := range append(prefixes(s.NamespacedName),
			types.NamespacedName{Namespace: s.Namespace, Name: cmp.Or(s.labels[clusterNameLabel], unnamed)}) {
			index.byOwner[owner] = append(index.byOwner[owner], s)
		}
	}
	return index
}

// checkNearMisses looks for the Secret that was meant for an empty slot. Cluster API
// would pass it over without a word.
func (c *clusterCheck) checkNearMisses(s slot) {
	if c.Name == unnamed {
		return
	}
	want := c.secretName(s.suffix)
	own := c.lookalikes.byOwner[c.NamespacedName]
	if c.controlPlane != nil && c.controlPlane.name != c.Name {
		own = slices.Concat(own,
			c.lookalikes.byOwner[types.NamespacedName{Namespace: c.Namespace, Name: c.controlPlane.name}])
	}
	resembling := pick.Where(own, func(found *secret) bool { return c.resembles(s, found) })
	for _, found := range append(resembling, c.lookalikes.byName[want.Name]...) {
		found.read = true
		c.Warnf(finding.SecretNearMiss, found.place,
			"it looks meant for cluster %s, but Cluster API reads only %s and will pass it over", c.Name, want).
			Fixf("create it as %s in namespace %s", want.Name, want.Namespace)
	}
}

func (c *clusterCheck) resembles(s slot, found *secret) bool {
	owners := []string{c.Name}
	if c.controlPlane != nil && c.controlPlane.name != "" {
		owners = append(owners, c.controlPlane.name)
	}
	for _, prefix := range owners {
		if rest, ok := strings.CutPrefix(found.Name, prefix+"-"); ok &&
			(rest == s.suffix || slices.Contains(misnomers[s.suffix], rest) ||
				len(s.suffix) >= shortestMistypable && oneTypoApart(rest, s.suffix)) {
			return true
		}
	}
	return found.labels[clusterNameLabel] == c.Name && !c.mayOwn(found.NamespacedName) &&
		strings.HasSuffix("-"+found.Name, "-"+s.suffix)
}

// inUse reports whether a controller owns the Secret, or it has its right name for some cluster.
func (r *run) inUse(found *secret) bool {
	for suffix := range misnomers {
		if name, ok := strings.CutSuffix(found.Name, "-"+suffix); ok &&
			r.byName[types.NamespacedName{Namespace: found.Namespace, Name: name}] != nil {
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
