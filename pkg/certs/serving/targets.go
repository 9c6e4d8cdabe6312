package serving

import (
	"context"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
)

// chooseTargets decides which Secrets get the certificate, and refuses those that must not.
func (r *run) chooseTargets(ctx context.Context, o Options, in *input) error {
	hasInput := len(o.Files) > 0 || o.From.Name != ""
	named, err := store.Get(ctx, r.clients, o.Secret)
	switch {
	case apierrors.IsNotFound(err) && o.Create && hasInput:
		named = store.New(o.Secret)
	case apierrors.IsNotFound(err) && hasInput:
		return notFound(o.Secret).Hintf("pass --create to make a new one")
	case apierrors.IsNotFound(err):
		return notFound(o.Secret)
	case err != nil:
		return err
	}
	if !hasInput {
		t := &target{before: named, after: named}
		r.targets = []*target{t}
		if r.inspect(t, 0); len(t.problems) > 0 {
			return problem.Refusef("Secret %s is not fit to be served: %s", o.Secret, strings.Join(t.problems, "; ")).
				Hintf("store a sound certificate with --cert and --key, or see what is served now with --check")
		}
		return nil
	}
	b, err := r.assemble(ctx, o, in, named)
	if err != nil {
		return err
	}
	if err := r.addTarget(ctx, named, b); err != nil {
		return err
	}
	if old := named.Leaf(); old != nil && b.Chain[0].NotAfter.Before(old.NotAfter) {
		r.warnf("the new certificate expires before the one that it replaces")
	}
	if o.UpdateCopies {
		return r.addCopies(ctx, o, b)
	}
	r.warnOfCopies(ctx)
	return nil
}

func (r *run) addTarget(ctx context.Context, secret store.Secret, b bundle.Bundle) (err error) {
	t := &target{before: secret, after: secret}
	r.targets = append(r.targets, t)
	if secret.Holds(b.Chain) {
		return nil
	}
	if t.after, err = secret.With(b); err != nil {
		return err
	}
	owner, err := secret.Owner(ctx, r.clients, r.catalog)
	switch {
	case err != nil:
		return err
	case owner != nil && owner.Mirror && len(r.targets) > 1:
		t.mirroredBy = owner.Name
		return nil
	case owner != nil:
		return problem.Refusef("Secret %s is managed by %s, which would undo the change", secret.Ref(), owner.Name).
			Hintf("%s", owner.Advice).Hintf("then run sync-cert without a certificate, to get it served")
	case secret.Type != corev1.SecretTypeTLS && secret.Type != corev1.SecretTypeOpaque && secret.Data[corev1.TLSCertKey] == nil:
		return problem.Refusef("Secret %s is of type %s, and holds no certificate", secret.Ref(), secret.Type).Hintf("check the name")
	case secret.Immutable != nil && *secret.Immutable:
		return problem.Refusef("Secret %s is immutable", secret.Ref()).
			Hintf("store the certificate under a new name with --create, and point the consumers at that")
	}
	if deployer := secret.Deployer(); deployer != "" {
		r.warnf("Secret %s was applied by %s, which may put the old certificate back; update it there too", secret.Ref(), deployer)
	}
	if len(secret.Data["tls.ocsp-staple"]) > 0 {
		r.warnf("tls.ocsp-staple in Secret %s is for the old certificate; replace or remove it", secret.Ref())
	}
	return nil
}

// addCopies also takes in those that an interrupted run has renewed, whose consumers are yet to be told.
func (r *run) addCopies(ctx context.Context, o Options, b bundle.Bundle) error {
	all, err := store.List(ctx, r.clients, "")
	if err != nil {
		return err
	}
	named := r.targets[0]
	for _, secret := range all {
		if secret.Namespace == o.Secret.Namespace || secret.Ref() == o.From || !isCopy(secret, named.before.Leaf()) && !secret.Holds(b.Chain) {
			continue
		}
		if err := r.addTarget(ctx, secret, b); problem.IsRefusal(err) {
			return problem.Refusef("%w", err).Hintf("or leave out --update-copies, and renew the other copies one by one with --from")
		} else if err != nil {
			return err
		}
	}
	if !named.replaces() && len(r.targets) == 1 {
		r.warnf("Secret %s holds this certificate already, so copies of an earlier one cannot be recognized; renew each with --from", o.Secret)
	}
	return nil
}

// isCopy demands the key too. Anyone can put a public certificate in a Secret, and must
// not get the next key for it.
func isCopy(secret store.Secret, leaf *x509.Certificate) bool {
	return leaf != nil && leaf.Equal(secret.Leaf()) && secret.Flaw() == nil
}

func (r *run) warnOfCopies(ctx context.Context) {
	named := r.targets[0]
	if !named.replaces() || named.after.Leaf().Equal(named.before.Leaf()) || !named.before.Exists() {
		return
	}
	var copies []string
	for _, secret := range r.visibleSecrets(ctx) {
		if secret.Ref() != named.before.Ref() && isCopy(secret, named.before.Leaf()) {
			copies = append(copies, secret.Ref().String())
		}
	}
	if len(copies) > 0 {
		r.warnf("the old certificate is also in Secret %s, which this run does not renew; see --update-copies and --from", abridged(copies))
	}
}

// visibleSecrets are those of the cluster or else the namespace, as far as the user may list them.
func (r *run) visibleSecrets(ctx context.Context) []store.Secret {
	secrets, err := store.List(ctx, r.clients, "")
	if err != nil {
		secrets, _ = store.List(ctx, r.clients, r.targets[0].after.Namespace)
	}
	return secrets
}

const mirrorTimeout = 30 * time.Second

// awaitMirror waits for a copy's controller, since a sync or a restart that came sooner
// would pick up the old certificate.
func (r *run) awaitMirror(ctx context.Context, t *target) bool {
	for pause(ctx, shortestPause) {
		secret, err := store.Get(ctx, r.clients, t.after.Ref())
		if err == nil && t.after.Leaf().Equal(secret.Leaf()) {
			t.after = secret
			return true
		}
		if time.Since(r.storedAt) > mirrorTimeout {
			t.problems = append(t.problems, t.mirroredBy+" has not renewed this copy in "+mirrorTimeout.String())
			break
		}
	}
	return false
}

func abridged(names []string) string {
	const shown = 5
	if len(names) > shown {
		names = append(slices.Clone(names[:shown]), "and more")
	}
	return strings.Join(names, ", ")
}
