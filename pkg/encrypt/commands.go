package encrypt

import (
	"cmp"
	"context"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/store"
)

// Prepare adds a new key that only reads, provided that the servers use this config.
func Prepare(ctx context.Context, api *rest.Config, options Options) (*Report, error) {
	return runCommand(ctx, api, options, CommandPrepare)
}

// Rotate makes the prepared key the write key, provided that every server can read with it.
func Rotate(ctx context.Context, api *rest.Config, options Options) (*Report, error) {
	return runCommand(ctx, api, options, CommandRotate)
}

// Reencrypt rewrites every covered object, reads each back, and then retires the old keys.
// Without a config it retires nothing.
func Reencrypt(ctx context.Context, api *rest.Config, options Options) (*Report, error) {
	return runCommand(ctx, api, options, CommandReencrypt)
}

// RotateKeys runs all three steps, from wherever the rotation stands.
func RotateKeys(ctx context.Context, api *rest.Config, options Options) (*Report, error) {
	return runCommand(ctx, api, options, CommandRotateKeys)
}

// Enable turns encryption on, from no config or one that writes plaintext, and encrypts
// what is stored. It retires nothing.
func Enable(ctx context.Context, api *rest.Config, options Options) (*Report, error) {
	return runCommand(ctx, api, options, CommandEnable)
}

// Disable stores every object as plaintext, and then retires the local keys.
func Disable(ctx context.Context, api *rest.Config, options Options) (*Report, error) {
	return runCommand(ctx, api, options, CommandDisable)
}

// runCommand completes the report however the command ends.
func runCommand(ctx context.Context, api *rest.Config, options Options, command Command) (*Report, error) {
	report := newReport(command, api.Host, options)
	err := inWorld(ctx, api, options, command, func(ctx context.Context, w *world) error {
		report.Supervisor = w.store.Supervisor()
		facts, err := w.begin(ctx, report)
		if err == nil {
			facts, err = w.rotate(ctx, facts, report)
		}
		report.finish(explained(ctx, err))
		if record, worthKeeping := report.record(w.goal, facts, w.cluster.Locked()); worthKeeping {
			w.cluster.Record(ctx, record)
		}
		return err
	})
	report.finish(err)
	return report, err
}

// begin reads the config and takes the Lease. It returns the first facts, which have no servers yet.
func (w *world) begin(ctx context.Context, report *Report) (facts rotation.Facts, err error) {
	hasConfig := w.store.HasConfig()
	if hasConfig && w.goal.ResourcesGiven && w.goal.Command == CommandReencrypt {
		return facts, problem.Failf("--resources is for a run without a config").
			Hintf("with one, every resource that it names is rewritten")
	}
	if !hasConfig {
		return w.beginWithoutConfig(ctx, report)
	}
	var peeked lock.Record
	var unpermitted, unpeeked error
	together(
		func() { w.goal.Resources, err = w.objects.RequestedPatterns(ctx) },
		func() { report.User = w.cluster.User(ctx) },
		func() { report.ClusterUID = w.cluster.UID(ctx) },
		func() {
			unpermitted = w.cluster.Clients.Require(ctx, cluster.Permissions(w.store.Traits(), w.goal.DryRun)...)
		},
		func() { peeked, unpeeked = w.cluster.Peek(ctx) },
		when(w.goal.Edits(), func() { facts.Distribution = w.cluster.Distribution(ctx) }),
		when(w.goal.NewKeySecret != "", func() { facts.History, _ = w.cluster.History(ctx) }),
	)
	w.goal.Editor, facts.Traits, facts.Journal = w.store.Editor(w.goal), w.store.Traits(), peeked.Journal
	if err := cmp.Or(err, unpermitted, unpeeked); err != nil {
		return facts, err
	}
	if err := w.askBeforeReading(ctx, facts); err != nil {
		return facts, err
	}
	// Reading first keeps bad input from touching even the Lease.
	if err := w.readConfig(ctx, &facts); err != nil {
		return facts, err
	}
	if len(w.store.Missing()) == len(facts.Copies) && w.store.Supervisor() == "" {
		// A server may still run the file that is gone, and a backup may have it.
		w.readBackups(ctx, &facts)
		copied, _ := store.ReadKeyCopy(ctx, w.cluster)
		facts.OtherSources = copied.Open(w.store.Identities()).Sources()
	}
	if err := rotation.CheckOwners(w.goal, facts); err != nil || w.goal.DryRun {
		return facts, err
	}
	if err := w.cluster.Lock(ctx, w.goal.Command, w.abort); err != nil {
		return facts, err
	}
	if err := w.store.RemoveLeftovers(ctx); err != nil {
		return facts, err
	}
	if journal := w.cluster.Journal(); peeked.Holder != "" || !journal.Edited.Equal(peeked.Journal.Edited) {
		// Another run was at work while we read.
		facts.Journal = journal
		err = w.readConfig(ctx, &facts)
	}
	return facts, err
}

