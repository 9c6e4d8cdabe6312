package serving

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

const (
	// After this long, a wait explains the first endpoint that is wrong.
	explainAfter = 15 * time.Second
	// The kubelet looks at a Pod's volumes every 60 to 90 seconds, and then the server must reload.
	kubeletDelay = 2 * time.Minute
	// A wait tries this often to reach a port that is not known to serve the certificate.
	triesAtUnknownPort = 4
	// An endpoint is broken if it refuses handshakes in this many rounds in a row, and for its
	// patience or until the wait ends. A load balancer also hangs up while its servers restart.
	refusedRounds                 = 3
	alertPatience, hangUpPatience = 15 * time.Second, time.Minute
)

// waitClock is where a wait stands.
type waitClock struct{ elapsed, left time.Duration }

// nextPause is not cut short once the time is up, when only refusals are still watched.
func (c waitClock) nextPause() time.Duration {
	if c.left <= 0 {
		return overtimePause
	}
	return min(max(c.elapsed/10, shortestPause), longestPause, c.left)
}

// step is what a wait does after a round. It ends when nothing is awaited.
type step struct {
	outcome
	restart []workload.Ref
	awaited []string
}

func nextStep(p plan, o outcome, clock waitClock) step {
	judged := judge(p, o)
	next := step{outcome: noteRefusals(p, o, judged, clock)}
	// The previous key is only in this process, which must not end before a refusal is judged.
	if len(next.refusing) > 0 && next.broken == "" && whyNotRestorable(p, o) == "" {
		next.awaited = []string{"refused handshakes to stop, or a rollback"}
	}
	// No wait can help a copy that was never renewed.
	if clock.left <= 0 || o.abandoned {
		return next
	}
	for _, j := range judged {
		isUnknown := j.inDoubt && o.pods[j.pod.UID].tries < triesAtUnknownPort
		if !isUnknown && (!j.State.Fails() || isHopeless(p, o, j)) {
			continue
		}
		next.awaited = append(next.awaited, fmt.Sprintf("%s, which is %s", j, j.State))
		i := slices.IndexFunc(j.Endpoints, func(e Endpoint) bool { return e.State.Fails() })
		isLate := clock.elapsed > kubeletDelay || j.Kind != KindPod && clock.elapsed > explainAfter
		if i >= 0 && (isLate || j.Endpoints[i].Address == "") && !slices.Contains(next.explained, j.Kind) {
			next.explained = append(slices.Clip(next.explained), j.Kind)
			next.add(Warning, NotServed, "still waiting: %s", explain(j, i)).Advice = advise(p, o, j, i)
		}
	}
	// A server that reloads by itself first gets the time to. A short wait leaves half for the rollout.
	hadTime := p.now.Sub(o.after.WrittenAt) > kubeletDelay && !o.after.WrittenAt.IsZero() ||
		clock.elapsed > kubeletDelay || clock.elapsed > clock.left
	for _, w := range o.workloads {
		isRolling := isAwaited(p, o, w) && w.Rollout != workload.Complete
		mayRoll := p.RestartStale && w.Obstacle == "" && !isRolling && !slices.Contains(o.rolled, w.Ref)
		isDue := mayRoll && servesStale(judged, w)
		if isDue && (w.Frozen() && !w.Reloader || hadTime) {
			next.restart = append(next.restart, w.Ref)
		}
		if isDue || isRolling && w.Rollout == workload.UnderWay {
			next.awaited = append(next.awaited, "the rollout of "+w.String())
		}
	}
	if o.podsUnlisted {
		next.awaited = append(next.awaited, "the list of Pods")
	}
	return next
}

// isHopeless reports whether waiting cannot help: a controller goes on serving something else for
// a host that the certificate lacks, and a Pod may never get it unless something replaces the Pod.
func isHopeless(p plan, o outcome, j judgment) bool {
	if j.Kind != KindPod {
		mayChange := func(e Endpoint) bool { return e.State == Stale || e.State == Unreachable }
		return !o.covers(j.Host) && !slices.ContainsFunc(j.Endpoints, mayChange)
	}
	w, isKnown := findWorkload(o.target, j.pod.Workload)
	return isKnown && (isAwaited(p, o, w) && w.Rollout == workload.Stuck ||
		j.pod.Frozen && isStale(j) && !w.Reloader && w.Rollout != workload.UnderWay)
}

