package synccert

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

// few is how many things that went well are listed one by one.
const few = 4

// view prints each stage as it ends, since the last can take many minutes.
type view struct {
	env   *cli.Env
	flags *job
	// probing is set once the last stage has begun.
	probing       bool
	shownProblems []string
	// shownRestarts are the workloads that were restarted before the last stage.
	shownRestarts []string
}

func (v *view) isAudit() bool { return v.flags.options.Secret.Name == "" }

func (v *view) observer() serving.Observer {
	observer := serving.Observer{
		Warning: v.env.Warn,
		Waiting: func(what string) { v.env.Progress("Waiting for "+what, 0, 0) },
		Probing: func(done, total int) {
			v.probing = true
			// A wait shows no rate: how long a load balancer takes cannot be told from the others.
			if v.flags.check {
				v.env.Progress("Probing", done, total)
			}
		},
	}
	if v.env.Format == "" && !v.isAudit() {
		observer.Stored, observer.Programmed = v.stored, v.programmed
	}
	return observer
}

// section gathers lines, and makes one of many that have the same outcome.
type section struct {
	outcomes []string
	subjects map[string][]string
}

func (s *section) add(subject, outcome string) {
	if s.subjects == nil {
		s.subjects = map[string][]string{}
	}
	if s.subjects[outcome] == nil {
		s.outcomes = append(s.outcomes, outcome)
	}
	if !slices.Contains(s.subjects[outcome], subject) {
		s.subjects[outcome] = append(s.subjects[outcome], subject)
	}
}

func (s *section) print(console *term.Console) {
	for _, outcome := range s.outcomes {
		subjects := s.subjects[outcome]
		if len(subjects) > few {
			subjects = []string{fmt.Sprintf("%s and %d more", subjects[0], len(subjects)-1)}
		}
		for _, subject := range subjects {
			console.Linef("  %s%s", subject, outcome)
		}
	}
}

func (v *view) olderCopies(copies []serving.Secret) {
	v.env.Notef("These Secrets have an older certificate with the same issuer and names, but not the new private key:")
	for _, s := range copies {
		v.env.Notef("  %s/%s (serial %s, expires %s)",
			s.Namespace, s.Name, s.Previous.Serial, s.Previous.NotAfter.Format(time.DateOnly))
	}
}

func (v *view) stored(report serving.Report) {
	v.env.Linef("Stored")
	var lines section
	for i, s := range report.Secrets {
		for _, b := range s.CABundles {
			if b.Updated {
				lines.add(b.Kind+" "+b.Name, ": the new root was added to its caBundle"+dryRunMark(report))
			}
		}
		outcome := "unchanged"
		switch {
		case s.MirroredBy != "":
			outcome = "is left to " + s.MirroredBy
		case s.Created:
			outcome = "created" + dryRunMark(report)
		case s.Changed:
			outcome = "updated" + dryRunMark(report)
		}
		if i > 0 {
			outcome += ", a copy"
		}
		v.shownProblems = append(v.shownProblems, s.Problems...)
		if len(s.Problems) > 0 {
			outcome += ", and has a problem: " + strings.Join(s.Problems, "; ")
		}
		lines.add("Secret "+s.Namespace+"/"+s.Name, " "+outcome)
	}
	lines.print(v.env.Console)
	named := report.Secrets[0]
	old, current := fieldsOf(named.Previous), fieldsOf(named.Certificate)
	for i, label := range []string{"names", "issuer", "expires", "serial", "sha256", "key", "usages", "chain"} {
		switch {
		case current == nil:
		case old == nil || old[i] == current[i]:
			v.env.Linef("    %-8s  %s", label, current[i])
		default:
			v.env.Linef("  - %-8s  %s", label, old[i])
			v.env.Linef("  + %-8s  %s", label, current[i])
		}
	}
	if !named.WrittenAt.IsZero() && !named.Changed {
		v.env.Linef("    %-8s  %s", "written", named.WrittenAt.Format(time.RFC3339))
	}
	if report.Backup == "" {
		return
	}
	if named.Changed && named.Previous != nil && named.Previous.NotAfter.After(time.Now()) {
		advice := problem.Advise("To roll back, with your age key as KEYFILE", undo(report, v.flags.options))
		v.env.Linef("  %s", v.env.Say(advice))
	} else {
		v.env.Linef("  What was replaced is in %s.", report.Backup)
	}
}

