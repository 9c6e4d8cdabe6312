package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// The conditions for retiring a key, and for calling a rewrite verified.

const maxRewrites, maxReadings = 3, 6

// serversWriteWithKey: every server is accounted for, and writes with the key that stays.
func (s situation) serversWriteWithKey() (string, Action) {
	if s.step.retiring() && s.goal.SkipReadBack && !s.goal.HasEtcd {
		return "", refuse(
			BadRequest,
			problem.Refusef("a key is retired only after the objects were read back, or counted in etcd").
				Hintf("leave out --read-back=false, or add --etcd-endpoints or --keep-old-keys"),
		)
	}
	if !s.readsBack() && slices.ContainsFunc(s.toGo(), isTwin) {
		return "", refuse(BadRequest, problem.Refusef("two keys share a name, "+
			"so only reading the objects back shows which of them they need").Hintf("leave out --read-back=false"))
	}
	agree := s.getServersToAgree
	if !s.hasConfig() {
		agree = s.checkServersAlike
	}
	if next := agree(); next != nil {
		return "", next
	}
	if next := s.getKMSKeysToAgree(); next != nil {
		return "", next
	}
	var known []string
	for _, v := range s.standing.Verdicts {
		known = append(known, fmt.Sprintf("%s (by %s)", v.Name, cmp.Or(v.Evidence, ByCounters)))
	}
	return fmt.Sprintf("every API server writes with %s: %s", List(s.layout().Writers()),
		strings.Join(known, ", ")), nil
}

func (s situation) readsBack() bool { return !s.goal.SkipReadBack && !s.CannotGet }

func (s situation) readBack() Action {
	return ReadBack{Layout: s.Run.Rewrite.Layout, Through: s.Servers}
}

// everythingRewritten: every listed object was patched, or shown to be gone.
func (s situation) everythingRewritten() (string, Action) {
	r := s.Run.Rewrite
	switch {
	case s.takesCensus():
		return "", ReadBack{Through: s.Servers}
	case r == nil, s.hasConfig() && !slices.Equal(r.Layout.Writers(), s.at.Layout.Writers()):
		return "", s.rewriteAgain("")
	case len(r.Failures) > 0:
		return "", refuse(
			Unreadable,
			problem.Refusef("%d failed, so the old keys are still needed; none was retired", len(r.Failures)).
				Hintf("mend the causes listed, then run the same command again"),
		)
	case s.goal.Narrowed:
		return "", s.unproven(
			"the rewrite was narrowed, so it shows nothing about the other objects and retires no key")
	case !s.hasConfig():
		if doubt := s.doubtWithoutConfig(); doubt != "" {
			return "", s.unproven(doubt)
		}
	}
	return "", nil
}

// noOldKeyNeeded: after the last rewrite, every object was read from storage and took only the write key.
func (s situation) noOldKeyNeeded() (string, Action) {
	var hows []string
	if s.readsBack() {
		if s.Run.ReadBack == nil {
			return "", s.readBack()
		}
		if next := s.judgeReadBack(*s.Run.ReadBack); next != nil {
			return "", next
		}
		hows = append(hows, fmt.Sprintf("all %d objects were read back from storage, "+
			"and the servers' counters show that none needed an old key", s.Run.ReadBack.total()))
	}
	if s.goal.HasEtcd {
		if s.Run.EtcdCount == nil {
			return "", CountInEtcd{Layout: s.layout()}
		}
		if next := cmp.Or(s.judgeEtcdCount(*s.Run.EtcdCount), s.checkTwinsInEtcd()); next != nil {
			return "", next
		}
		hows = append(hows, fmt.Sprintf("etcd holds %d of these objects under the write key, "+
			"and nothing under an old one", s.Run.EtcdCount.total()))
	}
	switch {
	case hows != nil:
		return strings.Join(hows, "; "), nil
	case s.CannotGet:
		return "", s.unproven("the objects could not be read back, which takes permission to get them")
	}
	return "", s.unproven("the objects were not read back")
}

func isTwin(key config.Key) bool { return key.Twin > 0 }

// checkTwinsInEtcd decrypts what a count, which goes by names, cannot tell apart.
func (s situation) checkTwinsInEtcd() Action {
	if !slices.ContainsFunc(s.at.Layout.Keys(), isTwin) {
		return nil
	}
	examined, next := s.examine("", s.at.File)
	for _, f := range examined.Findings {
		if f.Key.Provider.IsLocal() && f.Opener.Material != s.at.File.MaterialsOf(f.Resource)[0] {
			return s.unproven(
				fmt.Sprintf("%s in etcd need another key named %s than the write key", f.Resource, f.Key.Name))
		}
	}
	return next
}

