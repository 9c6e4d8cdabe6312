package serving

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// Sync stores a certificate, has it programmed, and waits until it is served. A consumer
// that never serves it is no error: see Report.OK and Report.Verified. With an error, the
// report has Secrets only if writing had begun, and then tells how far it got.
func Sync(ctx context.Context, config *rest.Config, o Options) (Report, error) {
	s, err := connect(ctx, config, o)
	if err != nil {
		return Report{}, err
	}
	var earlier chain
	for {
		f, err := s.prepare(ctx, earlier)
		if err != nil {
			return Report{}, err
		}
		if earlier != nil {
			f.add(Warning, OtherWriter, "Secret %s got another certificate during the wait; that one is proven instead",
				s.Secret)
		}
		f, err = s.carryOut(ctx, f)
		// What we did not store ourselves, we follow.
		follows := f.outcomes[0].overwritten && !o.hasInput() && f.backup == ""
		if err != nil || !follows || s.timeLeft() <= 0 && earlier != nil {
			return s.tell(f, nil), err
		}
		earlier = f.outcomes[0].after.Chain
	}
}

// Check writes nothing. It inspects what is stored, and probes each endpoint without waiting.
// What it finds is no error: see Report.OK, Report.Verified and Report.Findings.
func Check(ctx context.Context, config *rest.Config, o CheckOptions) (Report, error) {
	o.check = true
	s, err := connect(ctx, config, o)
	if err != nil {
		return Report{}, err
	}
	f, err := s.prepare(ctx, nil)
	if err != nil {
		return Report{}, err
	}
	for _, stage := range []func(Report){o.Observer.Stored, o.Observer.Programmed} {
		if stage != nil {
			stage(verdict(f))
		}
	}
	if !o.SkipProbe {
		f = s.look(ctx, f, auditStreak(f))
		f.outcomes = atOnce(f.outcomes, func(o outcome) outcome { return s.reload(ctx, o, true) })
	}
	if ctx.Err() != nil {
		f.add(Gap, Unprobed, "the check was interrupted")
	}
	return s.tell(f, nil), ctx.Err()
}

// session has the clients and the clock of a run.
type session struct {
	Options
	input   input
	clients *kube.Clients
	catalog kube.Catalog
	finder  *consumer.Finder
	prober  *probe.Prober
	// started is by the API server's clock, and skew is how far that is ahead of ours.
	started time.Time
	skew    time.Duration
	// deadline is shared by all waits. It is zero before the first, and for a wait without limit.
	deadline time.Time
	// visible lists the cluster's Secrets once, and only if a run comes to need them.
	visible func() []store.Secret
	warned  sets.Set[string]
}

// connect reads the input, and checks every permission that observing cannot do without.
func connect(ctx context.Context, config *rest.Config, o Options) (_ *session, err error) {
	if !o.isAudit() {
		o.Secret.Namespace = cmp.Or(o.Secret.Namespace, metav1.NamespaceDefault)
		o.From.Namespace = cmp.Or(o.From.Namespace, o.Secret.Namespace)
	}
	s := &session{Options: o, prober: probe.New(), warned: sets.New[string]()}
	if s.input, err = readInput(o); err != nil {
		return nil, err
	}
	if s.clients, err = kube.New(config); err != nil {
		return nil, err
	}
	if s.started, err = s.clients.Now(ctx); err != nil {
		return nil, err
	}
	s.skew = time.Until(s.started)
	if s.catalog, err = s.clients.Discover(ctx); err != nil {
		return nil, err
	}
	s.finder = consumer.NewFinder(s.clients, s.catalog, o.scope())
	var needs []kube.Permission
	for _, n := range []types.NamespacedName{o.Secret, o.From} {
		if n.Name != "" {
			needs = append(needs, permission("get", store.Resource, n))
		}
	}
	if o.isAudit() || o.UpdateCopies {
		needs = append(needs, kube.Permission{Verb: "list", Resource: store.Resource, Namespace: o.scope()})
	}
	if !o.isAudit() {
		needs = append(needs, workload.Permissions(o.scope())...)
	}
	return s, s.clients.Require(ctx, append(needs, s.finder.Permissions()...)...)
}

