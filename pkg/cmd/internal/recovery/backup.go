package recovery

import (
	"cmp"
	"context"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/encryption"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

type backupJob struct {
	*encryption.Flags
	own encrypt.BackUpOptions
}

// Backup is the command backup.
func Backup() *cli.Command {
	c := &cli.Command{
		Use:   "backup",
		Short: "Make every etcd snapshot carry its keys, encrypted",
		Long: `Keep the encryption config in the cluster, encrypted to your age public keys, so that every etcd
snapshot opens with your age identity alone. Each rotation renews that copy before its new key writes.

The recipients are remembered beside the config, and later backups of the config are encrypted to them.
It restarts nothing. On kubeadm it starts short-lived Pods on the control-plane nodes.`,
		Example: `  # Once for each cluster. Keep backup.key outside the cluster
  age-keygen -o backup.key
  kubectl secrets backup --backup-recipient "$(age-keygen -y backup.key)" --identity backup.key

  # Renew the copy after a change by hand, and keep one on this machine too
  kubectl secrets backup --to enc.yaml.age`,
		Contexts: cli.WritesEach,
	}
	j := &backupJob{Flags: encryption.NewFlags(c, "default auto")}
	c.Job, c.Check = j, j.DefaultToAuto
	c.Flags(cli.Everyday, cli.Carried, cli.ManyClusters).
		StringArrayVar(&j.Options.Config.BackupRecipients, "backup-recipient", nil,
			"An age public `KEY` to encrypt to, in place of those that are remembered; once for each")
	c.Flags(cli.Everyday, cli.Carried, cli.ManyClusters).StringArrayVar(&j.Options.Config.Identities, "identity", nil,
		"`FILE` with the age key, to test the recipients and to encrypt the backups that are still plaintext")
	c.Flags(cli.Everyday).StringVar(&j.own.To, "to", "", "Also write the encrypted config to this new `FILE`")
	c.DryRunFlag(cli.Everyday, &j.Options.DryRun)
	j.AddReach()
	j.AddAssumeLoaded()
	return c
}

func (j *backupJob) Plan(ctx context.Context, env *cli.Env) (cli.Plan, error) {
	return j.PlanByDryRun(ctx, env, j.run)
}

func (j *backupJob) run(
	ctx context.Context, env *cli.Env, cluster *rest.Config, options encrypt.Options,
) (_ cli.Result, idle bool, _ error) {
	b, err := encrypt.BackUp(ctx, cluster, options, j.own)
	summary := words.Count(len(b.Keys), "key") + ", encrypted to " + words.Count(len(b.Recipients), "recipient")
	if b.KeptBy != "" {
		summary = b.KeptBy + " keeps the keys in its own snapshots"
	}
	show := func() error { printBackup(env, b); return nil }
	return cli.Result{Value: b, Summary: summary, Print: show}, false, err
}

func printBackup(env *cli.Env, b *encrypt.BackedUp) {
	switch {
	case b.Error != "" && len(b.Recipients) == 0:
		return
	case b.KeptBy != "":
		env.Linef("Nothing to do: %s keeps the keys in its datastore, so each of its snapshots has them. "+
			"Keep a copy of the server token, which opens those snapshots.", b.KeptBy)
		return
	}
	var keys, kms []string
	for _, key := range b.Keys {
		if keys = append(keys, key.Name); key.Provider.IsKMS() {
			kms = append(kms, key.Name)
		}
	}
	is := "is"
	if b.DryRun {
		is = "would be"
	}
	for _, place := range []string{b.KeyCopy, b.To} {
		if place != "" {
			env.Linef("An encrypted copy of the config %s in %s, with %s.", is, place, words.List(keys))
		}
	}
	cli.PrintSome(env.Console, "Recipients, remembered beside the config:", b.Recipients)
	cli.PrintSome(env.Console, "No longer recipients, though they still open older snapshots and backups:", b.Dropped)
	if len(b.Encrypted) > 0 {
		env.Linef("Encrypted %s.", words.Count(len(b.Encrypted), "plaintext backup"))
	}
	switch {
	case b.Error != "", b.DryRun:
		return
	case b.KeyCopy == "":
		env.Linef(
			"The config encrypts every kind of object that could hold a copy, so snapshots do not carry the keys. " +
				"Make a new file after each rotation.",
		)
	case kms != nil:
		env.Linef("The keys of %s are in the KMS, and not in this copy: a snapshot needs that KMS too.",
			words.List(kms))
	default:
		env.Linef("Every etcd snapshot from now on opens with a recipient's identity. Keep that outside the cluster.")
	}
	var steps []problem.Advice
	if len(b.Plaintext) > 0 {
		again := problem.Again("--identity", "FILE")
		if b.Tested {
			again = problem.Again("--yes")
		}
		plaintext := words.Count(len(b.Plaintext), "backup") + " with keys in plaintext"
		steps = append(steps, problem.Advise("to encrypt "+plaintext, again.Without("to")))
	}
	if b.KeyCopy != "" {
		steps = append(steps, problem.Advise("take an etcd snapshot, and see that it opens",
			problem.Shell("kubectl", "secrets", "status", "--etcd-snapshot", "SNAPSHOT", "--check",
				"--identity", cmp.Or(env.Value("identity"), "FILE"))))
	}
	if steps != nil {
		env.Next(steps...)
	}
}
