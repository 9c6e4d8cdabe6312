package rotation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
)

var (
	errKilled = errors.New("killed")
	errLost   = errors.New("another run took the Lease")
)

// world is a World over the model. It checks the invariants at each action.
type world struct {
	random *rand.Rand
	// home is the cluster that uses the files; target is the one that the kubeconfig leads to.
	home, target *cluster

	// kept is where the config is at home, and via is what the command line names. given counts the nodes' files there.
	kept, via place
	given     int
	central   file
	// joining is the file, if any, of a node that is about to join.
	joining *Copy
	// owned is set if another tool renders the nodes' files as central is, or owns the Secret.
	owned                                bool
	hostsKnown, seesProcesses, canReload bool
	backups                              []backups.Source
	wantsKeyCopy, keyCopyForbidden       bool
	// history has every config that was ever in place, and supervised those that k3s has made.
	history    []Version
	supervised map[config.Hash]Version
	generation int

	// flags are the operator's, and running is the goal that is under way.
	flags, running Goal
	asksForWord    bool
	copies         []Copy
	sealed         config.Hash
	restores       int
	// run numbers the commands, and ending is why the present one must stop.
	run    int
	ending error

	faults     int
	snapshot   *snapshot
	log        []logLine
	violations []string
}

// logLine is formatted only when a run fails.
type logLine func() string

func (w *world) logf(format string, args ...any) {
	w.log = append(w.log, func() string { return fmt.Sprintf(format, args...) })
}

func (w *world) violate(format string, args ...any) {
	w.logf("VIOLATION: "+format, args...)
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
}

func pick[T any](w *world, items []T) T { return items[w.random.IntN(len(items))] }

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

// command runs the real loop once.
func (w *world) command(g Goal) (Facts, Done, error) {
	w.run, w.ending, w.restores, w.sealed = w.run+1, nil, 0, ""
	g.Editor = w.editor(g)
	w.running = g
	w.logf("== %s via %s on %s (dry run %v, etcd %v, assume %v)",
		g.Command, w.via, w.target.address, g.DryRun, g.HasEtcd, g.AssumeLoaded)
	w.readCopies()
	if slices.ContainsFunc(w.copies, func(c Copy) bool { return c.Hash == "" }) && g.Command != Enable &&
		g.Command != Recover {
		return Facts{}, Done{}, refuse(BadRequest, problem.Failf("a copy does not exist").Then("", Enable.run()))
	}
	facts, target := Facts{Traits: w.traits(), Journal: w.target.journal}, w.target
	if facts.Journal.To == "" {
		facts.Journal = target.keptJournal
	}
	if g.diagnoses() {
		facts.Backups = slices.Clone(w.backups)
	}
	if copied := target.keyCopy.File; g.Command == Recover && copied != nil {
		facts.OtherSources = []backups.Source{
			{Name: "key copy", Forgeable: true, Config: copied, Keys: copied.Materials()},
		}
	}
	facts, done, err := Run(context.Background(), w, g, facts)
	w.logf("== ends: %v", err)
	if w.ending == nil {
		target.keptJournal = facts.Journal
	}
	if err == nil && !g.DryRun {
		w.checkSuccess(g, facts, done)
	}
	return facts, done, err
}

func (w *world) Observe(_ context.Context, reread bool) (Observation, error) {
	if len(w.log) > 2000 {
		w.violate("the command does not end")
		return Observation{}, errKilled
	}
	w.meanwhile(true)
	if reread || w.via == inK3s {
		w.readCopies()
	}
	var joining []Copy
	if w.joining != nil && w.running.Command == Enable {
		joining = []Copy{*w.joining}
	}
	return Observation{
		Now: w.target.tick(), Moment: Moment{Servers: w.target.survey(), Restores: w.restores},
		Copies: w.copies, Joining: joining, KeyCopy: w.observeKeyCopy(),
	}, w.ending
}

