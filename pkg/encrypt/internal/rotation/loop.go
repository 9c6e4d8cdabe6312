// Package rotation decides what a command for encryption at rest does next. It does no I/O.
//
// Run observes the Facts, has Decide choose an Action, and has a World carry that out, until Decide says
// Done or Refuse. permit.go has the conditions for every action that can take a key away.
package rotation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
)

// World is a cluster and its config, real or simulated.
type World interface {
	// Observe asks the servers and, if told to, reads the copies again, which takes a login to each host.
	Observe(ctx context.Context, reread bool) (Observation, error)
	// Act is the only code that changes anything.
	Act(ctx context.Context, facts Facts, action Action) (Outcome, error)
}

// Run goes on from the given facts until the goal is reached or refused. It returns the
// facts as they were at the end, and for a refusal the Refuse itself as the error.
func Run(ctx context.Context, world World, goal Goal, facts Facts) (_ Facts, _ Done, err error) {
	facts, err = observe(ctx, world, facts, false)
	facts.Run.FirstServers = facts.Servers
	for _, c := range facts.Copies {
		facts.Run.Expected = append(facts.Run.Expected, c.Hash)
	}
	for copiesFresh, atReading := true, facts.Servers; err == nil; {
		action := Decide(goal, facts)
		// A server that has started since the copies were read is not among their readers yet.
		if !copiesFresh && len(facts.Copies) > 0 &&
			(restsOnCopies(action, facts) || facts.Servers.ChangeSince(atReading) != "") {
			atReading = facts.Servers
			facts, err = observe(ctx, world, facts, true)
			copiesFresh = facts.Servers.ChangeSince(atReading) == ""
			continue
		}
		switch a := action.(type) {
		case Done:
			return facts, a, nil
		case Refuse:
			return facts, Done{}, a
		}
		if !isPermitted(action) {
			return facts, Done{}, fmt.Errorf("internal error: %T has no permit; it was not carried out", action)
		}
		var outcome Outcome
		outcome, err = world.Act(ctx, facts, action)
		facts.Run.Log = append(facts.Run.Log, outcome)
		if err != nil {
			break
		}
		facts = facts.after(action, outcome)
		if _, recorded := action.(Record); !recorded {
			facts, err = observe(ctx, world, facts, false)
			copiesFresh = false
		}
	}
	return facts, Done{}, err
}

func observe(ctx context.Context, world World, facts Facts, reread bool) (Facts, error) {
	observed, err := world.Observe(ctx, reread)
	if err != nil {
		return facts, err
	}
	if observed.Restores != facts.Restores {
		facts.Run.BeforeRestore = facts.Servers
	}
	facts.Observation = observed
	return facts, nil
}

func restsOnCopies(action Action, facts Facts) bool {
	switch a := action.(type) {
	case Wait:
		// Advice is given when the wait begins, and may be to restart a server.
		return a.Advice != nil && facts.Run.WaitingSince.IsZero()
	case Write, HandOut, SaveKeyCopy, Reload, DeleteBackups, Done, Refuse:
		return true
	}
	return false
}

// after enters an action and its outcome in the facts. Whatever an action outdates is dropped here.
func (f Facts) after(action Action, outcome Outcome) Facts {
	run, waitingSince := &f.Run, f.Run.WaitingSince
	run.WaitingSince, outcome.Reading.Moment = time.Time{}, f.Moment
	switch a := action.(type) {
	case Wait:
		run.WaitingSince = cmp.Or(waitingSince, f.Now)
		failed := func(p apiservers.Probed) bool { return p.Err != nil }
		if run.Probes != nil && slices.ContainsFunc(run.Probes.Results, failed) {
			run.Probes = nil
		}
	case Probe:
		run.WaitingSince, run.Probes = waitingSince, &Probes{Moment: f.Moment, Results: outcome.Probes}
	case Approve:
		run.Approved = &a
	case Write:
		a.Change.To = outcome.Written
		return f.afterWrite(a)
	case SaveKeyCopy:
		run.Announced = a.before
	case HandOut:
		run.HandedOut, run.Expected = append(slices.Clip(run.HandedOut), a.To), slices.Clone(run.Expected)
		if i := slices.IndexFunc(f.Copies, func(c Copy) bool { return c.ID == a.To }); i >= 0 {
			run.Expected[i] = a.Version.Hash
		}
	case Record:
		f.Journal, run.Unrecorded, run.Reload, run.Proof = a.Journal, false, nil, cmp.Or(a.Proof, run.Proof)
	case Reload:
		run.Reload, run.Reloaded, run.Readings = &a, append(slices.Clip(run.Reloaded), a.Copy.ID), 0
	case Rewrite:
		rewritten := *outcome.Rewritten
		rewritten.Moment, rewritten.Layout = f.Moment, a.Layout
		run.Rewrite, run.ReadBack, run.EtcdCount, run.Examinations, run.Proof = &rewritten, nil, nil, nil, nil
		run.Rewrites, run.Readings = run.Rewrites+1, 0
	case ReadBack:
		run.Readings++
		switch {
		case a.Alone:
			outcome.Reading.Servers = a.Through
			run.ByServer = append(slices.Clip(run.ByServer), outcome.Reading)
		case a.Layout == nil:
			run.Census = &outcome.Reading
		default:
			run.ReadBack = &outcome.Reading
		}
	case CountInEtcd:
		run.EtcdCount, run.Readings = &outcome.Reading, run.Readings+1
	case Examine:
		examined := Examination{f.Moment, a.Snapshot, a.Config.Hash(), outcome.Examination}
		run.Examinations = append(slices.Clip(run.Examinations), examined)
	case Unshadow:
		run.Unshadows, run.ByServer, run.Examinations = run.Unshadows+1, nil, nil
	}
	return f
}

func (f Facts) afterWrite(w Write) Facts {
	run := &f.Run
	f.Journal, run.Edits, run.Unrecorded = w.Journal, append(slices.Clip(run.Edits), w.Change), true
	run.Reload, run.Reloaded, run.Readings, run.Expected = nil, nil, 0, slices.Clone(run.Expected)
	for i := range min(len(f.Copies), len(run.Expected)) {
		if w.Change.IsFor(f.Copies[i]) {
			run.Expected[i] = w.Change.To.Hash
		}
	}
	switch kind := w.Change.Edit.Kind; {
	case w.Permit.acts&retiring != 0:
		run.Proof = &w.Permit.proof
	case kind == Promote, kind == PromoteFirstKey, kind == PromoteIdentity:
		run.Rewrite, run.Proof, run.Rewrites = nil, nil, 0
	}
	return f
}
