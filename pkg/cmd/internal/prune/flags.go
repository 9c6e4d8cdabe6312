package prune

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

const helmRule prune.Rule = "helm"

type job struct {
	options       prune.Options
	rules         []string
	auditLogs     []string
	planFile      string
	allNamespaces bool
	showAll       bool
}

func (j *job) addFlags(c *cli.Command) {
	const (
		keeping cli.Heading = "What is kept"
		rules   cli.Heading = "What is deleted"
		safety  cli.Heading = "Limits, review and backup"
	)
	o := &j.options
	flags := c.Flags(cli.Everyday, cli.ManyClusters)
	flags.BoolVarP(&j.allNamespaces, "all-namespaces", "A", false, "Judge the Secrets of all namespaces")
	flags.StringVarP(&o.Selector, "selector", "l", "",
		"Judge only Secrets with these `LABELS`; references are still sought everywhere")
	flags.StringSliceVar(&j.rules, "rules", []string{string(prune.DefaultRules)},
		"Orphan rules to apply: a list of `NAMES`, which may include default or all")
	flags.BoolVar(&j.showAll, "show-all", false, "Show every Secret in a row of its own, also those that are kept")
	c.Flags(cli.Everyday).StringVar(&o.Explain, "explain", "",
		"List everything that uses the Secret of this `NAME`, and change nothing")
	c.DryRunFlag(cli.Everyday, &o.DryRun)
	c.YesFlag(cli.Everyday, "Do not ask")
	c.OutputFlag(cli.Everyday)
	c.Complete("explain", cli.SecretNames)
	c.Complete("rules", cli.CommaSeparated(cli.Words(append(prune.Rules(), prune.DefaultRules, prune.AllRules)...)))

	c.Flags(keeping, cli.Carried, cli.ManyClusters, cli.MayBeEmpty).StringSliceVar(&o.Keep, "keep", nil,
		"Keep Secrets that match these `GLOBS`, for NAME or NAMESPACE/NAME")
	c.Flags(keeping, cli.Carried, cli.ManyClusters).DurationVar(&o.MinAge, "min-age", prune.DefaultMinAge,
		"Keep Secrets that are younger than this")
	c.Flags(keeping, cli.Carried).StringArrayVar(&j.auditLogs, "audit-log", nil,
		"Keep the Secrets that this audit log `FILE` shows to be read: JSON lines, gzip, or - for stdin; repeatable")

	flags = c.Flags(rules, cli.ManyClusters)
	flags.StringArrayVar(&o.RulesFiles, "rules-file", nil,
		"A YAML `FILE` with your own rules and keeps, which are all on; repeatable")
	flags.IntVar(&o.HelmHistory, "helm-history", prune.DefaultHelmHistory,
		"Turn on the helm rule, and keep this many of each release's newest revisions")
	flags.DurationVar(&o.OrphanGrace, "orphan-grace", 0,
		"Where a rule rests on something being gone, mark the Secret first, and delete it this much later")
	flags.BoolVar(&o.IncludeUnreferenced, "include-unreferenced", false,
		"Mark unreferenced Secrets, and delete those marked at least --grace ago")
	flags.DurationVar(&o.Grace, "grace", prune.DefaultGrace, "How long a marked Secret must stay unreferenced")
	flags.BoolVar(&o.Unmark, "unmark", false, "Remove the marks that start a grace period, and do nothing else")
	flags.StringSliceVar(&o.IgnoreResources, "ignore-resource", nil,
		"Go on if these `RESOURCES` (RESOURCE.GROUP or *.GROUP) cannot be read")

	flags = c.Flags(safety, cli.ManyClusters)
	flags.IntVar(&o.Limit, "limit", 0,
		"Delete at most this many Secrets, oldest first, and leave the rest for later runs")
	o.MaxDelete = new(int)
	flags.IntVar(o.MaxDelete, "max-delete", -1, "Refuse a plan with more deletions than this; -1 is no limit")
	flags.Int64Var(&o.PageSize, "chunk-size", prune.DefaultPageSize,
		"Objects in each page of a list; 0 turns paging off")
	flags = c.Flags(safety)
	flags.StringVar(&j.planFile, "plan", "",
		"Do only what is in this `FILE`, the JSON of an earlier dry run with the same flags")
	flags.StringVar(&o.Backup, "backup", "",
		"First write what will be deleted to this new `FILE`, or to one in this folder, encrypted with age")
	flags.StringArrayVar(&o.BackupRecipients, "backup-recipient", nil,
		"An age public `KEY` that can open the backup; repeatable")
}