func (w *world) Act(_ context.Context, facts Facts, action Action) (outcome Outcome, err error) {
	w.checkDryRun(action)
	switch a := action.(type) {
	case Write:
		w.logf("write %s: %s", a.Change.Copy, a.Change.Summary())
		w.checkWrite(a)
		return w.write(a)
	case HandOut:
		w.logf("hand the config to %s", a.To)
		w.giveTo(a)
	case SaveKeyCopy:
		w.logf("save the key copy")
		w.keepingEveryKey("renewing the key copy",
			func() { w.target.keyCopy, w.sealed = a.Version, a.Version.Unmarked })
		w.wantsKeyCopy, w.generation = true, w.generation+1
	case Reload:
		w.logf("reload %s", a.Copy.ID)
		w.reload(a.Copy)
	case DeleteBackups:
		w.logf("delete %v", a.Names)
		outcome.Deleted = a.Names
		w.keepingEveryKey("deleting backups", func() {
			w.backups = filter(w.backups, func(b backups.Source) bool { return !slices.Contains(a.Names, b.Name) })
		})
	case Record:
		w.logf("record")
		w.target.journal = a.Journal
		if a.Proof != nil && a.Proof.Doubt == "" {
			w.checkVerified(w.withKeys(w.copies[0].Version))
		}
	case Wait:
		w.logf("wait for %s", a.For)
		// Advice is about the files as they were when it was first printed.
		if facts.Run.WaitingSince.IsZero() || w.givenFiles()[0].Hash == w.copies[0].Hash {
			w.restartAsAdvised(a.Advice)
		}
	case Approve:
		if a.Pruning != nil && w.snapshot != nil && w.faults > 0 && w.target == w.home && w.chance(50) {
			// The question stands for long, and no Lease is held yet.
			w.faults--
			w.restore()
			w.ending = nil
		}
	case Probe:
		w.logf("probe")
		outcome.Probes = w.probe()
	case Rewrite:
		w.logf("rewrite %s", a.Again)
		outcome.Rewritten = w.rewrite(a.Layout)
	case ReadBack:
		outcome.Reading = w.readBack(facts.Servers, a)
		w.logf("read back: %v, %d failures", outcome.Reading.Groups, len(outcome.Reading.Failures))
	case CountInEtcd:
		w.logf("count in etcd")
		outcome.Reading, err = w.countInEtcd(a.Layout)
	case Examine:
		w.logf("examine etcd")
		outcome.Examination = w.examine(a)
	}
	return outcome, cmp.Or(w.ending, err)
}

func (w *world) probe() []apiservers.Probed {
	var results []apiservers.Probed
	for _, writer := range w.target.answering() {
		probe := object{resource: config.Secrets}
		writer.write(&probe)
		result := apiservers.Probed{Writers: []config.Key{probe.key.Key}}
		for _, reader := range w.target.answering() {
			if !reader.read(probe) {
				result.Err = apiservers.ErrCannotRead
			}
		}
		results = append(results, result)
	}
	return results
}

func (w *world) unlisted(layout config.Layout) []string {
	if w.target.unserved && layout.Covers(widgets) {
		return []string{"widgets are not served"}
	}
	return nil
}

// list leaves out what a cache hides, unless the server is old enough to be sent to etcd.
func (w *world) list(through *server, resource schema.GroupResource) (ids []int) {
	for _, o := range w.target.objects {
		if o.resource == resource && (w.target.minor < 34 || !through.hidden.has(o)) {
			ids = append(ids, o.id)
		}
	}
	return ids
}

func failureOf(o object, layout config.Layout) Failure {
	return Failure{
		Resource: o.resource.String(), Name: fmt.Sprint(o.id), Undecryptable: true, Sampled: !layout.Covers(o.resource),
	}
}

func (w *world) rewrite(layout config.Layout) *Rewritten {
	result := &Rewritten{Unlisted: w.unlisted(layout)}
	for _, resource := range filter(filter(allResources, layout.Covers), w.target.serves) {
		result.Resources = append(result.Resources, resource)
		for _, id := range w.list(pick(w, w.target.answering()), resource) {
			w.meanwhile(false)
			switch o, s := &w.target.objects[id], pick(w, w.target.answering()); {
			case !s.read(*o):
				result.Failures = append(result.Failures, failureOf(*o, layout))
			case s.writer(resource) != o.key:
				s.write(o)
				result.Changed++
			}
		}
	}
	return result
}

