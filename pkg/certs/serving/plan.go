package serving

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// plan is what a run is to write and to probe. It is a function of the options and the inventory.
type plan struct {
	Options
	inventory
	// targets start with the named Secret, if there is one.
	targets []target
}

// target is a Secret whose certificate should be served, with all that may serve it.
type target struct {
	// before and after are the same unless the run replaces the certificate.
	before, after store.Secret
	// previous is the chain that is being replaced, or just was.
	previous chain
	// root is where after's chain ends, if that is known.
	root       *x509.Certificate
	mirroredBy string
	// isOlderCopy is set if it is known as a copy only by its issuer and names.
	isOlderCopy bool

	fronts    []front
	hooks     []hook
	servers   []workload.Server
	workloads []workload.Workload
	// restart are the workloads to roll as soon as the certificate is stored.
	restart []workload.Ref
	findings
}

// front is a consumer that is probed at an address, for each of its hosts.
type front struct {
	consumer.Binding
	hosts []string
	// relying are hosts that the certificate does not cover, but may be served for by default.
	relying []string
}

func (t target) name() types.NamespacedName { return t.after.Ref() }
func (t target) replaces() bool             { return t.after.Secret != t.before.Secret }
func (t target) needsWrite() bool           { return t.replaces() && t.mirroredBy == "" }

func (t target) covers(host string) bool {
	return host == "" || consumer.Covers(allNames(t.after.Leaf()), host)
}

// identity is the same for the same chain, however it is encoded.
func (t target) identity() string {
	return fmt.Sprintf("%x", sha256.Sum256(material.EncodeCertificates(t.after.Chain...)))
}

// isBehind reports whether ingress-gce has the front, and has not programmed the certificate.
func (t target) isBehind(f front) bool {
	return gce.Manages(f.Ingress) && !gce.Programmed(f.Ingress, t.after.Digest)
}

func newPlan(o Options, in input, inv inventory) (p plan, err error) {
	p = plan{Options: o, inventory: inv}
	switch {
	case o.isAudit():
		for _, secret := range inv.secrets {
			p.targets = append(p.targets, inspect(p, secret, bundle.Trust{Also: in.roots, Elsewhere: p.intermediates}))
		}
	case !inv.secrets[0].Exists() && !o.hasInput():
		err = notFound(o.Secret)
	case o.hasInput():
		p, err = planGiven(p, in)
	default:
		p, err = planStored(p, in)
	}
	if err != nil {
		return p, err
	}
	for i, t := range p.targets {
		p.targets[i] = attach(p, t)
	}
	// Copies have the same certificate, and would only repeat the handshakes.
	hasFronts := slices.ContainsFunc(p.targets, func(t target) bool { return len(t.fronts) > 0 })
	for i, t := range p.targets {
		isAsked := len(t.fronts) == 0 && (o.isAudit() || i == 0 && !hasFronts)
		if len(o.Addresses) > 0 && isAsked && isPresentable(t.after) {
			b := consumer.Binding{Kind: KindAddress, Secret: t.name(), HasOtherSecrets: true}
			b.Object.Name = strings.Join(o.Addresses, ",")
			t.fronts = []front{{Binding: b, hosts: b.Hosts(dnsNames(t.after.Leaf()))}}
		}
		p.targets[i] = compare(judgeHosts(t, o.AllowHostLoss))
	}
	if o.Backup != "" && len(replaced(p)) == 0 {
		p.add(Warning, Difference, "nothing is replaced, so %s is not written", o.Backup)
	}
	return p, nil
}

func notFound(secret types.NamespacedName) *problem.Error {
	return problem.Failf("Secret %s was not found", secret).Hintf("check the name, and the namespace (-n)")
}

func isPresentable(secret store.Secret) bool { return secret.Leaf() != nil && !secret.PublicOnly }

// replaced returns the Secrets whose key is gone after the run.
func replaced(p plan) []store.Secret {
	lost := filter(p.targets, func(t target) bool { return t.replaces() && t.before.Exists() })
	return collect(lost, func(t target) store.Secret { return t.before })
}

