package serving

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// A certificate draws a warning in its last weeks, or the last quarter of a short life.
const expiryWarning = 21 * 24 * time.Hour

// Check writes nothing. It inspects what is stored, and probes each endpoint once.
// What it finds is no error: see Report.OK.
func Check(ctx context.Context, config *rest.Config, o CheckOptions) (Report, error) {
	needs, choose := []kube.Permission{{Verb: "list", Resource: store.Resource, Namespace: o.Secret.Namespace}}, (*run).chooseAll
	if o.Secret.Name != "" {
		needs, choose = append(workload.Permissions(o.Secret.Namespace), getSecret(o.Secret)), (*run).chooseOne
	}
	r, err := start(ctx, config, o.Secret.Namespace, o.Observer, needs...)
	if err != nil {
		return Report{}, err
	}
	bindings, err := r.finder.Find(ctx)
	if err != nil {
		return Report{}, err
	}
	if err := choose(r, ctx, o.Secret, bindings); err != nil {
		return Report{}, err
	}
	for _, t := range r.targets {
		r.inspect(t, o.MinValidity)
	}
	r.attach(bindings)
	r.tell(r.observer.Stored)
	r.tell(r.observer.Programmed)
	r.verify(ctx, proof{addresses: o.Addresses})
	return r.report(), ctx.Err()
}

func (r *run) chooseOne(ctx context.Context, name types.NamespacedName, _ []consumer.Binding) error {
	secret, err := store.Get(ctx, r.clients, name)
	if apierrors.IsNotFound(err) {
		return notFound(name)
	} else if err != nil {
		return err
	}
	r.targets = []*target{{before: secret, after: secret}}
	return r.findWorkloads(ctx)
}

// chooseAll takes every TLS Secret, and whatever else a consumer names, even if it is missing.
func (r *run) chooseAll(ctx context.Context, scope types.NamespacedName, bindings []consumer.Binding) error {
	secrets, err := store.List(ctx, r.clients, scope.Namespace)
	if err != nil {
		return err
	}
	named := map[types.NamespacedName]bool{}
	for _, b := range bindings {
		if b.Void == "" && (scope.Namespace == "" || b.Secret.Namespace == scope.Namespace) {
			named[b.Secret] = true
		}
	}
	for _, secret := range secrets {
		if secret.Type == corev1.SecretTypeTLS || named[secret.Ref()] {
			r.targets = append(r.targets, &target{before: secret, after: secret})
		}
		delete(named, secret.Ref())
	}
	for name := range named {
		secret := store.New(name)
		if len(rest.IsValidPathSegmentName(name.Name)) == 0 && name.Name != "" {
			if found, err := store.Get(ctx, r.clients, name); err == nil {
				secret = found
			} else if !apierrors.IsNotFound(err) {
				return err
			}
		}
		r.targets = append(r.targets, &target{before: secret, after: secret})
	}
	slices.SortFunc(r.targets, func(a, b *target) int { return store.Compare(a.after, b.after) })
	return nil
}

// inspect finds the problems of what is stored.
func (r *run) inspect(t *target, minValidity time.Duration) {
	secret := t.after
	if !secret.Exists() {
		t.problems = []string{"the Secret does not exist"}
		return
	}
	if flaw := secret.Flaw(); flaw != nil {
		t.problems = append(t.problems, flaw.Error())
	}
	if secret.LeaksKey() {
		r.warnf("tls.crt in Secret %s holds a private key; sync-cert with --from %[1]s takes it out", secret.Ref())
	}
	for i, certificate := range secret.Chain {
		expiry := fmt.Sprintf("the certificate %s expires at %s", bundle.Label(certificate), certificate.NotAfter.Format(time.RFC3339))
		margin := min(expiryWarning, certificate.NotAfter.Sub(certificate.NotBefore)/4)
		switch err := bundle.CheckValidity(certificate, r.started); {
		case err != nil && i == 0:
			t.problems = append(t.problems, err.Error())
		case err != nil:
			// Clients may have another path to a root.
			r.warnf("in the chain of Secret %s, %v", secret.Ref(), err)
		case i == 0 && material.ValidityAt(certificate, r.started, minValidity) == material.Expiring:
			t.problems = append(t.problems, expiry+", within --min-validity")
		case material.ValidityAt(certificate, r.started, margin) == material.Expiring:
			r.warnf("in Secret %s, %s", secret.Ref(), expiry)
		}
	}
}
