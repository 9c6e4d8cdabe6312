package encrypt

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/recovery"
)

type (
	// RecoverOptions are for Recover, beside Options.
	RecoverOptions = recovery.Options
	// Recovery is the plan and the outcome of Recover.
	Recovery = recovery.Result
	// PruneBackupsOptions are for PruneBackups, beside Options.
	PruneBackupsOptions = recovery.PruneOptions
	// BackupPruning is the plan and the outcome of PruneBackups.
	BackupPruning = recovery.Pruning
	// Backup is an earlier version of a copy of the config.
	Backup = backups.Summary
)

// CommandRecover is the command of Recover.
const CommandRecover = Command(recovery.Command)

// Recover adds the keys that stored objects need and the config lacks, as keys that only
// read. It removes no key and changes no write key. cluster may be nil if etcd or a snapshot
// is given. It returns a Recovery also when it fails.
func Recover(ctx context.Context, cluster *rest.Config, options Options, recoverOptions RecoverOptions) (*Recovery, error) {
	result := recovery.NewResult(options.DryRun)
	if cluster != nil {
		result.Cluster = cluster.Host
	}
	err := withRecovery(ctx, cluster, options, CommandRecover, recoverOptions.Snapshot, func(ctx context.Context, w recoveryWorld, s recovery.Setting) error {
		err := recovery.Recover(ctx, s, recoverOptions, result)
		result.Backups = w.report.Backups
		w.record(ctx, result, err)
		return err
	})
	result.Error = textOf(err)
	return result, err
}

// PruneBackups deletes old backups of the config, but never the last copy of a key that the
// stored objects, or those in one of the snapshots, need. It returns a result also when it fails.
func PruneBackups(ctx context.Context, cluster *rest.Config, options Options, pruneOptions PruneBackupsOptions) (*BackupPruning, error) {
	result := &BackupPruning{DryRun: options.DryRun, Backups: []backups.Verdict{}}
	err := withRecovery(ctx, cluster, options, "prune-backups", "", func(ctx context.Context, _ recoveryWorld, s recovery.Setting) error {
		return recovery.PruneBackups(ctx, s, pruneOptions, result)
	})
	result.Error = textOf(err)
	return result, err
}

func (r *runner) describeBackups(ctx context.Context) (summaries []Backup, err error) {
	identities, err := agefile.ReadIdentities("--identity", r.options.Config.Identities)
	stored, _ := backups.List(ctx, recoveryWorld{runner: r}.Locations(), identities, func(text string) { r.observer.warnf("%s", text) })
	for _, backup := range stored {
		summaries = append(summaries, backup.Summary())
	}
	return summaries, err
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
