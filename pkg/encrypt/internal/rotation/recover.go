package rotation

import (
	"cmp"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/recovery"
)

// RecoveryPlan is what a recovery will do.
type RecoveryPlan struct {
	// Stored is what etcd or the snapshot held, against the config as it was found.
	Stored    []decrypt.Finding
	Additions []recovery.Addition
	// Changes has one for each copy that lacks a key, or is missing.
	Changes []Change
	// Shadowed are the objects to encrypt again in etcd, since a server would take a wrong key for them.
	Shadowed []string
	// Load is set if the API servers have to load the config.
	Load             bool
	Advice, Warnings []problem.Advice

	// bases has, by copy, the version to go back to. That of a missing copy is the one that it was given.
	bases map[string]Version
	// unreadable, journal and noAPI are as they were before the recovery.
	unreadable []string
	journal    lock.Journal
	noAPI      error
}

// Acts reports whether the plan has anything to do.
func (p RecoveryPlan) Acts() bool { return len(p.Changes) > 0 || len(p.Shadowed) > 0 || p.Load }

// onlyGuesses is true if nothing has shown that any of the keys is needed.
func (p RecoveryPlan) onlyGuesses() bool {
	return p.Additions != nil && all(p.Additions, func(a recovery.Addition) bool { return a.Proof == recovery.Untried })
}

// maxUnshadows bounds the rounds: an examination names only so many objects, and others keep being written.
const maxUnshadows = 20

// recover is the goal of adding the keys that stored objects need and the config lacks, as keys that only read.
func (s situation) recover() Action {
	if s.Run.Approved == nil {
		return s.planRecovery()
	}
	plan := *s.Run.Approved.Recovery
	if s.goal.DryRun {
		return Done{}
	}
	for _, next := range []func(RecoveryPlan) Action{s.putKeysBack, s.unshadow, s.loadRecovered} {
		if action := next(plan); action != nil {
			return action
		}
	}
	found, next := s.diagnose(s.versions()...)
	switch useless := plan.onlyGuesses() && plan.unreadable != nil && slices.Equal(found.unreadable(), plan.unreadable); {
	case next != nil:
		return next
	case s.Run.TookBack():
		return s.keyNotFound(found, "no key that was found opens these objects; the config is as it was")
	case useless && !found.uses(plan.adds):
		return s.takeBack(plan, plan.Changes[0])
	case s.apiAway() == nil && s.goal.Wait && s.Servers.Complete() && s.notReady() != nil && s.stillClosed(found) == nil:
		return s.wait("the API servers to become ready")
	}
	return s.concludeRecovery(found)
}

func (p RecoveryPlan) adds(key config.Key) bool {
	return slices.ContainsFunc(p.Additions,
		func(a recovery.Addition) bool { return isKey(key) && a.Key.Name == key.Name })
}

// planRecovery edits each version in memory and, given the stored bytes, proves the result before it is written.
func (s situation) planRecovery() Action {
	bases, next := s.recoveryBases()
	if next != nil {
		return next
	}
	found, next := s.diagnose(bases...)
	if next != nil {
		return next
	}
	plan := RecoveryPlan{
		unreadable: found.unreadable(),
		journal:    s.Journal,
		noAPI:      s.apiAway(),
		bases:      map[string]Version{},
	}
	if found.stored != nil {
		plan.Stored = found.stored.Findings
	}
	for i, c := range s.Copies {
		lacks := found.plans[bases[i].Hash]
		plan.bases[c.ID] = bases[i]
		if refusal := s.refuseLoss(found, bases[i], lacks); refusal != nil {
			return refusal
		}
		extended, err := recovery.Extend(bases[i].File, lacks.Additions)
		if err != nil {
			return refuse(BadRequest, err)
		}
		for _, addition := range lacks.Additions {
			if slices.Contains(plan.Additions, addition) {
				continue
			}
			if plan.Additions = append(plan.Additions, addition); addition.Writes {
				plan.Advice = append(plan.Advice, problem.Sayf("%s also writes %s, as it does on the API servers now",
					addition.Key.Name, addition.Resource))
			}
		}
		if extended.Hash() != c.Hash {
			change := Change{Edit: Edit{Kind: AddReadKeys}, From: c.Version, To: VersionOf(extended), Copy: c.ID}
			plan.Changes = append(plan.Changes, change)
		}
		if c.Hash == "" {
			plan.Advice = append(
				plan.Advice,
				problem.Sayf("%s does not exist. It is written anew, with %s as its write key",
					c.ID, extended.Layout.Writer()),
			)
		}
		if s.goal.HasEtcd {
			examined, next := s.examine("", extended)
			if next != nil {
				return next
			}
			plan.Shadowed = slices.Compact(append(plan.Shadowed, paths(examined.With(decrypt.Shadowed))...))
		}
	}
	return s.planLoading(plan, found)
}

