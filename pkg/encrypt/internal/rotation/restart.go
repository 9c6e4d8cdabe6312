package rotation

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// The conditions for restarting a server, or for advising it. A reload command may restart any server,
// so they are about all of them.

// takesRestart reports whether loading an edit means restarting a server, by us or by the user.
func (s situation) takesRestart() bool {
	return s.Traits.CanReload || s.Traits.Supervised ||
		slices.ContainsFunc(s.Servers.Reached(), func(server apiservers.Server) bool { return !server.AutomaticReload })
}

// mayAdviseRestart goes by the facts at hand, and asks for no more.
func (s situation) mayAdviseRestart() bool {
	if !s.ours() && s.goal.Command != Recover {
		return false
	}
	_, next := s.permit(request{acts: restarting, to: s.at.Version})
	return next == nil
}

func (s situation) restartAdvice(server apiservers.Server) problem.Advice {
	if !s.Traits.SharedCopy && len(s.Copies) < len(s.Servers.Servers) {
		return problem.Sayf("API server %s does not reload by itself: see that its own file is the same as %s, "+
			"and only then restart it.", server.Name, s.Copies[0].ID)
	}
	return problem.Sayf("API server %s does not reload by itself: restart it now, or use --reload-command.",
		server.Name)
}

// serversHoldNothingUnknown: a server that runs a config which we cannot identify holds a key that no one else has,
// unless etcd shows that nothing stored needs it.
func (s situation) serversHoldNothingUnknown() (string, Action) {
	if others := s.anotherClustersCopies(); others != nil {
		return "", refuse(BadRequest, problem.Refusef("%s is read by an API server of another cluster", others[0].ID).
			Hintf("%s", checkSameCluster))
	}
	unknown := filter(s.Servers.Reached(), func(server apiservers.Server) bool { return !s.isKnown(server) })
	// A rotation has seen every server agree. A recovery knows nothing of one that does not answer.
	silent := s.goal.Command == Recover && (s.apiAway() != nil || !s.Servers.Complete())
	if unknown == nil && !silent {
		return "", nil
	}
	if s.goal.HasEtcd && s.request.to.File != nil {
		if opens, next := s.etcdShowsThatAllOpens(unknown); opens || next != nil {
			return "", next
		}
	}
	if unknown == nil {
		return "", refuse(
			ServersLag,
			problem.Refusef("no API server was restarted, since not all of them could be asked").
				Hintf("one that still runs may have the last copy of a key: start only those that are stopped").
				Hintf("to see that a restart loses nothing, %s", passEtcd),
		)
	}
	server := unknown[0]
	refusal := problem.Refusef("API server %s may hold a key that no file has: %s", server.Name, s.whyUnknown(server)).
		Hintf("do not restart it until you know that its file has every key that it uses")
	cause := ForeignConfig
	if server.Hash == "" && s.usedButLacking(server) == nil {
		cause, refusal = Unproven, refusal.Hintf("%s", giveOwnCopy)
	}
	if s.goal.Command == Recover {
		refusal = refusal.Hintf("to check the config against the stored objects, %s", passEtcd)
	} else {
		refusal = refusal.Then("to check the config, and to put back what it lacks", Recover.run())
	}
	return "", refuse(cause, refusal)
}

const (
	passEtcd    = "pass --etcd-endpoints and its credentials"
	giveOwnCopy = "give every server's own file with --encryption-config; " +
		"pass --assume-loaded only if you handed this very file to each server yourself, and it loaded it"
)

func (s situation) whyUnknown(server apiservers.Server) string {
	unread := filter(s.Copies, func(c Copy) bool { return c.Readers == nil && !c.Vault })
	switch _, shown := s.copyReadBy(server); {
	case server.Hash != "":
		return s.hashDifference(server)
	case shown:
		return "its file was changed after it loaded it"
	case len(s.Copies) < len(s.Servers.Servers):
		return fmt.Sprintf("before 1.34 each server's own copy must be seen, and there are %d copies for %d servers",
			len(s.Copies), len(s.Servers.Servers))
	case unread != nil && len(unread) < len(s.Copies):
		return "it was not seen to be started with any of these copies, " +
			"and no API server was seen to read " + unread[0].ID
	}
	return "before 1.34 a server does not say what it loaded, " +
		"and it was not seen to be started with any of these copies"
}

// etcdShowsThatAllOpens also demands that the servers have written nothing since, which could be under their own keys.
func (s situation) etcdShowsThatAllOpens(servers []apiservers.Server) (bool, Action) {
	file := s.request.to.File
	if s.goal.Rotates() && s.Run.ReadBack == nil && !s.CannotGet {
		return false, s.readBackFor(file.Layout)
	}
	examined, next := s.examine("", file)
	if next != nil {
		return false, next
	}
	for _, server := range servers {
		earlier, same := examined.Servers.Earlier(server)
		if _, stray := strayWriter(everyKeyWrites(file.Layout), server.WritersSince(apiservers.Facts{}, "")); stray {
			return false, nil
		}
		if !same || !earlier.Reloaded.Equal(server.Reloaded) || server.WritersSince(earlier, "") != nil {
			again := Examine{Config: file, Candidates: s.candidates()}
			if len(s.Run.Examinations) > maxReadings+2*len(s.Copies) {
				return false, nil
			}
			return false, again
		}
	}
	return examined.Count(closed...) == 0 && s.whyNotBelieved(examined) == "", nil
}

