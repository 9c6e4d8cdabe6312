package serving

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// facts are all that a verdict goes by: the plan, and what was done and seen for each target.
type facts struct {
	plan
	outcomes []outcome
	// backup is the file, once it is written.
	backup string
	probed bool
}

// outcome is a target as it is now, with what was done and seen.
type outcome struct {
	target
	written, rootAdded, rolledBack bool
	// abandoned is set for a copy that its mirror never renewed, and overwritten if someone else
	// has changed the certificate.
	abandoned, overwritten, podsUnlisted bool
	nudged                               []types.NamespacedName
	rolled                               []workload.Ref

	hosts map[frontHost][]sighting
	pods  map[types.UID]podSighting
	// answering are the fronts, by index, that have shown any certificate in this run, and
	// serving the workloads' ports that have shown this Secret's. Both must go on doing so.
	answering sets.Set[int]
	serving   sets.Set[spot]
	// worked are the endpoints that completed a handshake before the write, and refusing those
	// among them that have refused one in every round for a while.
	worked   sets.Set[spot]
	refusing map[spot]refusal
	// broken describes an endpoint that worked, and keeps refusing handshakes.
	broken string
	// explained are the kinds of consumer of which the wait has explained one that lags.
	explained []string
}

// spot names an endpoint so that it outlasts a restart: a host at an address, or a workload's port.
type spot struct {
	host, address string
	workload      workload.Ref
	port          int32
}

func begin(p plan) facts {
	return facts{plan: p, outcomes: collect(p.targets, func(t target) outcome { return outcome{target: t} })}
}

// seen notes, after a look, which consumers have shown that they serve the Secret.
func seen(f facts, now time.Time) facts {
	f.now, f.probed = now, true
	f.outcomes = collect(f.outcomes, func(o outcome) outcome {
		o.answering, o.serving = o.answering.Clone(), o.serving.Clone()
		for at, sightings := range o.hosts {
			if slices.ContainsFunc(sightings, func(s sighting) bool { return s.Fault == "" }) {
				o.answering.Insert(at.front)
			}
		}
		for _, pod := range o.servers {
			for i, sightings := range o.pods[pod.UID].ports {
				if _, role := judgePort(f.plan, o.target, pod, sightings); role == servesIt {
					o.serving.Insert(spot{workload: pod.Workload, port: pod.Ports[i]})
				}
			}
		}
		return o
	})
	return f
}

// showsAnother reports whether it takes the cluster's other Secrets to explain what was seen.
func showsAnother(o outcome) bool {
	all := slices.Concat(slices.Collect(maps.Values(o.hosts))...)
	for _, pod := range o.pods {
		all = append(all, slices.Concat(pod.ports...)...)
	}
	return slices.ContainsFunc(all, func(s sighting) bool { return s.Fault == "" && !s.Chain[0].Equal(o.after.Leaf()) })
}

// judgment is a consumer, with what its report leaves out.
type judgment struct {
	Consumer
	// evidence has the sighting behind each endpoint.
	evidence []evidence
	// pod is zero for a host.
	pod workload.Server
	// inDoubt is set if a port of the Pod told nothing.
	inDoubt     bool
	readsItself bool
	findings
}

type evidence struct {
	sighting
	spot spot
}

func (j judgment) String() string {
	object := j.Kind + " " + strings.TrimPrefix(j.Namespace+"/"+j.Name, "/")
	if j.Kind == KindPod {
		return object
	}
	return fmt.Sprintf("%s (%s)", j.Host, object)
}

// The common names of what controllers serve when they have no certificate for a host.
var fallbacks = []string{"TRAEFIK DEFAULT CERT", "Kubernetes Ingress Controller Fake Certificate"}

// judgeChain compares a served chain with the stored one, and the one that it replaced, if known.
func judgeChain(served, stored, previous chain, now time.Time) (state State, reason string) {
	switch leaf, ours := served[0], leafOf(stored); {
	case leaf.Equal(ours):
		// Servers may add to a chain, so a shortened one shows only against the old, or by an expired link.
		isOld := store.SameChain(served, previous) && !bundle.Includes(stored, bundle.WithoutRoots(previous))
		addsExpired := slices.ContainsFunc(bundle.WithoutRoots(served), func(link *x509.Certificate) bool {
			return link.NotAfter.Before(now) && !slices.ContainsFunc(stored, link.Equal)
		})
		if isOld || addsExpired || !bundle.Includes(served, bundle.WithoutRoots(stored)) {
			return Stale, "the leaf is right, but not its intermediates"
		}
		return Current, ""
	case leaf.Equal(leafOf(previous)):
		return Stale, ""
	case slices.Contains(fallbacks, leaf.Subject.CommonName):
		return Default, ""
	case sharesName(leaf, ours) && leaf.PublicKeyAlgorithm != ours.PublicKeyAlgorithm:
		return Other, "it is for the same names, but has another type of key"
	case ours != nil && precedes(leaf, ours):
		return Stale, ""
	case sharesName(leaf, ours):
		return Other, "it was issued after the stored one"
	}
	return Other, ""
}

