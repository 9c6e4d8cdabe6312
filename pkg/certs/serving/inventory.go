package serving

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/webhook"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// inventory is what the cluster holds that bears on a run.
type inventory struct {
	// now is by the API server's clock.
	now time.Time
	// secrets are the audited ones, or else the named one and then those that may be its copies.
	secrets []store.Secret
	// source is the Secret that Options.From names.
	source store.Secret
	// earlier is the chain that someone else replaced in the named Secret while we waited.
	earlier chain
	// others are all the Secrets that the user may list, if they can matter. intermediates are
	// the CAs in the Secrets that an audit would cover.
	others        []store.Secret
	intermediates chain

	issuances map[types.NamespacedName]store.Issuance
	bindings  []consumer.Binding
	servers   map[types.NamespacedName][]workload.Server
	workloads map[types.NamespacedName][]workload.Workload
	hooks     []*webhook.Hook
	// atURL is the leaf that a hook's URL presented, by address.
	atURL map[string]*x509.Certificate
	// findings are what could not be read.
	findings
}

func (s *session) observe(ctx context.Context, earlier chain) (inv inventory, err error) {
	s.visible = sync.OnceValue(func() []store.Secret {
		all, err := store.List(ctx, s.clients, "", "")
		if err != nil {
			all, _ = store.List(ctx, s.clients, s.Secret.Namespace, "") // They only help to explain.
		}
		return all
	})
	if s.waits() && len(s.Files) == 0 {
		if inv.earlier, err = s.awaitIssuance(ctx, earlier); err != nil {
			return inv, err
		}
	}
	var unread, unreadHooks []schema.GroupResource
	if inv.bindings, unread, err = s.finder.Find(ctx); err != nil {
		return inv, err
	}
	if s.isAudit() {
		err = s.readAll(ctx, &inv)
	} else {
		err = s.readNamed(ctx, &inv)
	}
	if inv.now = s.now(); err != nil {
		return inv, err
	}
	if inv.issuances, err = s.readIssuances(ctx, inv.source, inv.secrets...); err != nil {
		return inv, err
	}
	keys, namespaces := map[types.NamespacedName][]string{}, sets.New[string]()
	inv.workloads = map[types.NamespacedName][]workload.Workload{}
	for _, secret := range inv.secrets {
		namespaces.Insert(secret.Namespace)
		if !secret.PublicOnly || s.hasInput() {
			keys[secret.Ref()] = secret.Keys()
		}
		if !s.isAudit() {
			if inv.workloads[secret.Ref()], err = workload.Find(ctx, s.clients, secret); err != nil {
				return inv, err
			}
		}
	}
	if inv.servers, err = workload.Servers(ctx, s.clients, s.scope(), keys); apierrors.IsForbidden(err) {
		unread = append(unread, corev1.Resource("pods"), corev1.Resource("services"))
	} else if err != nil {
		return inv, err
	}
	inv.hooks, unreadHooks, err = webhook.Find(ctx, s.clients)
	for _, r := range slices.Concat(unread, unreadHooks) {
		inv.addFor(Gap, Unlisted, "there may be more consumers among %s, which could not all be listed", r.Resource)
	}
	isNear := func(h *webhook.Hook) bool { return namespaces.Has(h.Namespace) }
	if s.hasInput() || slices.ContainsFunc(inv.hooks, isNear) {
		inv.others = s.visible()
	}
	inv.atURL = s.askURLs(ctx, inv)
	return inv, err
}

func (s *session) readNamed(ctx context.Context, inv *inventory) error {
	named, err := store.Get(ctx, s.clients, s.Secret)
	if err == nil && s.From.Name != "" {
		inv.source, err = store.Get(ctx, s.clients, s.From)
	}
	if inv.secrets = []store.Secret{named}; err != nil {
		return err
	}
	if !s.hasInput() && len(named.Chain) == 1 && !bundle.IsSelfSigned(named.Leaf()) {
		near, _ := store.List(ctx, s.clients, named.Namespace, "") // One Secret takes no permission to list.
		inv.intermediates = intermediates(near)
	}
	if !s.UpdateCopies {
		return nil
	}
	all, err := store.List(ctx, s.clients, "", "")
	s.visible = func() []store.Secret { return all }
	known := slices.Concat(named.Chain, inv.earlier, inv.source.Chain, s.input.Certificates)
	for _, listed := range all {
		isLike := func(c *x509.Certificate) bool { return c.Equal(listed.Leaf()) || sharesName(c, listed.Leaf()) }
		if listed.HasKey && listed.Ref() != s.Secret && listed.Ref() != s.From && slices.ContainsFunc(known, isLike) {
			secret, err := store.Get(ctx, s.clients, listed.Ref())
			if err != nil {
				return err
			}
			inv.secrets = append(inv.secrets, secret)
		}
	}
	return err
}

