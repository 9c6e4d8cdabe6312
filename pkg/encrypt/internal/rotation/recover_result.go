package rotation

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/recovery"
)

// Recovered is what a recovery has shown, and what comes next.
type Recovered struct {
	// Verified means that every object was read back through every API server.
	Verified                 bool
	Verification, NotChecked []string
	// First is what to do by hand before Next.
	First []problem.Advice
	Next  Command
}

// refuseLoss stops a recovery that cannot open everything, before anything is changed.
func (s situation) refuseLoss(found diagnosis, v Version, lacks recovery.Plan) Action {
	var lost []string
	for _, f := range lacks.Lost {
		lost = append(lost, fmt.Sprintf("%d %s under %s", f.Count, f.Resource, f.Key))
	}
	// A key of the right generated name is worth adding, although it does not allow a restart.
	likely := lacks.Additions != nil && all(lacks.Held, func(h recovery.Held) bool { return h.Named })
	hopeless := func(r recovery.Reading) bool {
		i := slices.IndexFunc(s.standing.Verdicts, func(v Verdict) bool { return v.Name == r.Server })
		return s.standing.Verdicts[i].State == Current && !recovery.IsReadable(r.Resource, found.readings)
	}
	switch addition, breaks := lacks.BreaksReading(v.File, found.readings); {
	case len(lacks.Held) > 0 && !likely:
		return s.onlyOnAServer(found, lacks)
	case lost != nil:
		return s.keyNotFound(found, "no key that was found opens "+strings.Join(lost, " and ")+"; nothing was changed")
	case breaks && !found.believed:
		return refuse(
			Unproven,
			problem.Refusef("the API servers read %s with a key named %s, and the config has another key "+
				"of that name; nothing was changed", addition.Resource, addition.Key.Name).
				Hintf("DO NOT RESTART them: with this config they would read nothing, "+
					"and with both keys they would fail on about one object in 256").
				Hintf("to add the key safely, %s", passEtcd).
				Hintf("or put back the file that they run, which is %s", addition.Source),
		)
	case !found.believed && lacks.Additions == nil && slices.ContainsFunc(found.readings, hopeless):
		return s.keyNotFound(found,
			"objects cannot be read, and no backup has a key that the config lacks; nothing was changed")
	}
	return nil
}

func (s situation) onlyOnAServer(found diagnosis, lacks recovery.Plan) Action {
	// A key whose generated name some file has is the least likely to be the one that is missing.
	held := lacks.Held[max(0, slices.IndexFunc(lacks.Held, func(h recovery.Held) bool { return !h.Named }))]
	cause := "API server %s uses a key named %s, and no file that was searched is known to have that very key"
	if len(lacks.Lost) > 0 {
		cause = "API server %s uses the key %s, which no file that was searched has"
	}
	refusal := problem.Refusef(cause+"; nothing was changed", held.Server, held.Key.Name).
		Hintf("DO NOT RESTART that server: the only copy of the key may be in its memory")
	// Its whole config is unknown, so everything that it decrypts is at risk.
	for _, r := range found.readings {
		holds := slices.ContainsFunc(lacks.Held, func(h recovery.Held) bool { return h.Server == r.Server })
		if holds && slices.ContainsFunc(r.Used, isKey) {
			refusal = refusal.With(saveAll(r))
		}
	}
	// etcd names the resources that a server's counters do not.
	for _, f := range lacks.Lost {
		if !slices.ContainsFunc(found.readings, func(r recovery.Reading) bool { return r.Resource == f.Resource }) {
			refusal = refusal.With(saveAll(recovery.Reading{Server: held.Server, Resource: f.Resource}))
		}
	}
	unnamed := func(server apiservers.Server) bool { return !server.LabelsResources() }
	_, unchecked := found.blindSpots()
	if unchecked != nil || !found.believed && slices.ContainsFunc(s.Servers.Reached(), unnamed) {
		refusal = refusal.Hintf("it may encrypt more resources than could be seen: " +
			"save each that its config listed in the same way")
	}
	if !found.believed {
		refusal = refusal.Hintf("check that the kubeconfig is for the cluster that uses this config")
	}
	if !s.allReportHashes() && len(lacks.Lost) == 0 {
		refusal = refusal.Hintf("before 1.34, %s", giveOwnCopy)
	}
	return Refuse{Cause: ForeignConfig, Err: s.withSearchAdvice(refusal, found), Objects: paths(lacks.Lost)}
}

