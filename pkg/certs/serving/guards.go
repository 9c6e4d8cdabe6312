package serving

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// A certificate draws a warning in its last weeks, or the last quarter of a short life.
const expiryWarning = 21 * 24 * time.Hour

// inspect finds the problems of what is stored, by the checks that input has to pass.
func inspect(p plan, secret store.Secret, trust bundle.Trust) target {
	t, leaf, name := target{before: secret, after: secret}, secret.Leaf(), secret.Ref()
	if !secret.Exists() {
		t.add(Problem, Unloadable, "the Secret does not exist")
		return t
	}
	if secret.Flaw != nil && (leaf == nil || !secret.PublicOnly) {
		t.add(Problem, Unloadable, "%v", secret.Flaw)
	}
	if secret.LeaksKey {
		t.add(Warning, Misconfigured, "%s in Secret %s holds a private key", secret.CertKey, name).Advice =
			problem.Advise("to take it out", syncCert(name, "--from", name.String()))
	}
	if leaf == nil {
		return t
	}
	renew := problem.Sayf("store a new certificate with sync-cert, --cert and --key")
	if owner := secret.Owner(p.issuances[name]); owner != nil {
		renew = owner.Advice
	}
	if err := bundle.CheckValidity(leaf, p.now); err != nil {
		t.add(Problem, Expired, "%v", err).Advice = renew
		return t
	}
	if secret.IsTemporary() {
		t.add(Problem, Untrusted, "it holds cert-manager's temporary certificate, which no client trusts")
	}
	needed := secret.Chain[:1]
	// A CA's own Secret, or a certificate to trust, is not a chain to be presented.
	if !secret.PublicOnly && (!leaf.IsCA || bundle.IsSelfSigned(leaf)) {
		trust.UnknownRoot, trust.Also = true, slices.Concat(trust.Also, secret.Authorities)
		if found, err := trust.Review(secret.Chain, p.now); err != nil {
			t.add(Problem, Untrusted, "%v", err).Advice = renew
		} else {
			needed, t.root = found.Needed, found.Root
		}
	}
	for _, c := range secret.Chain {
		expiry := fmt.Sprintf("the certificate %s expires at %s", bundle.Label(c), c.NotAfter.Format(time.RFC3339))
		endsWithin := func(d time.Duration) bool { return material.ValidityAt(c, p.now, d) == material.Expiring }
		switch err := bundle.CheckValidity(c, p.now); {
		case err != nil && !t.has(Problem):
			t.add(Warning, Untrusted, "in the chain of Secret %s, %v; clients have another path to a root", name, err)
		case slices.ContainsFunc(needed, c.Equal) && endsWithin(p.MinValidity):
			t.add(Problem, Expiring, "%s, within --min-validity", expiry).Advice = renew
		case endsWithin(min(expiryWarning, c.NotAfter.Sub(c.NotBefore)/4)):
			t.add(Warning, Expiring, "in Secret %s, %s", name, expiry).Advice = renew
		}
	}
	return t
}

// compare warns of what changes for clients that we cannot see, and of old certificates that stay.
func compare(t target) target {
	leaf, old := t.after.Leaf(), t.before.Leaf()
	if leaf == nil {
		return t
	}
	isOld := func(c *x509.Certificate) bool { return c.Equal(old) || precedes(c, leaf) }
	holdsOld := func(all chain) bool { return slices.ContainsFunc(all, isOld) && !slices.ContainsFunc(all, leaf.Equal) }
	others := maps.Clone(t.after.Others)
	if len(t.after.Authorities) > 0 && !vouchesForItself(t.after) {
		others[store.CAKey] = t.after.Authorities
	}
	for key, certificates := range others {
		if where := key + " in Secret " + t.name().String(); holdsOld(certificates) {
			t.addFor(Gap, OldCopy, "%s holds an old certificate; replace or remove it", where)
		} else if len(certificates) == 0 && old != nil && !old.Equal(leaf) {
			t.addFor(Gap, OldCopy, "%s is a keystore that this run did not renew", where)
		}
	}
	if !t.replaces() || old == nil {
		return t
	}
	if change := keyChange(old, leaf); change != "" {
		t.add(Warning, Difference, "the type of key changes %s; a server or client that is set up for the old type "+
			"cannot complete a handshake", change)
	}
	if vouchesForItself(t.before) && !vouchesForItself(t.after) {
		t.addFor(Warning, Untrusted, "ca.crt in Secret %s verifies the old certificate but not the new one; "+
			"clients that trust it will fail until you add the new root", t.name())
	}
	names := filter(allNames(old), func(name string) bool { return !t.covers(name) })
	if !slices.ContainsFunc(t.fronts, func(f front) bool { return f.Kind == KindAddress }) && len(t.servers) == 0 {
		names = without(names, dnsNames(old)) // Consumers have said which DNS names they need.
	}
	usages, uris := without(bundle.Usages(old), bundle.Usages(leaf)), without(texts(old.URIs), texts(leaf.URIs))
	if lost := slices.Concat(usages, names, uris); len(lost) > 0 {
		t.add(Warning, Difference, "the new certificate lacks %s, which the old one has", abridged(lost))
	}
	return t
}