// servesStale goes by the workload's Pods, and by its address if none of those could be probed.
func servesStale(judged []judgment, w workload.Workload) bool {
	own := podsOf(judged, w.Ref)
	if slices.ContainsFunc(own, func(j judgment) bool { return isSeenAtPod(j) || !j.inDoubt }) {
		return slices.ContainsFunc(own, isStale)
	}
	return slices.ContainsFunc(judged, func(j judgment) bool {
		isOwn := j.Kind == w.Kind && j.Namespace == w.Namespace && j.Name == w.Name
		return isStale(j) && (isOwn || j.Kind == KindAddress && w.HasService)
	})
}

// withBaseline remembers what worked before the write, and keeps none of the sightings.
func withBaseline(f, before facts) facts {
	f.others, f.outcomes = before.others, collect(before.outcomes, func(o outcome) outcome {
		o.worked = o.serving.Clone()
		for _, sightings := range o.hosts {
			for _, s := range filter(sightings, func(s sighting) bool { return s.Fault == "" }) {
				o.worked.Insert(spot{host: s.host, address: s.address})
			}
		}
		o.hosts, o.pods = nil, nil
		return o
	})
	return f
}

// refusal is since when, and in how many rounds, an endpoint has refused handshakes.
type refusal struct {
	since  time.Duration
	rounds int
	// alertFrom is the address that last refused with a TLS alert, which says more than a hang-up.
	alertFrom string
}

// noteRefusals finds an endpoint that the write broke. One that is only stale or out of reach is none.
func noteRefusals(p plan, o outcome, judged []judgment, clock waitClock) outcome {
	isRolling := slices.ContainsFunc(o.workloads, func(w workload.Workload) bool {
		return isAwaited(p, o, w) && w.Rollout == workload.UnderWay
	})
	earlier := o.refusing
	o.refusing, o.broken = map[spot]refusal{}, ""
	for _, j := range judged {
		for _, e := range j.evidence {
			// A server may hang up because it limits connections, and a balancer while Pods are replaced.
			isExcused := e.Fault == probe.Closed && (e.midStreak || isRolling && j.Kind != KindPod)
			isRefused := isRefusal(e.Fault) || e.Fault == probe.NotTLS
			// Several consumers may share an endpoint, so this counts from the last round.
			r, patience := cmp.Or(earlier[e.spot], refusal{since: clock.elapsed}), alertPatience
			// Silence does not take an alert back, but confirms it only once no answer can be waited for.
			fellSilent := r.alertFrom != "" && r.alertFrom == e.address &&
				(e.Fault == probe.NoConnection || e.Fault == probe.NoAnswer)
			switch {
			case !o.replaces() || !o.worked.Has(e.spot) || !isRefused && !fellSilent || isExcused:
				continue
			case fellSilent && clock.left > 0:
				o.refusing[e.spot] = cmp.Or(o.refusing[e.spot], r)
				continue
			case e.Fault == probe.Refused:
				r.alertFrom = e.address
			}
			if r.rounds++; e.Fault == probe.Closed {
				patience = hangUpPatience
			}
			o.refusing[e.spot] = r
			if r.rounds >= refusedRounds && (clock.left <= 0 || clock.elapsed-r.since >= patience) {
				o.broken = fmt.Sprintf("%s at %s completed handshakes before the write, "+
					"and kept refusing them after it", j, e.address)
			}
		}
	}
	return o
}

// whyNotRestorable says why the previous certificate cannot be put back, or returns "".
func whyNotRestorable(p plan, o outcome) string {
	switch {
	case p.SkipRollback:
		return "--rollback=false leaves the new certificate in place"
	case o.overwritten:
		return "someone else has changed the Secret since"
	case o.mirroredBy != "" && !p.targets[0].replaces():
		return o.mirroredBy + " keeps this copy, so the previous certificate is not put back"
	case o.before.Flaw != nil:
		return "servers cannot load what the Secret held before, so that is not put back"
	case bundle.CheckValidity(o.before.Leaf(), p.now) != nil:
		return "the previous certificate is no longer valid, so it is not put back"
	}
	return ""
}

