package recovery

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// load gets the servers to load the config. Unlike a rotation it restarts servers that are not
// ready, since that is the cure; but one at a time, and only when it knows that nothing is lost by it.
func (r *recoverer) load(ctx context.Context, servers apiservers.Survey) (err error) {
	reloads := r.CanReload && r.keepRunning == nil
	for i, target := range r.ring.copies {
		if !reloads || r.hasAPI() && r.hasLoaded(servers, target) {
			continue
		}
		if err := r.Config.Reload(ctx, target); err != nil {
			return err
		}
		before := servers
		if r.hasAPI() && i < len(r.ring.copies)-1 {
			servers, err = r.await(ctx, "the API servers after reloading "+target.ID, func(now apiservers.Survey) bool {
				return now.ChangeSince(before) != "" && len(now.Reached()) >= len(before.Reached()) && countReady(now) >= countReady(before)
			})
			if err != nil {
				return err
			}
		}
	}
	if !r.hasAPI() {
		return nil
	}
	if !r.Goal.Wait {
		return problem.Refusef("the API servers were not waited for, so nothing was read back").Hintf("once they have loaded the config, run this again")
	}
	for _, server := range servers.Reached() {
		if !reloads && !server.AutomaticReload && !unconfigured(server) && !r.runsACopy(server) {
			r.Note("API server " + server.Name + " does not reload by itself: " + r.restartAdvice(servers))
		}
	}
	_, err = r.await(ctx, "the API servers to load the config", func(now apiservers.Survey) bool {
		// One that was down before is not waited for, but is reported at the end.
		return len(now.Reached()) >= len(servers.Reached()) && r.hasLoaded(now, rotation.Copy{})
	})
	return err
}

func (r *recoverer) restartAdvice(servers apiservers.Survey) string {
	if r.lacksCopies(servers) {
		return "see that its own file is the same as " + r.ring.copies[0].ID + ", and only then restart it."
	}
	return "restart it now, or use --reload-command."
}

// lacksCopies is true if some server's file was not given, and so may still lack the key.
func (r *recoverer) lacksCopies(servers apiservers.Survey) bool {
	return !r.SharedCopy && len(r.ring.copies) < len(servers.Servers)
}

// hasLoaded is true if the copy's server runs the config or, where that server is not known, if all do.
func (r *recoverer) hasLoaded(servers apiservers.Survey, target rotation.Copy) bool {
	own := slices.IndexFunc(servers.Servers, func(s apiservers.Server) bool { return s.Is(target.Host) || s.Is(target.ServerURL) })
	if own >= 0 {
		return servers.Servers[own].Presence == apiservers.Reached && r.runsACopy(servers.Servers[own])
	}
	return !slices.ContainsFunc(servers.Reached(), func(s apiservers.Server) bool { return !r.runsACopy(s) })
}

func countReady(servers apiservers.Survey) int {
	return len(slices.DeleteFunc(servers.Reached(), func(s apiservers.Server) bool { return !s.Ready }))
}

func (r *recoverer) await(ctx context.Context, what string, done func(apiservers.Survey) bool) (apiservers.Survey, error) {
	r.Progress("Waiting for " + what)
	for deadline := time.Now().Add(r.Goal.WaitTimeout); ; {
		servers := r.API.Survey(ctx)
		if done(servers) {
			return servers, nil
		}
		if time.Now().After(deadline) {
			if r.keepRunning != nil {
				return servers, r.nowhere("timed out waiting for "+what, "objects still cannot be read", []Reading{*r.keepRunning})
			}
			refusal := problem.Refusef("timed out waiting for %s", what)
			for _, advice := range r.flagAdvice(servers) {
				refusal = refusal.Hintf("%s", advice)
			}
			return servers, refusal.Hintf("the config has the keys: the same command carries on from here")
		}
		if err := retry.Sleep(ctx, time.Second); err != nil {
			return servers, err
		}
	}
}

// flagAdvice tells how to give the config back to servers that run without one.
func (r *recoverer) flagAdvice(servers apiservers.Survey) []string {
	var advice []string
	for _, server := range servers.Reached() {
		if unconfigured(server) && r.ring.copies[0].Layout.Patterns() != nil {
			own := r.ring.copies[max(0, slices.IndexFunc(r.ring.copies, func(c rotation.Copy) bool { return server.Is(c.Host) }))]
			mounted := own.Path
			if own.Host == "" || !path.IsAbs(mounted) {
				mounted = "PATH"
			}
			advice = append(advice, "API server "+server.Name+" runs without an encryption config: restart it with "+
				shell.Quote("--encryption-provider-config="+mounted)+", and with the file's folder mounted if it runs in a Pod")
		}
	}
	return advice
}