// noOtherResourceNeedsAKey: nothing is encrypted that was not rewritten, such as a resource that was taken off the
// config's list, or one that only the servers' own config names.
func (s situation) noOtherResourceNeedsAKey() (string, Action) {
	r, layout := s.Run.ReadBack, s.layout()
	if r == nil {
		return "", nil
	}
	if failed := filter(r.Failures, func(f Failure) bool { return f.Sampled }); failed != nil && !s.goal.AllowUnserved {
		cause := offTheList(failed[0])
		if !s.step.retiring() {
			return "", s.unproven(cause)
		}
		return "", refuse(Unreadable, problem.Refusef("the old keys were kept: %s", cause).
			Then("if it was taken off the config's list, put its key back", Recover.run()).
			Hintf(acceptLoss))
	}
	others := r.where(func(g Group) bool {
		return g.Sampled && isKey(g.Key) && (!g.Shared || !apiservers.Includes(layout.Writers(), g.Key))
	})
	switch {
	case others != nil && s.hasConfig():
		return "", refuse(ForeignConfig, problem.Refusef("the API servers read %s, which this config does not cover; "+
			"no key was retired", describe(others)).Then("do not restart them; "+
			"to give the config their keys", Recover.run()))
	case others != nil:
		return "", s.unproven(
			"the API servers also store " + describe(others) + "; name every encrypted resource with --resources")
	case r.Unchecked == nil || s.goal.HasEtcd:
		return "", nil
	case !s.hasConfig() && !s.goal.ResourcesGiven:
		return "", s.unproven("other resources may be encrypted too, and were not checked: " + r.Unchecked[0] +
			". If you know which are, name them with --resources")
	}
	return "other resources were not checked: " + r.Unchecked[0], nil
}

const acceptLoss = "to accept losing such objects, pass --allow-unserved-resources"

func offTheList(f Failure) string {
	return f.Path() + " is stored encrypted, but the API servers have no key for that resource"
}

// nothingChanged: since the reading began, no server started, reloaded, joined or left, and etcd did not go back.
func (s situation) nothingChanged() (string, Action) {
	if r := s.Run.ReadBack; r != nil && s.changeDuring(*r) != "" {
		return "", s.readAgain(s.readBack(), s.changeDuring(*r))
	}
	if r := s.Run.EtcdCount; r != nil && s.changeDuring(*r) != "" {
		return "", s.readAgain(CountInEtcd{Layout: s.layout()}, s.changeDuring(*r))
	}
	if r := cmp.Or(s.Run.ReadBack, s.Run.EtcdCount); r != nil {
		for _, server := range s.Servers.Reached() {
			earlier, _ := r.Servers.Earlier(server)
			if key, found := strayWriter(s.layout(), server.WritersSince(earlier, "")); found && s.hasConfig() {
				return "", s.rewriteAgain(fmt.Sprintf("API server %s wrote with %s", server.Name, key))
			}
		}
	}
	return "no API server started, reloaded, joined or left in the meantime", nil
}

// nothingUnlisted: etcd holds nothing that no list shows, or it was counted, or the user waived it.
func (s situation) nothingUnlisted() (string, Action) {
	unlisted := strings.Join(s.Run.Rewrite.Unlisted, "; ")
	switch {
	case unlisted == "", s.goal.HasEtcd:
		return "", nil
	case s.goal.AllowUnserved:
		return "objects that no list shows were waived by --allow-unserved-resources", nil
	case s.step.retiring():
		return "", refuse(
			Unproven,
			problem.Refusef("etcd may hold objects that no list shows, so the old keys were kept: %s", unlisted).
				Hintf("pass --etcd-endpoints to count what is stored, "+
					"or --allow-unserved-resources to accept losing such objects"),
		)
	}
	return "", s.unproven("etcd may hold objects that no list shows: " + unlisted)
}

const (
	noSignOfThisFile = "the old keys were kept, since nothing shows that these API servers read this file"
	checkSameCluster = "check that the kubeconfig (or --context) and --encryption-config are for the same cluster: " +
		"a clone has the same key names"
)