func saveAll(r recovery.Reading) problem.Advice {
	return saveAdvice(r, r.Resource.String(), "--all-namespaces", "-o", "yaml")
}

// saveAdvice will not overwrite a file, which an earlier attempt may have filled.
func saveAdvice(r recovery.Reading, get ...string) problem.Advice {
	save := problem.Kubectl(append([]string{"get"}, get...)...).
		ToNewPrivateFile("saved-" + r.Resource.String() + ".yaml")
	return problem.Advise(
		fmt.Sprintf("save the %s now, through %s itself (behind a load balancer, add --server)", r.Resource, r.Server),
		save)
}

// withCacheAdvice asks for each cache by name, since before 1.34 an ordinary list, or its second page, goes to etcd.
func withCacheAdvice(refusal *problem.Error, cached []recovery.Reading) *problem.Error {
	for _, r := range cached {
		refusal = refusal.Hintf("DO NOT RESTART API server %s: it still has them in its cache", r.Server).
			With(saveAdvice(r, "--raw", r.CachedAt+"?resourceVersion=0"))
	}
	return refusal
}

func (s situation) cacheAtRisk(cached []recovery.Reading, state string) Action {
	refusal := problem.Refusef("API server %s has %s in its cache that it cannot read from etcd, "+
		"and would need a restart to try the config%s", cached[0].Server, cached[0].Resource, state)
	return refuse(Unproven, withCacheAdvice(refusal, cached).Hintf("to prove the keys first, %s", passEtcd))
}

func (s situation) keyNotFound(found diagnosis, cause string) Action {
	cached := filter(found.readings, func(r recovery.Reading) bool { return r.CachedAt != "" })
	refusal := withCacheAdvice(problem.Refusef("%s", cause), cached)
	if s.apiAway() != nil {
		refusal = refusal.Hintf("no API server was asked: if one is still running, " +
			"it may have the key in its memory, so do not restart it")
	}
	objects := found.unreadable()
	if found.stored != nil && found.stored.Count(decrypt.Lost) > 0 {
		objects = paths(found.stored.With(decrypt.Lost))
	}
	return Refuse{Cause: Unreadable, Err: s.withSearchAdvice(refusal, found), Objects: objects}
}

func (s situation) withSearchAdvice(refusal *problem.Error, found diagnosis) error {
	if locked := s.locked(); locked > 0 {
		refusal = refusal.Hintf("%d backups are encrypted with age and were not searched: pass their --identity",
			locked)
	}
	if !s.goal.HasEtcd {
		refusal = refusal.Hintf("to name every object and try every key on it, whatever the key is called, %s",
			passEtcd)
	} else if doubt := s.whyNotBelieved(*found.stored); doubt != "" {
		refusal = refusal.Hintf("%s", doubt)
	}
	if !s.Traits.SharedFolder {
		refusal = refusal.Hintf("if the rotations had a --backup-dir, pass it")
	}
	refusal = refusal.Hintf("pass --from for any other file or folder that may have the key, " +
		"such as a server's own file, or the backups of another copy or of a vault")
	if _, next := s.permit(request{acts: advisingDeletion}); next == nil {
		return refusal.With(GiveUpTheObjects)
	}
	return refusal
}

// GiveUpTheObjects is the one advice that leads to deleting an object.
var GiveUpTheObjects = problem.Advise("if the key is gone for good, the objects have to be deleted and made anew; see",
	seeRecovery)