// beginWithoutConfig has nothing to read or ask first, so it looks at the servers while it takes the Lease.
func (w *world) beginWithoutConfig(ctx context.Context, report *Report) (facts rotation.Facts, err error) {
	if w.goal.Resources, err = w.objects.RequestedPatterns(ctx); err == nil && !w.goal.ChoosesObjects() {
		err = w.objects.PrepareCensus(ctx)
	}
	if err != nil {
		return facts, err
	}
	together(
		func() { report.User = w.cluster.User(ctx) },
		func() { report.ClusterUID = w.cluster.UID(ctx) },
		func() { w.survey(ctx) },
		func() {
			// The journal only saves time here, so a user who may not read it does without.
			_, _ = w.cluster.Peek(ctx)
			err = w.tryLock(ctx)
		},
	)
	w.goal.Editor, facts.Traits, facts.Journal = w.store.Editor(w.goal), w.store.Traits(), w.cluster.Journal()
	return facts, err
}

// together runs requests that do not depend on each other.
func together(requests ...func()) {
	var running sync.WaitGroup
	for _, request := range requests {
		running.Go(request)
	}
	running.Wait()
}

func when(needed bool, request func()) func() {
	if needed {
		return request
	}
	return func() {}
}

// askBeforeReading is for a config on the nodes, where the plan is known only once Pods have read it. The journal
// foretells enough to ask the right question once.
func (w *world) askBeforeReading(ctx context.Context, facts rotation.Facts) error {
	if !w.store.NeedsPods() {
		return nil
	}
	// The copies are known by their paths already, and a refusal saves the Pods.
	if err := cmp.Or(w.store.Observe(ctx, false, &facts.Observation), rotation.CheckOwners(w.goal, facts)); err != nil {
		return err
	}
	if rotation.SeemsNotDue(w.goal, facts.Journal, w.cluster.Now()) {
		w.reporter.Notef("The last rotation is younger than --min-key-age, so no key is due.")
		return w.askAboutPods(ctx, "", false)
	}
	w.approved = true
	return w.askAboutPods(ctx, w.intent(facts.Journal), !w.goal.DryRun)
}

// intent is all that can be said of a command before the config has been read.
func (w *world) intent(journal lock.Journal) string {
	intent, retiring := map[Command]string{
		CommandPrepare:    "add a new key, for reading only",
		CommandRotate:     "make the prepared key the write key",
		CommandReencrypt:  "rewrite every encrypted object",
		CommandRotateKeys: "add a new key, rewrite every encrypted object with it",
		CommandEnable:     "add a key, and encrypt what is stored with it",
		CommandDisable:    "store every object unencrypted",
	}[w.goal.Command], ", and then retire the old keys"
	if w.goal.Command == CommandRotateKeys && journal.LeftEncrypted() && !journal.IsSettled() {
		intent = "finish the rotation that is under way: rewrite every encrypted object with its key"
	}
	if w.goal.Command == CommandEnable && w.store.WasEnabled() {
		intent = "give the config to any node that has lost it, and encrypt whatever is not encrypted yet"
	}
	if !w.goal.Retires() {
		retiring = ""
	}
	return intent + retiring
}

