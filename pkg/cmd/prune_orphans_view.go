package cmd

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

// pruneGapsShown keeps a user with few permissions from a screenful of the same error.
const pruneGapsShown = 5

var (
	pruneVerdicts  = []prune.Verdict{prune.InUse, prune.Unknown, prune.Protected, prune.Orphan, prune.Unreferenced}
	pruneActions   = []prune.Action{prune.Delete, prune.Expire, prune.Mark, prune.Unmark}
	prunePastTense = map[prune.Action]string{prune.Delete: "deleted", prune.Expire: "set to expire", prune.Mark: "marked", prune.Unmark: "unmarked"}
)

// pruneReport is the result as -o prints it.
type pruneReport struct {
	DryRun bool `json:"dryRun"`
	// Summary counts all judged Secrets, whether or not Items has them.
	Summary    map[prune.Verdict]int `json:"summary"`
	Items      []prune.Item          `json:"items"`
	Unreadable []prune.Gap           `json:"unreadable"`
	Backup     string                `json:"backup,omitempty"`
}

type pruneView struct {
	*app
	flags *pruneFlags
	plan  *prune.Plan
}

func (v pruneView) report() pruneReport {
	r := pruneReport{DryRun: v.flags.options.DryRun, Summary: map[prune.Verdict]int{}, Items: []prune.Item{}, Unreadable: v.plan.Gaps, Backup: v.plan.Backup}
	for _, verdict := range pruneVerdicts {
		r.Summary[verdict] = 0
	}
	for _, item := range v.plan.Items {
		r.Summary[item.Verdict]++
		quiet := (item.Verdict == prune.InUse || item.Verdict == prune.Protected) && item.Action == prune.Keep && item.Outcome == ""
		if !quiet || v.flags.showAll || v.flags.options.Explain != "" {
			r.Items = append(r.Items, item)
		}
	}
	return r
}

func (v pruneView) showPlan() error {
	v.console.EndProgress()
	console := v.console
	if v.flags.output != "" {
		if v.flags.yes || v.flags.options.DryRun || !console.CanAsk() {
			return nil
		}
		// Stdout is for the document, but nobody should agree to a plan unseen.
		console = &term.Console{IOStreams: genericiooptions.IOStreams{Out: console.ErrOut, ErrOut: console.ErrOut}}
	}
	report := v.report()
	if len(report.Items) > 0 {
		firstColumn := 1
		if v.flags.allNamespaces {
			firstColumn = 0
		}
		rows := make([][]string, len(report.Items))
		for i, item := range report.Items {
			rows[i] = []string{item.Namespace, item.Name, string(item.Verdict), string(item.Action), item.Reason}[firstColumn:]
		}
		if err := console.Table([]string{"NAMESPACE", "NAME", "VERDICT", "ACTION", "REASON"}[firstColumn:], rows); err != nil {
			return err
		}
		console.Notef("")
	}
	console.Notef("%s", v.summary(report))
	switch intentions := v.intentions(); {
	case intentions == "":
		console.Notef("Nothing to do.")
	case v.flags.options.DryRun:
		console.Notef("Would %s (dry run).", intentions)
	}
	return nil
}

func (v pruneView) summary(report pruneReport) string {
	if len(v.plan.Items) == 0 {
		return "No Secrets found " + v.scope() + "."
	}
	var counts []string
	for _, verdict := range pruneVerdicts {
		if count := report.Summary[verdict]; count > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", count, verdict))
		}
	}
	return fmt.Sprintf("%s %s: %s.", pruneSecrets(len(v.plan.Items)), v.scope(), strings.Join(counts, ", "))
}

func (v pruneView) scope() string {
	if v.flags.allNamespaces {
		return "in all namespaces"
	}
	return "in namespace " + v.flags.options.Namespace
}

// intentions returns a phrase such as "delete 3 Secrets, expire 1 Secret".
func (v pruneView) intentions() string {
	var phrases []string
	for _, action := range pruneActions {
		if count := v.count(func(item prune.Item) bool { return item.Action == action }); count > 0 {
			phrases = append(phrases, string(action)+" "+pruneSecrets(count))
		}
	}
	return strings.Join(phrases, ", ")
}

func (v pruneView) count(matches func(prune.Item) bool) (count int) {
	for _, item := range v.plan.Items {
		if matches(item) {
			count++
		}
	}
	return count
}

func pruneSecrets(count int) string {
	if count == 1 {
		return "1 Secret"
	}
	return fmt.Sprintf("%d Secrets", count)
}

func (v pruneView) showResult() error {
	return show(v.app, v.flags.output, v.report(), func(report pruneReport) error {
		for _, item := range report.Items {
			name := item.Namespace + "/" + item.Name
			switch item.Outcome {
			case prune.Done:
				v.console.Linef("%s %s", name, prunePastTense[item.Action])
			case prune.Gone:
				v.console.Linef("%s was already gone", name)
			case prune.Spared:
				v.console.Linef("%s spared, now %s: %s", name, item.Verdict, item.Reason)
			case prune.Failed:
				v.console.Linef("%s failed: %s", name, item.Error)
			}
		}
		if report.Backup != "" {
			v.console.Notef("To restore: age -d -i KEYFILE %s | kubectl create -f -", shell.Quote(report.Backup))
		}
		return nil
	})
}

func (v pruneView) explain() error {
	if len(v.plan.Items) == 0 {
		return problem.Failf("there is no Secret %q %s", v.flags.options.Explain, v.scope())
	}
	err := show(v.app, v.flags.output, v.report(), func(report pruneReport) error {
		for _, item := range report.Items {
			v.console.Linef("%s/%s is %s: %s", item.Namespace, item.Name, item.Verdict, item.Reason)
			if len(item.References) == 0 {
				continue
			}
			rows := make([][]string, len(item.References))
			for i, reference := range item.References {
				rows[i] = []string{reference.Kind, reference.Namespace, reference.Name, reference.Field}
			}
			v.console.Linef("")
			if err := v.console.Table([]string{"KIND", "NAMESPACE", "NAME", "FIELD"}, rows); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return v.leftUndone()
}

// leftUndone warns of what could not be read, and returns why the run is incomplete, if it is.
func (v pruneView) leftUndone() error {
	for i, gap := range v.plan.Gaps {
		if i == pruneGapsShown {
			v.console.Warnf("%d more resources could not be read; -o json lists them", len(v.plan.Gaps)-i)
			break
		}
		v.console.Warnf("%s could not be read: %s", gap.Resource, gap.Reason)
	}
	if unknown := v.count(func(item prune.Item) bool { return item.Verdict == prune.Unknown }); unknown > 0 {
		err := problem.Refusef("kept %s that could not be judged", pruneSecrets(unknown))
		if i := slices.IndexFunc(v.plan.Gaps, func(gap prune.Gap) bool { return !gap.Ignored }); i >= 0 {
			return err.Hintf("restore access or, if you know that it names no Secret, pass --ignore-resource %s", shell.Quote(v.plan.Gaps[i].Resource))
		}
		return err.Hintf("fix what each one's reason says, or leave it out with --keep or --rules")
	}
	if failed := v.count(func(item prune.Item) bool { return item.Outcome == prune.Failed }); failed > 0 {
		return problem.Refusef("%s could not be pruned", pruneSecrets(failed)).Hintf("it is safe to run the same command again")
	}
	return nil
}
