package serving

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

func verdict(f facts) Report {
	report, all := Report{DryRun: f.DryRun, Secrets: []Secret{}, Backup: f.backup}, slices.Clone(f.findings)
	judged, wasShown := judgeAll(f), false
	for i, o := range f.outcomes {
		found := findingsOf(f, o, judged[i])
		secret := describeSecret(f.plan, o, judged[i])
		secret.Problems = found.texts(Problem)
		for _, j := range judged[i] {
			wasShown = wasShown || j.State != Unchecked
			for k, e := range j.Endpoints {
				if !e.State.Fails() {
					continue
				}
				finding := Finding{Severity: Problem, Cause: NotServed, Text: explain(j, k)}
				// What is wrong with the Secret comes first, and may well be the cause.
				if len(secret.Problems) == 0 || o.rolledBack {
					if finding.Advice = advise(f.plan, o, j, k); finding.Advice.IsZero() && !f.check {
						finding.Advice.Text = "the Secret is stored; run the same command again to go on waiting"
					}
				}
				found = append(found, finding)
			}
		}
		for _, finding := range found {
			finding.Secret = o.name().String()
			all = append(all, finding)
		}
		report.Secrets = append(report.Secrets, secret)
	}
	if !wasShown {
		all = append(findings{{Severity: Gap, Cause: Unprobed, Text: "no handshake showed the certificate"}}, all...)
	}
	all = all.merged()
	report.Findings, report.Warnings, report.Unverified = all, all.texts(Warning), all.texts(Gap)
	report.Verified = !all.has(Problem) && !all.has(Gap)
	return report
}

// judgeAll minds an audit with --address. That server is no consumer of a Secret whose names
// it knows nothing of, such as a client's; but it must serve one of the Secrets.
func judgeAll(f facts) [][]judgment {
	judged := collect(f.outcomes, func(o outcome) []judgment { return judge(f.plan, o) })
	kept := slices.Clone(judged)
	for i, o := range f.outcomes {
		isShown := func(e Endpoint) bool {
			return e.State == Current || e.State == Stale ||
				e.Served != nil && len(e.HeldBy) == 0 && sets.New(e.Served.Names...).HasAny(allNames(o.after.Leaf())...)
		}
		isKnown := func(j judgment) bool { return j.Kind == KindAddress && slices.ContainsFunc(j.Endpoints, isShown) }
		if f.isAudit() && !slices.ContainsFunc(judged[i], isKnown) {
			kept[i] = filter(judged[i], func(j judgment) bool { return j.Kind != KindAddress })
		}
	}
	if slices.ContainsFunc(slices.Concat(kept...), func(j judgment) bool { return j.Kind != KindPod }) {
		return kept
	}
	return judged
}

// findingsOf adds to what the plan found all that takes a look at the outcome, but for its endpoints.
func findingsOf(f facts, o outcome, judged []judgment) findings {
	found := slices.Concat(o.findings, brokenFindings(f.plan, o), renewalFindings(f.plan, o))
	found = append(found, useFindings(f.plan, o, judged)...)
	for _, j := range judged {
		found = append(found, j.findings...)
	}
	if o.overwritten {
		found.add(Problem, OtherWriter, "someone else changed its certificate during the wait")
	}
	if o.podsUnlisted {
		found.addFor(Gap, Unlisted, "the Pods in namespace %s could not be listed again", o.after.Namespace)
	}
	if !f.probed {
		return found
	}
	for _, w := range o.workloads {
		if isAwaited(f.plan, o, w) && w.Rollout != workload.Complete {
			found.add(Problem, NotRolledOut, "the rollout of %s has not finished", w)
		}
		isOlder := !w.OldestPod.IsZero() && (o.after.WrittenAt.IsZero() || w.OldestPod.Before(o.after.WrittenAt))
		// Reloader's annotation does not show that Reloader runs.
		action, _ := actionFor(f.Options, o.target, w, false)
		if (len(o.previous) > 0 || isOlder) && (action == NeedsRestart || w.Frozen() && w.Reloader) &&
			!slices.Contains(o.rolled, w.Ref) && !slices.ContainsFunc(podsOf(judged, w.Ref), isSeenAtPod) {
			found.addFor(Gap, OldCopy, "%s may hold the old certificate until it is restarted", w)
		}
	}
	for _, h := range o.hooks {
		if h.Namespace == o.after.Namespace && !slices.ContainsFunc(judged, isSeenAtPod) {
			found.addFor(Gap, Unprobed, "no Pod was seen to serve the certificate for %s", h)
		}
	}
	return found
}

