package rotation

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Plan is what a command will do if nothing gets in its way.
type Plan struct {
	// HandOuts are the IDs of the copies that get the config unchanged.
	HandOuts []string
	Changes  []Change
	// Rewrite is the layout whose objects are rewritten, if any are.
	Rewrite         config.Layout
	Notes, Warnings []problem.Advice
	// End is the config afterwards.
	End Position
}

// Idle reports whether there is nothing to edit or rewrite.
func (p Plan) Idle() bool { return p.HandOuts == nil && p.Changes == nil && p.Rewrite == nil }

// Summary names the steps in order.
func (p Plan) Summary() string {
	var steps []string
	for _, c := range p.Changes {
		if c.Removed() != nil {
			steps = append(steps, "rewrite every encrypted object")
		}
		steps = append(steps, c.Summary())
	}
	if p.Rewrite != nil && !slices.Contains(steps, "rewrite every encrypted object") {
		steps = append(steps, "rewrite every encrypted object")
	}
	for _, id := range p.HandOuts {
		steps = append(steps, "give the config to "+id)
	}
	return strings.Join(steps, "; then ")
}

// PlanFor takes the same steps as Decide, and assumes that each succeeds.
func PlanFor(g Goal, f Facts) (Plan, error) {
	var plan Plan
	f.Run = ThisRun{Census: f.Run.Census}
	// Two whole rotations, after finishing an earlier one, is the longest that a command gets.
	for range 12 {
		s, refusal := situate(g, f)
		if refused, ok := refusal.(Refuse); ok {
			return plan, refused
		}
		plan.End = s.at
		for _, c := range s.toHandOut() {
			if !slices.Contains(plan.HandOuts, c.ID) {
				plan.HandOuts = append(plan.HandOuts, c.ID)
			}
		}
		if s.step.note != "" && s.step.pending() {
			plan.Notes = append(plan.Notes, problem.Advice{Text: s.step.note})
		}
		if s.step.warning != "" {
			plan.Warnings = append(plan.Warnings, problem.Advice{Text: s.step.warning})
		}
		if !s.step.pending() {
			break
		}
		if s.step.rewrite {
			plan.Rewrite = s.layout()
			f = f.after(s.conclude(Proof{}), Outcome{})
		}
		if c := s.step.change; c != nil {
			plan.Changes, plan.Warnings = append(plan.Changes, *c), append(plan.Warnings, s.ownerWarnings()...)
			f = f.after(Write{Change: *c, Journal: s.journalFor(*c)}, Outcome{Written: c.To})
			f.Copies = slices.Clone(f.Copies)
			for i := range f.Copies {
				f.Copies[i].Version = c.To
			}
		}
	}
	return plan, nil
}

// rehearse makes the rest of the rotation's edits in memory, so that a config which cannot
// take the last is refused before the first.
func (s situation) rehearse() error {
	g := s.goal
	if g.Command == Prepare {
		g.Command = RotateKeys
	}
	_, err := PlanFor(g, s.Facts)
	return err
}

// Foresee says what would keep a planned retirement from going ahead, and adds the mark that it would take
// first. unlisted is how etcd could hold objects that no list shows.
func Foresee(g Goal, f Facts, plan Plan, unlisted []string) (Plan, error) {
	i := slices.IndexFunc(plan.Changes, func(c Change) bool { return c.Removed() != nil })
	s, refusal := situate(g, f)
	if i < 0 || refusal != nil {
		return plan, nil
	}
	s.step, s.Run.Rewrite = step{change: &plan.Changes[i], rewrite: true}, &Rewritten{Unlisted: unlisted}
	s.standing = s.judgeServers()
	_, next := s.nothingUnlisted()
	if next == nil && s.Run.ReadBack != nil {
		_, next = s.noOtherResourceNeedsAKey()
	}
	if next == nil && i == 0 {
		_, next = s.serversReadThisFile()
	}
	switch a := next.(type) {
	case Refuse:
		return plan, a
	case nil:
	default:
		// Whatever else comes first leads up to the mark.
		mark, err := s.making(Edit{Kind: Mark})
		if err == nil {
			plan.Changes = slices.Insert(plan.Changes, 0, *mark.change)
		}
		return plan, err
	}
	return plan, nil
}

// Advise says what has to be done by hand before the next command can go ahead, by asking Decide.
// It takes the command away where running it is not the way forward.
func Advise(g Goal, f Facts, next Command) (Command, []problem.Advice) {
	g.Command, g.DryRun, g.Wait, f.CannotGet = cmp.Or(next, Reencrypt), true, false, true
	g.HasEtcd = false
	refusal, refused := Decide(g, f).(Refuse)
	switch {
	case !refused && next == Reencrypt && Command(f.Journal.Command) == Recover:
		return next, []problem.Advice{problem.Sayf("if recover added keys for a snapshot, restore that first, " +
			"since they are retired again")}
	case !refused, refusal.Cause == BadRequest:
		return next, nil
	case refusal.Cause == ServersLag, refusal.Cause == Unproven:
		return next, problem.AdviceOf(refusal)
	}
	return "", problem.AdviceOf(refusal)
}
