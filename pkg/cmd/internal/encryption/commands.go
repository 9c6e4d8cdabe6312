// Package encryption has the commands that change the key, and the flags that every command on
// encryption shares.
package encryption

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

const (
	findsByItself = "default auto"
	// editsTheConfig ends the help of each command here.
	editsTheConfig = `

Without --encryption-config it finds the config by itself, which on kubeadm starts short-lived Pods
on the control-plane nodes. It writes the config and its backups, and may restart API servers.`
)

// RotateKeys is the command rotate-keys.
func RotateKeys() *cli.Command {
	c := &cli.Command{
		Use:   "rotate-keys",
		Short: "Run prepare, rotate and reencrypt, from wherever the rotation stands",
		Long: `Rotate the encryption key in one command: prepare, rotate and reencrypt, with the same checks.

It carries on from wherever a rotation stands, and starts no new one while the write key is
younger than --min-key-age, so running it again is harmless.` + editsTheConfig,
		Example: `  # On kubeadm, with only a kubeconfig
  kubectl secrets rotate-keys

  # One API server, with automatic reload
  kubectl secrets rotate-keys --encryption-config /etc/kubernetes/enc/enc.yaml

  # Two control-plane nodes, from a laptop
  kubectl secrets rotate-keys --ssh-sudo \
    --encryption-config ssh://cp1/etc/kubernetes/enc/enc.yaml \
    --encryption-config ssh://cp2/etc/kubernetes/enc/enc.yaml

  # k3s
  kubectl secrets rotate-keys --encryption-config k3s://server1 --supervisor-token-file token \
    --reload-command 'ssh "$KUBECTL_SECRETS_HOST" sudo systemctl restart k3s'`,
		Contexts: cli.WritesEach,
	}
	j := newJob(c, encrypt.RotateKeys, findsByItself)
	c.Flags(cli.Everyday, cli.Carried, cli.ManyClusters).
		DurationVar(&j.Options.MinKeyAge, "min-key-age", j.Options.MinKeyAge,
			"Start no new rotation while the write key is younger than this")
	j.addNewKey("that of the write key")
	j.addRewrite()
	j.addRetire()
	j.addPlumbing()
	j.AddEtcd()
	return c
}

// Prepare is the command prepare.
func Prepare() *cli.Command {
	c := &cli.Command{
		Use:   "prepare",
		Short: "Add a new key, for reading only",
		Long: `Add a new key to the encryption config, for reading only: the first of a rotation's three steps.

It refuses unless the config is the one that the API servers use, backs it up, and waits until
every server has loaded the new one.` + editsTheConfig,
		Example: `  # On a control-plane node
  kubectl secrets prepare --encryption-config /etc/kubernetes/enc/enc.yaml

  # Move to another provider
  kubectl secrets prepare --encryption-config /etc/kubernetes/enc/enc.yaml --provider secretbox`,
	}
	j := newJob(c, encrypt.Prepare, findsByItself)
	j.addNewKey("that of the write key")
	j.addPlumbing()
	return c
}

// Rotate is the command rotate.
func Rotate() *cli.Command {
	c := &cli.Command{
		Use:   "rotate",
		Short: "Make the prepared key the write key",
		Long: `Make the API servers write with the prepared key: the second of a rotation's three steps.

It refuses unless every server has loaded that key, so that none meets data that it cannot read.` + editsTheConfig,
		Example: `  # After prepare
  kubectl secrets rotate --encryption-config /etc/kubernetes/enc/enc.yaml

  # Carry on with a key that was added by hand
  kubectl secrets rotate --encryption-config /etc/kubernetes/enc/enc.yaml --key key2`,
	}
	j := newJob(c, encrypt.Rotate, findsByItself)
	c.Flags(cli.Everyday).StringVar(&j.Options.Key, "key", "",
		"The `NAME` of the key to write with, in place of the prepared one")
	j.addProvider(cli.Everyday, 0, "The `PROVIDER` of --key, if several have a key of that name")
	j.addPlumbing()
	return c
}

