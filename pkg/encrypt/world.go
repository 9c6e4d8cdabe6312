package encrypt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/objects"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/progress"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rewrite"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/store"
)

// world is the real rotation.World. It decides nothing, and hands each action to the part that carries it out.
type world struct {
	goal     rotation.Goal
	reporter *progress.Reporter
	store    *store.Store
	objects  *objects.Objects
	// cluster is nil if there is a reason in noAPI.
	cluster *cluster.Cluster
	noAPI   error

	confirm func(ctx context.Context, question string) error
	// approve shows a plan, and returns the question about it, if there is one to ask.
	approve func(rotation.Approve) (question string, err error)
	// abort ends the run once its Lease is lost.
	abort   context.CancelCauseFunc
	backups []backups.Stored
	// surveyed is the last survey. One that has only just ended an action saves Observe another.
	surveyed   apiservers.Survey
	surveyedAt time.Time
	// approved is set if the question about the Pods covered the whole run.
	approved, cannotGet bool
}

// inWorld connects, calls run, and cleans up. A command that can do without the API gets a world without a cluster.
func inWorld(
	ctx context.Context, api *rest.Config, options Options, command Command, run func(context.Context, *world) error,
) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	w := &world{reporter: &progress.Reporter{Observer: options.Observer}, confirm: options.Confirm, abort: abort}
	defer w.close(ctx)
	err := w.connect(ctx, api, options.withDefaults(), command)
	if err == nil {
		err = run(ctx, w)
	}
	return explained(ctx, err)
}

// explained replaces an error with its real cause, where that is known.
func explained(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, lock.ErrLost) &&
		!errors.Is(err, location.ErrDamaged) {
		return cause
	}
	// The Lease is the first thing that a full etcd refuses.
	return cmp.Or(rewrite.OutOfSpace(err), err)
}

func (w *world) connect(ctx context.Context, api *rest.Config, options Options, command Command) (err error) {
	if w.goal, err = options.goal(command); err != nil {
		return err
	}
	w.noAPI = errors.New("no cluster is configured")
	if api != nil {
		if w.cluster, err = cluster.New(api, options.Servers, w.reporter); err != nil {
			return err
		}
	}
	if w.store, err = store.Open(ctx, options.Config, options.Servers, w.goal, w.cluster, w.reporter); err != nil {
		return err
	}
	if !w.store.HasConfig() && command != CommandReencrypt && command != "" {
		return errors.New("--encryption-config is required: give auto to have it found")
	}
	if api != nil {
		if w.noAPI = w.cluster.Connect(ctx, w.store.HostingPods()); w.noAPI != nil {
			if err := w.goOnWithoutAPI(ctx, options); err != nil {
				return err
			}
		}
	}
	w.objects = &objects.Objects{
		Options: options.Pass, Cluster: w.cluster, Reporter: w.reporter, Patience: w.goal.WaitTimeout, Survey: w.survey,
	}
	w.goal.Editor = w.store.Editor(w.goal)
	return w.objects.OpenEtcd(ctx, options.Etcd)
}

// goOnWithoutAPI looks at the config first, since an invalid one is a likely reason why no server answers.
func (w *world) goOnWithoutAPI(ctx context.Context, options Options) (err error) {
	optional := w.goal.Command == CommandRecover || w.goal.Command == rotation.PruneBackups
	switch {
	case ctx.Err() != nil, w.store.Supervisor() != "":
		return w.noAPI
	case options.Config.UsesNodes() && optional:
		return store.WithoutAPI(w.noAPI)
	case options.Config.UsesNodes():
		return w.noAPI
	}
	w.cluster = nil
	if w.store, err = store.Open(ctx, options.Config, options.Servers, w.goal, nil, w.reporter); err != nil {
		return err
	}
	if err := w.store.Observe(ctx, true, &rotation.Observation{}); errors.Is(err, store.ErrInvalid) {
		return errors.Join(err, w.noAPI)
	}
	if optional {
		return nil
	}
	return w.noAPI
}

func (w *world) close(ctx context.Context) {
	if w.store != nil {
		w.store.Close(ctx)
	}
	if w.cluster != nil {
		w.cluster.Close(ctx)
	}
	if w.objects != nil {
		w.objects.Close()
	}
	w.reporter.Pause()
}

func (w *world) ask(ctx context.Context, question string) error {
	if w.confirm == nil || question == "" {
		return nil
	}
	w.reporter.Pause()
	return w.confirm(ctx, question)
}

// askAboutPods says what was found and what will be done with it, before any Pod is started.
func (w *world) askAboutPods(ctx context.Context, intent string, changes bool) error {
	if !w.store.NeedsPods() {
		return nil
	}
	if err := w.store.RequirePods(ctx); err != nil {
		return err
	}
	w.store.Describe(ctx, intent)
	if changes {
		return w.ask(ctx, "Go ahead on "+w.cluster.Config.Host+"?")
	}
	return w.ask(ctx, "Start Pods on "+w.cluster.Config.Host+" to read the config?")
}

// readConfig returns the first facts, which have no servers yet.
func (w *world) readConfig(ctx context.Context, facts *rotation.Facts) error {
	w.reporter.Start("Reading the config")
	if err := w.store.ReadRecipients(ctx); err != nil {
		return err
	}
	facts.Traits, facts.Now = w.store.Traits(), w.cluster.Now()
	return w.store.Observe(ctx, true, &facts.Observation)
}

