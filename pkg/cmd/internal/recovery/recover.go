// Package recovery has the commands that look after the config's backups, and put keys back from them.
package recovery

import (
	"context"
	"errors"
	"strconv"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/encryption"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

type recoverJob struct {
	*encryption.Flags
	own encrypt.RecoverOptions
}

// Recover is the command recover.
func Recover() *cli.Command {
	c := &cli.Command{
		Use:   "recover",
		Short: "Put back the keys that stored objects need and the config lacks",
		Long: `Find the keys that stored objects need and the config lacks, in its backups and in --from. Show the
plan, ask, add them to every copy as keys that only read, and read every object back.

It never removes a key or changes the write key. With --etcd-endpoints or --etcd-snapshot it proves
each key by decrypting, and needs no API server.`,
		Example: `  # On kubeadm, from the backups that rotations left
  kubectl secrets recover

  # The config is lost, and the snapshot carries its keys
  kubectl secrets recover --encryption-config /etc/kubernetes/enc/enc.yaml --etcd-snapshot new.db --identity backup.key

  # Before restoring an old snapshot, with keys from a folder of your own
  kubectl secrets recover --encryption-config /etc/kubernetes/enc/enc.yaml --etcd-snapshot old.db --from ~/keys`,
	}
	j := &recoverJob{Flags: encryption.NewFlags(c, "default auto")}
	c.Job, c.Check = j, j.DefaultToAuto
	c.Flags(cli.Everyday, cli.Carried).StringArrayVar(&j.own.From, "from", nil,
		"A file or folder, at this `PATH`, to look for keys in too; once for each")
	j.AddIdentity(cli.Everyday)
	c.Flags(cli.Everyday).
		StringVar(&j.own.Snapshot, "etcd-snapshot", "", "Make the config open the etcd snapshot in this `FILE`")
	j.AddEtcd()
	j.AddReach()
	j.AddWrite()
	return c
}

// connect returns no cluster if none is configured: etcd or a snapshot may do.
func connect(f *encryption.Flags, env *cli.Env) (*rest.Config, encrypt.Options, error) {
	cluster, options, err := f.Connect(env, f.Options.DryRun)
	if errors.Is(err, cli.ErrNoCluster) {
		err = nil
	}
	return cluster, options, err
}

// Plan leaves all to Apply, since a recovery shows its plan and asks by itself.
func (j *recoverJob) Plan(_ context.Context, env *cli.Env) (cli.Plan, error) {
	cluster, options, err := connect(j.Flags, env)
	own := j.own
	own.Planned = func(r *encrypt.Recovery) error {
		env.Aim(r)
		return printRecoveryPlan(env.ForPeople(), r)
	}
	return cli.Plan{Apply: func(ctx context.Context) (cli.Result, error) {
		r, err := encrypt.Recover(ctx, cluster, options, own)
		return cli.Result{Value: r, Print: func() error { printRecovery(env, r); return nil }}, err
	}}, err
}

func printRecoveryPlan(console *term.Console, r *encrypt.Recovery) error {
	if len(r.Keys) > 0 {
		console.Linef("Add these keys to the config, for reading only:")
		var rows [][]string
		for _, key := range r.Keys {
			objects := "unknown"
			if key.Objects > 0 {
				objects = strconv.Itoa(key.Objects)
			}
			rows = append(rows,
				[]string{key.Name, string(key.Provider), key.Resource, objects, string(key.Proof), key.Source})
		}
		if err := console.Table([]string{"KEY", "KEY TYPE", "RESOURCE", "OBJECTS", "PROOF", "FOUND IN"},
			rows); err != nil {
			return err
		}
	}
	cli.PrintSome(console, "A server would take the wrong one of two keys for these objects. "+
		"Encrypt them again with their own key, directly in etcd:", r.Shadowed)
	for _, advice := range r.Advice {
		console.Linef("%s", advice)
	}
	if r.Reload {
		console.Linef("Have the API servers load the config, and read every object back.")
	}
	return nil
}

func printRecovery(env *cli.Env, r *encrypt.Recovery) {
	encryption.PrintBackups(env, r.Backups)
	for _, changed := range r.Changed {
		env.Linef("Added the keys to %s.", changed)
	}
	cli.PrintSome(env.Console, "These objects cannot be read with this config:", r.Unreadable)
	switch {
	case r.Error != "":
		return
	case r.Acts && r.DryRun:
		env.Linef("Nothing was changed (dry run).")
		return
	case !r.Acts:
		env.Linef("Nothing to recover: the config lacks no key.")
	}
	cli.PrintSome(env.Console, "Verified:", r.Verification)
	cli.PrintEach(env.Console, "Not checked", r.NotChecked)
	env.Next(append(r.First, problem.Advice{Command: encryption.Step(env, r.Next)})...)
}