// Reencrypt is the command reencrypt.
func Reencrypt() *cli.Command {
	c := &cli.Command{
		Use:   "reencrypt",
		Short: "Rewrite every object under the write key, then retire the old keys",
		Long: `Rewrite every encrypted object under the write key: the last of a rotation's three steps.

It then reads every object back. With --encryption-config it removes the old keys from the config if
no object needed them. Without, it changes no config and starts no Pod, which is the whole job on a
managed cluster. It covers all namespaces unless -n or -l narrows it. A narrowed run retires nothing.`,
		Example: `  # Finish a rotation
  kubectl secrets reencrypt --encryption-config /etc/kubernetes/enc/enc.yaml

  # On managed clusters, after their KMS keys were rotated
  kubectl secrets reencrypt --contexts 'prod-*'

  # Gently, and ConfigMaps too
  kubectl secrets reencrypt --resources secrets,configmaps --qps 50`,
		Contexts: cli.WritesEach,
	}
	j := newJob(c, encrypt.Reencrypt, "default none, which retires no key")
	j.worksWithoutConfig = true
	pass := &j.Options.Pass
	c.Flags(cli.Everyday, cli.Carried, cli.ManyClusters).BoolVar(&j.strict, "strict", false,
		"Exit 1 unless every object is verified to be under the write key")
	c.Flags(cli.Everyday, cli.ManyClusters).StringSliceVar(&pass.Resources, "resources", nil,
		"The `RESOURCES` to rewrite when there is no config (default secrets, and what else is seen to be encrypted)")
	flags := c.Flags(Rewrite, cli.ManyClusters)
	flags.StringVarP(&pass.Selector, "selector", "l", "", "Rewrite only the objects with these `LABELS`")
	flags.BoolVarP(&j.allNamespaces, "all-namespaces", "A", false,
		"Cover all namespaces, as is the default, even if -n is given")
	flags = c.Flags(Rewrite, cli.Carried, cli.ManyClusters)
	flags.BoolVar(&pass.RewriteAll, "rewrite-all", false,
		"Force a write of every object, with an annotation; for a KMS that never marks data as stale")
	flags.BoolVar(&j.readBack, "read-back", true,
		"Read every object back, to prove that none needs an old key; without it, retiring one takes --etcd-endpoints")
	j.addRewrite()
	j.addRetire()
	j.addPlumbing()
	j.AddEtcd()
	return c
}

// Enable is the command enable.
func Enable() *cli.Command {
	c := &cli.Command{
		Use:   "enable",
		Short: "Turn encryption at rest on, and encrypt what is stored",
		Long: `Turn encryption at rest on, from no config or one that writes plaintext.

It writes the config with a key that only reads. On kubeadm it then adds the flags to each API
server's manifest, which restarts them one at a time. For a file that you name, it prints the flags
and waits for you to add them. Then it makes that key the write key and encrypts what is stored.

Run again, it gives the config or the flags back to a node that has lost them.` + editsTheConfig,
		Example: `  # Encrypt Secrets, on kubeadm
  kubectl secrets enable

  # ConfigMaps too, with a file that you name
  kubectl secrets enable --encryption-config /etc/kubernetes/enc/enc.yaml --resources secrets,configmaps

  # Before kubeadm join, for a new control-plane node
  kubectl secrets enable --join ssh://cp2/etc/kubernetes/enc/enc.yaml --ssh-sudo`,
	}
	j := newJob(c, encrypt.Enable, findsByItself)
	c.Flags(cli.Everyday).StringArrayVar(&j.Options.Config.Join, "join", nil,
		"Give the config to a node that is about to join, at this `LOCATION`: ssh://HOST/PATH, or a path on this machine")
	j.AddIdentity(Backups)
	c.Flags(cli.Everyday, cli.Carried).StringSliceVar(&j.Options.Pass.Resources, "resources", nil,
		"The `RESOURCES` to encrypt (default secrets)")
	j.addNewKey("aescbc")
	j.addRewrite()
	j.addPlumbing()
	j.AddEtcd()
	return c
}