// planStored is for a run without input, which gets served what the Secret holds.
func planStored(p plan, in input) (plan, error) {
	named := p.secrets[0]
	t := inspect(p, named, bundle.Trust{Only: in.roots, Elsewhere: p.intermediates})
	if t.previous = p.earlier; !p.check && named.PublicOnly && named.Leaf() != nil {
		t.add(Problem, Unloadable, "it has no %s", named.KeyKey)
	}
	p.targets = []target{t}
	if faults := strings.Join(t.texts(Problem), "; "); !p.check && faults != "" {
		return p, problem.Refusef("Secret %s is not fit to be served: %s", p.Secret, faults).
			Hintf("store a sound certificate with --cert and --key, or see what is served now with --check")
	}
	if !p.UpdateCopies {
		return p, nil
	}
	if err := in.take(named, "Secret "+p.Secret.String(), nil); err != nil {
		return p, err
	}
	b, err := in.assemble(named, p.now)
	if err != nil {
		return p, err
	}
	return planCopies(p, in, b)
}

func planGiven(p plan, in input) (plan, error) {
	named := p.secrets[0]
	if p.From.Name != "" {
		if !p.source.Exists() {
			return p, notFound(p.From)
		} else if err := in.take(p.source, "Secret "+p.From.String(), p.Passphrase); err != nil {
			return p, err
		}
	}
	if !named.Exists() && !p.Create {
		return p, notFound(p.Secret).Hintf("pass --create to make a new one")
	}
	if in.restores != nil && named.Exists() && !slices.Contains(in.restores, p.Secret) {
		return p, problem.Refusef(
			"the backup does not hold Secret %s, so a rollback would replace a key that is saved nowhere", p.Secret).
			Hintf("name a Secret that it holds, such as %s; --update-copies then restores the others", in.restores[0])
	}
	b, err := in.assemble(named, p.now)
	if err != nil {
		return p, err
	}
	for _, unused := range b.Unused {
		p.add(Warning, Difference, "the certificate %s is not part of the chain, and is left out", bundle.Label(unused))
	}
	old, renewed := named.Leaf(), b.Chain[0]
	if old != nil && renewed.NotAfter.Before(old.NotAfter) {
		p.add(Warning, Difference, "the new certificate expires before the one that it replaces")
	}
	t, err := replace(p, named, b)
	if p.targets = []target{t}; err != nil {
		return p, err
	} else if p.UpdateCopies {
		return planCopies(p, in, b)
	}
	for _, other := range p.others {
		if other.Ref() != p.Secret && isCopy(other, old) && !renewed.Equal(old) {
			p.addFor(Warning, OldCopy, "the old certificate is also in Secret %s, which this run does not renew; "+
				"--update-copies would, or renew it afterwards with --from", other.Ref())
		}
	}
	return p, nil
}

// replace plans to store the bundle in a Secret, unless that is not ours to write.
func replace(p plan, secret store.Secret, b bundle.Bundle) (t target, err error) {
	t = target{before: secret, after: secret, root: b.Root}
	name, owner := secret.Ref(), secret.Owner(p.issuances[secret.Ref()])
	takesTLS := secret.Type == corev1.SecretTypeTLS || secret.Type == corev1.SecretTypeOpaque
	switch {
	case secret.Holds(b.Chain):
		return t, nil
	case owner != nil && owner.Mirror && name != p.Secret:
		t.mirroredBy = owner.Name
	case owner != nil:
		return t, problem.Refusef("Secret %s is managed by %s, which would undo the change", name, owner.Name).
			With(owner.Advice).Then("then get it served", syncCert(name))
	case !takesTLS && secret.Data[secret.CertKey] == nil:
		return t, problem.Refusef("Secret %s is of type %s, and holds no certificate", name, secret.Type).
			Hintf("check the name")
	case ptr.Deref(secret.Immutable, false):
		return t, problem.Refusef("Secret %s is immutable", name).
			Hintf("store the certificate under a new name with --create, and point the consumers at that")
	case secret.Deployer() != "":
		t.addFor(Warning, OtherWriter, "Secret %s was applied by %s, which may put the old certificate back; "+
			"update it there too", name, secret.Deployer())
	}
	if len(secret.Data["tls.ocsp-staple"]) > 0 {
		t.addFor(Warning, OldCopy, "tls.ocsp-staple in Secret %s is for the old certificate; renew or remove it", name)
	}
	t.previous = secret.Chain
	t.after, err = secret.With(b)
	return t, err
}