// keyChange returns "from A to B" for another algorithm or curve. Any RSA key fits the same suites.
func keyChange(old, renewed *x509.Certificate) string {
	from, to := material.DescribeKey(old.PublicKey), material.DescribeKey(renewed.PublicKey)
	if from == to || old.PublicKeyAlgorithm == x509.RSA && renewed.PublicKeyAlgorithm == x509.RSA {
		return ""
	}
	return "from " + from + " to " + to
}

// vouchesForItself reports whether the Secret's ca.crt verifies its chain.
func vouchesForItself(s store.Secret) bool {
	return slices.ContainsFunc(s.Chain, func(c *x509.Certificate) bool { return bundle.IssuedBy(s.Authorities, c) })
}

// needsBaseline reports whether a run must know what is served before it writes: to tell later
// what it broke, or because only a handshake tells a Pod that serves a certificate from a client.
func needsBaseline(p plan) bool {
	return slices.ContainsFunc(p.targets, func(t target) bool {
		return t.replaces() && t.before.Leaf() != nil && p.waits() ||
			len(t.fronts)+len(t.hooks) == 0 && (unusable(t.after) != "" || len(lostHosts(t, true)) > 0)
	})
}

// guard refuses a certificate that would break a consumer or its clients.
func guard(before facts) error {
	var lost []string
	for _, o := range before.outcomes {
		// A Pod that could not be probed counts as a server if it has something to lose.
		served := isServed(o, judge(before.plan, o), o.replaces() && isUsable(o.before))
		if faults := unusable(o.after); faults != "" && served && !before.AllowUnusable {
			return problem.Refusef("clients would reject the certificate for Secret %s: %s", o.name(), faults).
				Hintf("have it reissued, or pass --allow-unusable if your clients accept it")
		}
		if f, ok := atGoogle(o.target); ok {
			if _, err := gce.Accepts(o.after.Chain); err != nil {
				return problem.Refusef("Google Cloud rejects %w, which would stop every certificate of %s "+
					"from being renewed", err, f)
			}
		}
		lost = append(lost, lostHosts(o.target, served)...)
	}
	if lost = slices.Compact(lost); len(lost) > 0 && !before.AllowHostLoss {
		return problem.Refusef("the new certificate does not cover %s, which the old one does", abridged(lost)).
			Hintf("have it reissued with every host, or pass --allow-host-loss if clients no longer need them")
	}
	return cmp.Or(collect(before.targets, func(t target) error { return guardHooks(t, before.UpdateCABundles) })...)
}

// atGoogle returns a front for which ingress-gce will upload the new certificate.
func atGoogle(t target) (front, bool) {
	for _, f := range t.fronts {
		if t.replaces() && gce.Manages(f.Ingress) {
			return f, true
		}
	}
	return front{}, false
}

// isServed reports whether clients are presented the Secret's certificate.
func isServed(o outcome, judged []judgment, ifInDoubt bool) bool {
	serves := func(j judgment) bool { return j.Kind != KindPod || isSeenAtPod(j) || ifInDoubt && j.inDoubt }
	return len(o.hooks) > 0 || slices.ContainsFunc(judged, serves)
}

func unusable(secret store.Secret) string {
	if secret.Leaf() == nil {
		return ""
	}
	return strings.Join(bundle.Unusable(secret.Leaf()), ", and ")
}

func isUsable(secret store.Secret) bool { return secret.Leaf() != nil && unusable(secret) == "" }

// lostHosts returns what clients need of the old certificate, and the new one does not cover.
func lostHosts(t target, isServed bool) (lost []string) {
	old := t.before.Leaf()
	if !t.replaces() || old == nil {
		return nil
	}
	note := func(host string, user fmt.Stringer) {
		if consumer.Covers(allNames(old), host) && !t.covers(host) {
			lost = append(lost, fmt.Sprintf("%s (%s)", host, user))
		}
	}
	for _, h := range t.hooks {
		note(h.Host, h)
	}
	names, declared := dnsNames(old), filter(t.fronts, front.IsDeclared)
	for _, f := range declared {
		for _, host := range f.Hosts(names) {
			note(host, f)
		}
	}
	// The clients of a server that declares no host need the names of its Services, and at
	// least one of the old certificate's.
	switch {
	case len(lost) > 0 || !isServed:
		return lost
	case len(declared) == 0 && !slices.ContainsFunc(names, t.covers):
		return names
	}
	return filter(names, func(name string) bool { return !t.covers(name) && isBehindService(t, name) })
}

// isBehindService reports whether Pods that take the Secret answer for the Service's host.
func isBehindService(t target, host string) bool {
	return slices.ContainsFunc(t.servers, func(s workload.Server) bool { return slices.Contains(s.Hosts, host) })
}