// rotate checks what can be checked beforehand, and then hands over to the loop.
func (w *world) rotate(ctx context.Context, facts rotation.Facts, report *Report) (rotation.Facts, error) {
	plan, planErr := rotation.PlanFor(w.goal, facts)
	// The loop refuses a bad plan too, and only once it knows more.
	if planErr == nil {
		if err := w.approvePlan(ctx, plan); err != nil {
			return facts, err
		}
	}
	facts, done, err := rotation.Run(ctx, w, w.goal, facts)
	w.reporter.Advise(done.Notes...)
	w.reporter.Warn(done.Warnings...)
	if err == nil && w.goal.DryRun {
		w.store.ExplainFlags(ctx, facts.Servers)
		if plan, err = rotation.PlanFor(w.goal, facts); err == nil {
			plan, err = w.preview(ctx, &facts, plan)
		}
	}
	report.enter(w.goal, facts, done, err)
	if err == nil && w.goal.DryRun {
		report.enterChanges(plan.Changes)
		report.HandedOut = plan.HandOuts
		report.enterPosition(plan.End, facts.Journal)
	}
	if copied := w.store.KeyCopy(); facts.KeyCopy.Wanted && string(facts.KeyCopy.Of) == report.unmarked {
		report.KeyCopy = copied.Kind.String()
	}
	report.EncryptsBackups = w.store.Recipients() != nil
	w.explainProof(facts)
	if err != nil {
		return facts, err
	}
	err = w.store.RecordForKubeadm(ctx)
	if w.goal.Command == CommandEnable && facts.Joining == nil {
		report.PathForJoining = w.cluster.Distribution(ctx).PathForJoining()
	}
	return facts, err
}

// approvePlan names any permission that the plan lacks, and asks the user where that is called for.
func (w *world) approvePlan(ctx context.Context, plan rotation.Plan) (err error) {
	w.reporter.Advise(plan.Notes...)
	w.reporter.Warn(plan.Warnings...)
	if plan.Rewrite != nil {
		if w.cannotGet, err = w.objects.Require(ctx, plan.Rewrite, w.goal.DryRun, !w.store.HasConfig()); err != nil {
			return err
		}
	}
	host, question := w.cluster.Config.Host, ""
	switch {
	case w.approved, plan.Idle():
	case w.store.WasFound() || w.store.NeedsPods():
		w.store.Describe(ctx, plan.Summary())
		question = "Go ahead on " + host + "?"
	case w.goal.Command == CommandDisable:
		question = "Store all " + rotation.List(plan.Rewrite.Patterns()) + " of " + host + " unencrypted?"
	}
	if w.goal.DryRun {
		return nil
	}
	return w.ask(ctx, question)
}

// preview counts what a dry run's plan would rewrite, and adds the mark that a retirement would take first.
func (w *world) preview(ctx context.Context, facts *rotation.Facts, plan rotation.Plan) (rotation.Plan, error) {
	if plan.Rewrite == nil {
		return plan, nil
	}
	counted, err := w.rewrite(ctx, *facts, rotation.Rewrite{Layout: plan.Rewrite})
	facts.Run.Log = append(facts.Run.Log, rotation.Outcome{Rewritten: counted})
	if err != nil {
		return plan, err
	}
	if failed := len(counted.Failures); failed > 0 {
		return plan, problem.Refusef("%d would fail, so no key would be retired", failed).
			Hintf("mend the causes listed first")
	}
	return rotation.Foresee(w.goal, *facts, plan, counted.Unlisted)
}

// explainProof says what a proof leaves open.
func (w *world) explainProof(facts rotation.Facts) {
	switch proof := facts.Run.Proof; {
	case proof == nil:
		return
	case w.goal.Narrowed:
		w.reporter.Notef(
			"Only some objects were rewritten, so this run proves nothing about the rest and retires no key.")
	case proof.Doubt != "":
		w.reporter.Warnf("not verified: %s. Do not destroy an old key on the strength of this run.", proof.Doubt)
	}
	if doubt := rotation.KMSDoubt(w.goal, facts); doubt != "" && doubt != facts.Run.Proof.Doubt {
		w.reporter.Warnf("%s", doubt)
	}
}