func fieldsOf(c *serving.Certificate) []string {
	if c == nil {
		return nil
	}
	list := func(items []string) string { return cmp.Or(strings.Join(items, ", "), "none") }
	return []string{
		list(slices.Concat(c.Names, c.URIs)), c.Issuer, c.NotAfter.Format(time.RFC3339), c.Serial, c.Fingerprint, c.Key,
		list(c.Usages), words.Count(c.Intermediates, "intermediate"),
	}
}

func (v *view) programmed(report serving.Report) {
	var lines section
	for _, s := range report.Secrets {
		for _, c := range s.Consumers {
			outcome := "left to its controller"
			switch {
			case c.Kind == serving.KindPod || c.Namespace == "":
				continue
			case c.Nudged:
				outcome = "ingress-gce is behind, and was asked to sync" + dryRunMark(report)
			case c.Programmed != nil && *c.Programmed:
				outcome = "ingress-gce has programmed this certificate"
			case c.Programmed != nil:
				outcome = "ingress-gce has not programmed this certificate"
			}
			lines.add(objectName(c.Kind, c.Namespace, c.Name), ": "+outcome)
		}
		for _, b := range s.CABundles {
			lines.add(b.Kind+" "+b.Name, ": the API server calls it at "+b.Host)
		}
		for _, w := range s.Workloads {
			outcome := w.Reason
			switch w.Action {
			case serving.Restarted:
				outcome = "restarted" + dryRunMark(report)
				v.shownRestarts = append(v.shownRestarts, objectName(w.Kind, w.Namespace, w.Name))
			case serving.NeedsRestart:
				outcome = "not restarted; " + w.Reason
			}
			uses := strings.Join(words.Lines(w.Uses, len(w.Uses)), ", ")
			lines.add(objectName(w.Kind, w.Namespace, w.Name)+" ("+uses+")", ": "+outcome)
		}
	}
	v.env.Linef("Programmed")
	lines.print(v.env.Console)
	if len(lines.outcomes) == 0 {
		v.env.Linef("  nothing to do")
	}
}

func objectName(kind, namespace, name string) string {
	return kind + " " + strings.TrimPrefix(namespace+"/"+name, "/")
}

func dryRunMark(report serving.Report) string {
	if report.DryRun {
		return " (dry run)"
	}
	return ""
}

func (v *view) result(report serving.Report) error {
	if v.isAudit() {
		return v.table(report)
	}
	v.rolledBack(report)
	v.env.Linef("Served")
	var restarts section
	for _, s := range report.Secrets {
		for _, w := range s.Workloads {
			name := objectName(w.Kind, w.Namespace, w.Name)
			if w.Action == serving.Restarted && !slices.Contains(v.shownRestarts, name) {
				restarts.add(name, " went on serving an old certificate, and was restarted")
			}
		}
	}
	restarts.print(v.env.Console)
	if v.flags.options.RestartStale && !report.DryRun && len(restarts.outcomes) == 0 {
		v.env.Linef("  --restart-stale found nothing to restart")
	}
	switch tally := report.Tally(); {
	case tally.Hosts+tally.Pods == 0 && len(v.flags.options.Addresses) > 0:
		v.env.Linef("  no endpoints to probe: the Secret holds no certificate with its key")
	case tally.Hosts+tally.Pods == 0:
		v.env.Linef("  no endpoints to probe: nothing was found that serves the Secret; " +
			"--address HOST:PORT names a server")
	case report.DryRun:
		v.env.Linef("  %s to probe (dry run)", tally)
	case !v.flags.probe:
		v.env.Linef("  not checked (--probe=false)")
	case !v.flags.wait && !v.flags.check:
		v.env.Linef("  not checked (--wait=false); --check shows what is served")
	default:
		v.endpoints(report)
	}
	for _, s := range report.Secrets {
		for _, text := range s.Problems {
			if !slices.Contains(v.shownProblems, text) {
				v.env.Linef("  %-11s  Secret %s/%s: %s", "problem", s.Namespace, s.Name, text)
			}
		}
	}
	return nil
}

