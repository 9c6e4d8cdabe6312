package serving

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// Sync stores a certificate, has it programmed, and waits until it is served. A consumer
// that never serves it is no error: see Report.OK. With an error, the report has Secrets
// only if writing had begun, and then tells how far it got.
func Sync(ctx context.Context, config *rest.Config, options Options) (Report, error) {
	r, err := plan(ctx, config, options)
	if err != nil {
		return Report{}, err
	}
	err = r.carryOut(ctx, options)
	return r.report(), err
}

func plan(ctx context.Context, config *rest.Config, o Options) (*run, error) {
	input, err := readInput(o)
	if err != nil {
		return nil, err
	}
	namespace, needs := o.Secret.Namespace, []kube.Permission{getSecret(o.Secret)}
	if o.UpdateCopies {
		namespace, needs = "", append(needs, kube.Permission{Verb: "list", Resource: store.Resource})
	}
	if o.From.Name != "" {
		needs = append(needs, getSecret(o.From))
	}
	r, err := start(ctx, config, namespace, o.Observer, append(needs, workload.Permissions(namespace)...)...)
	if err != nil {
		return nil, err
	}
	r.dryRun = o.DryRun
	if err := r.chooseTargets(ctx, o, input); err != nil {
		return nil, err
	}
	bindings, err := r.finder.Find(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.guardConsumers(bindings, o.AllowHostLoss); err != nil {
		return nil, err
	}
	r.attach(bindings)
	if o.AllowHostLoss {
		r.dropUncoveredHosts()
	}
	if err := r.findWorkloads(ctx); err != nil || o.DryRun {
		return r, err
	}
	return r, r.clients.Require(ctx, r.writePermissions(o.Restart)...)
}

func (r *run) writePermissions(restart bool) []kube.Permission {
	var needs []kube.Permission
	for _, t := range r.targets {
		if t.needsWrite() {
			needs = append(needs, t.after.WritePermission())
		}
		for _, f := range t.fronts {
			if f.isBehind(t) {
				needs = append(needs, kube.Permission{Verb: "patch", Resource: consumer.Ingresses.GroupResource(), Namespace: f.Object.Namespace, Name: f.Object.Name})
			}
		}
		for _, w := range t.workloads {
			if restart && t.canRoll(w) {
				needs = append(needs, w.RollPermission())
			}
		}
	}
	return needs
}

func (r *run) carryOut(ctx context.Context, o Options) error {
	// The named Secret goes last: while it holds the old certificate, a rerun finds the copies.
	for _, t := range slices.Concat(r.targets[1:], r.targets[:1]) {
		if t.needsWrite() && !r.dryRun {
			if err := t.after.Write(ctx, r.clients); err != nil {
				return err
			}
		}
		t.written = t.needsWrite()
	}
	r.storedAt = time.Now()
	r.tell(r.observer.Stored)

	for _, t := range r.targets {
		if err := r.program(ctx, t, o.Restart); err != nil {
			return problem.Failf("%w", err).Hintf("the certificate is stored; run the same command again to finish")
		}
	}
	r.tell(r.observer.Programmed)

	if o.DryRun || o.SkipWait {
		return nil
	}
	r.verify(ctx, proof{addresses: o.Addresses, wait: true, timeout: o.WaitTimeout})
	return ctx.Err()
}

func (r *run) program(ctx context.Context, t *target, restart bool) error {
	if !r.dryRun && t.mirroredBy != "" && !r.awaitMirror(ctx, t) {
		return ctx.Err()
	}
	for _, f := range t.fronts {
		if f.isBehind(t) && !r.dryRun {
			if err := gce.Nudge(ctx, r.clients, f.Object); err != nil {
				return err
			}
		}
		f.nudged = f.isBehind(t)
	}
	if !restart {
		return nil
	}
	return r.roll(ctx, t)
}
