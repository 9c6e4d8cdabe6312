package serving

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// run is what Sync and Check share.
type run struct {
	clients *kube.Clients
	catalog kube.Catalog
	// started is by the API server's clock.
	started  time.Time
	storedAt time.Time
	finder   *consumer.Finder
	targets  []*target
	dryRun   bool
	observer Observer

	mu       sync.Mutex
	warnings []string
}

// target is a Secret whose certificate should be served.
type target struct {
	// before and after are the same unless the run replaces the certificate.
	before, after store.Secret
	mirroredBy    string
	written       bool
	problems      []string
	fronts        []*front
	workloads     []workload.Workload
	rolled        []string
}

func (t *target) replaces() bool   { return t.after.Secret != t.before.Secret }
func (t *target) needsWrite() bool { return t.replaces() && t.mirroredBy == "" }

// previous returns the chain that is being replaced, if any.
func (t *target) previous() []*x509.Certificate {
	if !t.replaces() {
		return nil
	}
	return t.before.Chain
}

// front is a consumer's use of a target, with what each host was seen to serve.
type front struct {
	consumer.Binding
	hosts     []string
	nudged    bool
	endpoints map[string][]Endpoint
}

// programmed returns nil for a controller that does not tell.
func (f *front) programmed(t *target) *bool {
	if !gce.Manages(f.Ingress) {
		return nil
	}
	return new(gce.Programmed(f.Ingress, t.after.Data["tls.crt"]))
}

func (f *front) isBehind(t *target) bool {
	programmed := f.programmed(t)
	return programmed != nil && !*programmed
}

// start connects, and checks every permission to read. An empty namespace means all.
func start(ctx context.Context, config *rest.Config, namespace string, observer Observer, needs ...kube.Permission) (*run, error) {
	clients, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	r := &run{clients: clients, observer: observer}
	if r.started, err = clients.Now(ctx); err != nil {
		return nil, err
	}
	if r.catalog, err = clients.Discover(ctx); err != nil {
		return nil, err
	}
	if r.finder, err = consumer.NewFinder(clients, r.catalog, namespace); err != nil {
		return nil, err
	}
	return r, clients.Require(ctx, append(needs, r.finder.Permissions()...)...)
}

func getSecret(name types.NamespacedName) kube.Permission {
	return kube.Permission{Verb: "get", Resource: store.Resource, Namespace: name.Namespace, Name: name.Name}
}

// attach gives each target its consumers, and warns of what may keep them from serving it.
func (r *run) attach(bindings []consumer.Binding) {
	targets := map[types.NamespacedName]*target{}
	for _, t := range r.targets {
		targets[t.after.Ref()] = t
	}
	for _, b := range bindings {
		t, ok := targets[b.Secret]
		if !ok {
			continue
		}
		if b.Void != "" {
			r.warnf("%s names Secret %s but does not serve it: %s", b, b.Secret, b.Void)
			continue
		}
		names := dnsNames(t.after.Leaf())
		f := &front{Binding: b, hosts: b.Hosts(names)}
		t.fronts = append(t.fronts, f)
		notes := slices.Clone(b.Notes)
		if gce.Manages(b.Ingress) {
			notes = append(notes, gce.Shadowing(b.Ingress)...)
		}
		if b.Kind == consumer.IstioKind && len(t.after.Data["cert"]) > 0 && len(t.after.Data["key"]) > 0 {
			notes = append(notes, "Istio serves the keys cert and key of Secret "+b.Secret.String()+", not tls.crt and tls.key; remove those two")
		}
		for _, host := range f.hosts {
			if t.after.Leaf() != nil && !t.covers(host) {
				notes = append(notes, "the certificate in Secret "+b.Secret.String()+" does not cover its host "+host)
			}
		}
		for _, note := range notes {
			r.warnf("%s: %s", b, note)
		}
	}
}

func (t *target) covers(host string) bool {
	return host == "" || consumer.Covers(dnsNames(t.after.Leaf()), host)
}

func (r *run) findWorkloads(ctx context.Context) (err error) {
	for _, t := range r.targets {
		if t.workloads, err = workload.Find(ctx, r.clients, t.after.Secret); err != nil {
			return err
		}
	}
	return nil
}

// warnf says each thing once.
func (r *run) warnf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	text := fmt.Sprintf(format, args...)
	if slices.Contains(r.warnings, text) {
		return
	}
	r.warnings = append(r.warnings, text)
	if r.observer.Warning != nil {
		r.observer.Warning(text)
	}
}

func (r *run) tell(observe func(Report)) {
	if observe != nil {
		observe(r.report())
	}
}

func (r *run) report() Report {
	report := Report{DryRun: r.dryRun, Secrets: []Secret{}, Warnings: append([]string{}, r.warnings...)}
	for _, t := range r.targets {
		secret := Secret{
			Namespace: t.after.Namespace, Name: t.after.Name, MirroredBy: t.mirroredBy,
			Changed: t.written, Created: t.written && !t.before.Exists(),
			Certificate: describe(t.after.Chain), Previous: describe(t.previous()),
			Problems: append([]string{}, t.problems...), Consumers: []Consumer{}, Workloads: t.describeWorkloads(),
		}
		for _, f := range t.fronts {
			for _, host := range f.hosts {
				secret.Consumers = append(secret.Consumers, Consumer{
					Kind: f.Kind, Namespace: f.Object.Namespace, Name: f.Object.Name, Listener: f.Listener, Host: host,
					State: worst(f.endpoints[host]), Programmed: f.programmed(t), Nudged: f.nudged,
					Endpoints: append([]Endpoint{}, f.endpoints[host]...),
				})
			}
		}
		report.Secrets = append(report.Secrets, secret)
	}
	return report
}