func isCurrent(t target, s sighting, now time.Time) bool {
	if len(s.Chain) == 0 {
		return false
	}
	state, _ := judgeChain(s.Chain, t.after.Chain, t.previous, now)
	return state == Current
}

// isOwn reports whether the Secret holds the leaf, or just did.
func isOwn(t target, leaf *x509.Certificate) bool {
	return leaf != nil && (leaf.Equal(t.after.Leaf()) || leaf.Equal(leafOf(t.previous)))
}

func isRefusal(fault probe.Fault) bool { return fault == probe.Refused || fault == probe.Closed }

func judgeEndpoint(p plan, t target, s sighting) Endpoint {
	e := Endpoint{Address: s.address, State: Unreachable, HeldBy: []string{}, Fault: s.Fault, Reason: s.Reason}
	if s.Fault != "" {
		return e
	}
	e.Served = describe(s.Chain)
	if e.State, e.Reason = judgeChain(s.Chain, t.after.Chain, t.previous, p.now); e.State == Current {
		return e
	} else if s.relapsed {
		e.Reason = cmp.Or(e.Reason, "only some connections get the stored certificate")
	}
	for _, holder := range p.others {
		isRenewed := func(t target) bool { return t.replaces() && t.name() == holder.Ref() }
		if s.Chain[0].Equal(holder.Leaf()) && !holder.PublicOnly && holder.Ref() != t.name() &&
			!slices.ContainsFunc(p.targets, isRenewed) {
			e.HeldBy = append(e.HeldBy, holder.Ref().String())
		}
	}
	return e
}

// worst puts a wrong certificate before none, as it says more about what to fix.
func worst(endpoints []Endpoint) State {
	for _, state := range []State{Stale, Default, Other, Unreachable, Current} {
		if slices.ContainsFunc(endpoints, func(e Endpoint) bool { return e.State == state }) {
			return state
		}
	}
	return Unchecked
}

func judge(p plan, o outcome) []judgment { return append(judgeFronts(p, o), judgePods(p, o)...) }

func judgeFronts(p plan, o outcome) (judged []judgment) {
	for i, f := range o.fronts {
		for _, host := range f.hosts {
			j := judgment{readsItself: f.ReadsItself, Consumer: Consumer{
				Kind: f.Kind, Namespace: f.Object.Namespace, Name: f.Object.Name, Listener: f.Listener, Host: host,
				Nudged: f.Ingress != nil && slices.Contains(o.nudged, f.Object), Endpoints: []Endpoint{},
			}}
			if gce.Manages(f.Ingress) {
				j.Programmed = new(!o.isBehind(f))
			}
			for _, s := range o.hosts[frontHost{i, host}] {
				e := judgeEndpoint(p, o.target, s)
				// An address that we inferred, and that has never answered, may just be the wrong one.
				if f.Inferred && len(p.Addresses) == 0 && !o.answering.Has(i) {
					e.State = Unchecked
					j.addFor(Gap, Unprobed, "no address that answers is known for %s; pass --address HOST:PORT", f)
				}
				j.Endpoints = append(j.Endpoints, e)
				j.evidence = append(j.evidence, evidence{s, spot{host: host, address: s.address}})
			}
			j.State = worst(j.Endpoints)
			judged = append(judged, j)
		}
	}
	return judged
}

// portRole is what a Pod's port has to do with a Secret that the Pod takes.
type portRole int

const (
	// servesIt has the Secret's certificate, or an older or newer one.
	servesIt portRole = iota
	// servesSibling has that of another Secret of the Pod's, as etcd has for clients and peers.
	servesSibling
	servesUnrelated
	speaksNoTLS
	toldNothing
)

// judgePort returns the sighting that says the most, and what it shows.
func judgePort(p plan, t target, pod workload.Server, sightings []sighting) (telling sighting, role portRole) {
	telling, role, ours := sightings[0], speaksNoTLS, t.after.Leaf()
	for _, s := range sightings {
		leaf := leafOf(s.Chain)
		isSiblings := slices.ContainsFunc(judgeEndpoint(p, t, s).HeldBy, func(holder string) bool {
			return pod.Secrets.Has(strings.TrimPrefix(holder, pod.Pod.Namespace+"/"))
		})
		switch {
		case isOwn(t, leaf):
			return s, servesIt
		case isSiblings:
			telling, role = s, servesSibling
		// The old one may have had no SAN, which is why it was renewed.
		case sharesHost(leaf, ours),
			leaf != nil && len(allNames(leaf)) == 0 && bytes.Equal(leaf.RawSubject, ours.RawSubject):
			return s, servesIt
		case leaf != nil && role != servesSibling:
			telling, role = s, servesUnrelated
		case s.Fault == probe.Refused && role == speaksNoTLS:
			telling, role = s, toldNothing
		case leaf == nil && !isRefusal(s.Fault) && s.Fault != probe.NotTLS:
			return s, toldNothing
		}
	}
	return telling, role
}

// judgePods leaves out the Pods that were seen to be no consumers.
func judgePods(p plan, o outcome) []judgment {
	return filter(collect(o.servers, func(pod workload.Server) judgment { return judgePod(p, o, pod) }),
		func(j judgment) bool { return len(j.Endpoints)+len(j.findings) > 0 || o.pods[j.pod.UID].tries == 0 })
}

func judgePod(p plan, o outcome, pod workload.Server) judgment {
	j := judgment{pod: pod, Consumer: Consumer{Kind: KindPod, Namespace: pod.Pod.Namespace, Name: pod.Pod.Name}}
	j.Host, j.Endpoints = serverNames(o.target)[0], []Endpoint{}
	var unexplained findings
	for i, sightings := range o.pods[pod.UID].ports {
		s, role := judgePort(p, o.target, pod, sightings)
		at, e := spot{workload: pod.Workload, port: pod.Ports[i]}, judgeEndpoint(p, o.target, s)
		port := fmt.Sprintf("port %d of %s", at.port, pod.Workload)
		switch {
		case role == servesSibling:
		// Where the workload was seen to serve it, a Pod may be down or on a fallback because of the new one.
		case role == servesIt || o.serving.Has(at):
			// No Secret of the Pod's holds it, so an older one with another type of key is no twin.
			if role == servesIt && e.State == Other && !s.Chain[0].NotBefore.After(o.after.Leaf().NotBefore) {
				e.State = Stale
			}
			if role == servesIt {
				j.Host = s.host
			}
			j.Endpoints, j.evidence = append(j.Endpoints, e), append(j.evidence, evidence{s, at})
		case s.Fault == probe.Forbidden:
			j.inDoubt = true
			j.addFor(Gap, Unprobed, "the Pods of %s were not probed, for lack of permission to create pods/portforward",
				pod.Workload)
		case role == toldNothing:
			j.inDoubt = true
			j.addFor(Gap, Unprobed, "%s could not be probed: %s", port, s.Reason)
		case s.Fault == probe.Closed:
			unexplained.addFor(Gap, NotUnderstood, "%s hangs up: it does not start with TLS, "+
				"or it cannot serve Secret %s", port, o.name())
		case role == servesUnrelated:
			unexplained.addFor(Gap, NotUnderstood, "Pod %s takes Secret %s, but %s serves the unrelated "+
				"certificate %s: it is only a client, or it could not load the Secret",
				pod.Pod, o.name(), port, bundle.Label(s.Chain[0]))
		}
	}
	if j.State = worst(j.Endpoints); len(j.Endpoints) == 0 {
		j.findings = append(j.findings, unexplained...)
	}
	if w, _ := findWorkload(o.target, pod.Workload); j.State == Stale && slices.Contains(o.rolled, pod.Workload) {
		j.Obstacle = w.String() + " was restarted already: see where its server gets the certificate from"
	} else if j.State == Stale {
		j.Obstacle = cmp.Or(w.Obstacle, pod.Workload.Unrollable())
	}
	return j
}

func findWorkload(t target, ref workload.Ref) (workload.Workload, bool) {
	if i := slices.IndexFunc(t.workloads, func(w workload.Workload) bool { return w.Ref == ref }); i >= 0 {
		return t.workloads[i], true
	}
	return workload.Workload{}, false
}

func podsOf(judged []judgment, w workload.Ref) []judgment {
	return filter(judged, func(j judgment) bool { return j.pod.Workload == w })
}

func isStale(j judgment) bool     { return j.State == Stale }
func isSeenAtPod(j judgment) bool { return j.Kind == KindPod && len(j.Endpoints) > 0 }

// isAwaited reports whether the workload was rolled for this certificate, perhaps by an earlier
// run, and this run waits for that.
func isAwaited(p plan, o outcome, w workload.Workload) bool {
	return p.waits() && p.restarts() && w.Obstacle == "" &&
		(w.RolledFor == o.identity() || slices.Contains(o.rolled, w.Ref))
}
