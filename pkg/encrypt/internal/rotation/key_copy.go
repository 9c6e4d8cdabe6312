package rotation

import (
	"cmp"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Once the user has asked for it, the cluster keeps the config encrypted with age. It gets each key before
// the config does, so that every snapshot of etcd has all the keys that open it.

// backUp is the goal of making that copy. It restarts nothing, so the servers must run the config already.
func (s situation) backUp() Action {
	if s.at.Layout.Patterns() == nil {
		return refuse(BadRequest, problem.Refusef("the config has no key, so there is nothing to back up"))
	}
	if !s.Servers.Complete() {
		return s.refuseFor("not every API server could be asked which keys it uses")
	}
	for _, server := range s.Servers.Servers {
		if !s.isKnown(server) || server.Unconfigured() {
			refusal := problem.Refusef("these may not be the keys that API server %s uses: %s", server.Name,
				s.whyUnknown(server))
			if server.ReportsHash() {
				return refuse(ForeignConfig,
					refusal.Hintf("%s", checkSameCluster).Then("to see what differs", problem.Plugin("status")))
			}
			return refuse(Unproven, refusal.Hintf("%s", giveOwnCopy))
		}
	}
	if s.KeyCopy.Wanted && s.KeyCopy.Of != s.at.Unmarked {
		return s.saveKeyCopy(s.at.Version)
	}
	return Done{}
}

func (s situation) saveKeyCopy(v Version) Action {
	if s.KeyCopy.Obstacle != nil {
		return refuse(BadRequest, problem.Refusef("the encrypted copy of the config in the cluster cannot be renewed, "+
			"so no new key may write: %w", s.KeyCopy.Obstacle))
	}
	permit, next := s.permit(request{acts: writing, to: v})
	return cmp.Or[Action](next, SaveKeyCopy{Version: v, Permit: permit, before: s.request.change})
}

// keyCopyHasTheKeys: the key copy has every key of the config, before the edit and after it.
func (s situation) keyCopyHasTheKeys() (string, Action) {
	c := s.request.change
	// A recovery adds only keys that read, and must not depend on a cluster that may be down.
	if c == nil || !s.KeyCopy.Wanted || s.goal.Command == Recover {
		return "", nil
	}
	larger := c.To
	if c.Removed() != nil {
		larger = c.From
	}
	if s.KeyCopy.Of == larger.Unmarked {
		return "", nil
	}
	return "", s.saveKeyCopy(larger)
}

// keyCopyLosesNoKey: after a restore, the key copy may be all that still has the restored objects' key.
func (s situation) keyCopyLosesNoKey() (string, Action) {
	to := s.request.to
	kept := func(fingerprint string) bool {
		return slices.ContainsFunc(to.Layout.Keys(),
			func(key config.Key) bool { return to.Fingerprint(key) == fingerprint })
	}
	if s.request.change != nil || s.request.handedTo != nil || all(s.KeyCopy.Fingerprints, kept) ||
		s.goal.Command == Recover {
		return "", nil
	}
	if next := s.checkAllReadable(to, false); next != nil {
		return "", next
	}
	if r := s.Run.ReadBack; r != nil && len(r.Failures) > 0 && !s.goal.AllowUnserved {
		return "", refuse(
			Unreadable,
			problem.Refusef("%s cannot be read, and the encrypted copy in the cluster has a key "+
				"that the config lacks", r.Failures[0].Path()).Then("to put that key back", Recover.run()),
		)
	}
	return "", nil
}