// serversReadThisFile: the proof is about the cluster that uses this file, and not about a clone of it. The servers
// must have told us where their file is, or have been seen to load an edit that was made for them.
func (s situation) serversReadThisFile() (string, Action) {
	if !s.step.retiring() {
		// The counters show a key's name, which another file may give to other bytes.
		for _, server := range s.Servers.Reached() {
			if s.hasConfig() && !s.isKnown(server) && !s.loadedOurEdit() {
				return "", s.unproven(
					fmt.Sprintf("API server %s may have other keys of these names: %s", server.Name,
						s.whyUnknown(server)),
				)
			}
		}
		return "", nil
	}
	others := s.anotherClustersCopies()
	writer := localWriter(s.at.Layout)
	_, generated := writer.Created()
	canMark := s.at.Unfinished == nil && s.allReportHashes() && (s.goal.Wait || s.Traits.CanReload)
	var doubt string
	switch {
	case s.Traits.Supervised, s.Traits.FoundThroughServers:
		return "the file was found through the servers themselves", nil
	case others != nil:
		doubt = fmt.Sprintf("%s is read by an API server of another cluster", others[0].ID)
	case all(s.Servers.Reached(), s.wasStartedWithACopy):
		return "every API server was started with one of these files", nil
	case s.loadedOurEdit():
		return "the servers were seen to load our edit of this file", nil
	case generated && (s.Journal.Added.Name != writer.Name || !s.journalIsOurs()):
		// A mark would prove nothing: a vault hands it to a clone as well.
		doubt = fmt.Sprintf("the key %s was not added for the cluster at this address, or not through these copies",
			writer.Name)
	case canMark && !s.goal.AssumeLoaded:
		return "", s.mark()
	case s.allReportHashes():
		doubt = "a clone has the same hash, and with --wait=false they cannot be seen to load an edit"
	default:
		doubt = "before 1.34 they do not say what they loaded, and they were not seen to be started with these copies"
	}
	if s.goal.AssumeLoaded {
		return "that the servers read this file was taken on your word (--assume-loaded)", nil
	}
	return "", refuse(Unproven, problem.Refusef("%s: %s", noSignOfThisFile, doubt).Hintf("%s", checkSameCluster).
		Hintf("if they are, and no other cluster gets this file, pass --assume-loaded"))
}

// journalIsOurs is false of a journal that a clone has from the other cluster's snapshot. Formats 1 and 2 do not say.
func (s situation) journalIsOurs() bool {
	return s.Journal.Address == "" ||
		s.Journal.Address == s.Traits.Address && slices.Equal(s.Journal.Places, places(s.Copies))
}

// loadedOurEdit is asked of servers that agree with the config. Before 1.34, only a new write key shows.
func (s situation) loadedOurEdit() bool {
	if unfinished := s.at.Unfinished; unfinished != nil {
		// The interrupted run had this permit.
		return s.Journal.To == unfinished.To.Hash && s.journalIsOurs()
	}
	promoted := s.Journal.Stage == config.StageRotate && !s.Journal.Marked && Command(s.Journal.Command) != Recover
	return s.ours() && s.journalIsOurs() && (s.allReportHashes() || promoted)
}

func (s situation) mark() Action {
	to, err := s.goal.Editor(s.at.Version, Edit{Kind: Mark})
	if err != nil {
		return refuse(BadRequest, err)
	}
	return s.write(Change{Edit: Edit{Kind: Mark}, From: s.at.Version, To: to}, 0)
}

// unproven keeps the old keys. A run that had none to retire ends, and says that it is not verified.
func (s situation) unproven(doubt string) Action {
	if s.step.retiring() {
		return refuse(Unproven, problem.Refusef("the old keys were kept: %s", doubt))
	}
	return s.conclude(Proof{Doubt: doubt})
}

func (s situation) rewriteAgain(why string) Action {
	inVain := why != "" && s.Run.Rewrites > 1 && s.Run.Rewrite.Changed == 0 && s.changeSince(s.Run.Rewrite.Moment) == ""
	switch {
	case inVain && !s.hasConfig():
		return s.unproven(why + ", and a second rewrite changed nothing. " +
			"The counter also rises for other encrypted resources: name them all with --resources")
	case inVain:
		refusal := problem.Refusef("%s, and a second rewrite changed nothing; no key was retired", why)
		// Other clients' reads raise the counters, but put nothing into etcd.
		if s.Run.EtcdCount == nil {
			refusal = refusal.Hintf(
				"another client, such as a backup tool, may still be paging through a list from before " +
					"the rewrite: run the same command again once it has finished, or in ten minutes",
			)
		}
		return refuse(Unsteady, refusal.
			Hintf(
				"if etcd was restored under running API servers, their caches hide objects: restart them one at a time",
			).
			Hintf("or an API server does not write as this config says: check that this is their file"))
	case s.Run.Rewrites >= maxRewrites:
		why = cmp.Or(why, "the write key keeps changing")
		return refuse(Unsteady, problem.Refusef("after %d rewrites, %s; no key was retired", s.Run.Rewrites, why).
			Hintf("another client may be paging through a list from before the rewrite: "+
				"run the same command again in ten minutes").
			Hintf("or something keeps putting data under an old key into etcd, "+
				"such as a server with an old file or a restore"),
		)
	case !s.hasConfig():
		return Rewrite{Layout: layoutFor(s.resources(), unknownKey), Again: why}
	}
	return Rewrite{Layout: EverythingNamed(s.at.Layout), Again: why}
}

func (s situation) readAgain(read Action, why string) Action {
	if s.Run.Readings >= maxReadings*max(1, len(s.Servers.Servers)) {
		return refuse(
			Unsteady,
			problem.Refusef("the objects were read %d times, and each time something changed: %s", s.Run.Readings, why).
				Hintf("run the same command again when the API servers are steady"),
		)
	}
	return read
}
