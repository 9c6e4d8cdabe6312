package encrypt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/store"
)

// Backup is an earlier version of a copy of the config.
type Backup = backups.Summary

// PruneBackupsOptions are for PruneBackups, beside Options.
type PruneBackupsOptions struct {
	OlderThan time.Duration
	// Snapshots are etcd snapshots that must stay readable.
	Snapshots []string
	// Planned is called with the plan, before the question about it.
	Planned func(*BackupPruning) error
}

// BackupPruning is the plan and the outcome of PruneBackups.
type BackupPruning struct {
	DryRun  bool              `json:"dryRun"`
	Backups []backups.Verdict `json:"backups"`
	Error   string            `json:"error,omitempty"`
}

// PruneBackups deletes old backups of the config, but never the last copy of a key that the
// stored objects, or those in one of the snapshots, need. It returns a result also when it fails.
func PruneBackups(
	ctx context.Context, api *rest.Config, options Options, own PruneBackupsOptions,
) (*BackupPruning, error) {
	result := &BackupPruning{DryRun: options.DryRun, Backups: []backups.Verdict{}}
	err := errors.New("--older-than is required and must be positive, such as 90d")
	if own.OlderThan > 0 {
		err = inWorld(ctx, api, options, rotation.PruneBackups, func(ctx context.Context, w *world) error {
			return w.pruneBackups(ctx, own, result)
		})
	}
	result.Error = textOf(err)
	return result, err
}

func (w *world) pruneBackups(ctx context.Context, own PruneBackupsOptions, result *BackupPruning) error {
	w.goal.Snapshots, w.goal.OlderThan = own.Snapshots, own.OlderThan
	facts, err := w.gatherKeys(ctx, nil, "")
	if err != nil {
		return err
	}
	w.approve = func(approve rotation.Approve) (question string, err error) {
		doomed := 0
		for _, verdict := range approve.Pruning {
			if result.Backups = append(result.Backups, verdict); verdict.Delete {
				doomed++
				question = "Delete " + words.Count(doomed, "backup") + "?"
			}
		}
		if own.Planned != nil {
			err = own.Planned(result)
		}
		return question, err
	}
	facts, done, err := rotation.Run(ctx, w, w.goal, facts)
	w.reporter.Warn(done.Warnings...)
	for i, verdict := range result.Backups {
		result.Backups[i].Deleted = slices.Contains(facts.Run.Deleted(), verdict.Name)
	}
	return err
}

// BackUpOptions are for BackUp, beside Options.
type BackUpOptions struct {
	// To is a file on this machine that gets the encrypted config too.
	To string
}

// BackedUp is the outcome of BackUp or, in a dry run, its plan.
type BackedUp struct {
	Time    time.Time `json:"time"`
	Cluster string    `json:"cluster"`
	DryRun  bool      `json:"dryRun"`
	// Recipients are remembered beside the config from now on, and Dropped no longer are.
	Recipients []string `json:"recipients"`
	Dropped    []string `json:"dropped,omitempty"`
	Keys       []Key    `json:"keys"`
	// KeyCopy is the object in the cluster that has the encrypted config. It is empty if none can.
	KeyCopy string `json:"keyCopy"`
	To      string `json:"to,omitempty"`
	// KeptBy is k3s or RKE2, whose snapshots have the keys anyway. Nothing is done then.
	KeptBy string `json:"keptBy,omitempty"`
	// Encrypted are the backups that were plaintext until now, and Plaintext those that still are.
	Encrypted []string `json:"encrypted"`
	Plaintext []string `json:"plaintext"`
	// Tested is set if one of the identities opens what is encrypted to the recipients.
	Tested bool   `json:"tested"`
	Error  string `json:"error,omitempty"`
}

// BackUp remembers the recipients, and keeps the config in the cluster encrypted to them, so that every etcd
// snapshot carries its keys. It restarts nothing, and returns a result also when it fails.
func BackUp(ctx context.Context, api *rest.Config, options Options, own BackUpOptions) (*BackedUp, error) {
	result := &BackedUp{
		Time: now(), Cluster: api.Host, DryRun: options.DryRun,
		Recipients: []string{}, Keys: []Key{}, Encrypted: []string{}, Plaintext: []string{},
	}
	err := inWorld(ctx, api, options, rotation.Backup, func(ctx context.Context, w *world) error {
		facts, err := w.beginBackUp(ctx, own, result)
		if err == nil {
			facts, _, err = rotation.Run(ctx, w, w.goal, facts)
		}
		if err == nil {
			err = w.finishBackUp(ctx, facts, own, result)
		}
		return err
	})
	if kept, needless := errors.AsType[store.KeptBy](err); needless && own.To == "" {
		result.KeptBy, err = kept.Program, nil
	}
	result.Error = textOf(err)
	return result, err
}