func (v *view) rolledBack(report serving.Report) {
	var lines section
	for _, s := range report.Secrets {
		if s.RolledBack {
			lines.add("Secret "+s.Namespace+"/"+s.Name,
				" holds the previous certificate again, serial "+s.Certificate.Serial)
		}
	}
	if len(lines.outcomes) > 0 {
		v.env.Linef("Rolled back")
		lines.print(v.env.Console)
	}
}

// endpoints lists the current ones only while they are few.
func (v *view) endpoints(report serving.Report) {
	var current []func()
	unchecked := 0
	for _, s := range report.Secrets {
		for _, c := range s.Consumers {
			if len(c.Endpoints) == 0 {
				unchecked++
			}
			for _, e := range c.Endpoints {
				if e.State == serving.Current {
					current = append(current, func() { v.endpoint(s, c, e) })
				} else {
					v.endpoint(s, c, e)
				}
			}
		}
	}
	if unchecked > 0 {
		v.env.Linef("  %-11s  %s", serving.Unchecked, words.Count(unchecked, "consumer"))
	}
	if len(current) > few {
		v.env.Linef("  %-11s  %s; -o yaml lists them", serving.Current, words.Count(len(current), "endpoint"))
		return
	}
	for _, show := range current {
		show()
	}
}

// conclude prints the last line of a run that is OK, which says whether that proves anything.
func (v *view) conclude(report serving.Report) {
	line := v.env.Linef
	if v.env.Format != "" {
		line = v.env.Notef
	}
	switch {
	case report.DryRun:
		// That a dry run shakes no hands goes without saying.
		for _, reason := range report.Unverified[1:] {
			v.env.Warnf("a real run would not be verified: %s", reason)
		}
		line("Not verified: this was a dry run, and nothing was changed.")
	case !report.Verified:
		line("Not verified: %s.", strings.Join(report.Unverified, "; "))
	case v.env.Format == "":
		line("Verified. Every endpoint serves the stored certificate (%s).", report.Tally())
	}
}

func (v *view) endpoint(s serving.Secret, c serving.Consumer, e serving.Endpoint) {
	detail := func(format string, args ...any) { v.env.Linef("               "+format, args...) }
	brief := func(c *serving.Certificate) string {
		return fmt.Sprintf("serial %s, expires %s, issued by %s", c.Serial, c.NotAfter.Format(time.RFC3339), c.Issuer)
	}
	place := cmp.Or(c.Host, "(no SNI)")
	if e.Address != "" {
		place += " at " + e.Address
	}
	if c.Kind != serving.KindAddress {
		place += " (" + objectName(c.Kind, c.Namespace, c.Name) + ")"
	}
	v.env.Linef("  %-11s  %s", e.State, place)
	if e.State == serving.Current {
		return
	}
	if e.Served != nil {
		detail("serves %s", brief(e.Served))
		if s.Certificate != nil {
			detail("stored %s", brief(s.Certificate))
		}
	}
	if e.State == serving.Stale && !s.WrittenAt.IsZero() {
		detail("stale for at least %s: the certificate was in the Secret by %s",
			age(e.StaleSeconds), s.WrittenAt.Format(time.RFC3339))
	} else if e.State == serving.Stale {
		detail("the Secret does not tell when the certificate was written")
	}
	if e.Reason != "" {
		detail("%s", e.Reason)
	}
	for _, holder := range e.HeldBy {
		detail("the served certificate is in Secret %s", holder)
	}
	if c.Programmed != nil && *c.Programmed && e.Served != nil {
		detail("ingress-gce has programmed the stored one; Google's front ends can take 15 minutes")
	} else if c.Programmed != nil && !*c.Programmed {
		detail("ingress-gce has not programmed the stored one")
	}
}