// readAll reads every Secret with a tls.crt, and whatever else a consumer names, even if it is missing.
func (s *session) readAll(ctx context.Context, inv *inventory) error {
	namespace := s.Secret.Namespace
	listed, err := store.List(ctx, s.clients, namespace, s.Selector)
	if err != nil {
		return err
	}
	if namespace == "" && s.Selector == "" {
		s.visible = func() []store.Secret { return listed }
	}
	named := sets.New[types.NamespacedName]()
	for _, b := range inv.bindings {
		if b.Void+b.Unclear == "" && !b.ReadsItself && (namespace == "" || b.Secret.Namespace == namespace) {
			named.Insert(b.Secret)
		}
	}
	for _, secret := range listed {
		// Charts leave an empty tls.crt in Opaque Secrets that nothing reads.
		isMeant := secret.CertKey == corev1.TLSCertKey && (secret.Type == corev1.SecretTypeTLS || !secret.IsBlank())
		if isMeant || named.Has(secret.Ref()) {
			inv.secrets = append(inv.secrets, secret)
		}
		named.Delete(secret.Ref())
	}
	if s.Selector != "" {
		clear(named)
	}
	for name := range named {
		secret, err := store.Get(ctx, s.clients, name)
		if inv.secrets = append(inv.secrets, secret); err != nil {
			return err
		}
	}
	slices.SortFunc(inv.secrets, store.Compare)
	if inv.intermediates = intermediates(inv.secrets); len(inv.secrets) > 0 || namespace == "" {
		return nil
	}
	// A list in a namespace that does not exist is empty, not an error.
	if _, err := s.clients.Core.Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return problem.Refusef("namespace %s does not exist", namespace).Hintf("check the namespace (-n)")
	} else if err != nil {
		inv.add(Gap, Unlisted, "namespace %s may not exist, as it could not be read", namespace)
	}
	return nil
}

func intermediates(secrets []store.Secret) (all chain) {
	seen := map[string]bool{}
	for _, secret := range secrets {
		for _, link := range secret.Chain {
			if link.IsCA && !seen[string(link.Signature)] {
				seen[string(link.Signature)], all = true, append(all, link)
			}
		}
	}
	return all
}

// readIssuances returns what cert-manager does for each of the Secrets, and for Options.From.
func (s *session) readIssuances(
	ctx context.Context, source store.Secret, secrets ...store.Secret,
) (map[types.NamespacedName]store.Issuance, error) {
	found, err := store.Issuances(ctx, s.clients, s.catalog, s.scope(), s.now(), secrets...)
	if err != nil || s.From.Name == "" {
		return found, err
	}
	near, err := store.Issuances(ctx, s.clients, s.catalog, s.From.Namespace, s.now(), source)
	found[s.From] = near[s.From]
	return found, err
}

// askURLs dials only those hooks that something ties to one of the Secrets.
func (s *session) askURLs(ctx context.Context, inv inventory) map[string]*x509.Certificate {
	hooks := filter(inv.hooks, func(h *webhook.Hook) bool {
		isTied := func(secret store.Secret) bool { return mayServeURL(secret, h, inv.now) }
		return !s.SkipProbe && h.Address != "" && slices.ContainsFunc(inv.secrets, isTied)
	})
	answers := atOnce(hooks, func(h *webhook.Hook) probe.Answer {
		return s.prober.Ask(ctx, probe.Request{Address: h.Address, Host: h.Host})
	})
	leaves := map[string]*x509.Certificate{}
	for i, answer := range answers {
		leaves[hooks[i].Address] = leafOf(answer.Chain)
	}
	return leaves
}

// awaitIssuance returns when cert-manager is done with the Secret that the certificate comes from:
// a renewal is only asked for, and until then a handshake would prove the old certificate.
// It returns the chain that the Secret had, if that has changed.
func (s *session) awaitIssuance(ctx context.Context, was chain) (chain, error) {
	name := s.Secret
	if s.From.Name != "" {
		name = s.From
	}
	first, err := store.Get(ctx, s.clients, name)
	if err != nil {
		return nil, err
	} else if was == nil {
		was = first.Chain
	}
	for waited := false; ; waited = true {
		all, err := store.Issuances(ctx, s.clients, s.catalog, name.Namespace, s.now(), first)
		// It is read second, as cert-manager writes it before it says that it is done.
		now, readErr := store.Get(ctx, s.clients, name)
		switch issuance, err := all[name], cmp.Or(err, readErr); {
		case err != nil && (!waited || s.timeLeft() <= 0):
			return nil, err
		case err != nil:
			// A passing failure of the API is no reason to stop waiting.
		case !isIssuing(issuance, was, now) && store.SameChain(was, now.Chain):
			return nil, nil
		case !isIssuing(issuance, was, now):
			return was, nil
		case !s.await("cert-manager to issue Certificate " + issuance.Certificate + why(issuance)):
			return nil, problem.Refusef("cert-manager is still issuing Secret %s%s", name, why(issuance)).
				With(renewalStatus(name, issuance)).Hintf("run the same command again to go on waiting")
		}
		if retry.Sleep(ctx, time.Second) != nil {
			return nil, ctx.Err()
		}
	}
}

// isIssuing reports whether cert-manager is about to write a Secret that held the chain was.
func isIssuing(issuance store.Issuance, was chain, now store.Secret) bool {
	if !now.Exists() {
		// Deleting the Secret is a common way to force a renewal.
		return issuance.Certificate != "" && issuance.Phase != store.Failed
	}
	isPending := issuance.Phase == store.Issuing || issuance.Phase == store.Stuck
	return isPending && (now.IsTemporary() || store.SameChain(was, now.Chain))
}