func everyKeyWrites(layout config.Layout) (writers config.Layout) {
	for _, key := range layout.Keys() {
		writers = append(writers, config.Entry{Keys: []config.Key{key}})
	}
	return writers
}

// configOpensEverything: a server that starts with the config can read every object. One that cannot never
// becomes ready.
func (s situation) configOpensEverything() (string, Action) {
	if s.goal.Command == Recover {
		return "", s.checkNothingLacks(s.request.to)
	}
	if s.allLostTheirFlags() {
		return "", nil
	}
	// After a retirement a restart takes keys away from the server, so an older reading will not do.
	takesKeys := s.Journal.Stage == config.StageFinished && s.request.change == nil
	if next := s.checkAllReadable(s.request.to, takesKeys); next != nil || !takesKeys || !s.standing.someDiffers() {
		return "", next
	}
	if !s.cachesMayHide() || s.goal.AllowUnserved || s.goal.HasEtcd {
		return "", nil
	}
	return "", refuse(Unproven, problem.Refusef("no API server was restarted without the retired keys: "+
		"if etcd was restored, the servers' caches hide objects that may need them").
		Hintf("if it was not, run the same command again in five minutes; or to read etcd itself, %s", passEtcd))
}

// checkAllReadable returns nil if the version has a key for everything that the servers read.
func (s situation) checkAllReadable(v Version, fresh bool) Action {
	r := s.Run.ReadBack
	switch {
	case r == nil && (s.CannotGet || s.request.acts&retiring != 0):
		// A retirement without a read-back has its count in etcd.
		return nil
	case r == nil, r.Restores != s.Restores, fresh && s.changeDuring(*r) != "":
		return s.readAgain(s.readBackFor(v.Layout), "the API servers keep changing")
	case r.unreadable() > 0:
		return refuse(Unreadable, problem.Refusef("at least %d of the stored objects cannot be read, "+
			"and an API server that is restarted now would never become ready", r.unreadable()).
			Then("do not restart any API server; to put the key back", Recover.run()))
	}
	if len(r.Failures) > 0 && !s.goal.AllowUnserved {
		return refuse(
			Unreadable,
			problem.Refusef("%s, and a restart could take its last readable copy", offTheList(r.Failures[0])).
				Then("do not restart any API server; if it was taken off the config's list, "+
					"put its key back", Recover.run()).
				Hintf(acceptLoss),
		)
	}
	lacking := r.Lacking(v.Layout)
	switch {
	case lacking == nil:
		return s.checkEtcdAgrees(v)
	case s.goal.rewrites() && s.Run.Proof != nil && s.Run.Rewrites < maxRewrites && !s.goal.DryRun:
		return Rewrite{Layout: EverythingNamed(v.Layout), Again: describe(lacking)}
	}
	refusal := problem.Refusef("the config cannot open %s; only the running API servers still have that key",
		describe(lacking))
	if s.ours() && s.Journal.Stage == config.StageFinished && v.Layout.Covers(lacking[0].Resource) {
		return refuse(Unreadable,
			refusal.Then("do not restart any API server; move these objects to the write key", Reencrypt.run()))
	}
	return refuse(Unreadable, refusal.Then("do not restart any API server; to put the key back", Recover.run()))
}

// checkEtcdAgrees holds the config against the stored bytes, where they are at hand. Without a server's hash,
// only a file's time or the user's word says that its keys are more than namesakes.
func (s situation) checkEtcdAgrees(v Version) Action {
	if !s.goal.HasEtcd || s.allReportHashes() && !s.cachesMayHide() || v.File == nil {
		return nil
	}
	examined, next := s.examine("", v.File)
	if count := examined.Count(closed...); next == nil && count > 0 {
		return refuse(Unreadable, problem.Refusef("the config does not open %d of the objects in etcd", count).
			Then("do not restart any API server; to put the key back", Recover.run()))
	}
	return next
}

// readBackFor goes through the servers that have the config already, which show best what it can read.
func (s situation) readBackFor(layout config.Layout) Action {
	through := apiservers.Survey{}
	for i, verdict := range s.standing.Verdicts {
		if verdict.State == Current {
			through.Servers = append(through.Servers, s.Servers.Servers[i])
		}
	}
	if through.Servers == nil {
		through = s.Servers
	}
	return ReadBack{Layout: EverythingNamed(layout), Through: through}
}

// EverythingNamed covers the resources of a config that has lost its last key, since objects may still be
// under it. Without a config it covers Secrets.
func EverythingNamed(layout config.Layout) config.Layout {
	if layout.Patterns() != nil {
		return layout
	}
	if layout == nil {
		return layoutFor([]schema.GroupResource{config.Secrets}, unknownKey)
	}
	var named config.Layout
	for _, entry := range layout {
		named = append(named,
			config.Entry{Resources: entry.Resources, Keys: append(slices.Clip(entry.Keys), unknownKey)})
	}
	return named
}
