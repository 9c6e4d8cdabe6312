package serving

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/webhook"
)

// hook is a caBundle that must trust a target.
type hook struct {
	*webhook.Hook
	// distrusts is set if the API server's calls would fail with the target's certificate.
	distrusts bool
}

// attachHooks finds the hooks whose servers have the Secret, which nothing records, and plans
// the new root for those that need it.
func attachHooks(p plan, t target) target {
	for _, h := range p.hooks {
		isLinked, isDoubtful := linkOf(t, h, p.inventory)
		if isDoubtful {
			t.addFor(Gap, NotUnderstood, "no Secret has a certificate for the host and the caBundle of %s, "+
				"so the API server's calls to it may fail", h)
		}
		if !isLinked {
			continue
		}
		distrusts := !h.Trusts(t.after.Chain, p.now)
		if distrusts && len(h.Bundle) == 0 && !h.Trusts(t.before.Chain, p.now) {
			distrusts = false
			t.add(Warning, Untrusted, "%s has no caBundle, so the API server's own roots must trust "+
				"the certificate of Secret %s", h, t.name())
		}
		t.hooks = append(t.hooks, hook{h, distrusts})
		// cert-manager would put the old bundle back from ca.crt, and so do charts that keep a
		// self-signed certificate there.
		isSource := h.InjectedFrom == t.name().String() || hasAuthority(t.before, t.before.Leaf())
		if distrusts && isSource && t.replaces() && t.root != nil && !hasAuthority(t.after, t.root) {
			t.after = t.after.Trusting(t.root)
		}
		// A wildcard may well be on a server that has nothing to do with this Secret.
		isProbed := slices.ContainsFunc(t.fronts, func(f front) bool { return slices.Contains(f.Addresses, h.Address) })
		if h.Address != "" && !isProbed && slices.Contains(allNames(t.after.Leaf()), h.Host) {
			b := consumer.Binding{Kind: h.Kind, Secret: t.name(), Addresses: []string{h.Address}, Inferred: true}
			b.Object.Name = h.Name
			t.fronts = append(t.fronts, front{Binding: b, hosts: []string{h.Host}})
		}
	}
	return t
}

// linkOf demands that the hook's URL presents the certificate, or else that the certificate is
// for the hook's host, or has lost it, and that something else agrees.
func linkOf(t target, h *webhook.Hook, inv inventory) (isLinked, isDoubtful bool) {
	isForHost := func(s store.Secret) bool { return isPresentable(s) && consumer.Covers(allNames(s.Leaf()), h.Host) }
	fits := func(s store.Secret) bool { return isForHost(s) && wasTrusted(s, h, inv.now) }
	switch {
	case isPresentable(t.before) && t.before.Leaf().Equal(inv.atURL[h.Address]):
		return true, false
	case isForHost(t.before) || isForHost(t.after):
		isNear := h.Namespace == t.after.Namespace
		return fits(t.before) || sharesRoot(t.before, h) ||
			isNear && (len(t.servers) > 0 || !slices.ContainsFunc(inv.others, fits)), false
	case !isBehindService(t, h.Host), !isUsable(t.before), len(h.Bundle) == 0, slices.ContainsFunc(inv.others, fits):
		return false, false
	}
	// A renewal has dropped the host: the Pods behind the hook take a server's certificate.
	trusted := wasTrusted(t.before, h, inv.now)
	return trusted, !trusted
}

// mayServeURL reports whether a hook's URL is worth a handshake, also if the Secret has lost its host.
func mayServeURL(secret store.Secret, h *webhook.Hook, now time.Time) bool {
	return isPresentable(secret) && (slices.Contains(allNames(secret.Leaf()), h.Host) ||
		h.InjectedFrom == secret.Ref().String() || sharesRoot(secret, h) || wasTrusted(secret, h, now))
}

// wasTrusted reports whether the bundle trusts the Secret's certificate, or did until that expired.
func wasTrusted(secret store.Secret, h *webhook.Hook, now time.Time) bool {
	return len(h.Bundle) > 0 && h.Trusts(secret.Chain, lastValid(secret.Leaf(), now))
}

func hasAuthority(s store.Secret, ca *x509.Certificate) bool {
	return slices.ContainsFunc(s.Authorities, ca.Equal)
}

func sharesRoot(secret store.Secret, h *webhook.Hook) bool {
	return slices.ContainsFunc(h.Roots, func(root *x509.Certificate) bool { return hasAuthority(secret, root) })
}

func distrusting(t target) []hook { return filter(t.hooks, func(h hook) bool { return h.distrusts }) }

// guardHooks refuses a certificate that would make the API server's calls fail.
func guardHooks(t target, update bool) error {
	failing := distrusting(t)
	refusal := problem.Refusef("the caBundle of %s does not trust the certificate, so the API server's calls to it "+
		"would fail", abridged(slices.Compact(texts(failing))))
	switch {
	case len(failing) == 0:
		return nil
	case slices.ContainsFunc(failing, func(h hook) bool { return len(h.Bundle) == 0 }):
		return refusal.Hintf("an empty caBundle stands for the system's roots; set it to the old and new roots first")
	case !update:
		return refusal.Hintf("pass --update-ca-bundles to add the new root first; the old one stays")
	case t.root == nil:
		return refusal.Hintf("the root to add is not known; name its file with --ca-file")
	}
	return nil
}