// useFindings are the faults that count only for a certificate that is presented.
func useFindings(p plan, o outcome, judged []judgment) (found findings) {
	if o.after.Leaf() == nil {
		return nil
	}
	served := isServed(o, judged, false)
	switch faults := unusable(o.after); {
	case o.after.PublicOnly && served:
		found.add(Problem, Unloadable, "it has no %s", o.after.KeyKey)
	case faults != "" && served && !p.AllowUnusable:
		found.add(Problem, Unusable, "clients reject the certificate: %s", faults)
	case faults != "" && (served || o.replaces() || !o.after.PublicOnly && !o.after.Leaf().IsCA):
		found.addFor(Warning, Unusable, "most clients reject a server with the certificate in Secret %s: %s",
			o.name(), faults)
	}
	if failing := slices.Compact(texts(distrusting(o.target))); p.check && len(failing) > 0 {
		found.add(Problem, Untrusted, "the caBundle of %s does not trust the certificate", abridged(failing)).
			Advice = problem.Advise("to add its root", syncCert(o.name(), "--update-ca-bundles"))
	}
	if _, ok := atGoogle(o.target); ok {
		if doubt, _ := gce.Accepts(o.after.Chain); doubt != "" {
			found.add(Warning, Difference, "%s", doubt)
		}
	}
	for i, f := range o.fronts {
		// A controller may find another certificate for a host, so only a handshake shows that it gets this one.
		uncovered := filter(f.relying, func(host string) bool {
			getsIt := func(s sighting) bool { return o.after.Leaf().Equal(leafOf(s.Chain)) }
			return slices.ContainsFunc(o.hosts[frontHost{i, host}], getsIt)
		})
		if len(uncovered) > 0 {
			found.add(Problem, HostNotCovered, "%s serves it as the default for %s, which it does not cover",
				f, abridged(uncovered))
		}
	}
	return found
}

// renewalFindings are about the Secret's own renewal by cert-manager, or that of its source.
func renewalFindings(p plan, o outcome) (found findings) {
	name, what := o.name(), "it"
	if len(p.Files) > 0 || !p.isAudit() && name != p.Secret {
		return nil
	} else if p.From.Name != "" {
		name, what = p.From, "its source, Secret "+p.From.String()
	}
	switch issuance := p.issuances[name]; issuance.Phase {
	case store.Unknown:
		found.addFor(Gap, RenewalUnknown,
			"cert-manager may be renewing Secret %s, but Certificates cannot be listed", name)
	case store.Issuing:
		found.addFor(Gap, RenewalPending, "cert-manager is issuing a certificate for Secret %s%s", name, why(issuance))
	case store.Stuck:
		found.add(Problem, RenewalFailed, "cert-manager has been renewing %s for over an hour%s", what, why(issuance)).
			Advice = renewalStatus(name, issuance)
	case store.Failed:
		failure := found.add(Problem, RenewalFailed, "cert-manager could not renew %s%s", what, why(issuance))
		failure.Advice = renewalStatus(name, issuance)
		failure.Then = problem.Advise("once the cause is mended, end cert-manager's pause of an hour or more",
			problem.Cmctl("renew", "-n", name.Namespace, issuance.Certificate))
	}
	return found
}

func why(issuance store.Issuance) string {
	return unless(issuance.Reason == "", " ("+issuance.Reason+")")
}

func renewalStatus(secret types.NamespacedName, issuance store.Issuance) problem.Advice {
	return problem.Advise("to see its CertificateRequest and its issuer",
		problem.Cmctl("status", "certificate", "-n", secret.Namespace, issuance.Certificate))
}

func syncCert(secret types.NamespacedName, more ...string) problem.Command {
	return problem.Plugin("sync-cert", append([]string{secret.Name, "-n", secret.Namespace}, more...)...)
}

// explain says what is wrong with the consumer's endpoint i.
func explain(j judgment, i int) string {
	e := j.Endpoints[i]
	text := j.String() + unless(e.Address == "", " at "+e.Address) + " has the state " + string(e.State)
	if e.Served != nil {
		text += ", with serial " + e.Served.Serial + unless(len(e.HeldBy) == 0, ", held by Secret "+abridged(e.HeldBy))
	}
	return text + unless(e.Reason == "", ": "+e.Reason)
}