func (j *job) check(env *cli.Env) error {
	o, names := &j.options, env.Args
	o.Names = names
	for name, value := range map[string]int{"helm-history": o.HelmHistory, "limit": o.Limit} {
		if env.Has(name) && value < 1 {
			return problem.Failf("--%s must be at least 1", name)
		}
	}
	// "--keep a b" would delete b, and nothing else.
	if env.Has("keep") && len(names) > 0 {
		return problem.Failf("--keep does not go with names as arguments, and %q was read as a Secret to prune",
			names[0]).
			Hintf("to keep several Secrets, separate them with commas: --keep a,b")
	}
	if env.Has("keep") && len(o.Keep) == 0 {
		env.Warnf("--keep is empty, so it matches no Secret")
	}
	if env.Has("grace") && !o.IncludeUnreferenced {
		env.Warnf("--grace applies only with --include-unreferenced; to make a rule wait, use --orphan-grace")
	}
	if o.MinAge < 0 || o.Grace < 0 || o.PageSize < 0 {
		return problem.Failf("--min-age, --grace and --chunk-size cannot be negative")
	}
	o.Rules = []prune.Rule{}
	for _, name := range j.rules {
		o.Rules = append(o.Rules, prune.Rule(strings.TrimSpace(name)))
	}
	if env.Has("helm-history") {
		o.Rules = append(o.Rules, helmRule)
	}
	o.DryRun = o.DryRun || o.Explain != ""
	return nil
}

func (j *job) complete(env *cli.Env) (err error) {
	o := &j.options
	if !j.allNamespaces {
		o.Namespace, err = env.Namespace()
		if err != nil {
			return err
		}
	}
	o.Progress = env.Progress
	o.MinAge, o.Grace = cmp.Or(o.MinAge, prune.Off), cmp.Or(o.Grace, prune.Off)
	o.PageSize = cmp.Or(o.PageSize, prune.Off)
	if j.planFile != "" {
		return j.readPlan(env.Has("namespace"))
	}
	return nil
}

// readPlan also sets the scope, so that a plan does not depend on the context's namespace.
func (j *job) readPlan(namespaceGiven bool) error {
	data, err := files.Read(j.planFile)
	if err == nil {
		data, err = files.Text(data)
	}
	if err == nil && !json.Valid(data) {
		data, err = yaml.YAMLToJSON(data)
	}
	var report document
	if err == nil {
		err = json.Unmarshal(data, &report)
	}
	const hint = "give the output of prune-orphans --dry-run -o json"
	switch {
	case err != nil:
		return problem.Failf("--plan %s: %w", j.planFile, err).Hintf(hint)
	case !report.DryRun || report.Items == nil:
		return problem.Failf("--plan %s is not the result of a dry run", j.planFile).Hintf(hint)
	}
	j.options.Reviewed = &prune.Reviewed{Cluster: report.Cluster, Items: report.Items}
	if !namespaceGiven && !j.allNamespaces {
		j.options.Namespace, j.allNamespaces = report.Namespace, report.Namespace == ""
	}
	return nil
}

func (j *job) openAuditLogs(env *cli.Env) (closeAll func(), err error) {
	var opened []io.Closer
	closeAll = func() {
		for _, file := range opened {
			_ = file.Close()
		}
	}
	for _, path := range j.auditLogs {
		if path == "-" && env.CanAsk() {
			return closeAll, problem.Failf("--audit-log - reads a pipe, but stdin is a terminal")
		}
		name, events, err := env.Open(path)
		if err != nil {
			return closeAll, fmt.Errorf("--audit-log: %w", err)
		}
		opened = append(opened, events)
		j.options.AuditLogs = append(j.options.AuditLogs, prune.AuditLog{Name: name, Events: events})
	}
	return closeAll, nil
}
