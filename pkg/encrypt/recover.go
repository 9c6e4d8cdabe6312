package encrypt

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/recovery"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// RecoverOptions are for Recover, beside Options.
type RecoverOptions struct {
	// From has files and folders to look for keys in, beside the config's own backups.
	From []string
	// Snapshot is an etcd snapshot that the config must open.
	Snapshot string
	// Planned is called with the plan, before the question about it.
	Planned func(*Recovery) error
}

// Recovery is the plan and the outcome of Recover.
type Recovery struct {
	Time    time.Time `json:"time"`
	Cluster string    `json:"cluster"`
	DryRun  bool      `json:"dryRun"`
	// Stored is what etcd or the snapshot held, against the config as it was found.
	Stored []decrypt.Examined `json:"stored"`
	// Keys are those to add, and Changed the copies that got them.
	Keys    []RecoveredKey `json:"keys"`
	Changed []string       `json:"changed"`
	Backups []string       `json:"backups"`
	// Shadowed are the objects to encrypt again in etcd, since a server would take a wrong key for them.
	Shadowed []string `json:"shadowed"`
	// Reload is set if the API servers have to load the config.
	Reload bool `json:"reload"`
	// Acts is set if the plan has anything to do. Advice is what else there is to know of it.
	Acts   bool             `json:"-"`
	Advice []problem.Advice `json:"advice,omitempty"`
	// Unreadable names objects that stay closed, up to 1,000 for each resource and key.
	Unreadable []string `json:"unreadable"`

	// Verified means that every object was read back through every API server.
	Verified     bool     `json:"verified"`
	Verification []string `json:"verification"`
	NotChecked   []string `json:"notChecked"`
	// First is what to do by hand before Next.
	First []problem.Advice `json:"first,omitempty"`
	Next  Command          `json:"next"`
	Error string           `json:"error,omitempty"`
}

// RecoveredKey is one that a resource needs and the config lacks.
type RecoveredKey struct {
	Name        string   `json:"name"`
	Provider    Provider `json:"provider"`
	Fingerprint string   `json:"fingerprint,omitempty"`
	Resource    string   `json:"resource"`
	// Objects is the number that need it, or 0 if that is unknown.
	Objects int            `json:"objects"`
	Source  string         `json:"source"`
	Proof   recovery.Proof `json:"proof"`
}

// Recover adds the keys that stored objects need and the config lacks, as keys that only
// read. It removes no key and changes no write key. api may be nil if etcd or a snapshot
// is given. It returns a Recovery also when it fails.
func Recover(ctx context.Context, api *rest.Config, options Options, own RecoverOptions) (*Recovery, error) {
	result := &Recovery{
		Time:         now(),
		DryRun:       options.DryRun,
		Stored:       []decrypt.Examined{},
		Keys:         []RecoveredKey{},
		Changed:      []string{},
		Backups:      []string{},
		Shadowed:     []string{},
		Unreadable:   []string{},
		Verification: []string{},
		NotChecked:   []string{},
	}
	if api != nil {
		result.Cluster = api.Host
	}
	err := inWorld(ctx, api, options, CommandRecover, func(ctx context.Context, w *world) error {
		if own.Snapshot != "" {
			w.goal.Snapshots = []string{own.Snapshot}
		}
		if own.Snapshot != "" && w.goal.HasEtcd {
			return errors.New("give --etcd-endpoints or --etcd-snapshot, not both")
		}
		facts, err := w.gatherKeys(ctx, own.From, "look for the keys that are missing, and ask before adding them")
		if err != nil {
			return err
		}
		w.approve = func(approve rotation.Approve) (question string, err error) {
			result.enterPlan(*approve.Recovery)
			w.reporter.Warn(approve.Recovery.Warnings...)
			if own.Planned != nil {
				err = own.Planned(result)
			}
			return "Carry out this plan?", err
		}
		facts, done, err := rotation.Run(ctx, w, w.goal, facts)
		result.enter(facts, done.Recovered, err)
		if result.Acts && w.cluster.Locked() {
			w.recordRecovery(ctx, newReport(CommandRecover, result.Cluster, options), facts, done, err)
		}
		return err
	})
	result.Error = textOf(err)
	return result, err
}