// kinship is what another Secret is to the named one.
type kinship int

const (
	unrelated kinship = iota
	// exactCopy holds the old certificate and its key, or after an interrupted run the new.
	exactCopy
	// olderCopy holds an older certificate with the same issuer and names.
	olderCopy
	// nearCopy is older, but differs in its names, issuer or type of key. It may be somebody
	// else's, who must not get the key.
	nearCopy
)

func kinshipOf(secret store.Secret, named target, leaf *x509.Certificate, trust bundle.Trust, now time.Time) kinship {
	switch old := secret.Leaf(); {
	case isCopy(secret, leaf) || isCopy(secret, named.before.Leaf()):
		return exactCopy
	case isCopy(secret, leafOf(named.previous)):
		return olderCopy
	case !secret.HasKey || !sharesName(old, leaf) || old.NotBefore.After(leaf.NotBefore):
		return unrelated
	case !precedes(old, leaf) || !hasSameIssuer(secret.Chain, leaf, trust, now),
		!sets.New(allNames(old)...).Equal(sets.New(allNames(leaf)...)):
		return nearCopy
	}
	return olderCopy
}

// isCopy demands the key too. Anyone can put a public certificate in a Secret, and must
// not get the next key for it.
func isCopy(secret store.Secret, leaf *x509.Certificate) bool {
	return leaf != nil && leaf.Equal(secret.Leaf()) && secret.HasKey
}

// planCopies adds the candidates that get the certificate too, and warns of those that come close.
func planCopies(p plan, in input, b bundle.Bundle) (plan, error) {
	named, leaf := p.targets[0], b.Chain[0]
	trust := bundle.Trust{Also: slices.Concat(in.roots, in.Certificates, authorities(named.before))}
	const skipped = "Secret %s may be a copy, and was not renewed"
	var near findings
	for _, secret := range p.secrets[1:] {
		switch name, kin := secret.Ref(), kinshipOf(secret, named, leaf, trust, p.now); {
		case kin == unrelated:
		case in.restores != nil && !slices.Contains(in.restores, name):
			if kin == exactCopy && !isCopy(secret, leaf) {
				p.addFor(Warning, OldCopy, "Secret %s is not in the backup, and keeps its certificate", name)
			}
		case kin == nearCopy:
			near.addFor(Gap, OldCopy, skipped, name)
			p.addFor(Warning, OldCopy, "Secret %s has an older certificate with other names, another issuer or "+
				"another type of key, and is left alone; if it is a copy, renew it with --from", name)
		case kin == olderCopy && !leaf.Equal(named.before.Leaf()):
			p.addFor(Gap, OldCopy, skipped, name)
			p.addFor(Warning, OldCopy, "Secret %s has a still older certificate for the same names, "+
				"and is left alone; the same command, run again, offers to renew it", name)
		default:
			t, err := replace(p, secret, b)
			if t.isOlderCopy = kin == olderCopy; err == nil {
				p.targets = append(p.targets, t)
			} else if t.isOlderCopy && problem.IsRefusal(err) {
				// Such as another Certificate of cert-manager's for the same names.
				p.add(Warning, OldCopy, "%v; it has an older certificate for the same names, and is left alone", err)
			} else {
				return p, problem.Refusef("%w", err).
					Hintf("or leave out --update-copies, and renew the other copies one by one with --from")
			}
			if t.isOlderCopy && t.needsWrite() && p.DryRun {
				p.addFor(Warning, OldCopy, "Secret %s is known as a copy only by its issuer and names; "+
					"a real run asks before it sends the private key there", name)
			}
		}
	}
	if len(p.targets) == 1 {
		p.findings = slices.Concat(p.findings, near)
	}
	return p, nil
}

