package prune

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

// fewGaps keeps a user with few permissions from a screenful of the same error.
const fewGaps = 5

var (
	verdicts  = []prune.Verdict{prune.InUse, prune.Unknown, prune.Protected, prune.Orphan, prune.Unreferenced}
	actions   = []prune.Action{prune.Delete, prune.Expire, prune.Mark, prune.Unmark}
	pastTense = map[prune.Action]string{prune.Delete: "deleted", prune.Expire: "set to expire", prune.Mark: "marked", prune.Unmark: "unmarked"}
)

// document is the result as -o prints it.
type document struct {
	DryRun bool `json:"dryRun"`
	// Summary counts all judged Secrets, whether or not Items has them.
	Summary    map[prune.Verdict]int `json:"summary"`
	Items      []prune.Item          `json:"items"`
	Unreadable []prune.Gap           `json:"unreadable"`
	Backup     string                `json:"backup,omitempty"`
	Cluster    types.UID             `json:"cluster,omitempty"`
	// Namespace is empty for all namespaces.
	Namespace string                `json:"namespace,omitempty"`
	Outcomes  map[prune.Outcome]int `json:"outcomes,omitempty"`
	Deferred  int                   `json:"deferred,omitempty"`
	AuditLog  *prune.AuditSummary   `json:"auditLog,omitempty"`
	Warnings  []string              `json:"warnings,omitempty"`
}

type view struct {
	env  *cli.Env
	job  *job
	plan *prune.Plan
}

func (v view) report() document {
	o := &v.job.options
	r := document{
		DryRun: o.DryRun, Summary: map[prune.Verdict]int{}, Items: []prune.Item{}, Unreadable: v.plan.Gaps, Backup: v.plan.Backup,
		Cluster: v.plan.Cluster, Namespace: o.Namespace, Outcomes: map[prune.Outcome]int{}, Deferred: v.plan.Deferred, AuditLog: v.plan.Audit, Warnings: v.plan.Warnings,
	}
	for _, verdict := range verdicts {
		r.Summary[verdict] = 0
	}
	for _, item := range v.plan.Items {
		r.Summary[item.Verdict]++
		if item.Outcome != "" {
			r.Outcomes[item.Outcome]++
		}
		quiet := (o.Unmark || item.Verdict == prune.InUse || item.Verdict == prune.Protected) && item.Action == prune.Keep && item.Outcome == ""
		if !quiet || v.job.showAll || o.Explain != "" || len(o.Names) > 0 {
			r.Items = append(r.Items, item)
		}
	}
	return r
}

func (v view) showPlan() error {
	// Stdout is for the document, but nobody should agree to a plan unseen.
	if v.env.Format != "" && (v.env.Yes || v.job.options.DryRun || !v.env.CanAsk()) {
		return nil
	}
	console := v.env.ForPeople()
	report := v.report()
	if len(report.Items) > 0 {
		if err := v.table(console, report.Items); err != nil {
			return err
		}
		console.Notef("")
	}
	console.Notef("%s", v.summary(report))
	if v.plan.Deferred > 0 {
		console.Notef("--limit leaves %s for later runs.", words.Count(v.plan.Deferred, "Secret"))
	}
	switch intentions := v.intentions(); {
	case intentions == "":
		console.Notef("Nothing to do.")
	case v.job.options.DryRun:
		console.Notef("Would %s (dry run).", intentions)
	}
	return nil
}

func (v view) table(console *term.Console, items []prune.Item) error {
	firstColumn := 1
	if v.job.allNamespaces {
		firstColumn = 0
	}
	var rows [][]string
	for _, row := range v.rows(items) {
		rows = append(rows, []string{row.Namespace, row.Name, string(row.Verdict), string(row.Action), row.Age, string(row.Type), row.WrittenBy, row.Reason}[firstColumn:])
	}
	return console.Table([]string{"NAMESPACE", "NAME", "VERDICT", "ACTION", "AGE", "TYPE", "WRITTEN-BY", "REASON"}[firstColumn:], rows)
}

func (v view) rows(items []prune.Item) []prune.Item {
	if v.job.showAll || len(v.job.options.Names) > 0 {
		return items
	}
	return foldFamilies(items)
}

// showCaveats comes before the question, which it may bear on.
func (v view) showCaveats() {
	v.env.EndProgress()
	for _, warning := range v.plan.Warnings {
		v.env.Warnf("%s", warning)
	}
	log := v.plan.Audit
	if log == nil {
		return
	}
	v.env.Notef("The audit log covers %s to %s (%s, %d events). Reads at other times are not seen.",
		log.From.Format(time.RFC3339), log.To.Format(time.RFC3339), duration.HumanDuration(log.To.Sub(log.From)), log.Events)
	if len(log.BulkReaders) > 0 {
		v.env.Notef("These list or watch Secrets without naming them, so the log does not show which ones they use:")
	}
	for _, reader := range log.BulkReaders {
		where := strings.Join(reader.Namespaces, ", ")
		if reader.AllNamespaces {
			where = "all namespaces"
		} else if len(reader.Namespaces) > fewGaps {
			where = fmt.Sprintf("%d namespaces", len(reader.Namespaces))
		}
		v.env.Notef("  %s, in %s", reader.User, where)
	}
}

func (v view) summary(report document) string {
	if len(v.plan.Items) == 0 {
		return "No Secrets found " + v.scope() + "."
	}
	var counts []string
	for _, verdict := range verdicts {
		if count := report.Summary[verdict]; count > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", count, verdict))
		}
	}
	return fmt.Sprintf("%s %s: %s.", words.Count(len(v.plan.Items), "Secret"), v.scope(), strings.Join(counts, ", "))
}

