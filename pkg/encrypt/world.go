package encrypt

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// Observe implements rotation.World.
func (r *runner) Observe(ctx context.Context, reread bool) (rotation.Observation, error) {
	observed := rotation.Observation{CannotGet: r.cannotGet}
	if r.store != nil {
		if err := r.store.read(ctx, reread, &observed); err != nil {
			return observed, err
		}
	}
	// The servers come last, so that what they show is the freshest.
	observed.Servers, observed.Now = r.survey(ctx), r.now()
	if r.lock != nil {
		observed.Restores = r.lock.Restores()
	}
	return observed, context.Cause(ctx)
}

// survey has a time limit where the command can do without the servers' word.
func (r *runner) survey(ctx context.Context) apiservers.Survey {
	if r.store != nil && r.report.Command != "" {
		return r.servers.Survey(ctx)
	}
	limit := 2 * bestEffortTimeout
	if len(r.options.Servers.Ignore) > 0 {
		limit += 15 * time.Second // To see whether an ignored server still renews its Lease.
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return r.servers.Survey(ctx)
}

// Act implements rotation.World.
func (r *runner) Act(ctx context.Context, facts rotation.Facts, action rotation.Action) (outcome rotation.Outcome, err error) {
	switch a := action.(type) {
	case rotation.Write:
		outcome.Written, err = r.write(ctx, facts, a)
	case rotation.Record:
		// A journal that is behind only makes a later run do more.
		if r.store != nil {
			if renewErr := r.lock.Renew(ctx, &a.Journal); errors.Is(renewErr, lock.ErrLost) {
				err = renewErr
			}
		}
	case rotation.Reload:
		err = r.store.reload(ctx, a.Copy)
	case rotation.Wait:
		r.explainFlags(ctx, facts)
		r.say(a.Advice, nil)
		r.progress("Waiting for "+a.For, 0, 0)
		err = retry.Sleep(ctx, pollEvery)
	case rotation.Probe:
		outcome.Probes, err = r.probe(ctx, facts.Servers)
	case rotation.Rewrite:
		if a.Again != "" {
			r.observer.notef("Rewriting again: %s.", a.Again)
		}
		outcome.Rewritten, err = r.rewrite(ctx, facts.Servers, a.Layout)
	case rotation.ReadBack:
		outcome.Reading, err = r.readBack(ctx, facts.Servers, a)
	case rotation.CountInEtcd:
		outcome.Reading, err = r.countRewritten(ctx, facts, a.Layout)
	}
	return outcome, err
}

func (r *runner) write(ctx context.Context, facts rotation.Facts, w rotation.Write) (written rotation.Version, err error) {
	if slices.ContainsFunc(facts.Copies, func(c rotation.Copy) bool { return c.Hash != w.Change.From.Hash }) {
		r.observer.notef("Finishing an interrupted run, which left the copies different.")
	}
	if w.Change.Edit.Kind == rotation.PromoteFirstKey {
		if err := r.recordForKubeadm(ctx); err != nil {
			return written, err
		}
	}
	w.Change.To, err = r.store.write(ctx, facts, w)
	if err != nil {
		return written, err
	}
	r.observer.notef("Changed the config: %s.", w.Change.Summary())
	r.explainFlags(ctx, facts)
	return w.Change.To, nil
}

// probe has a result for each server that answered, in order.
func (r *runner) probe(ctx context.Context, survey apiservers.Survey) ([]apiservers.Probed, error) {
	servers := survey.Reached()
	if err := r.clients.Require(ctx, apiservers.ProbePermissions...); err != nil {
		if r.store == nil && r.report.Command != "" {
			return slices.Repeat([]apiservers.Probed{{Err: err}}, len(servers)), ctx.Err()
		}
		return nil, err
	}
	if r.lock != nil {
		// One that stays is an empty Secret like any other.
		_ = apiservers.RemoveProbes(ctx, r.clients)
	}
	var probes []apiservers.Probed
	for _, server := range servers {
		probes = append(probes, apiservers.Probe(ctx, server, servers))
	}
	return probes, nil
}
