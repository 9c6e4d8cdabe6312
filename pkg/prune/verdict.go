package prune

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

// judge gives verdicts from what a survey found. It reads nothing itself.
type judge struct {
	*policy
	facts *rules.Facts
	// blindSpot says what could not be searched for references, if anything.
	blindSpot string
}

// decision is a verdict, or else a request for the Secret's values.
type decision struct {
	Item
	needsValues bool
	// noRuleSpoke is set when the rules that are on were asked, and none had an opinion.
	noRuleSpoke bool
}

func decided(verdict Verdict, action Action, reason string) decision {
	return decision{Item: Item{Verdict: verdict, Action: action, Reason: reason}}
}

func (j judge) decide(s *inventory.Secret) decision {
	d := j.firstThatFits(s)
	noOrphan := d.Verdict == InUse || d.Verdict == Protected || d.Leftover
	switch {
	case j.Unmark && hasMarkKeys(s):
		d.Action = Unmark
	case j.Unmark:
		d.Action = Keep
	// A run without the rule that made an orphan's mark cannot tell whether it still holds.
	case noOrphan && (unreferencedMark.isOn(s) || orphanMark.isOn(s) && !d.noRuleSpoke):
		d.Action = Unmark
	}
	d.Namespace, d.Name, d.UID, d.Type, d.WrittenBy = s.Namespace, s.Name, s.UID, s.Type, s.WrittenBy()
	d.Created, d.Age = s.Created, j.age(s)
	if d.Verdict != Orphan && d.Verdict != Unknown && !j.Unmark {
		j.noteOverruled(s, &d)
	}
	if j.Explain != "" {
		j.listReferences(s, &d)
	}
	return d
}

func (j judge) age(s *inventory.Secret) string {
	return duration.HumanDuration(max(j.facts.Now.Sub(s.Created), 0))
}

func (j judge) firstThatFits(s *inventory.Secret) decision {
	if s.InUse() {
		return decided(InUse, Keep, describeUse(s))
	}
	if read, found := j.auditLog.LastRead(s.Namespace, s.Name); found {
		return decided(InUse, Keep,
			fmt.Sprintf("read by %s (%s at %s)", read.User, read.Verb, rules.Timestamp(read.Time)))
	}
	if j.blindSpot != "" {
		return decided(Unknown, Keep, j.blindSpot)
	}
	if reason := j.optOut(s); reason != "" {
		return decided(Protected, Keep, reason)
	}
	if j.MinAge > 0 && j.facts.Now.Sub(s.Created) < j.MinAge {
		return decided(Protected, Keep, "created "+j.age(s)+" ago, within --min-age")
	}
	system, finding := j.askSystems(s)
	on := j.isOn(system.Name)
	if on && finding.Conclusion != rules.Unproven {
		return j.byRule(s, system, finding)
	}
	d, spoke := j.byUserRules(s, finding)
	if d.Verdict == Orphan || d.Verdict == Unknown || spoke && finding.Conclusion != rules.Unproven {
		return d
	}
	d = j.withoutRule(s, system, finding)
	d.noRuleSpoke = !on && !spoke
	if d.noRuleSpoke && (j.Explain != "" || d.Verdict == Unreferenced && !d.Leftover) {
		j.noteRuleThatIsOff(s, system, finding, &d)
	}
	return d
}

// askSystems returns the first built-in rule with an opinion. One that is on comes before one that is off.
func (j judge) askSystems(s *inventory.Secret) (system rules.Rule, finding rules.Finding) {
	for _, rule := range rules.Systems {
		switch found := rule.Judge(s, j.facts); {
		case found.Conclusion == rules.NoOpinion:
		case j.isOn(rule.Name):
			return rule, found
		case finding.Conclusion == rules.NoOpinion:
			system, finding = rule, found
		}
	}
	return system, finding
}

// byUserRules gives the decision of the first of the user's rules that fits and that no protection stops. What
// a built-in rule finds to be needed stays, even if that rule is off.
func (j judge) byUserRules(s *inventory.Secret, builtIn rules.Finding) (d decision, spoke bool) {
	for _, rule := range j.userRules {
		finding := rule.Judge(s, j.facts)
		if finding.Conclusion == rules.NoOpinion {
			continue
		}
		inDoubt := []rules.Conclusion{rules.Needed, rules.Undecidable, rules.NeedsValues, rules.Expire, rules.Expiring}
		if finding.Conclusion == rules.Delete && slices.Contains(inDoubt, builtIn.Conclusion) {
			finding = builtIn
		}
		d, spoke = j.byRule(s, rule, finding), true
		if d.Rule != "" {
			break
		}
	}
	return d, spoke
}

