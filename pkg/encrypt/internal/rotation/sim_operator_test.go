package rotation

import (
	"cmp"
	"errors"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// The operator runs commands, and does what they print.

func (w *world) goalFor(command Command) Goal {
	g := w.flags
	g.Command = command
	return g
}

// attempt runs a command, at times after a dry run of it, and follows the advice that is not a command of ours.
// It returns the command that was advised, if any.
func (w *world) attempt(command Command) (advised Command, err error) {
	g := w.goalFor(command)
	// The operator's word is true when it is given.
	given := w.givenFiles()[0]
	g.AssumeLoaded = w.asksForWord && w.faults == 0 && w.target == w.home &&
		all(w.home.servers, func(s *server) bool { return s.loaded.Hash == given.Hash && s.file.Hash == given.Hash })
	var planned []EditKind
	foreseen := w.faults == 0 && g.Rotates() && w.chance(25)
	if foreseen {
		planned, err = w.dryRun(g)
		foreseen = err == nil
	}
	facts, done, err := w.command(g)
	if made := kindsOf(facts.Run.Edits); foreseen && err == nil && !slices.Equal(planned, made) {
		w.violate("the dry run planned the edits %v, and the run made %v", planned, made)
	}
	for _, name := range done.RestartOrder {
		w.restartSafely(
			w.home.servers[slices.IndexFunc(w.home.servers, func(s *server) bool { return s.name == name })])
	}
	if refusal, refused := errors.AsType[Refuse](err); refused {
		return w.follow(problem.AdviceOf(refusal), facts), err
	}
	return done.Recovered.Next, err
}

func (w *world) dryRun(g Goal) ([]EditKind, error) {
	g.DryRun = true
	facts, _, err := w.command(g)
	if err != nil {
		return nil, err
	}
	plan, err := PlanFor(w.running, facts)
	if err == nil {
		plan, err = Foresee(w.running, facts, plan, w.unlisted(plan.Rewrite))
	}
	return kindsOf(plan.Changes), err
}

func kindsOf(changes []Change) (kinds []EditKind) {
	for _, c := range changes {
		kinds = append(kinds, c.Edit.Kind)
	}
	return kinds
}

var (
	advisesRestart = regexp.MustCompile(`(^|: | or |, )restart( it|, one| the API)|only then restart it`)
	advisesCopying = regexp.MustCompile(`that it has this file|its own file is the same as`)
	advisesWord    = regexp.MustCompile(`pass --assume-loaded`)
	advisesEtcd    = regexp.MustCompile(`pass --etcd-endpoints`)
)

func says(advice []problem.Advice, words *regexp.Regexp) bool {
	return slices.ContainsFunc(advice, func(a problem.Advice) bool { return words.MatchString(a.Text) })
}

func (w *world) follow(advice []problem.Advice, facts Facts) (advised Command) {
	w.restartAsAdvised(advice)
	w.flags.HasEtcd = w.flags.HasEtcd || says(advice, advisesEtcd) && w.chance(60)
	w.asksForWord = w.asksForWord || says(advice, advisesWord)
	for _, a := range advice {
		if a.Text == GiveUpTheObjects.Text {
			w.checkGivenUp(facts)
		}
		for _, call := range a.Command.Calls() {
			if g := (Goal{Command: Command(call.Args[0])}); call.Program == problem.ProgramPlugin &&
				(g.Rotates() || g.diagnoses()) {
				advised = cmp.Or(advised, g.Command)
			}
		}
	}
	return advised
}

// restartAsAdvised restarts the servers that lag, or whose caches do. The operator is on the cluster of the kubeconfig.
func (w *world) restartAsAdvised(advice []problem.Advice) {
	if w.target != w.home || !says(advice, advisesRestart) {
		return
	}
	given := w.givenFiles()[0].Version
	for _, s := range w.home.alive() {
		if says(advice, advisesCopying) && s.file.Hash != given.Hash {
			s.file = file{given, w.home.tick()}
		}
		if s.loaded.Hash != given.Hash || s.facts.BrokenWatches > 0 || w.home.minor < 34 {
			w.logf("restart %s, as advised: %v", s.name, advice)
			w.restartSafely(s)
			return
		}
	}
}

// mend is all that an expert could do by hand: one config with every key that there ever was, on every server.
func (w *world) mend() {
	w.logf("an expert mends the cluster")
	w.home.unserved, w.keyCopyForbidden, w.flags.HasEtcd = false, false, w.chance(50) && !w.home.secondEtcd
	w.given, w.canReload, w.seesProcesses, w.joining = len(w.home.servers), true, true, nil
	if w.kept != inK3s {
		w.handOut(w.withEveryKey())
	}
	for _, s := range w.home.servers {
		w.fetch(s)
	}
	w.restartAll()
}

func (w *world) withEveryKey() Version {
	var entries [][]schema.GroupResource
	var keys [][]config.Material
	first := w.givenFiles()[0].File
	for _, resource := range allResources {
		needed := first.MaterialsOf(resource)
		for _, o := range w.home.objects {
			if o.resource == resource && !slices.Contains(needed, o.key) {
				needed = append(needed, o.key)
			}
		}
		if first.Layout.Governing(resource) != nil || len(needed) > 1 {
			entries, keys = append(entries, []schema.GroupResource{resource}), append(keys, needed)
		}
	}
	v := configWith(entries, keys)
	w.history = append(w.history, v)
	return v
}