// attach gives the target its consumers, and warns of what may keep one from serving it.
func attach(p plan, t target) target {
	names := dnsNames(t.after.Leaf())
	for _, b := range p.bindings {
		switch {
		case !b.MayName(t.name()):
			continue
		case b.Unclear != "":
			t.addFor(Gap, NotUnderstood, "Secret %s may be served by %s, which was not probed: %s",
				t.name(), b, b.Unclear)
			continue
		case b.Void != "":
			t.add(Warning, Misconfigured, "%s names Secret %s but does not serve it: %s", b, t.name(), b.Void)
			continue
		case b.Kind == consumer.IstioKind && t.after.HasIstioKeys:
			t.add(Warning, Misconfigured, "%s: Istio serves the keys cert and key of Secret %s, "+
				"not tls.crt and tls.key; remove those two", b, t.name())
		case b.Kind != consumer.IstioKind && t.after.CertKey != corev1.TLSCertKey:
			t.add(Problem, Unloadable, "%s reads tls.crt and tls.key, but the Secret has only cert and key", b)
		case gce.Manages(b.Ingress):
			b.Notes = slices.Concat(b.Notes, gce.Shadowing(b.Ingress))
		}
		for _, note := range b.Notes {
			t.add(Warning, Misconfigured, "%s: %s", b, note)
		}
		t.fronts = append(t.fronts, front{Binding: b, hosts: b.Hosts(names)})
	}
	if t.workloads = p.workloads[t.name()]; isPresentable(t.after) {
		t.servers = p.servers[t.name()]
	}
	for _, w := range t.workloads {
		if action, _ := actionFor(p.Options, t, w, false); p.Restart && action == NeedsRestart && w.Obstacle == "" {
			t.restart = append(t.restart, w.Ref)
		}
	}
	return attachHooks(p, t)
}

// actionFor is what becomes of a workload that has not been rolled.
func actionFor(o Options, t target, w workload.Workload, isStale bool) (Action, string) {
	switch {
	case (isStale || w.Frozen()) && w.Obstacle != "":
		return NeedsRestart, w.Obstacle
	case isStale:
		return NeedsRestart, "its Pods serve an old certificate" +
			unless(o.RestartStale, "; --restart-stale rolls them")
	case slices.Equal(w.Uses, []workload.Use{workload.API}):
		return NoAction, "it reads the Secret through the API, and should reload by itself"
	case !w.Frozen():
		return NoAction, "the kubelet refreshes its files; the process must reload them"
	case w.Reloader:
		return NoAction, "its annotation asks Reloader to restart it"
	case w.RolledFor == t.identity() && !t.replaces():
		return NoAction, "already restarted for this certificate"
	}
	return NeedsRestart, "its Pods keep the certificate that they started with" +
		unless(o.Restart, "; --restart rolls them")
}

// unless keeps advice from naming a flag that was given.
func unless(given bool, advice string) string {
	if given {
		return ""
	}
	return advice
}

// judgeHosts finds the hosts for which clients would reject the certificate. A loss that the
// user has accepted is not probed; a consumer that is left with no host is asked for the
// certificate's own names.
func judgeHosts(t target, allowLoss bool) target {
	if t.after.Leaf() == nil {
		return t
	}
	isUncovered := func(host string) bool { return !t.covers(host) }
	for _, h := range t.hooks {
		if !h.Insecure && !t.covers(h.Host) {
			t.add(Problem, HostNotCovered, "the API server calls %s at %s, which the certificate does not cover",
				h, h.Host)
		}
	}
	t.fronts = collect(t.fronts, func(f front) front {
		uncovered := filter(f.hosts, isUncovered)
		if !allowLoss {
			if f.relying = filter(f.Relying(), isUncovered); len(uncovered) > 0 {
				t.add(Problem, HostNotCovered, "%s: the certificate does not cover its host %s", f, abridged(uncovered))
			}
			return f
		}
		for _, host := range uncovered {
			t.addFor(Gap, HostNotCovered, "the certificate does not cover %s, which was not probed", host)
		}
		if f.hosts = without(f.hosts, uncovered); len(f.hosts) == 0 {
			f.hosts = consumer.Binding{}.Hosts(dnsNames(t.after.Leaf()))
		}
		return f
	})
	return t
}
