package prune

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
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
	pastTense = map[prune.Action]string{
		prune.Delete: "deleted", prune.Expire: "set to expire", prune.Mark: "marked", prune.Unmark: "unmarked",
	}
)

// document is the result as -o prints it.
type document struct {
	DryRun bool `json:"dryRun"`
	// Summary counts all judged Secrets, whether or not Items has them.
	Summary map[prune.Verdict]int `json:"summary"`
	prune.Plan
	// Namespace is empty for all namespaces.
	Namespace string                `json:"namespace,omitempty"`
	Outcomes  map[prune.Outcome]int `json:"outcomes,omitempty"`
}

type view struct {
	env  *cli.Env
	job  *job
	plan *prune.Plan
}

func (v view) report() document {
	o := &v.job.options
	r := document{
		Plan: *v.plan, DryRun: o.DryRun, Namespace: o.Namespace,
		Summary: map[prune.Verdict]int{}, Outcomes: map[prune.Outcome]int{},
	}
	for _, verdict := range verdicts {
		r.Summary[verdict] = 0
	}
	r.Items = make([]prune.Item, 0, v.count(v.shows))
	for _, item := range v.plan.Items {
		r.Summary[item.Verdict]++
		if item.Outcome != "" {
			r.Outcomes[item.Outcome]++
		}
		if v.shows(item) {
			r.Items = append(r.Items, item)
		}
	}
	return r
}

// shows leaves out the Secrets that are kept as anyone would expect.
func (v view) shows(item prune.Item) bool {
	o := &v.job.options
	expected := o.Unmark || item.Verdict == prune.InUse || item.Verdict == prune.Protected
	return !expected || item.Action != prune.Keep || item.Outcome != "" || item.Overrules != "" ||
		v.job.showAll || o.Explain != "" || len(o.Names) > 0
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
	v.showSuggestions(console)
	console.Notef("%s", v.summary(report))
	if len(report.Items) == 0 && report.Summary[prune.Protected] > 0 && !v.job.options.Unmark {
		console.Notef("--show-all says why each one is kept.")
	}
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
		rows = append(rows, []string{
			row.Namespace, row.Name, string(row.Verdict), string(row.Action),
			row.Age, string(row.Type), row.WrittenBy, row.Reason,
		}[firstColumn:])
	}
	header := []string{"NAMESPACE", "NAME", "VERDICT", "ACTION", "AGE", "TYPE", "WRITTEN-BY", "REASON"}
	return console.Table(header[firstColumn:], rows)
}

// showSuggestions prints a rules file, cut to what fits a screen.
func (v view) showSuggestions(console *term.Console) {
	const fewRules, fewNames = 4, 12
	suggested := v.plan.SuggestedRules
	if len(suggested) == 0 || v.job.options.Unmark {
		return
	}
	flow := func(value any) string {
		text, _ := json.Marshal(value) // These are only strings.
		return string(text)
	}
	console.Notef("Only you can tell whether a Secret that may be left over is still needed.")
	console.Notef("To delete those that are not, keep their names in these rules, and pass them as --rules-file:")
	console.Notef("rules:")
	cut := len(suggested) > fewRules
	for _, rule := range suggested[:min(len(suggested), fewRules)] {
		cut = cut || len(rule.Names) > fewNames
		console.Notef("- name: %s", rule.Name)
		console.Notef("  namespaces: %s", flow(rule.Namespaces))
		console.Notef("  names: %s", flow(rule.Names[:min(len(rule.Names), fewNames)]))
		console.Notef("  types: %s", flow(rule.Types))
		if rule.Overrides != nil {
			console.Notef("  overrides: %s", flow(rule.Overrides))
		}
		console.Notef("  olderThan: %s", rule.OlderThan)
	}
	if cut {
		console.Notef("# There are more. With -o json, suggestedRules has them all.")
	}
	console.Notef("")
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
		log.From.Format(time.RFC3339), log.To.Format(time.RFC3339),
		duration.HumanDuration(log.To.Sub(log.From)), log.Events)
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
		if count := v.countOf(action, ""); count > 0 {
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

func (v view) countOf(action prune.Action, outcome prune.Outcome) int {
	return v.count(func(item prune.Item) bool { return item.Action == action && item.Outcome == outcome })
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
		var settled []prune.Item
		for _, item := range report.Items {
			if item.Outcome != "" {
				settled = append(settled, item)
			}
		}
		for _, item := range v.rows(settled) {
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
			restore := problem.Shell("age", "-d", "-i", "KEYFILE", report.Backup).
				Pipe(problem.Kubectl("create", "-f", "-"))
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
		add(v.countOf(action, prune.Done), pastTense[action])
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
		v.showSuggestions(v.env.Console)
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
	unknown := v.count(func(item prune.Item) bool { return item.Verdict == prune.Unknown })
	if unknown > 0 && !v.job.options.Unmark {
		err := problem.Refusef("kept %s that could not be judged", words.Count(unknown, "Secret"))
		if i := slices.IndexFunc(v.plan.Gaps, func(gap prune.Gap) bool { return !gap.Ignored }); i >= 0 {
			return err.Then("restore access or, if you know that it names no Secret, go on without it",
				problem.Again(v.ignoring(v.plan.Gaps[i].Resource)...))
		}
		return err.Hintf("fix what each one's reason says, or leave it out with --keep or --rules")
	}
	if failed := v.count(func(item prune.Item) bool { return item.Outcome == prune.Failed }); failed > 0 {
		return problem.Refusef("%s could not be pruned", words.Count(failed, "Secret")).
			Hintf("it is safe to run the same command again")
	}
	return nil
}

// ignoring repeats the resources that are ignored already, as a flag in advice replaces the user's.
func (v view) ignoring(resource string) []string {
	return []string{
		"--ignore-resource",
		strings.Join(append(slices.Clip(v.job.options.IgnoreResources), resource), ","),
	}
}
