package serving

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
)

const (
	shortestPause = 500 * time.Millisecond
	longestPause  = 10 * time.Second
	// After this long, a wait says what it is waiting for.
	explainAfter = 15 * time.Second
)

// proof says how to probe. Without wait, each endpoint gets one handshake.
type proof struct {
	addresses []string
	wait      bool
	timeout   time.Duration
}

type verifier struct {
	*run
	proof
	prober *probe.Prober
	began  time.Time
	// holders returns the Secrets by the fingerprint of their leaf. It lists them when first needed.
	holders     func() map[string][]string
	done, total int
}

// verify fills in the endpoints of every front. None waits for another.
func (r *run) verify(ctx context.Context, p proof) {
	v := &verifier{run: r, proof: p, prober: probe.New(), began: time.Now()}
	v.holders = sync.OnceValue(func() map[string][]string {
		holders := map[string][]string{}
		for _, secret := range r.visibleSecrets(ctx) {
			if leaf := secret.Leaf(); leaf != nil {
				holders[material.Fingerprint(leaf)] = append(holders[material.Fingerprint(leaf)], secret.Ref().String())
			}
		}
		return holders
	})
	for _, t := range r.targets {
		for _, f := range t.fronts {
			v.total += len(f.hosts)
		}
	}
	var all sync.WaitGroup
	v.advance(0)
	for _, t := range r.targets {
		for _, f := range t.fronts {
			all.Go(func() { v.follow(ctx, t, f) })
		}
	}
	all.Wait()
}

func (v *verifier) advance(hosts int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.done += hosts; v.observer.Probing != nil && v.total > 0 {
		v.observer.Probing(v.done, v.total)
	}
}

// follow probes a front, round by round, until its hosts are settled or the time is up.
func (v *verifier) follow(ctx context.Context, t *target, f *front) {
	f.endpoints = map[string][]Endpoint{}
	histories := map[probe.Request]*history{}
	pending, explained := slices.Clone(f.hosts), false
	for {
		v.round(ctx, t, f, pending, histories)
		before := len(pending)
		// A target with a problem is a copy that was never renewed: waiting cannot help it.
		over := !v.wait || len(t.problems) > 0 || v.timeout > 0 && time.Since(v.began) >= v.timeout
		pending = slices.DeleteFunc(pending, func(host string) bool { return over || t.isSettled(host, f.endpoints[host]) })
		v.advance(before - len(pending))
		if len(pending) == 0 {
			break
		}
		if !explained && (time.Since(v.began) > explainAfter || f.endpoints[pending[0]][0].Address == "") {
			explained = true
			v.warnf("%s: still waiting for %s", f, explain(pending[0], f.endpoints[pending[0]]))
		}
		v.surfaceEvents(ctx, t, f, false)
		if !pause(ctx, v.nextPause()) || !v.reload(ctx, f) {
			return
		}
	}
	if v.wait && f.isBehind(t) {
		v.reload(ctx, f)
	}
	v.surfaceEvents(ctx, t, f, true)
}

// isSettled also gives up on a host that the certificate does not cover: a controller
// that serves something else for it will go on doing so.
func (t *target) isSettled(host string, endpoints []Endpoint) bool {
	return !slices.ContainsFunc(endpoints, func(e Endpoint) bool {
		return e.State != Current && (t.covers(host) || e.State != Default && e.State != Other)
	})
}

func (v *verifier) nextPause() time.Duration {
	elapsed := time.Since(v.began)
	next := min(max(elapsed/10, shortestPause), longestPause)
	if v.timeout > 0 {
		next = min(next, v.timeout-elapsed)
	}
	return next
}

// reload picks up new addresses and status. It reports false if the consumer is gone.
func (v *verifier) reload(ctx context.Context, f *front) bool {
	// A passing failure of the API is no reason to stop probing: the binding stays as it was.
	binding, exists, _ := v.finder.Reload(ctx, f.Binding)
	if f.Binding = binding; !exists {
		v.warnf("%s no longer uses Secret %s", f, f.Secret)
		f.hosts = nil
	}
	return exists
}

func (v *verifier) surfaceEvents(ctx context.Context, t *target, f *front, last bool) {
	if !f.isBehind(t) || ctx.Err() != nil {
		return
	}
	events, earlier, err := gce.Warnings(ctx, v.clients, f.Ingress, v.started)
	if last && err != nil {
		v.warnf("%s: its Events may say why it is not programmed, but %v", f, err)
	}
	if last {
		events = append(events, earlier...)
	}
	for _, event := range events {
		v.warnf("%s: %s", f, event)
	}
}

func explain(host string, endpoints []Endpoint) string {
	e := endpoints[slices.IndexFunc(endpoints, func(e Endpoint) bool { return e.State != Current })]
	text := fmt.Sprintf("%s, which is %s", host, e.State)
	if e.Served != nil {
		text += fmt.Sprintf(" at %s with serial %s", e.Address, e.Served.Serial)
	}
	if len(e.HeldBy) > 0 {
		text += ", held by Secret " + abridged(e.HeldBy)
	}
	if e.Reason != "" {
		text += ": " + e.Reason
	}
	return text
}

// pause reports false if the context ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
