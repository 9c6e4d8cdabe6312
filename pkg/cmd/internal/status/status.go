// Package status is the command status.
package status

import (
	"context"
	"errors"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/encryption"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

const watchEvery = 2 * time.Second

type job struct {
	*encryption.Flags
	own                                encrypt.StatusOptions
	check, watch, history, showBackups bool
	strict                             bool
	snapshot                           string
}

// Command is the command status.
func Command() *cli.Command {
	c := &cli.Command{
		Use:   "status",
		Short: "Show the stage, the keys and what each API server loaded",
		Long: `Show where encryption at rest stands: what is wrong, the keys, what each API server loaded, a run
in progress, and the next step.

Without --encryption-config it shows what the servers reveal, and starts no Pod. It writes nothing,
but for a short-lived Secret with --probe.`,
		Example: `  # With the config
  kubectl secrets status --encryption-config /etc/kubernetes/enc/enc.yaml

  # How many Secrets are under each key
  kubectl secrets status --count

  # Follow a rotation from another terminal
  kubectl secrets status --watch

  # Past rotations, for an auditor
  kubectl secrets status --history -o json

  # Can this etcd snapshot be opened? It needs no cluster
  kubectl secrets status --etcd-snapshot snapshot.db --identity age.key --check

  # For monitoring: exit 1 unless all is well and the key is under 90 days old
  kubectl secrets status --encryption-config /etc/kubernetes/enc/enc.yaml --check --max-key-age 90d`,
		Contexts:  cli.ReadsEach,
		Exclusive: [][]string{{"history", "check"}, {"watch", "check"}, {"watch", "probe"}, {"watch", "count"}},
	}
	j := &job{Flags: encryption.NewFlags(c, "default none")}
	c.Job, c.Check = j, j.checkFlags
	flags := c.Flags(cli.Everyday, cli.ManyClusters)
	flags.BoolVar(&j.check, "check", false,
		"Exit 1 unless encryption is on, every object can be read, the servers agree and no rotation is half done")
	flags.DurationVar(&j.own.MaxKeyAge, "max-key-age", 0,
		"With --check, also exit 1 if the write key is older than this")
	flags.BoolVar(&j.own.Count, "count", false, "Count the stored objects by key, by reading each through the API")
	c.Flags(cli.Everyday).BoolVarP(&j.watch, "watch", "w", false, "Print the status again whenever it changes")
	const more = "What else to show"
	flags = c.Flags(more, cli.ManyClusters)
	flags.BoolVar(&j.showBackups, "show-backups", false, "List the config's backups, with the keys in each")
	flags.BoolVar(&j.own.Probe, "probe", false,
		"Write a short-lived Secret through each server, to learn its write key")
	flags.BoolVar(&j.history, "history", false, "Show the last 50 rotations instead")
	c.Flags(more).StringVar(&j.snapshot, "etcd-snapshot", "",
		"Show instead which keys the etcd snapshot in this `FILE` needs, and whether --identity or the config opens it")
	c.Flags(more).BoolVar(&j.strict, "strict", false,
		"With --etcd-snapshot and --check, also exit 1 if anything could not be checked")
	j.AddReach()
	j.AddIdentity(encryption.Backups)
	j.AddEtcd()
	for _, live := range []string{"watch", "probe", "count", "max-key-age", "etcd-endpoints", "show-backups"} {
		c.Exclusive = append(c.Exclusive, []string{"history", "etcd-snapshot", live})
	}
	return c
}

func (j *job) checkFlags(env *cli.Env) error {
	switch {
	case j.own.MaxKeyAge < 0 || j.own.MaxKeyAge > 0 && !j.check:
		return errors.New("--max-key-age must be positive, and goes with --check")
	case j.strict && (!j.check || j.snapshot == ""):
		return errors.New("--strict goes with --etcd-snapshot and --check")
	case j.watch && j.Options.Config.UsesNodes():
		return errors.New(
			"--watch would start Pods again and again: leave out --encryption-config to follow a rotation")
	case j.showBackups && j.Options.Config.Locations == nil:
		return errors.New("--show-backups needs --encryption-config, since the backups are found from there")
	}
	j.own.ReadBack, j.own.Backups = j.check, !j.watch || j.showBackups
	return j.CheckLocations(env)
}

func (j *job) Plan(ctx context.Context, env *cli.Env) (cli.Plan, error) {
	result, err := j.read(ctx, env)
	return cli.Plan{Result: result}, err
}

func (j *job) read(ctx context.Context, env *cli.Env) (cli.Result, error) {
	if j.snapshot != "" {
		return j.readSnapshot(ctx, env)
	}
	cluster, options, err := j.Connect(env, true)
	if err != nil {
		return failure(env, "", err)
	}
	if j.history {
		history, err := encrypt.ReadHistory(ctx, cluster, options.Observer)
		return cli.Result{
			Value: history, Print: func() error { return printHistory(env, history) },
			Summary: words.Count(len(history.Runs), "recorded run"), NeedsALook: true,
		}, err
	}
	s, err := encrypt.ReadStatus(ctx, cluster, options, j.own)
	if err != nil {
		return failure(env, cluster.Host, err)
	}
	result := j.result(env, s)
	if j.watch {
		result.Close = func() error { return j.follow(ctx, env, cluster, options, s) }
	}
	return result, nil
}

func (j *job) result(env *cli.Env, s *encrypt.Status) cli.Result {
	return cli.Result{
		Value: s, Print: view{env, s, j}.print, Close: func() error { return j.verdict(len(s.Problems)) },
		Summary: summary(s),
		NeedsALook: len(s.Alerts)+len(s.Warnings)+len(s.Stored) > 0 || s.Run != nil || j.showBackups ||
			j.check && len(s.NotChecked) > 0,
	}
}

func (j *job) verdict(problems int) error {
	if j.check && problems > 0 {
		return cli.ErrFindings
	}
	return nil
}

// follow prints the status whenever it differs from the last one shown.
func (j *job) follow(
	ctx context.Context, env *cli.Env, cluster *rest.Config, options encrypt.Options, shown *encrypt.Status,
) error {
	options.Observer = encrypt.Observer{}
	failing := false
	return wait.PollUntilContextCancel(ctx, watchEvery, false, func(ctx context.Context) (bool, error) {
		latest, err := encrypt.ReadStatus(ctx, cluster, options, j.own)
		// A rotation restarts API servers, so an error is no reason to stop watching.
		if err != nil && !failing && ctx.Err() == nil {
			env.Warnf("%v; still watching", err)
		}
		if failing = err != nil; failing {
			return false, nil
		}
		env.Aim(latest)
		if shown.Time = latest.Time; reflect.DeepEqual(latest, shown) {
			return false, nil
		}
		shown = latest
		if env.Format != cli.JSON {
			env.Linef("---")
		}
		return false, env.Show(new(j.result(env, latest)))
	})
}

// failure gives a monitor that asked for JSON or YAML something to parse.
func failure(env *cli.Env, cluster string, err error) (cli.Result, error) {
	if env.Format == "" {
		return cli.Result{}, err
	}
	return cli.Result{Value: &encrypt.Status{
		Time: time.Now().UTC().Truncate(time.Second), Cluster: cluster, Stage: encrypt.StageUnknown, Error: err.Error(),
		Resources: []string{}, Keys: []encrypt.Key{}, Servers: []encrypt.Server{}, Problems: []string{err.Error()},
	}}, err
}
