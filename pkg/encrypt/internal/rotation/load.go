package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// getServersToAgree returns nil once every server is accounted for and has the config.
func (s situation) getServersToAgree() Action {
	var next Action
	if !s.standing.agreed() {
		next = s.getConfigLoaded()
	}
	// Before a refusal, a probe often names the real fault.
	if _, refusing := next.(Refuse); (next == nil || refusing && s.Run.WaitingSince.IsZero()) && s.wantsProbe() {
		return Probe{}
	}
	return next
}

// wantsProbe is true where a hash is missing, or comes from a supervisor's annotations.
func (s situation) wantsProbe() bool {
	return (s.Traits.Supervised || !s.allReportHashes()) && !s.goal.DryRun &&
		s.probes() == nil && s.Servers.Complete() && s.standing.RestartOrder == nil
}

// getConfigLoaded is for servers that do not all have the config. The first case that fits decides.
func (s situation) getConfigLoaded() Action {
	// A restart into a file that someone else changed could lose a key that only the server still has.
	ours := s.ours() && s.at.Unfinished == nil
	if target, found := s.nextToReload(); found && (ours || s.lostItsFlag(target)) {
		return s.reload(target)
	}
	// Advice to restart is held to the same standard as a restart.
	if ours && s.takesRestart() && s.standing.someDiffers() && s.Run.Reload == nil && s.Servers.Complete() {
		if _, next := s.permit(request{acts: restarting, to: s.at.Version}); next != nil {
			return next
		}
	}
	const loading = "the API servers to load the config"
	userRestarts := s.standing.RestartOrder != nil && !s.Traits.CanReload
	switch {
	case (ours && s.Journal.Marked && s.step.retiring() || s.awaitsMendedServers()) && !s.standing.onlyUnknown():
		return s.wait(loading)
	case s.step.rewrite && s.Run.Rewrite != nil && !s.standing.onlyUnknown() && !userRestarts:
		// A server may restart during a long rewrite, which is no reason to start over.
		return s.wait("proof that the API servers still write with the config's key")
	case !ours, s.step.pending() && (userRestarts || s.standing.onlyUnknown() || !s.waitsForLoad()):
		return s.refuseFor(s.headline())
	case s.standing.onlyUnknown():
		i := slices.IndexFunc(s.standing.Verdicts, func(v Verdict) bool { return v.State == Unknown })
		unproven := problem.Sayf("it is not proven that every API server has loaded the config: %s",
			s.standing.Verdicts[i].Detail)
		return s.finish(Done{Warnings: []problem.Advice{unproven}})
	case userRestarts:
		return s.finish(Done{RestartOrder: s.standing.RestartOrder})
	case s.waitsForLoad():
		return s.wait(loading)
	}
	return s.finish(Done{})
}

// waitsForLoad is true of the command that makes the last edit. A later step refuses in its place.
func (s situation) waitsForLoad() bool {
	lastStep := s.Traits.Supervised && !s.step.pending()
	return s.goal.Wait && (s.goal.leadsTo(s.Journal.Stage) || s.Run.Reloaded != nil || lastStep)
}

func (s situation) headline() string {
	switch {
	case s.step.rewrite:
		return "not every API server is proven to write with the config's key"
	case s.step.change != nil && s.step.change.Edit.Kind.Stage() == config.StageRotate:
		return "not every API server is proven to have loaded the new key"
	}
	return "this is not the config that all API servers use"
}

// wait goes on for WaitTimeout, and then refuses with the diagnosis.
func (s situation) wait(activity string) Action {
	if s.timedOut() {
		return s.giveUp(fmt.Sprintf("waited %s for %s", s.goal.WaitTimeout, activity))
	}
	var lagging []string
	var advice []problem.Advice
	for i, server := range s.Servers.Servers {
		state := s.standing.Verdicts[i].State
		if state != Current || !server.Ready {
			lagging = append(lagging, server.Name)
		}
		if state == Differs && !server.AutomaticReload && !s.Traits.CanReload && s.mayAdviseRestart() {
			advice = append(advice, s.restartAdvice(server))
		}
	}
	if lagging != nil {
		activity += " (" + strings.Join(lagging, ", ") + ")"
	}
	return Wait{For: activity, Advice: advice}
}

