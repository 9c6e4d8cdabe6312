package rotation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/history"
)

// pruneBackups is the goal of deleting old backups.
func (s situation) pruneBackups() Action {
	if err := errors.Join(s.UnlistedBackups...); err != nil {
		return refuse(BadRequest, err)
	}
	if _, next := s.permit(request{acts: deletingBackups}); next != nil {
		return next
	}
	verdicts, next := s.judgeBackups()
	if next != nil {
		return next
	}
	if s.Run.Approved == nil {
		return Approve{Pruning: verdicts}
	}
	var doomed []string
	for _, verdict := range s.Run.Approved.Pruning {
		if verdict.Delete && !s.goal.DryRun && !slices.Contains(s.Run.Deleted(), verdict.Name) {
			doomed = append(doomed, verdict.Name)
		}
	}
	if doomed != nil {
		permit, next := s.permit(request{acts: deletingBackups, backups: doomed})
		return cmp.Or[Action](next, DeleteBackups{Names: doomed, Permit: permit})
	}
	if locked := len(filter(verdicts, func(v backups.Verdict) bool { return v.Locked })); locked > 0 {
		return refuse(
			Unproven,
			problem.Refusef("%d old backups stay, because they are encrypted and their keys are unknown", locked).
				Hintf("pass their --identity"),
		)
	}
	if unsure := len(filter(verdicts, func(v backups.Verdict) bool { return v.Unsure })); unsure > 0 {
		found, _ := s.diagnose(s.versions()...)
		return Done{Warnings: []problem.Advice{problem.Sayf("the last copy of each key stays, in %s, "+
			"since not every stored object was checked: %s. To check them in etcd, %s",
			words.Count(unsure, "old backup"), s.whyUnsure(found), passEtcd)}}
	}
	return Done{}
}

// Deleted returns the names of the backups that the run has deleted.
func (r ThisRun) Deleted() (names []string) {
	for _, outcome := range r.Log {
		names = append(names, outcome.Deleted...)
	}
	return names
}

// everyNeedIsKnown: every server was asked, runs a config that we know, and reads every object.
func (s situation) everyNeedIsKnown() (string, Action) {
	found, next := s.diagnose(s.versions()...)
	if next != nil {
		return "", next
	}
	const kept = "no backup was deleted"
	for _, plan := range found.plans {
		if plan.Held != nil && len(plan.Lost) == 0 && !s.allReportHashes() {
			server := filter(s.Servers.Servers, func(server apiservers.Server) bool { return server.Name == plan.Held[0].Server })[0]
			return "", refuse(
				Unproven,
				problem.Refusef(
					"%s, since API server %s may use other keys: %s",
					kept,
					server.Name,
					s.whyUnknown(server),
				).Hintf("to check the keys against the stored objects, %s", passEtcd).Hintf("or %s", giveOwnCopy),
			)
		}
		if len(plan.Lost) > 0 || len(plan.Held) > 0 || !found.believed && found.unreadable() != nil {
			return "", refuse(
				Unreadable,
				problem.Refusef("the config is not known to open every stored object, so %s", kept).
					Hintf("check that the kubeconfig is for the cluster that uses this config").
					Then("if it is, first run", Recover.run()),
			)
		}
	}
	if s.apiAway() == nil {
		if err := s.checkAllAsked(found); err != nil {
			return "", refuse(ServersLag, problem.Refusef("%s: %w", kept, err))
		}
	}
	if unlisted, _ := found.blindSpots(); unlisted != nil {
		return "", refuse(
			Unproven,
			problem.Refusef("etcd may hold objects that no list shows, so %s: %s", kept, unlisted[0]).
				Hintf("%s", passEtcd),
		)
	}
	if s.at.Layout.Patterns() != nil && !s.showsConfigInUse(found) {
		return "", refuse(BadRequest, problem.Refusef("%s, since this may be another cluster: "+
			"no API server was seen to run this config, and nothing is stored under its keys", kept).
			Hintf("check --context and --etcd-endpoints"))
	}
	if others := s.anotherClustersCopies(); others != nil {
		return "", refuse(
			BadRequest,
			problem.Refusef("%s: %s is read by an API server of another cluster", kept, others[0].ID).
				Hintf("%s", checkSameCluster),
		)
	}
	return "", nil
}

// showsConfigInUse is false of a cluster without encryption, whose objects any config seems to open.
func (s situation) showsConfigInUse(d diagnosis) bool {
	stored := d.stored != nil &&
		slices.ContainsFunc(d.stored.Findings, func(f decrypt.Finding) bool { return isKey(f.Key) })
	runs := func(server apiservers.Server) bool { return server.Hash != "" && s.isKnown(server) }
	return stored || d.uses(isKey) || slices.ContainsFunc(s.Servers.Servers, runs)
}

// neededKeysStay: each key that goes with the backups is shown to be unneeded, also after a question that
// has stood for long.
func (s situation) neededKeysStay() (string, Action) {
	verdicts, next := s.judgeBackups()
	for _, verdict := range verdicts {
		if !verdict.Delete && slices.Contains(s.request.backups, verdict.Name) {
			return "", refuse(Unsteady, problem.Refusef("%s was not deleted: %s", verdict.Name, verdict.Reason))
		}
	}
	return "", next
}

// judgeBackups has a verdict for each backup.
func (s situation) judgeBackups() ([]backups.Verdict, Action) {
	found, next := s.diagnose(s.versions()...)
	if next != nil {
		return nil, next
	}
	policy := backups.Policy{
		Before: s.Now.Add(-s.goal.OlderThan), Unsure: s.whyUnsure(found) != "",
		SharedFolder: s.Traits.SharedFolder, Recorded: history.Fingerprints(s.History),
		InConfig: filter(s.at.File.Materials(), func(m config.Material) bool {
			return all(s.Copies, func(c Copy) bool { return slices.Contains(c.File.Materials(), m) })
		}),
	}
	for _, plan := range found.plans {
		for _, addition := range plan.Additions {
			policy.Needed = append(policy.Needed, addition.Material)
		}
	}
	for _, snapshot := range s.goal.Snapshots {
		examined, next := s.examine(snapshot, s.at.File)
		if next != nil {
			return nil, next
		}
		if lost := examined.With(decrypt.Lost); len(lost) > 0 {
			return nil, refuse(
				Unreadable,
				problem.Refusef("the snapshot %s needs the key %s, which neither the config nor any "+
					"backup that could be opened has; no backup was deleted", snapshot, lost[0].Key).
					Hintf("if the backups are encrypted, pass their --identity"),
			)
		}
		for _, finding := range examined.Findings {
			policy.Needed = append(policy.Needed, finding.Opener.Material)
		}
	}
	return backups.Expire(s.Backups, policy), nil
}

// whyUnsure is empty if every stored object was checked, and every running server's keys are known.
func (s situation) whyUnsure(d diagnosis) string {
	if away := s.apiAway(); away != nil {
		return away.Error()
	}
	if _, unchecked := d.blindSpots(); unchecked != nil {
		return unchecked[0]
	}
	for _, server := range s.Servers.Reached() {
		// A server that runs another config may write with any key, at any time.
		if !s.isKnown(server) && (server.Hash != "" || !d.believed) {
			return fmt.Sprintf("the config of API server %s is unknown", server.Name)
		}
	}
	return ""
}
