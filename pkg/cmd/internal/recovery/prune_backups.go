package recovery

import (
	"context"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/encryption"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

type pruneJob struct {
	*encryption.Flags
	own encrypt.PruneBackupsOptions
}

// PruneBackups is the command prune-backups.
func PruneBackups() *cli.Command {
	c := &cli.Command{
		Use:   "prune-backups --older-than AGE",
		Short: "Delete old backups of the config, but no key that is still needed",
		Long: `Delete the backups that rotations left, if they are older than --older-than. It shows the plan and asks.

It never deletes the last copy of a key that stored objects need, or that an etcd snapshot named
with --etcd-snapshot needs. Other snapshots that are as old as the backups may no longer open.`,
		Example: `  # Keep 90 days, and whatever the oldest etcd snapshot needs
  kubectl secrets prune-backups --older-than 90d --etcd-snapshot oldest.db`,
	}
	j := &pruneJob{Flags: encryption.NewFlags(c, "default auto")}
	c.Job, c.Check = j, j.DefaultToAuto
	flags := c.Flags(cli.Everyday)
	flags.DurationVar(&j.own.OlderThan, "older-than", 0, "Delete the backups that are older than this, such as 90d")
	flags.StringArrayVar(&j.own.Snapshots, "etcd-snapshot", nil,
		"Keep the keys that the etcd snapshot in this `FILE` needs; once for each")
	j.AddIdentity(cli.Everyday)
	c.DryRunFlag(cli.Everyday, &j.Options.DryRun)
	j.AddReach()
	j.AddEtcd()
	return c
}

// Plan leaves all to Apply, since the pruning shows its plan and asks by itself.
func (j *pruneJob) Plan(_ context.Context, env *cli.Env) (cli.Plan, error) {
	cluster, options, err := connect(j.Flags, env)
	own := j.own
	own.Planned = func(plan *encrypt.BackupPruning) error { return printPruningPlan(env.ForPeople(), plan) }
	return cli.Plan{Apply: func(ctx context.Context) (cli.Result, error) {
		result, err := encrypt.PruneBackups(ctx, cluster, options, own)
		return cli.Result{Value: result, Print: func() error { printPruning(env, result); return nil }}, err
	}}, err
}

func printPruningPlan(console *term.Console, result *encrypt.BackupPruning) error {
	var rows [][]string
	var lost []string
	for _, b := range result.Backups {
		action := "keep"
		if b.Delete {
			action = "delete"
		}
		for _, key := range b.LastCopyOf {
			lost = append(lost, key.String())
		}
		rows = append(rows, append(encryption.BackupCells(b.Summary), action, b.Reason))
	}
	if rows == nil {
		return nil
	}
	err := console.Table(slices.Concat(encryption.BackupHeader, []string{"ACTION", "REASON"}), rows)
	if lost != nil {
		console.Linef("No copy will be left here of %s. An etcd snapshot that needs such a key will no longer open.",
			strings.Join(lost, ", "))
	}
	return err
}

func printPruning(env *cli.Env, result *encrypt.BackupPruning) {
	planned, deleted := 0, 0
	for _, b := range result.Backups {
		if b.Delete {
			planned++
		}
		if b.Deleted {
			deleted++
		}
	}
	switch {
	case result.Error != "" && deleted == 0:
	case len(result.Backups) == 0:
		env.Linef("No backups were found. If they went to a --backup-dir, pass it.")
	case result.DryRun:
		env.Linef("Would delete %d of %d backups (dry run).", planned, len(result.Backups))
	default:
		env.Linef("Deleted %d of %d backups.", deleted, len(result.Backups))
	}
}