// readBack follows the counters from one resource to the next, as the real one does where it must.
func (w *world) readBack(before apiservers.Survey, a ReadBack) Reading {
	reading := Reading{
		Objects:  map[schema.GroupResource]int{},
		CachedAt: map[schema.GroupResource]string{},
		Unlisted: w.unlisted(a.Layout),
	}
	wanted := func(name string) bool {
		return slices.ContainsFunc(a.Through.Reached(), func(s apiservers.Server) bool { return s.Name == name })
	}
	through := func() *server {
		servers := filter(w.target.answering(), func(s *server) bool { return wanted(s.name) })
		if servers == nil {
			servers = w.target.answering()
		}
		return pick(w, servers)
	}
	if a.Alone {
		before = a.Through
	}
	first := before
	for _, resource := range filter(allResources, w.target.serves) {
		lister, whole := through(), a.Layout.Covers(resource) || a.Everything
		ids := w.list(lister, resource)
		reading.CacheAhead = reading.CacheAhead || w.target.minor >= 34 && lister.hidden != 0 && w.chance(30)
		if whole {
			reading.Objects[resource] = 0
		}
		// A list without a cache decrypts every object.
		if !whole && len(ids) > 0 && lister.cached.has(w.target.objects[ids[0]]) && !first.MayHaveEncrypted(resource) {
			ids = ids[:1]
		}
		for _, id := range ids {
			w.meanwhile(true)
			switch s, o := through(), w.target.objects[id]; {
			case !s.read(o):
				reading.Failures = append(reading.Failures, failureOf(o, a.Layout))
				if a.Alone && s.cached.has(o) {
					reading.CachedAt[resource] = "/api/v1/" + resource.Resource
				}
			case whole:
				reading.Objects[resource]++
			}
		}
		after := w.target.survey()
		after.Servers = filter(after.Servers, func(s apiservers.Server) bool { return !a.Alone || wanted(s.Name) })
		groups, misses := ReadsBetween(before, after, resource)
		for _, g := range groups {
			if g.Sampled = !whole; g.Sampled && g.Shared {
				g.Resource = schema.GroupResource{}
			}
			reading.Groups = append(reading.Groups, g)
		}
		if whole {
			reading.Misses += misses
		}
		reading.Unsteady, before = cmp.Or(reading.Unsteady, after.ChangeSince(first)), after
	}
	if a.Alone && len(before.Reached()) == 0 {
		reading.Err = errors.New("the server went away")
	}
	return reading
}

func (w *world) countInEtcd(layout config.Layout) (reading Reading, err error) {
	for _, o := range w.target.inFirstEtcd() {
		reading.Groups = append(reading.Groups, Group{Resource: o.resource, Key: o.key.Key, Count: 1})
	}
	w.meanwhile(true)
	if w.target.secondEtcd && layout.Covers(configMaps) {
		err = errors.New("the count lacks an object that the API has")
	}
	return reading, err
}

func (w *world) examine(a Examine) decrypt.Examination {
	candidates := append(decrypt.CandidatesOf(decrypt.OwnConfig, a.Config.Materials()), a.Candidates...)
	var findings []decrypt.Finding
	for _, o := range w.target.inFirstEtcd() {
		group := decrypt.Group{Resource: o.resource, Key: o.key.Key, Outcome: decrypt.Lost}
		i := slices.IndexFunc(candidates, func(c decrypt.Candidate) bool { return c.SameBytes(o.key) })
		switch {
		case opens(Version{File: a.Config}, o):
			group.Outcome, group.Opener.Material = decrypt.Opens, o.key
		case i >= 0 || !isKey(o.key.Key):
			group.Outcome, group.Opener.Material = decrypt.Found, o.key
		}
		findings = append(findings, decrypt.Finding{Group: group, Count: 1, Paths: []string{fmt.Sprint(o.id)}})
	}
	return decrypt.Examination{Findings: decrypt.WorthShowing(findings, a.Config.Layout)}
}