func paths(findings []decrypt.Finding) (all []string) {
	for _, f := range findings {
		all = append(all, f.Paths...)
	}
	return all
}

// recoveryBases has the version to start from for each copy. One that is missing gets another copy's, or else the
// newest config that has a key which opens something stored, without the keys that open nothing.
func (s situation) recoveryBases() (bases []Version, next Action) {
	var base Version
	if existing := filter(s.Copies, func(c Copy) bool { return c.Hash != "" }); existing != nil {
		base = existing[0].Version
	} else if base, next = s.rebuildConfig(); next != nil {
		return nil, next
	}
	for _, c := range s.Copies {
		if c.Hash == "" {
			c.Version = base
		}
		bases = append(bases, c.Version)
	}
	return bases, nil
}

func (s situation) rebuildConfig() (Version, Action) {
	missing := problem.Failf("%s does not exist", s.Copies[0].ID).
		Hintf("if the config is lost, restart no API server, and put another node's copy in its place")
	if loaded := s.configOfTheServers(); loaded != nil {
		return loaded[0], nil
	}
	if !s.goal.HasEtcd && len(s.goal.Snapshots) == 0 {
		return Version{}, refuse(BadRequest, missing.
			Hintf("or have it written anew from the keys that open the stored objects: pass --etcd-snapshot, or %s",
				passEtcd))
	}
	found, next := s.diagnose(s.Copies[0].Version)
	if next != nil {
		return Version{}, next
	}
	opening := found.stored.With(decrypt.Found)
	// The key copy is the config as it was in use, while a backup may be from before the last edit.
	keyCopies := filter(s.OtherSources, func(source backups.Source) bool { return source.Forgeable })
	for _, source := range slices.Concat(keyCopies, s.sources()) {
		if source.Config == nil {
			continue
		}
		proven, err := source.Config.Only(func(m config.Material) bool {
			return slices.ContainsFunc(opening, func(f decrypt.Finding) bool { return f.Opener.Material == m })
		})
		if err == nil {
			return VersionOf(proven), nil
		}
	}
	return Version{}, s.keyNotFound(found,
		s.Copies[0].ID+" does not exist, and no config that was found opens the stored objects")
}

// planLoading settles whether the servers have to load the config, and refuses now a restart that could not be made.
func (s situation) planLoading(plan RecoveryPlan, found diagnosis) Action {
	// A rotation reads no backups. It would send the user back here for a server that only they identify.
	asRotation := s
	asRotation.Backups, asRotation.OtherSources = nil, nil
	for i, server := range s.Servers.Servers {
		failing := func(r recovery.Reading) bool { return r.Server == server.Name && r.Unreadable != nil }
		behind := s.standing.Verdicts[i].State == Differs && s.apiAway() == nil
		if behind && (!asRotation.isKnown(server) || slices.ContainsFunc(found.readings, failing)) {
			plan.Load = true
		}
		if behind && server.Unconfigured() {
			plan.Load, plan.Advice = true, append(plan.Advice, s.flagAdvice(server))
		}
	}
	if plan.Changes != nil {
		if err := s.ownerObjection(); err != nil {
			return refuse(BadRequest, err)
		}
		plan.Warnings, plan.Load = s.ownerWarnings(), s.apiAway() == nil || s.Traits.CanReload && found.believed
		if s.Traits.CanReload && !plan.Load {
			plan.Advice = append(plan.Advice, problem.Sayf("The reload command is not run: "+
				"without the API or etcd, nothing shows that a restart would lose no key"))
		}
	}
	if found.stored != nil && s.isAnotherClusters(*found.stored) {
		plan.Warnings = append(plan.Warnings, problem.Sayf("the snapshot is of the cluster %s, "+
			"but the kubeconfig leads to the cluster %s", found.stored.ClusterUID, s.ClusterUID))
	}
	if plan.onlyGuesses() && plan.unreadable != nil {
		proof := "With --etcd-endpoints, each is proven first"
		if s.goal.HasEtcd {
			proof = "They cannot be proven first, since " + s.whyNotBelieved(*found.stored)
		}
		plan.Advice = append(plan.Advice, problem.Sayf("The API does not say what is missing, so these are tried, "+
			"and taken back if none helps. %s", proof))
	}
	if cached := found.lastPlaintext(); cached != nil && plan.Load && !found.believed {
		if !all(s.Servers.Reached(), reloadsByItself) {
			return s.cacheAtRisk(cached, "; nothing was changed")
		}
		plan.Advice = append(
			plan.Advice,
			problem.Sayf("DO NOT RESTART API server %s, whose cache may have the last readable "+
				"copy of the %s. It loads a changed file by itself, "+
				"so no reload command is run", cached[0].Server, cached[0].Resource),
		)
	}
	if !plan.Acts() {
		return s.concludeRecovery(found)
	}
	return Approve{Recovery: &plan}
}

