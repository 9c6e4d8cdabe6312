package prune

import (
	"fmt"
	"path"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

const (
	// A mark is these two annotations. The UID makes it void on a copy.
	markedSinceKey = "kubectl-secrets.io/unreferenced-since"
	markedUIDKey   = "kubectl-secrets.io/unreferenced-uid"
)

// judge gives verdicts from what a survey found. It reads nothing itself.
type judge struct {
	policy
	facts *rules.Facts
	// blindSpot says what could not be searched for references, if anything.
	blindSpot string
}

// decision is a verdict, or else a request for the Secret's values.
type decision struct {
	Item
	needsValues bool
}

func decided(verdict Verdict, action Action, reason string) decision {
	return decision{Item: Item{Verdict: verdict, Action: action, Reason: reason}}
}

func (j judge) decide(s *inventory.Secret) decision {
	d := j.firstThatFits(s)
	d.Namespace, d.Name = s.Namespace, s.Name
	if _, marked := markedSince(s); marked && (d.Verdict == InUse || d.Verdict == Protected) {
		d.Action = Unmark
	}
	if j.Explain != "" {
		d.References = make([]Reference, len(s.Uses))
		for i, use := range s.Uses {
			d.References[i] = Reference{Kind: use.Kind, Namespace: use.Namespace, Name: use.Name, Field: use.Field}
		}
	}
	return d
}

func (j judge) firstThatFits(s *inventory.Secret) decision {
	if s.InUse() {
		return decided(InUse, Keep, describeUse(s))
	}
	if j.blindSpot != "" {
		return decided(Unknown, Keep, j.blindSpot)
	}
	if reason := j.optOut(s); reason != "" {
		return decided(Protected, Keep, reason)
	}
	if age := j.facts.Now.Sub(s.Created); j.MinAge > 0 && age < j.MinAge {
		return decided(Protected, Keep, "created "+duration.HumanDuration(max(age, 0))+" ago, within --min-age")
	}
	for _, rule := range j.rules {
		if finding := rule.Judge(s, j.facts); finding.Conclusion != rules.NoOpinion {
			if reason := rule.Protection(s); reason != "" {
				return decided(Protected, Keep, reason)
			}
			d := concluded(finding)
			d.Rule = Rule(rule.Name)
			return d
		}
	}
	if reason := (rules.Rule{}).Protection(s); reason != "" {
		return decided(Protected, Keep, reason)
	}
	return j.unreferenced(s)
}

func concluded(finding rules.Finding) decision {
	switch finding.Conclusion {
	case rules.Delete:
		return decided(Orphan, Delete, finding.Reason)
	case rules.Expire:
		return decided(Orphan, Expire, finding.Reason)
	case rules.Expiring:
		return decided(Orphan, Keep, finding.Reason)
	case rules.Needed:
		return decided(Protected, Keep, finding.Reason)
	}
	d := decided(Unknown, Keep, finding.Reason)
	d.needsValues = finding.Conclusion == rules.NeedsValues
	return d
}

func describeUse(s *inventory.Secret) string {
	use, verb := s.Uses[0], "named"
	if use.Loose {
		verb = "mentioned"
	}
	reason := fmt.Sprintf("%s by %s (%s)", verb, use.Object, use.Field)
	if s.Users > 1 {
		reason += fmt.Sprintf(" and %d more", s.Users-1)
	}
	return reason
}

func (p policy) optOut(s *inventory.Secret) string {
	for _, keys := range []map[string]string{s.Labels, s.Annotations} {
		if value, set := keys[kube.KeepLabel]; set && value != "false" {
			return "opted out with " + kube.KeepLabel
		}
	}
	if strings.EqualFold(s.Labels["kor/used"], "true") {
		return "opted out with kor/used=true"
	}
	// Helm trims and folds the value too.
	if strings.EqualFold(strings.TrimSpace(s.Annotations["helm.sh/resource-policy"]), "keep") {
		return "opted out with helm.sh/resource-policy=keep"
	}
	for _, pattern := range p.Keep {
		name := s.Name
		if strings.Contains(pattern, "/") {
			name = s.Namespace + "/" + s.Name
		}
		if matched, _ := path.Match(pattern, name); matched {
			return "matches --keep " + pattern
		}
	}
	return ""
}

func (j judge) unreferenced(s *inventory.Secret) decision {
	since, marked := markedSince(s)
	due := since.Add(j.Grace)
	sinceMark := "nothing has named it since " + rules.Timestamp(since)
	switch {
	case !marked && j.IncludeUnreferenced:
		return decided(Unreferenced, Mark, "nothing names it")
	case !marked:
		return decided(Unreferenced, Report, "nothing names it")
	case !j.IncludeUnreferenced:
		return decided(Unreferenced, Report, sinceMark)
	case j.facts.Now.Before(due):
		return decided(Unreferenced, Report, sinceMark+"; its grace ends at "+rules.Timestamp(due))
	}
	return decided(Unreferenced, Delete, sinceMark)
}

func markedSince(s *inventory.Secret) (time.Time, bool) {
	if s.Annotations[markedUIDKey] != string(s.UID) {
		return time.Time{}, false
	}
	since, err := time.Parse(time.RFC3339, s.Annotations[markedSinceKey])
	return since, err == nil
}