func (v view) scope() string {
	if v.job.planFile != "" {
		return "to change in " + v.job.planFile
	}
	if v.job.allNamespaces {
		return "in all namespaces"
	}
	return "in namespace " + v.job.options.Namespace
}

// intentions returns a phrase such as "delete 3 Secrets, expire 1 Secret".
func (v view) intentions() string {
	var phrases []string
	for _, action := range actions {
		if count := v.count(func(item prune.Item) bool { return item.Action == action && item.Outcome == "" }); count > 0 {
			phrases = append(phrases, string(action)+" "+words.Count(count, "Secret"))
		}
	}
	return strings.Join(phrases, ", ")
}

func (v view) count(matches func(prune.Item) bool) (count int) {
	for _, item := range v.plan.Items {
		if matches(item) {
			count++
		}
	}
	return count
}

func (v view) result() cli.Result {
	report := v.report()
	planned := v.count(func(item prune.Item) bool { return item.Action.Writes() })
	summary := fmt.Sprintf("%d orphaned, %d unreferenced; %d of %d changes made",
		report.Summary[prune.Orphan], report.Summary[prune.Unreferenced], report.Outcomes[prune.Done], planned)
	return cli.Result{Value: &report, Summary: summary, Close: v.leftUndone, Print: func() error {
		if report.DryRun || len(report.Outcomes) == 0 {
			return nil
		}
		for _, item := range v.rows(slices.DeleteFunc(slices.Clone(report.Items), func(item prune.Item) bool { return item.Outcome == "" })) {
			name := item.Namespace + "/" + item.Name
			switch item.Outcome {
			case prune.Done:
				v.env.Linef("%s %s", name, pastTense[item.Action])
			case prune.Gone:
				v.env.Linef("%s was already gone", name)
			case prune.Spared:
				v.env.Linef("%s spared, now %s: %s", name, item.Verdict, item.Reason)
			case prune.Failed:
				v.env.Linef("%s failed: %s", name, item.Error)
			}
		}
		if report.Backup != "" {
			restore := problem.Shell("age", "-d", "-i", "KEYFILE", report.Backup).Pipe(problem.Kubectl("create", "-f", "-"))
			v.env.Notef("%s", v.env.Say(problem.Advise("To restore", restore)))
		}
		v.env.Notef("In all: %s.", v.tally(report))
		return nil
	}}
}

// tally returns a phrase such as "3 deleted, 1 spared".
func (v view) tally(report document) string {
	var phrases []string
	add := func(count int, what string) {
		if count > 0 {
			phrases = append(phrases, fmt.Sprintf("%d %s", count, what))
		}
	}
	for _, action := range actions {
		add(v.count(func(item prune.Item) bool { return item.Action == action && item.Outcome == prune.Done }), pastTense[action])
	}
	add(report.Outcomes[prune.Gone], "already gone")
	add(report.Outcomes[prune.Spared], "spared")
	add(report.Outcomes[prune.Failed], "failed")
	add(v.count(func(item prune.Item) bool { return item.Action.Writes() && item.Outcome == "" }), "not reached")
	add(report.Deferred, "left by --limit")
	return strings.Join(phrases, ", ")
}

func (v view) explain() (cli.Result, error) {
	if len(v.plan.Items) == 0 {
		return cli.Result{}, problem.Failf("there is no Secret %q %s", v.job.options.Explain, v.scope())
	}
	report := v.report()
	return cli.Result{Value: &report, Close: v.leftUndone, Print: func() error {
		for _, item := range report.Items {
			v.env.Linef("%s/%s is %s: %s", item.Namespace, item.Name, item.Verdict, item.Reason)
			if len(item.References) == 0 {
				continue
			}
			rows := make([][]string, len(item.References))
			for i, reference := range item.References {
				rows[i] = []string{reference.Kind, reference.Namespace, reference.Name, reference.Field}
			}
			v.env.Linef("")
			if err := v.env.Table([]string{"KIND", "NAMESPACE", "NAME", "FIELD"}, rows); err != nil {
				return err
			}
		}
		return nil
	}}, nil
}

// leftUndone warns of what could not be read, and returns why the run is incomplete, if it is.
func (v view) leftUndone() error {
	for i, gap := range v.plan.Gaps {
		if i == fewGaps {
			v.env.Warnf("%d more resources could not be read; -o json lists them", len(v.plan.Gaps)-i)
			break
		}
		v.env.Warnf("%s could not be read: %s", gap.Resource, gap.Reason)
	}
	if unknown := v.count(func(item prune.Item) bool { return item.Verdict == prune.Unknown }); unknown > 0 && !v.job.options.Unmark {
		err := problem.Refusef("kept %s that could not be judged", words.Count(unknown, "Secret"))
		if i := slices.IndexFunc(v.plan.Gaps, func(gap prune.Gap) bool { return !gap.Ignored }); i >= 0 {
			return err.Hintf("restore access or, if you know that it names no Secret, pass --ignore-resource %s", shell.Quote(v.plan.Gaps[i].Resource))
		}
		return err.Hintf("fix what each one's reason says, or leave it out with --keep or --rules")
	}
	if failed := v.count(func(item prune.Item) bool { return item.Outcome == prune.Failed }); failed > 0 {
		return problem.Refusef("%s could not be pruned", words.Count(failed, "Secret")).Hintf("it is safe to run the same command again")
	}
	return nil
}