func reloadsByItself(server apiservers.Server) bool { return server.AutomaticReload }

func (s situation) made(kind EditKind, copyID string) bool {
	return slices.ContainsFunc(s.Run.Edits, func(c Change) bool { return c.Edit.Kind == kind && c.Copy == copyID })
}

// TookBack reports whether the run has undone its guesses.
func (r ThisRun) TookBack() bool {
	return slices.ContainsFunc(r.Edits, func(c Change) bool { return c.Edit.Kind == TakeBack })
}

// putKeysBack makes the plan's edits or, once the first has been taken back, undoes them all.
func (s situation) putKeysBack(plan RecoveryPlan) Action {
	for _, change := range plan.Changes {
		switch {
		case !s.made(AddReadKeys, change.Copy):
			permit, next := s.permit(request{acts: writing, change: &change, to: change.To})
			return cmp.Or[Action](next, Write{Change: change, Journal: s.journalFor(change), Permit: permit})
		case s.Run.TookBack() && !s.made(TakeBack, change.Copy):
			return s.takeBack(plan, change)
		}
	}
	return nil
}

// takeBack undoes guesses that opened nothing.
func (s situation) takeBack(plan RecoveryPlan, made Change) Action {
	now := s.Copies[slices.IndexFunc(s.Copies, made.IsFor)]
	change := Change{Edit: Edit{Kind: TakeBack}, From: now.Version, To: plan.bases[made.Copy], Copy: made.Copy}
	journal := s.journalFor(change)
	journal.Phases, journal.Stage, journal.Command = plan.journal.Phases, plan.journal.Stage, plan.journal.Command
	permit, next := s.permit(request{acts: writing, change: &change, to: change.To})
	return cmp.Or[Action](next, Write{Change: change, Journal: journal, Permit: permit})
}

// unshadow is the one write to etcd. No API server can read such an object, so none can rewrite it.
func (s situation) unshadow(plan RecoveryPlan) Action {
	if len(plan.Shadowed) == 0 || s.Run.Unshadows >= maxUnshadows {
		return nil
	}
	for _, v := range s.versions() {
		examined, next := s.examine("", v.File)
		if shadowed := examined.With(decrypt.Shadowed); len(shadowed) > 0 {
			next = Unshadow{Config: v.File, Objects: shadowed}
		}
		if next != nil {
			return next
		}
	}
	return nil
}

// loadRecovered returns nil once every server that answers has the config. One that was down is not waited for.
func (s situation) loadRecovered(plan RecoveryPlan) Action {
	target, lagging := s.nextToReload()
	back := len(s.Servers.Reached()) >= len(s.Run.FirstServers.Reached())
	switch {
	case !plan.Load, s.Run.TookBack() && !s.Traits.CanReload:
		return nil
	case lagging && s.apiAway() != nil:
		return s.reload(target)
	case s.apiAway() != nil, back && !s.standing.someDiffers() && s.Run.Reload == nil && !lagging:
		return nil
	case s.Run.Reload == nil && back && s.takesRestart():
		var next Action
		if lagging {
			next = s.reload(target)
		} else {
			_, next = s.permit(request{acts: restarting, to: s.at.Version})
		}
		// A server that may not be restarted can still load the file by itself.
		_, refused := next.(Refuse)
		if refused && !s.standing.someDiffers() {
			return nil
		}
		if next != nil && (!refused || !all(s.Servers.Reached(), reloadsByItself) || s.timedOut()) {
			return next
		}
	}
	if !s.goal.Wait {
		return refuse(ServersLag, problem.Refusef("the API servers were not waited for, so nothing was read back").
			Hintf("once they have loaded the config, run this again"))
	}
	return s.wait("the API servers to load the config")
}

// checkNothingLacks returns nil if the version has every key that a stored object needs, or that a server uses.
func (s situation) checkNothingLacks(v Version) Action {
	found, next := s.diagnose(v)
	if next != nil {
		return next
	}
	lacks := found.plans[v.Hash]
	shown := filter(lacks.Additions, func(a recovery.Addition) bool { return a.Proof != recovery.Untried })
	if shown == nil {
		return nil
	}
	return refuse(
		Unsteady,
		problem.Refusef("no API server was restarted, since %s now need %s too", shown[0].Resource, shown[0].Key).
			Hintf("run the same command again"),
	)
}

// noCacheIsTheLastCopy: no server has objects in its cache that it cannot read from etcd, unless etcd has shown
// that the config opens them. A rotation stops at any object that cannot be read.
func (s situation) noCacheIsTheLastCopy() (string, Action) {
	if s.goal.Command != Recover {
		return "", nil
	}
	found, next := s.diagnose(s.request.to)
	if cached := found.lastPlaintext(); next == nil && cached != nil &&
		(!found.believed || found.stored.Count(closed...) > 0) {
		return "", s.cacheAtRisk(cached, "")
	}
	return "", next
}
