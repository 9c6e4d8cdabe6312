package cmd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
)

// syncCertView prints each stage as it ends, since the last can take many minutes.
type syncCertView struct {
	console                     *term.Console
	check, audit, allNamespaces bool
}

func (v *syncCertView) observer(forPeople bool) serving.Observer {
	observer := serving.Observer{
		Warning: func(text string) { v.console.Warnf("%s", text) },
		Probing: func(done, total int) {
			if v.check {
				v.console.Progress("Probing hosts", done, total)
			} else {
				// No rate: how long a load balancer takes cannot be told from the others.
				v.console.Progress(fmt.Sprintf("Waiting for %d of %s", total-done, syncCertCount(total, "host")), 0, 0)
			}
		},
	}
	if forPeople && !v.audit {
		observer.Stored, observer.Programmed = v.stored, v.programmed
	}
	return observer
}

func (v *syncCertView) stored(report serving.Report) {
	v.console.Linef("Stored")
	for i, s := range report.Secrets {
		outcome := "unchanged"
		switch {
		case len(s.Problems) > 0:
			outcome = "has a problem: " + strings.Join(s.Problems, "; ")
		case s.MirroredBy != "":
			outcome = "is left to " + s.MirroredBy
		case s.Created:
			outcome = "created" + syncCertDryRun(report)
		case s.Changed:
			outcome = "updated" + syncCertDryRun(report)
		}
		if i > 0 {
			outcome += ", a copy"
		}
		v.console.Linef("  Secret %s/%s %s", s.Namespace, s.Name, outcome)
	}
	old, current := syncCertFields(report.Secrets[0].Previous), syncCertFields(report.Secrets[0].Certificate)
	for i, label := range []string{"names", "issuer", "expires", "serial", "sha256", "key", "chain"} {
		switch {
		case current == nil:
		case old == nil || old[i] == current[i]:
			v.console.Linef("    %-8s  %s", label, current[i])
		default:
			v.console.Linef("  - %-8s  %s", label, old[i])
			v.console.Linef("  + %-8s  %s", label, current[i])
		}
	}
}

func syncCertFields(c *serving.Certificate) []string {
	if c == nil {
		return nil
	}
	return []string{
		cmp.Or(strings.Join(c.Names, ", "), "none"), c.Issuer, c.NotAfter.Format(time.RFC3339), c.Serial, c.Fingerprint, c.Key,
		syncCertCount(c.Intermediates, "intermediate"),
	}
}

func (v *syncCertView) programmed(report serving.Report) {
	var lines []string
	for _, s := range report.Secrets {
		for _, c := range s.Consumers {
			outcome := "needs no nudge; only a handshake tells what it serves"
			switch {
			case c.Nudged:
				outcome = "ingress-gce is behind, and was asked to sync" + syncCertDryRun(report)
			case c.Programmed != nil && *c.Programmed:
				outcome = "ingress-gce has programmed this certificate"
			case c.Programmed != nil:
				outcome = "ingress-gce has not programmed this certificate"
			}
			lines = append(lines, fmt.Sprintf("%s %s/%s: %s", c.Kind, c.Namespace, c.Name, outcome))
		}
		for _, w := range s.Workloads {
			outcome := w.Reason
			switch w.Action {
			case serving.Restarted:
				outcome = "restarted" + syncCertDryRun(report)
			case serving.NeedsRestart:
				outcome = "not restarted; " + w.Reason
			}
			lines = append(lines, fmt.Sprintf("%s %s/%s (%s): %s", w.Kind, w.Namespace, w.Name, strings.Join(w.Uses, ", "), outcome))
		}
	}
	if len(lines) == 0 {
		lines = []string{"no consumers"}
	}
	v.console.Linef("Programmed")
	for _, line := range slices.Compact(lines) {
		v.console.Linef("  %s", line)
	}
}

func (v *syncCertView) result(report serving.Report) error {
	if v.audit {
		return v.table(report)
	}
	v.console.Linef("Served")
	hosts, failing := syncCertTally(report)
	switch {
	case hosts == 0:
		v.console.Linef("  no endpoints to probe: no Ingress, Gateway or Route serves the Secret")
		return nil
	case report.DryRun:
		v.console.Linef("  %s to probe (dry run)", syncCertCount(hosts, "host"))
		return nil
	}
	for _, s := range report.Secrets {
		for _, c := range s.Consumers {
			if c.State == serving.Unchecked {
				v.console.Linef("  not checked (--wait=false); --check shows what is served")
				return nil
			}
			for _, e := range c.Endpoints {
				v.endpoint(s, c, e)
			}
		}
	}
	if failing == 0 {
		v.console.Linef("Every endpoint serves the stored certificate.")
	}
	return nil
}

func (v *syncCertView) endpoint(s serving.Secret, c serving.Consumer, e serving.Endpoint) {
	detail := func(format string, args ...any) { v.console.Linef("               "+format, args...) }
	brief := func(c *serving.Certificate) string {
		return fmt.Sprintf("serial %s, expires %s, issued by %s", c.Serial, c.NotAfter.Format(time.RFC3339), c.Issuer)
	}
	place := cmp.Or(c.Host, "(no SNI)")
	if e.Address != "" {
		place += " at " + e.Address
	}
	v.console.Linef("  %-11s  %s (%s %s/%s)", e.State, place, c.Kind, c.Namespace, c.Name)
	if e.State == serving.Current {
		return
	}
	if e.Served != nil {
		detail("serves %s", brief(e.Served))
		if s.Certificate != nil {
			detail("stored %s", brief(s.Certificate))
		}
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
func (v *syncCertView) table(report serving.Report) error {
	if len(report.Secrets) == 0 {
		v.console.Notef("No TLS Secrets found.")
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
		rows = append(rows, []string{s.Namespace, s.Name, expires, stored, syncCertStates(s.Consumers)})
	}
	for i := 0; i < len(rows) && !v.allNamespaces; i++ {
		rows[i] = rows[i][1:]
	}
	if err := v.console.Table(rows[0], rows[1:]); err != nil {
		return err
	}
	for _, s := range report.Secrets {
		if (serving.Report{Secrets: []serving.Secret{s}}).OK() {
			continue
		}
		v.console.Linef("")
		v.console.Linef("Secret %s/%s", s.Namespace, s.Name)
		for _, text := range s.Problems {
			v.console.Linef("  %-11s  %s", "problem", text)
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

func syncCertStates(consumers []serving.Consumer) string {
	var counts []string
	for _, state := range []serving.State{serving.Current, serving.Stale, serving.Default, serving.Other, serving.Unreachable} {
		if others := slices.DeleteFunc(slices.Clone(consumers), func(c serving.Consumer) bool { return c.State != state }); len(others) > 0 {
			counts = append(counts, strconv.Itoa(len(others))+" "+string(state))
		}
	}
	return cmp.Or(strings.Join(counts, ", "), "no endpoints")
}

func syncCertDryRun(report serving.Report) string {
	if report.DryRun {
		return " (dry run)"
	}
	return ""
}

func syncCertCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
