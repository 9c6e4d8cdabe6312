package rotation

import (
	"cmp"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Enable also gives the config, unchanged, to a node that has lost it or is about to join, and gives a
// server back the flag that it has lost.

// withMissingCopiesFilled sees each missing copy as it will be once it has the config that is in use.
func (s situation) withMissingCopiesFilled() situation {
	existing := filter(s.versions(), func(v Version) bool { return v.Hash != "" })
	if existing == nil {
		existing = s.configOfTheServers()
	}
	// A config that does not encrypt yet is an interrupted run's, and is finished as such.
	if len(existing) != 1 || !existing[0].Layout.Encrypts() {
		return s
	}
	s.Copies = slices.Clone(s.Copies)
	for i, c := range s.Copies {
		if c.Hash != "" {
			continue
		}
		s.missing, s.Copies[i].Version = append(s.missing, c), existing[0]
		if s.Servers.Complete() {
			// Its server runs, and nothing shows that it ever loaded these bytes.
			s.Copies[i].Written = s.Now
		}
	}
	return s
}

// configOfTheServers finds the very bytes whose hash a server reports. A plaintext backup is from before an
// edit, so each edit that needs no new key is made again.
func (s situation) configOfTheServers() []Version {
	for _, source := range s.sources() {
		if source.Config == nil {
			continue
		}
		before := positionOf(VersionOf(source.Config), s.Journal)
		first := before.promotion(PromoteFirstKey)
		first.Like = source.Config
		versions := []Version{before.Version}
		for _, edit := range []Edit{{Kind: Retire}, before.promotion(Promote), first} {
			if after, err := s.goal.Editor(before.Version, edit); err == nil {
				versions = append(versions, after)
			}
		}
		for _, v := range versions {
			if slices.ContainsFunc(s.Servers.Reached(),
				func(server apiservers.Server) bool { return server.Hash == v.Hash }) {
				return []Version{v}
			}
		}
	}
	return nil
}

// toHandOut are the copies that lack the config. A node that joins gets it once no edit is left.
func (s situation) toHandOut() []Copy {
	joining := filter(s.Joining, func(c Copy) bool { return c.Hash != s.at.Hash && s.step.change == nil })
	return slices.Concat(s.missing, joining)
}

// handOut returns nil once no copy lacks the config. A server will start with what is written, or reload it.
func (s situation) handOut() Action {
	targets := s.toHandOut()
	if targets == nil {
		return s.checkNoBackupIsLocked()
	}
	for _, server := range s.Servers.Servers {
		if server.Presence == apiservers.Unreachable && s.missing != nil {
			return s.refuseFor("a server that was not asked may hold a key that no file has")
		}
	}
	if len(s.Servers.Reached()) == 0 {
		return s.refuseFor("no API server could be asked which config it uses")
	}
	permit, next := s.permit(request{acts: writing | restarting, to: s.at.Version, handedTo: &targets[0]})
	return cmp.Or[Action](next, HandOut{To: targets[0].ID, Version: s.at.Version, Permit: permit})
}

func (s situation) checkNoBackupIsLocked() Action {
	configured := slices.ContainsFunc(s.Servers.Reached(),
		func(server apiservers.Server) bool { return server.Hash != "" })
	if s.goal.Command != Enable || s.at.Hash != "" || !configured || s.locked() == 0 {
		return nil
	}
	return refuse(ForeignConfig, problem.Refusef("%s does not exist, and its backups are encrypted", s.Copies[0].ID).
		Then("restart no API server; to put the file back", problem.Again("--identity", "FILE")))
}

// handOutLosesNoKey: a file that is in the way has no key that the config lacks. It may be another cluster's.
func (s situation) handOutLosesNoKey() (string, Action) {
	c := s.request.handedTo
	if c == nil || c.Hash == "" {
		return "", nil
	}
	for _, m := range c.File.Materials() {
		if isKey(m.Key) && !slices.ContainsFunc(s.request.to.File.Materials(), m.SameBytes) {
			return "", refuse(
				BadRequest,
				problem.Refusef("%s exists, and has the key %s, which this cluster's config lacks",
					c.ID, m.Key).Hintf("if no API server reads that file, move it away and run the same command again"),
			)
		}
	}
	return "", nil
}

// onlyHandsOut is true of a run that has no reason to rewrite anything.
func (s situation) onlyHandsOut() bool {
	unfinished := Command(s.Journal.Command) == Enable && !s.Journal.IsSettled()
	return (s.missing != nil || s.Joining != nil || s.Run.HandedOut != nil) &&
		s.Run.Edits == nil && !s.Traits.EditsManifests && !unfinished
}

// lostItsFlag reports whether the copy's server runs without any config, and can be given this one. Such a
// server holds no key, so it does not matter who wrote the file.
func (s situation) lostItsFlag(c Copy) bool {
	i := s.serverOf(c)
	return s.Traits.EditsManifests && c.Layout.Encrypts() && i >= 0 && s.Servers.Servers[i].Unconfigured()
}

// allLostTheirFlags is true if no server can show what the config opens, and none would read less with it.
func (s situation) allLostTheirFlags() bool {
	readsPlaintext := func(e config.Entry) bool { return slices.Contains(e.Keys, config.Plaintext) }
	return s.request.change == nil && all(s.Copies, s.lostItsFlag) && all(s.request.to.Layout, readsPlaintext)
}

// awaitsMendedServers is true once this run has given a node what its server needs to come back.
func (s situation) awaitsMendedServers() bool {
	return s.goal.Command == Enable && s.goal.Wait && s.Run.Edits == nil &&
		(s.Run.HandedOut != nil || s.Run.Reloaded != nil)
}

// joinWarnings are for a path at which kubeadm will not look.
func (s situation) joinWarnings() (warnings []problem.Advice) {
	for _, c := range s.Joining {
		if path := s.Distribution.PathForJoining(); path != "" && path != c.Path {
			warnings = append(warnings,
				problem.Sayf("the new node's API server will look for the config at %s, not at %s", path, c.Path))
		}
	}
	return warnings
}