func (w *world) beginBackUp(
	ctx context.Context, own BackUpOptions, result *BackedUp,
) (facts rotation.Facts, err error) {
	if _, err := os.Lstat(own.To); err == nil {
		return facts, problem.Failf("--to names a file that exists, and may have keys that this config lacks").
			Hintf("give a new name, such as one with today's date")
	}
	if _, err := os.Stat(filepath.Dir(own.To)); err != nil {
		return facts, fmt.Errorf("--to: %w", err)
	}
	if err := w.cluster.Clients.Require(ctx, cluster.Permissions(w.store.Traits(), w.goal.DryRun)...); err != nil {
		return facts, err
	}
	if err := w.askAboutPods(ctx, "keep the config in the cluster, encrypted, and remember its recipients",
		!w.goal.DryRun); err != nil {
		return facts, err
	}
	if _, err := w.cluster.Peek(ctx); err != nil {
		return facts, err
	}
	if !w.goal.DryRun {
		if err := w.cluster.Lock(ctx, w.goal.Command, w.abort); err != nil {
			return facts, err
		}
	}
	facts.Journal = w.cluster.Journal()
	if err := w.readConfig(ctx, &facts); err != nil {
		return facts, err
	}
	recipients := w.store.Recipients()
	result.Dropped = w.store.DroppedRecipients()
	if recipients == nil {
		return facts, problem.Failf("--backup-recipient is required: no recipient is remembered beside the config").
			Then("to make a key and print its recipient", problem.Shell("age-keygen", "-o", "backup.key"))
	}
	if identities := w.store.Identities(); identities != nil {
		sealed, err := recipients.Encrypt(nil)
		if _, unopened := identities.Decrypt(sealed); err != nil || unopened != nil {
			return facts, cmp.Or(
				err,
				error(problem.Refusef("no --identity opens what is encrypted to these recipients; "+
					"nothing was changed")),
			)
		}
		result.Tested = true
	}
	if !facts.KeyCopy.Wanted && own.To == "" {
		return facts, problem.Refusef("the cluster cannot keep a copy of the config: %w", facts.KeyCopy.Obstacle)
	}
	if err := w.store.CheckRemembers(); err != nil || result.Dropped == nil || w.goal.DryRun {
		return facts, err
	}
	return facts, w.ask(
		ctx,
		"Stop encrypting to "+strings.Join(result.Dropped, ", ")+"? It will open no later snapshot.",
	)
}

func (w *world) finishBackUp(ctx context.Context, facts rotation.Facts, own BackUpOptions, result *BackedUp) error {
	at, _ := rotation.Locate(w.goal, facts)
	recipients := w.store.Recipients()
	result.Recipients, result.Keys, result.To = recipients.Strings(), keysOf(at, facts.Journal), own.To
	result.Keys = slices.DeleteFunc(result.Keys, func(key Key) bool { return key.Provider == config.Identity })
	if kind, possible := w.store.KeyCopyKind(); possible {
		result.KeyCopy = kind.String()
	}
	stored, _ := w.store.Backups(ctx)
	stored = slices.DeleteFunc(stored, func(backup backups.Stored) bool { return backup.Encrypted })
	for _, backup := range stored {
		result.Plaintext = append(result.Plaintext, backup.Name)
	}
	if w.goal.DryRun {
		return nil
	}
	if err := w.store.Remember(ctx); err != nil {
		return err
	}
	if own.To != "" {
		if err := backups.SaveAs(own.To, recipients, at.File.Unmarked()); err != nil {
			result.To = ""
			return err
		}
	}
	if !result.Tested || len(stored) == 0 {
		return nil
	}
	if w.ask(ctx, "Replace "+words.Count(len(stored), "plaintext backup")+" with encrypted ones?") != nil {
		// It was only an offer, and the result names those that stay.
		return ctx.Err()
	}
	for _, backup := range stored {
		name, err := backup.Encrypt(ctx, recipients, w.store.Identities())
		if err != nil {
			return err
		}
		result.Encrypted, result.Plaintext = append(result.Encrypted, name), result.Plaintext[1:]
	}
	return nil
}