func (j judge) byRule(s *inventory.Secret, rule rules.Rule, finding rules.Finding) decision {
	if reason := rule.Protection(s, j.facts); reason != "" {
		return decided(Protected, Keep, reason)
	}
	d := concluded(finding)
	// An expiry waits too, since HyperShift deletes the token once it has passed.
	if d.Action.Writes() && rule.RestsOnAbsence && j.OrphanGrace > 0 {
		d = j.afterGrace(s, orphanMark, j.OrphanGrace, d)
	}
	d.Rule = rule.Name
	return d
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

// withoutRule is for a Secret that no rule decides. A convention protects it, but does not hide it if it looks
// left over.
func (j judge) withoutRule(s *inventory.Secret, system rules.Rule, finding rules.Finding) decision {
	protection := rules.NoRule.Protection(s, j.facts)
	d := decided(Unreferenced, Report, "may be left over: "+finding.Reason)
	d.Leftover = true
	orphaned := finding.Conclusion.Orphaned() || finding.Conclusion == rules.NeedsValues
	switch {
	case protection == "":
		return j.unreferenced(s)
	case finding.Conclusion == rules.Unproven:
		if d.suggestion, protection = system.Suggest(s, j.facts, max(j.MinAge, 0)); protection == "" {
			return d
		}
	case orphaned && system.RestsOnAbsence && system.Protection(s, j.facts) == "":
		d.Reason += "; the rule " + string(system.Name) + " is off"
		return d
	}
	return decided(Protected, Keep, protection)
}

func describeUse(s *inventory.Secret) string {
	use, verb := s.Uses[0], "mentioned"
	switch use.Evidence {
	case inventory.Named:
		verb = "named"
	case inventory.Selected:
		verb = "selected"
	default:
	}
	reason := verb + " by " + use.String() + " (" + use.Field + ")"
	if s.Users > 1 {
		reason += fmt.Sprintf(" and %d more", s.Users-1)
	}
	return reason
}

func (j judge) unreferenced(s *inventory.Secret) decision {
	since, marked := unreferencedMark.since(s)
	if sign := j.signOfUse(s); sign != "" {
		d := decided(Unreferenced, Report, "nothing names it, but it may be needed: "+sign)
		if marked {
			d.Action = Unmark
		}
		return d
	}
	d := decided(Unreferenced, Report, "nothing names it")
	if marked {
		d.Reason = "nothing has named it since " + rules.Timestamp(since)
	}
	if j.IncludeUnreferenced {
		d.Action = Delete
		return j.afterGrace(s, unreferencedMark, max(j.Grace, 0), d)
	}
	return d
}

// signOfUse takes a search by label for less than a read: Helm lists every revision of a release.
func (j judge) signOfUse(s *inventory.Secret) string {
	if search, found := j.auditLog.SearchFor(s); found {
		return fmt.Sprintf("%s lists Secrets with the selector %s", search.User, search.Selector)
	}
	return rules.SignOfUse(s, j.facts)
}

// afterGrace holds d's action back until the Secret has had the mark for long enough.
func (j judge) afterGrace(s *inventory.Secret, m mark, grace time.Duration, d decision) decision {
	since, marked := m.since(s)
	d.doomed = true
	switch due := since.Add(grace); {
	case !marked:
		d.Action = Mark
	case j.facts.Now.Before(due):
		d.Action = Report
		d.Reason += "; its grace ends at " + rules.Timestamp(due)
	}
	return d
}

// noteOverruled says so when one of the user's rules would delete a Secret that is kept.
func (j judge) noteOverruled(s *inventory.Secret, d *decision) {
	for _, rule := range j.userRules {
		if rule.Judge(s, j.facts).Conclusion == rules.Delete {
			d.Overrules = rule.Name
			d.Reason += "; your rule " + string(rule.Name) + " does not delete it"
			return
		}
	}
}

func (j judge) listReferences(s *inventory.Secret, d *decision) {
	d.References = append([]Reference{}, s.Uses...)
	if read, found := j.auditLog.LastRead(s.Namespace, s.Name); found {
		d.References = slices.Insert(d.References, 0, Reference{
			Object: inventory.Object{Kind: "User", Name: read.User},
			Field:  "audit log: " + read.Verb + " at " + rules.Timestamp(read.Time),
		})
	}
}

func (j judge) noteRuleThatIsOff(s *inventory.Secret, system rules.Rule, finding rules.Finding, d *decision) {
	if finding.Conclusion == rules.NoOpinion || finding.Conclusion == rules.Unproven {
		return
	}
	switch other := j.byRule(s, system, finding); {
	case other.needsValues:
		d.needsValues = true
	case d.Leftover:
		d.Reason += ", and would delete it"
	case other.Verdict == Orphan:
		d.Reason += fmt.Sprintf("; the rule %s is off, and would delete it: %s", system.Name, other.Reason)
	case slices.Contains(Rules(), system.Name):
		d.Reason += fmt.Sprintf("; the rule %s is off, and would keep it: %s", system.Name, other.Reason)
	}
}