// advise returns the next step for the consumer's endpoint i, if one is known. It names no flag that was given.
func advise(p plan, o outcome, j judgment, i int) problem.Advice {
	e, served, stored := j.Endpoints[i], leafOf(j.evidence[i].Chain), o.after.Leaf()
	var holder types.NamespacedName
	if len(e.HeldBy) > 0 {
		holder.Namespace, holder.Name, _ = strings.Cut(e.HeldBy[0], "/")
	}
	mayBeRolled := e.State == Stale && slices.ContainsFunc(o.workloads, func(w workload.Workload) bool {
		return servesStale([]judgment{j}, w)
	})
	switch {
	case o.rolledBack:
		return problem.Sayf("%s has not loaded the previous certificate; reload or restart its server", j)
	case j.Obstacle != "":
		return problem.Sayf("%s keeps the old certificate, and %s", j, j.Obstacle)
	case !p.RestartStale && e.State == Stale && (j.Kind == KindPod || mayBeRolled || j.readsItself):
		return problem.Advise("to restart what keeps the old certificate", syncCert(o.name(), "--restart-stale"))
	case j.Kind == KindPod && renews(served, stored):
		return problem.Sayf("%s serves a newer certificate than the Secret holds; "+
			"restart it only if you rolled back on purpose", j)
	case j.Kind == KindPod:
		return problem.Advise("see what its server says", problem.Kubectl("logs", "-n", j.Namespace, j.Name))
	case e.Fault == probe.NotTLS:
		return problem.Sayf("check the port: only PostgreSQL and servers that start with TLS can be probed")
	case isRefusal(e.Fault):
		return problem.Sayf("%s can be reached; its server's log may say why it completes no handshake", e.Address)
	case e.Fault != "" && len(p.Addresses) == 0:
		return problem.Sayf("if a consumer's address cannot be reached from here, pass one that can with --address")
	case e.Fault != "":
		return problem.Sayf("check that a TLS server listens at %s, and can be reached from here", e.Address)
	case holder.Name != "" && renews(served, stored) && !renews(stored, served):
		return problem.Advise("Secret "+e.HeldBy[0]+" has a newer certificate; to store that here",
			syncCert(o.name(), "--from", e.HeldBy[0]))
	case p.check && j.Programmed != nil && !*j.Programmed:
		return problem.Advise("to make ingress-gce sync", syncCert(o.name()))
	case holder.Name != "" && e.State == Stale && renews(stored, served):
		return problem.Advise("if "+e.HeldBy[0]+" is a copy, renew it", syncCert(holder, "--from", o.name().String()))
	case e.State == Default:
		return problem.Sayf("a controller serves its default certificate when it cannot load the Secret " +
			"or match the host; see its log")
	case e.State == Stale && p.RestartStale && len(o.rolled) == 0:
		return problem.Sayf("nothing to restart was found for %s; reload that server yourself", e.Address)
	}
	return problem.Advice{}
}

func describeSecret(p plan, o outcome, judged []judgment) Secret {
	secret := Secret{
		Namespace: o.after.Namespace, Name: o.after.Name, MirroredBy: o.mirroredBy, RolledBack: o.rolledBack,
		Changed: o.written && !o.rolledBack, Created: o.written && !o.before.Exists(),
		Certificate: describe(o.after.Chain), Previous: describe(o.previous),
		Consumers: collect(judged, func(j judgment) Consumer { return j.Consumer }),
		CABundles: collect(o.hooks, func(h hook) CABundle {
			return CABundle{Kind: h.Kind, Name: h.Name, Host: h.Host, Updated: h.distrusts && o.rootAdded}
		}),
	}
	// Until it is written, the time is that of the certificate that it replaces.
	if !o.replaces() || o.after.ResourceVersion != o.before.ResourceVersion {
		secret.WrittenAt = o.after.WrittenAt
	}
	for _, c := range secret.Consumers {
		for i, e := range c.Endpoints {
			if e.State == Stale && !secret.WrittenAt.IsZero() {
				c.Endpoints[i].StaleSeconds = max(0, int64(p.now.Sub(secret.WrittenAt).Seconds())-1)
			}
		}
	}
	if o.root != nil && len(o.previous) > 0 {
		_, err := bundle.Trust{Only: chain{o.root}}.Review(o.previous, lastValid(o.previous[0], p.now))
		secret.NewRoot = err != nil
	}
	secret.Workloads = collect(o.workloads, func(w workload.Workload) Workload {
		d := Workload{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name, Uses: w.Uses}
		d.Action, d.Reason = actionFor(p.Options, o.target, w, slices.ContainsFunc(podsOf(judged, w.Ref), isStale))
		if slices.Contains(o.rolled, w.Ref) {
			d.Action, d.Reason = Restarted, "its Pods held the certificate that they started with"
		}
		if isAwaited(p, o, w) {
			d.RolledOut = new(w.Rollout == workload.Complete)
		}
		return d
	})
	return secret
}
