package prune

import (
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

// keep is a --keep pattern, or a keep entry of a rules file.
type keep struct {
	description string
	fits        func(*inventory.Secret) bool
}

// keepByPattern takes a glob for NAME or NAMESPACE/NAME.
func keepByPattern(pattern string) (k keep, valid bool) {
	parts := strings.SplitN(pattern, "/", 2)
	return keep{"--keep " + pattern, func(s *inventory.Secret) bool {
		name := s.Name
		if len(parts) == 2 {
			name = s.Namespace + "/" + s.Name
		}
		matched, _ := path.Match(pattern, name)
		return matched
	}}, rules.IsGlob(parts[0]) && rules.IsGlob(parts[len(parts)-1])
}

func (j judge) optOut(s *inventory.Secret) string {
	switch {
	case rules.OptsOut(s.Labels, s.Annotations):
		return "opted out with " + kube.KeepLabel
	case j.facts.KeptNamespaces[s.Namespace]:
		return "its Namespace is opted out with " + kube.KeepLabel
	case strings.EqualFold(s.Labels["kor/used"], "true"):
		return "opted out with kor/used=true"
	// Helm trims and folds the value too.
	case strings.EqualFold(strings.TrimSpace(s.Annotations["helm.sh/resource-policy"]), "keep"):
		return "opted out with helm.sh/resource-policy=keep"
	}
	for _, k := range j.keeps {
		if k.fits(s) {
			return "matches " + k.description
		}
	}
	return ""
}

// idleKeeps warns of the keeps that protect nothing, which is how a typing mistake shows.
func (p *policy) idleKeeps(cluster *inventory.Set) (warnings []string) {
	for _, k := range p.keeps {
		if !slices.ContainsFunc(cluster.All, k.fits) {
			warnings = append(warnings, k.description+" matches no Secret in the cluster")
		}
	}
	return warnings
}