// survey has a time limit where the command can do without the servers' word.
func (w *world) survey(ctx context.Context) apiservers.Survey {
	survey := w.cluster.SurveyBriefly
	if w.store.HasConfig() && w.goal.Command != "" {
		survey = w.cluster.Survey
	}
	w.surveyed = survey(ctx)
	w.surveyedAt = time.Now()
	return w.surveyed
}

// Observe implements rotation.World.
func (w *world) Observe(ctx context.Context, reread bool) (rotation.Observation, error) {
	observed := rotation.Observation{CannotGet: w.cannotGet, NoAPI: w.noAPI}
	if err := w.store.Observe(ctx, reread, &observed); err != nil {
		return observed, err
	}
	// The servers come last, so that what they show is the freshest.
	if w.cluster != nil && (reread || time.Since(w.surveyedAt) > time.Second) {
		w.survey(ctx)
	}
	observed.Servers, w.surveyedAt = w.surveyed, time.Time{}
	observed.Now, observed.Restores = w.cluster.Now(), w.cluster.Restores()
	return observed, context.Cause(ctx)
}

// Act implements rotation.World.
func (w *world) Act(
	ctx context.Context, facts rotation.Facts, action rotation.Action,
) (outcome rotation.Outcome, err error) {
	switch a := action.(type) {
	case rotation.Write:
		return w.write(ctx, facts, a)
	case rotation.HandOut:
		return w.store.HandOut(ctx, a)
	case rotation.SaveKeyCopy:
		err = w.store.SaveKeyCopy(ctx, a.Version)
	case rotation.Reload:
		err = w.store.Reload(ctx, a.Copy)
	case rotation.DeleteBackups:
		outcome.Deleted, err = w.deleteBackups(ctx, a.Names)
	case rotation.Approve:
		err = w.getApproval(ctx, a)
	case rotation.Record:
		err = w.record(ctx, a.Journal)
	case rotation.Wait:
		w.store.ExplainFlags(ctx, facts.Servers)
		w.reporter.Advise(a.Advice...)
		w.reporter.Start("Waiting for " + a.For)
		err = retry.Sleep(ctx, time.Second)
	case rotation.Probe:
		if outcome.Probes, err = w.cluster.Probe(ctx, facts.Servers); err != nil && !w.store.HasConfig() {
			// Without a config, a probe that is not permitted only costs the verification.
			outcome.Probes, err = slices.Repeat([]apiservers.Probed{{Err: err}},
				len(facts.Servers.Reached())), ctx.Err()
		}
	case rotation.Rewrite:
		outcome.Rewritten, err = w.rewrite(ctx, facts, a)
	case rotation.ReadBack:
		outcome.Reading, err = w.objects.ReadBack(ctx, facts.Servers, a)
	case rotation.CountInEtcd:
		outcome.Reading, err = w.objects.CountRewritten(ctx, facts, a.Layout)
	case rotation.Examine:
		outcome.Examination, err = w.objects.Examine(ctx, a)
	case rotation.Unshadow:
		err = w.objects.Unshadow(ctx, a)
	}
	return outcome, err
}

func (w *world) write(ctx context.Context, facts rotation.Facts, write rotation.Write) (rotation.Outcome, error) {
	change := write.Change
	if w.goal.Rotates() &&
		slices.ContainsFunc(facts.Copies, func(c rotation.Copy) bool { return c.Hash != change.From.Hash }) {
		w.reporter.Notef("Finishing an interrupted run, which left the copies different.")
	}
	outcome, err := w.store.Write(ctx, facts, write)
	if change.To = outcome.Written; err == nil && w.goal.Rotates() {
		w.reporter.Notef("Changed the config: %s.", change.Summary())
		w.store.ExplainFlags(ctx, facts.Servers)
	}
	return outcome, err
}

func (w *world) rewrite(
	ctx context.Context, facts rotation.Facts, rewrite rotation.Rewrite,
) (*rotation.Rewritten, error) {
	if rewrite.Again != "" {
		w.reporter.Notef("Rewriting again: %s.", rewrite.Again)
	}
	ids, _ := rotation.AgreedKMSKeys(facts.Servers)
	for provider, id := range ids {
		w.reporter.Advise(
			problem.Sayf("All API servers have the key ID hash %s from the KMS provider %s.", id, provider))
	}
	return w.objects.Rewrite(ctx, facts.Servers, rewrite.Layout, w.goal.DryRun)
}

// record fails only for a Lease that is lost: a journal that is behind only makes a later run do more.
func (w *world) record(ctx context.Context, journal lock.Journal) error {
	if err := w.tryLock(ctx); err != nil {
		return err
	}
	if err := w.cluster.Renew(ctx, journal, w.cluster.Restores()); errors.Is(err, lock.ErrLost) {
		return err
	}
	return nil
}

func (w *world) tryLock(ctx context.Context) error {
	if w.cluster == nil || w.goal.DryRun {
		return nil
	}
	return w.cluster.TryLock(ctx, w.goal.Command, w.abort)
}

func (w *world) getApproval(ctx context.Context, plan rotation.Approve) error {
	w.reporter.Pause()
	question, err := w.approve(plan)
	if err != nil || question == "" || w.goal.DryRun {
		return err
	}
	if err := w.ask(ctx, question); err != nil {
		return err
	}
	return w.tryLock(ctx)
}

func (w *world) deleteBackups(ctx context.Context, names []string) (deleted []string, err error) {
	for _, backup := range w.backups {
		if !slices.Contains(names, backup.Name) {
			continue
		}
		if err := backup.Remove(ctx); err != nil {
			return deleted, fmt.Errorf("deleting %s: %w", backup.Name, err)
		}
		deleted = append(deleted, backup.Name)
	}
	return deleted, nil
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }
