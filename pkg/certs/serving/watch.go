package serving

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

const (
	// An endpoint is proven by this many fresh connections in a row. One stale server in
	// four slips through once in 10,000 runs.
	fullStreak = 32
	// A large audit shares this many among its hosts, but takes half the streak at least,
	// which misses that server once in 100.
	auditHandshakes = 16000
	// One that has gone back to a wrong certificate has several servers behind it. Over a
	// long wait, luck alone would give it the short streak.
	streakAfterRelapse = 100
	betweenHandshakes  = 20 * time.Millisecond
	// A port that shows only unrelated certificates is asked for this many of our names.
	maxServerNames = 8

	shortestPause, longestPause, overtimePause = 500 * time.Millisecond, 10 * time.Second, 2 * time.Second
)

// sighting is what an address last answered for a host.
type sighting struct {
	address, host string
	probe.Answer
	// relapsed is set once it has shown a wrong certificate after the right one, and midStreak
	// if this answer came after right ones.
	relapsed, midStreak bool
}

// podSighting has, for each port of a Pod, the answer for each name that it was asked for.
type podSighting struct {
	ports [][]sighting
	tries int
}

// frontHost is a host of one of a target's fronts.
type frontHost struct {
	front int
	host  string
}

func countHosts(outcomes ...outcome) (hosts int) {
	for _, o := range outcomes {
		hosts += len(o.servers)
		for _, f := range o.fronts {
			hosts += len(f.hosts)
		}
	}
	return hosts
}

func auditStreak(f facts) int {
	return min(max(auditHandshakes/max(countHosts(f.outcomes...), 1), fullStreak/2), fullStreak)
}

// look shakes hands with everything that is not proven yet, all at once, and adds what it saw.
func (s *session) look(ctx context.Context, f facts, streak int) facts {
	var mu sync.Mutex
	done, total := 0, countHosts(f.outcomes...)
	advance := func(hosts int) {
		mu.Lock()
		defer mu.Unlock()
		if done += hosts; s.Observer.Probing != nil && total > 0 && streak > 1 {
			s.Observer.Probing(done, total)
		}
	}
	advance(0)
	f.outcomes = atOnce(f.outcomes, func(o outcome) outcome {
		defer advance(countHosts(o))
		o.hosts, o.pods = s.askHosts(ctx, o, streak), s.askPods(ctx, f.plan, o)
		return o
	})
	if slices.ContainsFunc(f.outcomes, showsAnother) && ctx.Err() == nil {
		f.others = s.visible()
	}
	return seen(f, s.now())
}

func (s *session) askHosts(ctx context.Context, o outcome, streak int) map[frontHost][]sighting {
	var all []frontHost
	for i, f := range o.fronts {
		for _, host := range slices.Concat(f.hosts, f.relying) {
			all = append(all, frontHost{i, host})
		}
	}
	hosts := map[frontHost][]sighting{}
	for i, sightings := range atOnce(all, func(at frontHost) []sighting { return s.askHost(ctx, o, at, streak) }) {
		hosts[all[i]] = sightings
	}
	return hosts
}

// askHost returns a sighting for each IP address of the front. An interrupt leaves the earlier ones.
func (s *session) askHost(ctx context.Context, o outcome, at frontHost, streak int) (sightings []sighting) {
	f, names := o.fronts[at.front], s.Addresses
	if len(names) == 0 {
		names = f.Addresses
	}
	if !slices.Contains(f.hosts, at.host) {
		streak = 1
	}
	fail := func(address, reason string) {
		answer := probe.Answer{Fault: probe.NoConnection, Reason: reason}
		sightings = append(sightings, sighting{address: address, host: at.host, Answer: answer})
	}
	if len(names) == 0 {
		fail("", "it has published no address; pass --address HOST:PORT")
	}
	addresses := sets.New[string]()
	for _, name := range names {
		resolved, err := s.prober.Resolve(ctx, name)
		if addresses.Insert(resolved...); err != nil {
			fail(name, "no connection: "+err.Error())
		}
	}
	sightings = append(sightings, atOnce(sets.List(addresses), func(address string) sighting {
		last := sighting{address: address, host: at.host}
		if i := slices.IndexFunc(o.hosts[at], func(s sighting) bool { return s.address == address }); i >= 0 {
			last = o.hosts[at][i]
		}
		return s.prove(ctx, o.target, last, streak, f.HasOtherSecrets)
	})...)
	if ctx.Err() != nil {
		return o.hosts[at]
	}
	return sightings
}

// prove shakes hands until the streak is complete or broken, unless it was complete before.
func (s *session) prove(ctx context.Context, t target, last sighting, streak int, mayHaveTwin bool) sighting {
	if isCurrent(t, last, s.started) {
		return last
	} else if last.relapsed {
		streak = streakAfterRelapse
	}
	for i := range streak {
		if i > 0 && !s.check {
			_ = retry.Sleep(ctx, betweenHandshakes)
		}
		last.Answer = s.ask(ctx, t, probe.Request{Address: last.address, Host: last.host}, mayHaveTwin)
		if last.midStreak = i > 0; !isCurrent(t, last, s.started) {
			last.relapsed = last.relapsed || last.midStreak && last.Fault == ""
			break
		}
	}
	return last
}

// ask can ask for a type of key: a host may have an RSA and an ECDSA certificate, each in its own Secret.
func (s *session) ask(ctx context.Context, t target, request probe.Request, mayHaveTwin bool) probe.Answer {
	first, ours := s.prober.Ask(ctx, request), t.after.Leaf()
	isOurType := func(a probe.Answer) bool {
		return a.Fault == "" && a.Chain[0].PublicKeyAlgorithm == ours.PublicKeyAlgorithm
	}
	// Every connection would be shown a twin. If the next one is not, the servers differ.
	if first.Fault != "" || !mayHaveTwin || ours == nil || isOurType(first) || first.Chain[0].Equal(t.before.Leaf()) ||
		isOurType(s.prober.Ask(ctx, request)) {
		return first
	}
	request.KeyType = ours.PublicKeyAlgorithm
	if twin := s.prober.Ask(ctx, request); twin.Fault == "" {
		return twin
	}
	return first
}

func (s *session) askPods(ctx context.Context, p plan, o outcome) map[types.UID]podSighting {
	sightings := atOnce(o.servers, func(pod workload.Server) podSighting {
		last := o.pods[pod.UID]
		if j := judgePod(p, o, pod); j.State == Current && !j.inDoubt {
			return last
		}
		ports := collect(pod.Ports, func(port int32) []sighting { return s.askPort(ctx, o.target, pod.Pod, port) })
		if ctx.Err() != nil {
			return last
		}
		return podSighting{ports, last.tries + 1}
	})
	pods := map[types.UID]podSighting{}
	for i, pod := range o.servers {
		pods[pod.UID] = sightings[i]
	}
	return pods
}

// askPort tries the certificate's names until one is answered with it, or no other can do better.
func (s *session) askPort(ctx context.Context, t target, pod types.NamespacedName, port int32) (all []sighting) {
	via := &probe.PortForward{Clients: s.clients, Pod: pod, Port: port}
	for _, host := range serverNames(t) {
		answer := s.ask(ctx, t, probe.Request{Address: fmt.Sprint(pod, ":", port), Host: host, Via: via}, true)
		all = append(all, sighting{address: fmt.Sprintf("pod/%s:%d", pod.Name, port), host: host, Answer: answer})
		if isOwn(t, leafOf(answer.Chain)) || answer.Fault != "" && !isRefusal(answer.Fault) {
			break
		}
	}
	return all
}

// serverNames returns the hosts to ask a Pod for, those of both certificates first.
func serverNames(t target) []string {
	names, old := dnsNames(t.after.Leaf()), dnsNames(leafOf(t.previous))
	added := without(names, old)
	names = slices.Concat(without(names, added), without(old, names), added)
	return append(names[:min(len(names), maxServerNames)], "")
}

// lastLook judges refusals as a wait does whose time is up. It reads no object again, since the API may be what failed.
func (s *session) lastLook(ctx context.Context, f facts) facts {
	if !mayRollBack(f) {
		return f
	}
	if ctx.Err() != nil && s.Observer.Warning != nil {
		s.Observer.Warning(problem.Sayf("checking whether the previous certificate must be put back; " +
			"another interrupt quits without that"))
	}
	ctx = context.WithoutCancel(ctx)
	for round := 1; ; round++ {
		f = s.look(ctx, f, fullStreak)
		f.outcomes = collect(f.outcomes,
			func(o outcome) outcome { return noteRefusals(f.plan, o, judge(f.plan, o), waitClock{}) })
		isRefusing := func(o outcome) bool { return len(o.refusing) > 0 }
		if round == refusedRounds || mustRollBack(f) || !slices.ContainsFunc(f.outcomes, isRefusing) {
			return f
		}
		time.Sleep(overtimePause)
	}
}

// watch looks, round by round, until nothing is left to wait for or the time is up.
func (s *session) watch(ctx context.Context, f facts) facts {
	s.await(unless(countHosts(f.outcomes...) == 0, "handshakes to show the certificate"))
	for began := time.Now(); ; {
		f.outcomes = atOnce(f.outcomes, func(o outcome) outcome { return s.relist(ctx, o) })
		if f = s.look(ctx, f, fullStreak); ctx.Err() != nil {
			return f
		}
		clock := waitClock{elapsed: time.Since(began), left: s.timeLeft()}
		var awaited []string
		for i, o := range f.outcomes {
			next := nextStep(f.plan, o, clock)
			o, err := s.roll(ctx, next.outcome, next.restart)
			if err != nil {
				o.add(Warning, NotRolledOut, "%v", err)
			}
			f.outcomes[i], awaited = o, append(awaited, next.awaited...)
		}
		named, err := store.Get(ctx, s.clients, s.Secret)
		f.outcomes[0].overwritten = err == nil && !store.SameChain(named.Chain, f.outcomes[0].after.Chain)
		isLast := len(awaited) == 0 || f.outcomes[0].overwritten || mustRollBack(f)
		if !isLast {
			s.tell(f, nil)
			s.await(awaited[0] + unless(len(awaited) == 1, fmt.Sprintf(", and %d more", len(awaited)-1)))
			_ = retry.Sleep(ctx, clock.nextPause())
		}
		if f.outcomes = atOnce(f.outcomes, func(o outcome) outcome { return s.reload(ctx, o, isLast) }); isLast {
			return f
		}
	}
}

// relist lists the Pods after the rollouts, so that the last look is at the last Pods. A passing
// failure of the API is no reason to stop: what was known stays.
func (s *session) relist(ctx context.Context, o outcome) outcome {
	if s.restarts() && len(o.workloads) > 0 {
		if workloads, err := workload.Find(ctx, s.clients, o.after); err == nil {
			o.workloads = workloads
		}
	}
	if len(o.servers)+len(o.workloads)+len(o.serving) > 0 {
		keys := map[types.NamespacedName][]string{o.name(): o.after.Keys()}
		servers, err := workload.Servers(ctx, s.clients, o.after.Namespace, keys)
		if o.podsUnlisted = err != nil && !apierrors.IsForbidden(err); err == nil {
			o.servers = servers[o.name()]
		}
	}
	return o
}

// reload picks up the new addresses and status of the fronts that lag, and ingress-gce's Events.
func (s *session) reload(ctx context.Context, o outcome, isLast bool) outcome {
	o.fronts = slices.Clone(o.fronts)
	for i, f := range o.fronts {
		lags := o.isBehind(f) || slices.ContainsFunc(f.hosts, func(host string) bool {
			isWrong := func(seen sighting) bool { return !isCurrent(o.target, seen, s.started) }
			return !isLast && slices.ContainsFunc(o.hosts[frontHost{i, host}], isWrong)
		})
		if lags && !s.check {
			var exists bool
			if f.Binding, exists = s.finder.Reload(ctx, f.Binding); !exists {
				o.add(Warning, Misconfigured, "%s no longer uses Secret %s", f, f.Secret)
				f.hosts, f.relying, f.Ingress = nil, nil, nil
			}
		}
		if o.fronts[i] = f; !o.isBehind(f) || ctx.Err() != nil {
			continue
		}
		events, err := gce.Warnings(ctx, s.clients, f.Ingress, s.started, isLast)
		if isLast && err != nil {
			events = []string{"its Events may say why it is not programmed, but " + err.Error()}
		}
		for _, event := range events {
			o.add(Warning, NotServed, "%s: %s", f, event)
		}
	}
	return o
}