// gatherKeys reads the copies, and every key within reach.
func (w *world) gatherKeys(ctx context.Context, from []string, intent string) (facts rotation.Facts, err error) {
	identities := w.store.Identities()
	if facts.OtherSources, err = backups.ReadSources(from, identities); err != nil {
		return facts, err
	}
	if err := w.askAboutPods(ctx, intent, false); err != nil {
		return facts, err
	}
	if err := w.readConfig(ctx, &facts); err != nil {
		return facts, err
	}
	w.readBackups(ctx, &facts)
	if w.cluster != nil {
		// Each of these may be under the missing key.
		together(func() { facts.ClusterUID = w.cluster.UID(ctx) }, func() { facts.History, _ = w.cluster.History(ctx) },
			func() { facts.Distribution = w.cluster.Distribution(ctx) },
			func() { record, _ := w.cluster.Peek(ctx); facts.Journal = record.Journal })
	}
	if w.goal.Command != CommandRecover {
		// A snapshot that carries its keys needs no backup.
		for _, snapshot := range w.goal.Snapshots {
			found, err := w.objects.KeyCopies(ctx, snapshot, identities)
			if err != nil {
				return facts, err
			}
			facts.OtherSources = append(facts.OtherSources, found.Sources()...)
		}
		return facts, ctx.Err()
	}
	found, err := w.objects.KeyCopies(ctx, cmp.Or(w.goal.Snapshots...), identities)
	if copied := w.store.KeyCopy(); !found.Exists() {
		found = copied.Open(identities)
	}
	// The copy in the cluster comes first, since it is the one that is kept up to date.
	facts.OtherSources = append(found.Sources(), facts.OtherSources...)
	return facts, err
}

func (w *world) readBackups(ctx context.Context, facts *rotation.Facts) {
	w.backups, facts.UnlistedBackups = w.store.Backups(ctx)
	for _, backup := range w.backups {
		facts.Backups = append(facts.Backups, backup.Source)
	}
}

func (r *Recovery) enterPlan(plan rotation.RecoveryPlan) {
	r.Acts, r.Reload, r.Advice, r.Shadowed = plan.Acts(), plan.Load, plan.Advice, append(r.Shadowed, plan.Shadowed...)
	for _, a := range plan.Additions {
		r.Keys = append(r.Keys, RecoveredKey{
			Name: a.Key.Name, Provider: a.Key.Provider, Fingerprint: a.Fingerprint(),
			Resource: a.Resource.String(), Objects: a.Objects, Source: a.Source, Proof: a.Proof,
		})
	}
}

func (r *Recovery) enter(facts rotation.Facts, recovered rotation.Recovered, err error) {
	if examinations := facts.Run.Examinations; examinations != nil {
		r.Stored = decrypt.Describe(examinations[0].Findings)
	}
	if approved := facts.Run.Approved; approved != nil {
		r.Stored = decrypt.Describe(approved.Recovery.Stored)
	}
	for _, outcome := range facts.Run.Log {
		r.Backups, r.Changed = append(r.Backups, outcome.Saved...), append(r.Changed, outcome.Changed...)
	}
	if facts.Run.TookBack() {
		r.Changed = []string{}
	}
	refusal, _ := errors.AsType[rotation.Refuse](err)
	r.Unreadable, r.Verified, r.First, r.Next = append(
		r.Unreadable,
		refusal.Objects...), recovered.Verified, recovered.First, recovered.Next
	r.Verification, r.NotChecked = append(
		r.Verification,
		recovered.Verification...), append(
		r.NotChecked,
		recovered.NotChecked...)
}

func (w *world) recordRecovery(
	ctx context.Context, report *Report, facts rotation.Facts, done rotation.Done, err error,
) {
	report.enter(w.goal, facts, done, err)
	report.User, report.ClusterUID = w.cluster.User(ctx), facts.ClusterUID
	report.Verified, report.Verification = done.Recovered.Verified, append([]string{}, done.Recovered.Verification...)
	report.Retired = nil // A guess that was taken back was never this cluster's key.
	report.finish(err)
	if record, worthKeeping := report.record(w.goal, facts, true); worthKeeping {
		w.cluster.Record(ctx, record)
	}
}