// asWritten takes back the plan for each Secret that the run did not get to. A mirror follows the named one.
func asWritten(f facts) facts {
	named := f.outcomes[0]
	f.outcomes = collect(f.outcomes, func(o outcome) outcome {
		if !o.written && (o.needsWrite() || named.needsWrite() && !named.written) {
			o.after = o.before
		}
		return o
	})
	return f
}

// mayRollBack reports whether a refused handshake could still lead to a rollback.
func mayRollBack(f facts) bool {
	isOpen := func(o outcome) bool { return o.replaces() && len(o.worked) > 0 && whyNotRestorable(f.plan, o) == "" }
	return slices.ContainsFunc(f.outcomes, isOpen)
}

func mustRollBack(f facts) bool {
	isDue := func(o outcome) bool { return o.broken != "" && whyNotRestorable(f.plan, o) == "" }
	return slices.ContainsFunc(f.outcomes, isDue)
}

// reversed plans to put back every certificate that the run replaced, as far as it is still
// valid and stored, which has each Secret as it is now, still holds ours.
func reversed(failed facts, stored []store.Secret) facts {
	f := facts{plan: failed.plan, backup: failed.backup, outcomes: make([]outcome, len(stored))}
	for i, o := range failed.outcomes {
		// An earlier attempt may have put this one back already.
		isOurs := store.SameChain(stored[i].Chain, o.after.Chain) || store.SameChain(stored[i].Chain, o.before.Chain)
		o.overwritten = !o.abandoned && !isOurs
		if !o.replaces() || o.abandoned || whyNotRestorable(f.plan, o) != "" {
			o.findings = slices.Concat(o.findings, brokenFindings(f.plan, o))
			o.before, o.hooks, o.restart, o.broken = o.after, nil, nil, ""
			f.outcomes[i] = o
			continue
		}
		t := target{
			before: stored[i], after: stored[i].Restoring(o.before), previous: o.after.Chain, mirroredBy: o.mirroredBy,
			servers: o.servers, workloads: o.workloads, restart: o.rolled,
			hooks:    collect(o.hooks, func(h hook) hook { return hook{Hook: h.Hook} }),
			findings: filter(o.findings, func(f Finding) bool { return f.Severity == Warning }),
		}
		t.fronts = collect(o.fronts, func(f front) front {
			return front{Binding: f.Binding, hosts: filter(f.Hosts(dnsNames(t.after.Leaf())), t.covers)}
		})
		if o.broken != "" {
			t.add(Warning, BrokeEndpoint, "the previous certificate is put back, as %s", o.broken)
			t.add(Problem, BrokeEndpoint, "%s; the previous certificate was put back", o.broken).Advice = likelyCause(o)
		}
		f.outcomes[i] = outcome{target: t, rolledBack: true, answering: o.answering, serving: o.serving}
	}
	return f
}

// brokenFindings are for an endpoint that the run broke, and leaves so.
func brokenFindings(p plan, o outcome) (found findings) {
	if o.broken != "" {
		why := cmp.Or(whyNotRestorable(p, o), "the previous certificate was not put back")
		found.add(Problem, BrokeEndpoint, "%s; %s", o.broken, why).Advice = likelyCause(o)
	}
	return found
}

func likelyCause(o outcome) problem.Advice {
	old, renewed := leafOf(o.previous), o.after.Leaf()
	switch change := keyChange(old, renewed); {
	case change != "":
		return problem.Sayf("the likely cause is that the type of key changed %s; have the certificate reissued "+
			"for the old type, or allow the new one in the server's cipher suites and curves", change)
	case unusable(o.after) != "":
		return problem.Sayf("the likely cause is the new certificate: %s", unusable(o.after))
	case !bytes.Equal(old.RawIssuer, renewed.RawIssuer):
		return problem.Sayf("the likely cause is the new issuer, %s; see the server's log", bundle.Name(renewed.Issuer))
	}
	return problem.Sayf("the server probably could not load the new key or chain; see its log")
}