// noOneHoldsTheKey: every key within reach was tried on the stored bytes, and no running server has the key or
// the objects. Its refusal is never shown, since the advice is only left out.
func (s situation) noOneHoldsTheKey() (string, Action) {
	found, next := s.diagnose(s.versions()...)
	searched := next == nil && found.believed && found.stored.Count(decrypt.Lost) > 0 &&
		s.locked() == 0 && s.UnlistedBackups == nil
	asked := s.apiAway() == nil && s.Servers.Complete() && all(s.Servers.Servers, s.isKnown)
	for _, plan := range found.plans {
		asked = asked && len(plan.Held) == 0 && found.lastPlaintext() == nil
	}
	if !searched || !asked {
		return "", refuse(Unproven, errors.New("the key may still be found"))
	}
	return "", nil
}

// flagAdvice tells how to give the config back to a server that runs without one.
func (s situation) flagAdvice(server apiservers.Server) problem.Advice {
	if s.Traits.FoundThroughServers && s.Distribution.ClusterConfiguration != "" {
		return problem.Advise("API server "+server.Name+" runs without --encryption-provider-config; to give it back",
			Enable.run())
	}
	own, _ := s.copyReadBy(server)
	if own.Host == "" || !path.IsAbs(own.Path) {
		own.Path = "PATH"
	}
	return problem.Sayf("API server %s runs without an encryption config: restart it with %s, "+
		"and with the file's folder mounted if it runs in a Pod", server.Name, shell.Quote("--encryption-provider-config="+own.Path))
}

// stillClosed returns the objects that the config or a server does not open.
func (s situation) stillClosed(found diagnosis) []string {
	if found.stored == nil {
		return found.unreadable()
	}
	return append(paths(found.stored.With(closed...)), found.unreadable()...)
}

// concludeRecovery says what was shown to open and what comes next, and refuses if anything does not open.
func (s situation) concludeRecovery(found diagnosis) Action {
	if found.stored != nil && found.stored.Count(decrypt.Shadowed) > 0 {
		refusal := problem.Refusef(
			"the config has every key, but for %d objects a server would take the wrong one of two "+
				"that share a name",
			found.stored.Count(decrypt.Shadowed),
		)
		advice := "restore the snapshot, then run this again without --etcd-snapshot, and " + passEtcd
		if s.goal.HasEtcd {
			advice = "they were written meanwhile: run the same command again"
		}
		return Refuse{Cause: Unsteady, Err: refusal.Hintf("%s", advice), Objects: s.stillClosed(found)}
	}
	if s.stillClosed(found) != nil {
		return s.keyNotFound(found, "objects still cannot be read; no key was removed")
	}
	result := Recovered{Verified: s.apiAway() == nil}
	if result.Verified {
		for _, v := range s.versions() {
			if lacks := found.plans[v.Hash]; len(lacks.Held) > 0 {
				return s.onlyOnAServer(found, lacks)
			}
			if next := s.checkNothingLacks(v); next != nil {
				return next
			}
		}
		if err := s.checkAllAsked(found); err != nil {
			return refuse(ServersLag, err)
		}
	}
	result.Verification, result.NotChecked = s.describeEvidence(found)
	if s.goal.Snapshots != nil {
		result.First = append(result.First, problem.Sayf("restore the snapshot, if you have not"))
	}
	if len(s.versions()) > 1 {
		result.First = append(result.First,
			problem.Sayf("make the copies of the config byte-identical, keeping every key"))
	}
	if !result.Verified {
		result.First = append(result.First,
			problem.Sayf("start the API servers that are stopped, and leave any that still runs alone"))
	}
	// Nothing may be retired yet: a snapshot's keys look unneeded until it is restored.
	waiting := result.First != nil
	if vault := s.Journal.Vault; vault != "" && vault != s.vault() {
		result.First = append(result.First, problem.Sayf("run recover with --encryption-config %s too, "+
			"or the next file that is handed out from there may lack a key", shell.Quote(vault)))
	}
	if waiting {
		result.Next = Recover
		return Done{Recovered: result}
	}
	return s.adviseOneKey(found, result)
}

// adviseOneKey names the command that moves everything to the write key, so that the others can go again.
func (s situation) adviseOneKey(found diagnosis, result Recovered) Action {
	// A key that objects are under can be newer than the write key, and so look prepared. Promoting it
	// would leave the tool that took it away to do so again.
	newest, _ := s.at.Layout.Prepared()
	inUse := found.uses(func(key config.Key) bool { return key.Name == newest.Name })
	switch {
	case s.goal.DryRun:
	case s.at.Phase == lock.Prepared && s.at.Layout.Encrypts() && inUse:
		return Record{Journal: s.journalWith(lock.Promoted)}
	case s.KeyCopy.Wanted && s.KeyCopy.Of != s.at.Unmarked && s.KeyCopy.Obstacle == nil:
		return s.saveKeyCopy(s.at.Version)
	}
	result.Next = s.at.Next(s.Journal)
	for _, r := range found.readings {
		writer := firstOrPlaintext(s.at.Layout.KeysOf(r.Resource))
		if slices.ContainsFunc(r.Used, func(key config.Key) bool { return key.Name != writer.Name }) {
			result.Next = cmp.Or(result.Next, Reencrypt)
		}
		if !isKey(writer) && slices.ContainsFunc(r.Used, isKey) {
			result.First = append(
				result.First,
				problem.Advise(fmt.Sprintf("the config now writes %s in plaintext, so a rewrite "+
					"decrypts them; to keep them encrypted", r.Resource), Enable.run("--resources", r.Resource.String())),
			)
		}
	}
	result.First = problem.Distinct(result.First)
	return Done{Recovered: result}
}

func (s situation) describeEvidence(found diagnosis) (verified, notChecked []string) {
	open := func(format string, args ...any) { notChecked = append(notChecked, fmt.Sprintf(format, args...)) }
	if e := found.stored; e != nil {
		where := "etcd"
		if e.Snapshot != "" {
			where = "the snapshot"
		} else if doubt := s.whyNotBelieved(*e); doubt != "" {
			open("whether etcd has every object: %s", doubt)
		}
		verified = append(verified,
			fmt.Sprintf("%d objects in %s decrypt and decode with the config", e.Count(decrypt.Opens), where))
		if named := e.Count(decrypt.Named); named > 0 && (!s.goal.HasEtcd || s.apiAway() != nil) {
			open("%d objects are under a KMS provider that the config names; only its plugin can decrypt them", named)
		}
		if s.isAnotherClusters(*e) {
			open("whether this is the right snapshot: it is of the cluster %s, and the kubeconfig leads to %s",
				e.ClusterUID, s.ClusterUID)
		}
	}
	if away := s.apiAway(); away != nil {
		open("the API servers: %v", away)
		return verified, notChecked
	}
	for _, r := range found.readings {
		if r.Read > 0 || r.Resource == config.Secrets {
			verified = append(verified,
				fmt.Sprintf("API server %s read %d %s from storage", r.Server, r.Read, r.Resource))
		}
	}
	for i, server := range s.Servers.Servers {
		if s.standing.Verdicts[i].State != Current {
			open("whether API server %s runs this config", server.Name)
		}
		if !server.Ready {
			open("why API server %s is not ready", server.Name)
		}
	}
	if !s.Traits.SharedCopy && len(s.Copies) < len(s.Servers.Servers) {
		open("the file that each API server will load at its next start: there are %d copies for %d servers",
			len(s.Copies), len(s.Servers.Servers))
	}
	unlisted, unchecked := found.blindSpots()
	if s.cachesMayHide() && !found.believed {
		unlisted = append(slices.Clip(unlisted),
			"an API server's cache may hide objects, if etcd was restored under it")
	}
	if gaps := slices.Concat(unlisted, unchecked); len(gaps) > 0 {
		open("objects that no server was asked for: %s; %s", strings.Join(gaps, "; "), passEtcd)
	}
	return verified, notChecked
}