func (s situation) giveUp(headline string) Action {
	switch {
	case s.standing.agreed():
		cause := cmp.Or(strings.Join(s.notReady(), ", "), "the reload has had no effect")
		return refuse(ServersLag, problem.Refusef("%s: not ready: %s", headline, cause).
			Then("a server that cannot decrypt something in etcd never becomes ready; see its log, and", seeRecovery))
	case s.Journal.Marked && s.ours() && s.step.retiring():
		return refuse(ServersLag, problem.Refusef("%s: %w", noSignOfThisFile, s.obstacles(headline)).
			Hintf("first %s", checkSameCluster).
			Hintf("if they are, let every server load the file, and run the same command again"))
	case s.Run.Edits != nil:
		return refuse(ServersLag,
			s.obstacles(headline).Hintf("the config is written: the same command carries on from here"))
	}
	return s.refuseFor(headline)
}

func (s situation) timedOut() bool { return s.waitedFor(s.goal.WaitTimeout) }

func (s situation) waitedFor(limit time.Duration) bool {
	return !s.Run.WaitingSince.IsZero() && s.Now.Sub(s.Run.WaitingSince) > limit
}

func (s situation) notReady() (names []string) {
	for _, server := range s.Servers.Servers {
		if !server.Ready {
			names = append(names, server.Name)
		}
	}
	return names
}

// urgency orders the copies whose servers have to load the config.
type urgency int

const (
	leaveAlone urgency = iota
	// mayLag is a copy whose server is not known, and that has been reloaded by an earlier run.
	mayLag
	lags
	// alreadyDown goes first, rather than a second server going down beside it.
	alreadyDown
)

// nextToReload picks a copy whose server lacks the config. Each is tried once for each edit.
func (s situation) nextToReload() (next Copy, found bool) {
	most := leaveAlone
	for _, c := range s.Copies {
		if u := s.urgencyOf(c); u > most && s.Traits.CanReload && !slices.Contains(s.Run.Reloaded, c.ID) {
			next, most = c, u
		}
	}
	return next, most > leaveAlone
}

func (s situation) urgencyOf(c Copy) urgency {
	worked := slices.Contains(s.Journal.Reloaded, c.ID) && s.Journal.To == s.at.Hash
	someDiffers := s.standing.someDiffers() || s.apiAway() != nil
	switch i := s.serverOf(c); {
	case c.EtcdOnly:
		// An etcd-only node reports no config hash, so it is restarted with the API servers.
		if (c.NeedsRestart || someDiffers) && !worked {
			return lags
		}
	case i >= 0 && !s.Servers.Servers[i].Ready && (c.NeedsRestart || s.standing.Verdicts[i].State != Current):
		return alreadyDown
	case c.RestartsLast && s.standing.RestartOrder != nil:
	case c.NeedsRestart, i >= 0 && s.standing.Verdicts[i].State == Differs, i < 0 && someDiffers && !worked:
		return lags
	case i < 0 && someDiffers:
		return mayLag
	}
	return leaveAlone
}

// reload restarts one server at a time, and in a rotation only while the others are ready. In a recovery
// the restart is the cure for a server that is not.
func (s situation) reload(target Copy) Action {
	othersAway := !s.Servers.Complete() || s.notReady() != nil && len(s.Servers.Servers) > 1
	switch {
	case s.Run.Reload != nil:
		return s.wait("the API servers after reloading " + s.Run.Reload.Copy.ID)
	case s.goal.Command == Recover:
	case othersAway && s.urgencyOf(target) != alreadyDown:
		return s.wait("the other API servers, before reloading " + target.ID)
	case len(s.Servers.Reached()) == 0:
		return s.wait("an API server to answer")
	}
	permit, next := s.permit(request{acts: restarting, to: target.Version})
	return cmp.Or[Action](next, Reload{Copy: target, Permit: permit, before: s.Servers, current: s.standing.current()})
}

// recoveredFrom needs a sign of the reload, since the command may return before the restart has begun.
func (s situation) recoveredFrom(r Reload) bool {
	ready := func(survey apiservers.Survey) int {
		return len(filter(survey.Servers, func(server apiservers.Server) bool { return server.Ready }))
	}
	back := s.Servers.Complete() && s.notReady() == nil
	if s.goal.Command == Recover || s.goal.Command == Enable && ready(r.before) < len(r.before.Servers) {
		back = len(s.Servers.Reached()) >= len(r.before.Reached()) && ready(s.Servers) >= ready(r.before)
	}
	signOfReload := r.Copy.EtcdOnly || s.standing.current() > r.current || s.Servers.ChangeSince(r.before) != ""
	return back && signOfReload || s.apiAway() != nil
}
