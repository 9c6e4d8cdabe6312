// Package prune is the command prune-orphans.
package prune

import (
	"context"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

// Command is the command prune-orphans.
func Command() *cli.Command {
	j := new(job)
	c := &cli.Command{
		Use:   "prune-orphans [NAME...]",
		Short: "Remove Secrets that a rule shows to have lost their purpose",
		Long: `Remove Secrets that a rule shows to have lost their purpose.

Searches every resource in the cluster for references, gives each Secret a verdict, shows the
plan and asks. After the answer it searches again, and acts only on what still holds.

  in-use         something names it, or an audit log shows a read        kept
  unknown        something that could name it could not be read          kept; exit code 1
  protected      opted out, too young, owned, or used by convention      kept
  orphan         a rule has evidence that its purpose is gone            deleted, or expired
  unreferenced   nothing names it, but no rule proves it an orphan       reported

The default rules are hypershift, bootstrap-token and node-password. On request there are
cert-manager, kustomize, cluster-api and helm, and your own in --rules-file.

It cannot see a use from outside the cluster, or a name in a program's own code, so use --backup.
To keep a Secret for good, label it or its Namespace kubectl-secrets.io/keep=true.`,
		Example: `  # See what would go, in all namespaces
  kubectl secrets prune-orphans -A --dry-run

  # Remove it, with an encrypted backup
  kubectl secrets prune-orphans -A --backup pruned.age --backup-recipient age1...

  # Have a plan reviewed, then do only what is in it
  kubectl secrets prune-orphans -A --rules all --dry-run -o json > plan.json
  kubectl secrets prune-orphans -A --rules all --plan plan.json

  # List everything that uses one Secret
  kubectl secrets prune-orphans -n shop --explain db-password

  # From a weekly job: mark what nothing names, and delete what was marked last week
  kubectl secrets prune-orphans -A --include-unreferenced --max-delete 50 --yes`,
		TakesArgs: true, CompleteArgs: cli.SecretNames,
		Contexts: cli.WritesEachNamespace, Check: j.check, Job: j,
	}
	j.addFlags(c)
	return c
}

func (j *job) Plan(ctx context.Context, env *cli.Env) (cli.Plan, error) {
	config, err := env.Cluster()
	if err != nil {
		return cli.Plan{}, err
	}
	j = new(*j) // Each cluster has a namespace and a console of its own.
	if err := j.complete(env); err != nil {
		return cli.Plan{}, err
	}
	closeLogs, err := j.openAuditLogs(env)
	defer closeLogs()
	if err != nil {
		return cli.Plan{}, err
	}
	plan, err := prune.NewPlan(ctx, config, j.options)
	if err != nil {
		return cli.Plan{}, err
	}
	v := view{env: env, job: j, plan: plan}
	v.showCaveats()
	if j.options.Explain != "" {
		result, err := v.explain()
		return cli.Plan{Result: result}, err
	}
	if err := v.showPlan(); err != nil {
		return cli.Plan{}, err
	}
	planned, overLimit := cli.Plan{Result: v.result()}, plan.CheckLimit()
	switch {
	case j.options.DryRun && overLimit != nil:
		env.Warnf("%v", overLimit)
	case j.options.DryRun || v.intentions() == "":
	case overLimit != nil:
		return planned, overLimit
	default:
		planned.Question = "On " + config.Host + ": " + v.intentions() + "?"
		planned.Apply = func(ctx context.Context) (cli.Result, error) {
			err := plan.Apply(ctx)
			return v.result(), err
		}
	}
	return planned, nil
}