// Disable is the command disable.
func Disable() *cli.Command {
	c := &cli.Command{
		Use:   "disable",
		Short: "Turn encryption at rest off, and decrypt what is stored",
		Long: `Store every encrypted object as plaintext, then remove the local keys from the config.

It goes through the same steps and checks as a rotation, and asks first.` + editsTheConfig,
		Example: `  # See what it would do
  kubectl secrets disable --encryption-config /etc/kubernetes/enc/enc.yaml --dry-run

  # From a script
  kubectl secrets disable --encryption-config /etc/kubernetes/enc/enc.yaml --yes`,
	}
	j := newJob(c, encrypt.Disable, findsByItself)
	j.addRewrite()
	j.addRetire()
	j.addPlumbing()
	j.AddEtcd()
	return c
}

type step func(context.Context, *rest.Config, encrypt.Options) (*encrypt.Report, error)

// job runs one step of a rotation, or all of them.
type job struct {
	*Flags
	step step
	// worksWithoutConfig is set for reencrypt, which the other fields are for too.
	worksWithoutConfig              bool
	readBack, strict, allNamespaces bool
}

func newJob(c *cli.Command, step step, without string) *job {
	j := &job{Flags: NewFlags(c, without), step: step, readBack: true}
	c.Job, c.Check = j, j.check
	return j
}

func (j *job) addPlumbing() {
	j.AddReach()
	j.AddWrite()
}

func (j *job) check(env *cli.Env) error {
	o := &j.Options
	if o.Pass.Concurrency == 0 {
		return errors.New("--concurrency must be at least 1")
	}
	o.Pass.SkipReadBack = !j.readBack
	if j.worksWithoutConfig {
		// Unlike other commands, it ignores the context's namespace.
		if !j.allNamespaces {
			o.Pass.Namespace = env.Value("namespace")
		}
		return j.CheckLocations(env)
	}
	return j.DefaultToAuto(env)
}

func (j *job) Plan(ctx context.Context, env *cli.Env) (cli.Plan, error) {
	return j.PlanByDryRun(ctx, env, j.run)
}

func (j *job) run(
	ctx context.Context, env *cli.Env, cluster *rest.Config, options encrypt.Options,
) (result cli.Result, idle bool, err error) {
	r, err := j.step(ctx, cluster, options)
	result = cli.Result{Value: r, Print: view{env, r, options}.print, Summary: summary(r)}
	if len(r.RestartOrder) > 0 || len(r.Edits) > 0 && !r.Loaded {
		result.Unfinished = "not every API server there is proven to have loaded its config"
	}
	if j.strict && !r.Verified {
		result.Close = func() error {
			return problem.Refusef("the rewrite is not verified, " +
				"and --strict asks for that")
		}
	}
	return result, len(r.Edits)+len(r.Resources) == 0 && r.Loaded && r.Next == "", err
}

// Run is a job's work on one cluster. It is idle if a dry run found nothing to do.
type Run func(context.Context, *cli.Env, *rest.Config, encrypt.Options) (_ cli.Result, idle bool, _ error)

// PlanByDryRun is Plan for work that shows its plan and asks by itself, so that one cluster needs no dry run first.
func (f *Flags) PlanByDryRun(ctx context.Context, env *cli.Env, run Run) (cli.Plan, error) {
	try := func(ctx context.Context, dryRun bool) (cli.Result, bool, error) {
		cluster, options, err := f.Connect(env, dryRun)
		if err != nil {
			return cli.Result{}, false, err
		}
		options.DryRun = dryRun
		return run(ctx, env, cluster, options)
	}
	apply := func(ctx context.Context) (cli.Result, error) {
		result, _, err := try(ctx, false)
		return result, err
	}
	if !f.Options.DryRun && !env.Many {
		return cli.Plan{Apply: apply}, nil
	}
	tried, idle, err := try(ctx, true)
	plan := cli.Plan{Result: cli.Result{Value: tried.Value, Print: tried.Print, Summary: tried.Summary}}
	switch {
	case f.Options.DryRun:
		plan.Close = func() error { env.ForPeople().Linef("Nothing was changed (dry run)."); return nil }
	case err == nil && !idle:
		plan.Apply, err = apply, env.Show(&plan.Result)
	}
	return plan, err
}
