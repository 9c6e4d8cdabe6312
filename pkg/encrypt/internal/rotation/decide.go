package rotation

import (
	"cmp"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// situation is the goal and the facts, with what follows from them. Its methods are pure.
type situation struct {
	goal Goal
	Facts
	at       Position
	step     step
	standing Standing
	// missing are the copies that Enable has yet to give the config. In the Facts they have it already.
	missing []Copy
	// request is set while a permit is considered.
	request request
}

// Decide chooses the next action.
func Decide(g Goal, f Facts) Action {
	s, refusal := situate(g, f)
	if refusal != nil {
		return refusal
	}
	s.standing = s.judgeServers()
	if record := s.bookkeeping(); record != nil {
		return record
	}
	var action Action
	switch g.Command {
	case Recover:
		return s.recover()
	case PruneBackups:
		return s.pruneBackups()
	case Backup:
		action = s.backUp()
	default:
		action = s.rotate()
	}
	if !g.DryRun {
		return action
	}
	switch action := action.(type) {
	case Refuse, ReadBack, Examine:
		return action
	case Done:
		return s.done(Done{Loaded: action.Loaded})
	}
	return s.done(Done{})
}

func situate(g Goal, f Facts) (situation, Action) {
	s := situation{goal: g, Facts: f}
	if !s.hasConfig() {
		s.step.rewrite = f.Run.Proof == nil
		return s, nil
	}
	// Carrying on would mean a fight with whatever renders the file.
	for i, expected := range f.Run.Expected {
		if !f.Traits.Supervised && f.Copies[i].Hash != expected {
			return s, refuse(
				CopiesDiffer,
				problem.Refusef("%s was changed by someone else during this run", f.Copies[i].ID).
					Then("find out what edits it, and restart no API server until every copy "+
						"has all the keys", seeRecovery),
			)
		}
	}
	if g.Command == Enable {
		s = s.withMissingCopiesFilled()
	}
	var err error
	s.at, err = Locate(g, s.Facts)
	switch unfinished := s.at.Unfinished; {
	case g.diagnoses():
		// A recovery takes each copy as it is.
		return s, nil
	case err != nil:
		return s, refuse(CopiesDiffer, err)
	case unfinished != nil && !g.makes(unfinished.Edit.Kind):
		return s, refuse(Interrupted, copiesDiffer(f).
			Then("they differ as after an interrupted run; finish that first", unfinished.Edit.Kind.Command().run()))
	case g.Command == Backup:
		return s, nil
	}
	s.step, err = s.nextStep()
	if err != nil {
		return s, refuse(BadRequest, err)
	}
	return s, nil
}

var seeRecovery = problem.Help("recovery")

func (s situation) hasConfig() bool { return len(s.Copies) > 0 }

// ours reports whether the config is as this or an earlier run left it.
func (s situation) ours() bool {
	return s.Traits.Supervised || s.at.Hash != "" && s.Journal.To == s.at.Hash
}

func (s situation) rotate() Action {
	if next := s.handOut(); next != nil {
		return next
	}
	switch {
	case s.step.retiring():
		return s.write(*s.step.change, retiring)
	case s.step.rewrite:
		permit, next := s.permit(request{acts: retiring})
		return cmp.Or[Action](next, s.conclude(permit.proof))
	case !s.hasConfig():
		return Done{}
	}
	if next := s.getServersToAgree(); next != nil {
		return next
	}
	switch {
	case s.step.change != nil:
		return s.advance(*s.step.change)
	case s.goal.Command == Rotate && s.goal.Promote != "" && s.at.Phase == lock.Prepared && s.at.Layout.Encrypts():
		// The user named a write key older than a generated one, which the names alone show as a prepared rotation.
		return Record{Journal: s.journalWith(lock.Promoted)}
	case s.notReady() != nil && s.goal.Wait && (s.Run.Edits != nil || s.Run.Reloaded != nil):
		return s.wait("the API servers to become ready")
	}
	return s.finish(Done{Loaded: true})
}

// bookkeeping brings the journal up to date after an edit or a reload, and with any cache that is newly in doubt.
func (s situation) bookkeeping() Action {
	journal := s.Journal
	switch reload := s.Run.Reload; {
	case s.goal.DryRun:
		return nil
	case s.Run.Unrecorded:
		// A supervisor's hash, and that of a vault which lays the text out anew, are known only now.
		if last := s.Run.Edits[len(s.Run.Edits)-1]; s.Traits.Supervised {
			journal.To = s.at.Hash
		} else if last.Edit.Kind != TakeBack {
			journal.To = last.To.Hash
		}
	case reload != nil && s.recoveredFrom(*reload):
		if reload.Copy.EtcdOnly || s.standing.current() > reload.current {
			journal.Reloaded = append(slices.Clip(journal.Reloaded), reload.Copy.ID)
		}
	case reload == nil && slices.ContainsFunc(s.Servers.Reached(), s.isNewlyDoubted):
		journal.Caches = s.doubtedCaches()
	default:
		return nil
	}
	return Record{Journal: journal}
}

// advance makes an edit that removes nothing, once it is clear that the rotation can be seen through.
func (s situation) advance(c Change) Action {
	if s.Run.Edits == nil {
		if err := s.rehearse(); err != nil {
			return refuse(BadRequest, err)
		}
	}
	return s.write(c, 0)
}

// write makes an edit. One that a server can load only by a restart needs the permit for that too.
func (s situation) write(c Change, also act) Action {
	if s.takesRestart() {
		also |= restarting
	}
	permit, next := s.permit(request{acts: writing | also, change: &c, to: c.To})
	return cmp.Or[Action](next, Write{Change: c, Journal: s.journalFor(c), Permit: permit})
}

// conclude ends a rewrite that retires nothing.
func (s situation) conclude(proof Proof) Action {
	journal := s.Journal
	if s.hasConfig() && !s.goal.Narrowed {
		journal = s.journalWith(lock.Settled)
		if slices.ContainsFunc(s.at.Layout, func(e config.Entry) bool { return len(e.OldKeys()) > 0 }) {
			journal = s.journalWith(lock.Rewritten)
		}
	}
	return Record{Journal: journal, Proof: &proof}
}

// finish leaves the key copy with the config as it now is.
func (s situation) finish(d Done) Action {
	if s.KeyCopy.Wanted && s.KeyCopy.Of != s.at.Unmarked && s.goal.Edits() && s.at.Unfinished == nil {
		return s.saveKeyCopy(s.at.Version)
	}
	return s.done(d)
}

func (s situation) done(d Done) Done {
	if s.step.note != "" {
		d.Notes = append(d.Notes, problem.Advice{Text: s.step.note})
	}
	d.Warnings = append(d.Warnings, s.joinWarnings()...)
	if key, resource, found := s.StillWriting(); found {
		d.Warnings = append(d.Warnings, problem.Sayf("%s is not retired: it still writes %s", key, resource))
	}
	return d
}

func filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func all[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}