// table shows an audit: a row for each Secret, and then whatever is wrong.
func (v *view) table(report serving.Report) error {
	if len(report.Secrets) == 0 {
		v.env.Notef("No TLS Secrets found.")
		return nil
	}
	rows := [][]string{{"NAMESPACE", "NAME", "EXPIRES", "STORED", "SERVED"}}
	for _, s := range report.Secrets {
		expires, stored := "", "ok"
		if s.Certificate != nil {
			expires = s.Certificate.NotAfter.Format(time.DateOnly)
		}
		if len(s.Problems) > 0 {
			stored = "problem"
		}
		rows = append(rows, []string{s.Namespace, s.Name, expires, stored, statesOf(s.Consumers)})
	}
	for i := 0; i < len(rows) && !v.flags.allNamespaces; i++ {
		rows[i] = rows[i][1:]
	}
	if err := v.env.Table(rows[0], rows[1:]); err != nil {
		return err
	}
	for _, s := range report.Secrets {
		if s.OK() {
			continue
		}
		v.env.Linef("")
		v.env.Linef("Secret %s/%s", s.Namespace, s.Name)
		for _, text := range s.Problems {
			v.env.Linef("  %-11s  %s", "problem", text)
		}
		for _, c := range s.Consumers {
			for _, e := range c.Endpoints {
				if e.State != serving.Current {
					v.endpoint(s, c, e)
				}
			}
		}
	}
	return nil
}

func statesOf(consumers []serving.Consumer) string {
	found := map[serving.State]int{}
	for _, c := range consumers {
		found[c.State]++
	}
	var counts []string
	for _, state := range []serving.State{
		serving.Current, serving.Stale, serving.Default, serving.Other, serving.Unreachable, serving.Unchecked,
	} {
		if found[state] > 0 {
			counts = append(counts, strconv.Itoa(found[state])+" "+string(state))
		}
	}
	return cmp.Or(strings.Join(counts, ", "), "no endpoints")
}

// undo returns the command that undoes a run with --backup.
func undo(report serving.Report, o serving.Options) problem.Command {
	named := report.Secrets[0]
	args := []string{named.Name, "-n", named.Namespace, "--cert", report.Backup, "--identity", "KEYFILE"}
	isNewHost := func(c serving.Consumer) bool {
		_, parent, _ := strings.Cut(c.Host, ".")
		old := named.Previous.Names
		return c.Kind != serving.KindPod && c.Host != "" &&
			!slices.Contains(old, c.Host) && !slices.Contains(old, "*."+parent)
	}
	isRenewed := func(s serving.Secret) bool { return s.Changed || s.MirroredBy != "" }
	hasNewHost := func(s serving.Secret) bool { return slices.ContainsFunc(s.Consumers, isNewHost) }
	addIf := func(needed bool, flag string) {
		if needed {
			args = append(args, flag)
		}
	}
	addIf(slices.ContainsFunc(report.Secrets[1:], isRenewed), "--update-copies")
	addIf(slices.ContainsFunc(report.Secrets, hasNewHost), "--allow-host-loss")
	addIf(o.Restart, "--restart")
	addIf(o.RestartStale, "--restart-stale")
	if named.NewRoot {
		return problem.Plugin("sync-cert", args...).Without("ca-file")
	}
	return problem.Plugin("sync-cert", args...)
}

// age rounds down, since it is the least that has passed.
func age(seconds int64) string { return duration.HumanDuration(time.Duration(seconds) * time.Second) }