func permission(verb string, resource schema.GroupResource, name types.NamespacedName) kube.Permission {
	return kube.Permission{Verb: verb, Resource: resource, Namespace: name.Namespace, Name: name.Name}
}

// now rounds up, since the server tells whole seconds and a fresh certificate must not look early.
func (s *session) now() time.Time { return time.Now().Add(s.skew + time.Second) }

// prepare returns a plan that may be carried out. It changes nothing.
func (s *session) prepare(ctx context.Context, earlier chain) (facts, error) {
	inv, err := s.observe(ctx, earlier)
	if err != nil {
		return facts{}, err
	}
	p, err := newPlan(s.Options, s.input, inv)
	if err != nil || s.check {
		return begin(p), err
	}
	f := begin(p)
	before := f
	if needsBaseline(p) {
		before = s.look(ctx, f, 1)
		f = withBaseline(f, before)
	}
	if err := cmp.Or(ctx.Err(), guard(before)); err != nil {
		return f, err
	}
	if err := checkBackup(p); err != nil {
		return f, err
	}
	if err := s.clients.Require(ctx, writePermissions(p)...); err != nil {
		return f, err
	}
	return f, confirmCopies(p, s.tell(f, nil))
}

// carryOut has one way out once it has written, since the previous key ends with this process.
func (s *session) carryOut(ctx context.Context, f facts) (_ facts, err error) {
	if f.backup, err = writeBackup(f.plan, s.input.recipients); err != nil {
		return f, err
	}
	if f, err = s.renew(ctx, f); !s.waits() {
		return f, err
	}
	last := f
	if cmp.Or(err, ctx.Err()) != nil {
		last = s.lastLook(ctx, asWritten(f))
	}
	if mustRollBack(last) {
		if err != nil && ctx.Err() == nil {
			last.add(Warning, NotRolledOut, "the renewal had stopped: %v", err)
		}
		f, err = s.rollBack(ctx, last)
	}
	if err == nil && ctx.Err() == nil {
		f, err = s.confirm(ctx, f)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		f.add(Gap, Unprobed, "the run for Secret %s was cut short", s.Secret)
	}
	return f, err
}

// renew stores, programs and waits. With an error, the facts tell how far it got.
func (s *session) renew(ctx context.Context, f facts) (_ facts, err error) {
	if f, err = s.store(ctx, f); err != nil {
		return f, err
	}
	s.tell(f, s.Observer.Stored)
	if f, err = s.program(ctx, f); err != nil {
		return f, problem.Failf("%w", err).Hintf("the certificate is stored; run the same command again to finish")
	}
	s.tell(f, s.Observer.Programmed)
	if s.waits() {
		f = s.watch(ctx, f)
	}
	return f, nil
}

// tell returns the verdict so far, and gives the observer the warnings that are new.
func (s *session) tell(f facts, stage func(Report)) Report {
	report := verdict(f)
	for _, w := range report.Findings {
		if w.Severity == Warning && s.Observer.Warning != nil && !s.warned.Has(w.Text) {
			s.warned.Insert(w.Text)
			text := strings.TrimSuffix(w.Text+"; "+w.Advice.Text, "; ")
			s.Observer.Warning(problem.Advise(text, w.Advice.Command))
		}
	}
	if stage != nil {
		stage(report)
	}
	return report
}

// await tells the observer what a wait is for, and reports whether there is time left for it.
func (s *session) await(what string) bool {
	if s.deadline.IsZero() && s.WaitTimeout > 0 {
		s.deadline = time.Now().Add(s.WaitTimeout)
	}
	if s.Observer.Waiting != nil && what != "" {
		s.Observer.Waiting(what)
	}
	return s.timeLeft() > 0
}

func (s *session) timeLeft() time.Duration {
	if s.deadline.IsZero() {
		return math.MaxInt64
	}
	return time.Until(s.deadline)
}

// atOnce is collect with a goroutine for each item, which shares nothing but its result.
func atOnce[T, R any](items []T, work func(T) R) []R {
	if len(items) == 1 {
		return collect(items, work)
	}
	results := make([]R, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { results[i] = work(item) })
	}
	all.Wait()
	return results
}
