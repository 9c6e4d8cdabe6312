package rules

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/helm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// NoRule gives the protections of a Secret that no rule has an opinion on.
var NoRule = Rule{heedsAnyTag: true}

// Protection returns why a Secret is kept although nothing names it, or nothing. A rule
// overrides its own convention and its own vanished owners.
func (r Rule) Protection(s *inventory.Secret, f *Facts) string {
	if len(s.Finalizers) > 0 {
		return "has the finalizer " + s.Finalizers[0]
	}
	for _, owner := range s.Owners {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		ownKind := slices.Contains(r.ownerGroups, kind.Group) && (kind.Group != nodes.Group || kind.Kind == "Node")
		switch {
		case s.HasLiveOwner, !ownKind && (f.Unsearched[kind] || f.unreadable(schema.GroupResource{Group: kind.Group})):
			return "owned by " + owner.Kind + " " + owner.Name
		case !ownKind:
			return "owned by " + owner.Kind + " " + owner.Name + ", which is gone; it is left to the garbage collector"
		}
	}
	for _, c := range conventions {
		if c.matches(s) && !slices.Contains(r.overrides, c.reason) && !slices.ContainsFunc(c.rules, r.speaksFor) {
			return c.reason
		}
	}
	if owner := s.TaggedOwner; owner != nil && (owner.Explicit || r.heedsAnyTag) {
		return fmt.Sprintf("its %s names %s, which exists", owner.Key, owner.Object)
	}
	return ""
}

func (r Rule) speaksFor(name Name) bool {
	return name == r.Name || slices.Contains(r.standsInFor, name)
}

// OptsOut reports whether a Secret or a Namespace has the keep label or annotation.
func OptsOut(labels, annotations map[string]string) bool {
	return slices.ContainsFunc([]map[string]string{labels, annotations}, func(keys map[string]string) bool {
		value, set := keys[kube.KeepLabel]
		return set && value != "false"
	})
}

// convention is a way in which programs find Secrets that nothing names.
type convention struct {
	reason  string
	matches matcher
	// rules know this convention well enough to say when it no longer holds.
	rules []Name
}

const managedByKey = "app.kubernetes.io/managed-by"

// These conventions are so wide that specific evidence may override them.
const (
	accountTokenType = "a ServiceAccount token, which may be used from outside the cluster"
	gitOps           = "Argo CD or Flux manages it"
	managedBy        = "its app.kubernetes.io/managed-by label names a manager"
	foreignType      = "its type belongs to a program that may find it by type"
	systemNamespace  = "in a system namespace"
)

type matcher func(*inventory.Secret) bool

// The particular ones come first, as they give the better reason.
var conventions = []convention{
	{"Karpenter finds it by label", isKarpenters, nil},
	{"HyperShift manages it for a NodePool", keyed(hypershift.NodePoolKey), []Name{HyperShift}},
	{"a Helm release record", typed(helm.RecordType), []Name{Helm}},
	{"a bootstrap token", typed(corev1.SecretTypeBootstrapToken), []Name{BootstrapToken}},
	{
		"a node's password",
		either(named("*.node-password.k3s", "*.node-password.rke2"), typed(nodePasswordTypes...)),
		[]Name{NodePassword},
	},
	{"cert-manager issued it", keyed(certificateNameKey), []Name{CertManager}},
	{
		"Cluster API finds it by its cluster's name",
		either(keyed(clusterNameKey), typed(clusterAPIType)),
		[]Name{ClusterAPI},
	},
	{accountTokenType, typed(corev1.SecretTypeServiceAccountToken), nil},
	{"a Sealed Secrets key", keyed("sealedsecrets.bitnami.com/sealed-secrets-key"), nil},
	{"Terraform state", keyed("tfstate"), nil},
	{"Velero's repository password", named("velero-repo-credentials", "velero-restic-credentials"), nil},
	{
		"Argo CD reads it",
		either(keyed("argocd.argoproj.io/secret-type"),
			named("argocd-secret", "argocd-notifications-secret", "argocd-*server-tls")),
		nil,
	},
	{"Istio reads it", either(keyed("istio/multiCluster"), named("cacerts", "istio-ca-secret")), nil},
	{
		"a k3s or RKE2 serving certificate",
		either(named("k3s-serving", "rke2-serving"), keyed("listener.cattle.io/fingerprint")),
		nil,
	},
	{
		"a webhook's own certificate",
		named("*-webhook-ca", "*webhook-certs", "*.svc.kyverno-tls-ca", "*.svc.kyverno-tls-pair"),
		nil,
	},
	{"a network's certificate authority", named("linkerd-identity-issuer", "cilium-ca"), nil},
	{"Azure Service Operator reads it", named("aso-credential"), nil},
	{"Rook's monitor keys", named("rook-ceph-mon"), nil},
	{"Vault's unseal keys or root token", named("*unseal-key*", "vault-init", "vault-keys", "vault-root-token"), nil},
	{
		"Grafana's sidecar finds it by label",
		keyed("grafana_dashboard", "grafana_datasource", "grafana_alert", "grafana_notifier"),
		nil,
	},
	{"Jenkins finds it by label", keyed("jenkins.io/credentials-type"), nil},
	{"Spring Cloud Kubernetes finds it by label", keyed("spring.cloud.kubernetes.secret"), nil},
	{
		"a kubeconfig, which may be used from outside the cluster",
		named("kubeconfig", "*-kubeconfig", "kubeconfig-*"),
		[]Name{ClusterAPI},
	},
	{"cert-manager injects it as a CA", keyed("cert-manager.io/allow-direct-injection"), nil},
	{
		"it is copied between namespaces",
		keyedUnder("reflector.v1.k8s.emberstack.com/", "replicator.v1.mittwald.de/", "kubed.appscode.com/"),
		nil,
	},
	{"part of a Helm release", keyed(helm.ReleaseNameKey, helm.HookKey), []Name{Helm}},
	{"its annotations tell Argo CD or Flux not to prune it", forbidsPruning, nil},
	{
		gitOps,
		keyed("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "kustomize.toolkit.fluxcd.io/name"),
		nil,
	},
	{managedBy, hasManager, nil},
	{foreignType, hasForeignType, nil},
	{systemNamespace, inSystemNamespace, []Name{BootstrapToken, NodePassword}},
}

var nodePasswordTypes = []corev1.SecretType{"k3s.cattle.io/node-password", "rke2.cattle.io/node-password"}

// knownTypes are for general use, or have a convention of their own above.
var knownTypes = append([]corev1.SecretType{
	corev1.SecretTypeOpaque,
	corev1.SecretTypeTLS,
	corev1.SecretTypeDockerConfigJson,
	corev1.SecretTypeDockercfg,
	corev1.SecretTypeBasicAuth,
	corev1.SecretTypeSSHAuth,
	corev1.SecretTypeBootstrapToken,
	helm.RecordType,
	clusterAPIType,
}, nodePasswordTypes...)

func hasForeignType(s *inventory.Secret) bool { return !slices.Contains(knownTypes, s.Type) }

// hasManager leaves out kustomize, which sets the label and then never looks again.
func hasManager(s *inventory.Secret) bool {
	manager := s.Labels[managedByKey]
	return manager != "" && !strings.HasPrefix(manager, "kustomize")
}

func forbidsPruning(s *inventory.Secret) bool {
	const flux = "kustomize.toolkit.fluxcd.io/prune"
	return s.Annotations[flux] == "disabled" || s.Labels[flux] == "disabled" ||
		strings.Contains(s.Annotations["argocd.argoproj.io/sync-options"], "Prune=false")
}

func inSystemNamespace(s *inventory.Secret) bool {
	return matchesAny(s.Namespace, "kube-*", "openshift", "openshift-*", "kubernetes-dashboard", "gmp-system",
		"gmp-public", "cattle-*")
}

func matchesAny(name string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		// Every Secret meets every convention, and a glob that starts with a star is slow to fail.
		if literal := strings.Trim(pattern, "*"); !strings.Contains(name, literal) &&
			!strings.ContainsAny(literal, "*?[") {
			return false
		}
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

func named(patterns ...string) matcher {
	return func(s *inventory.Secret) bool { return matchesAny(s.Name, patterns...) }
}

func typed(types ...corev1.SecretType) matcher {
	return func(s *inventory.Secret) bool { return slices.Contains(types, s.Type) }
}

// keyed matches a label or an annotation, whatever its value.
func keyed(keys ...string) matcher {
	return func(s *inventory.Secret) bool {
		return slices.ContainsFunc(keys, func(key string) bool {
			_, label := s.Labels[key]
			_, annotation := s.Annotations[key]
			return label || annotation
		})
	}
}

func keyedUnder(prefixes ...string) matcher {
	return func(s *inventory.Secret) bool {
		for key := range s.Annotations {
			if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
				return true
			}
		}
		return false
	}
}

func either(a, b matcher) matcher {
	return func(s *inventory.Secret) bool { return a(s) || b(s) }
}

// writerMemory is how long a write shows that a program is at work: certificates are often renewed yearly.
const writerMemory = 400 * 24 * time.Hour

// SignOfUse returns why a Secret that nothing names may still be read, or nothing. It is
// weaker than any rule's evidence, and only stops the sweep of unreferenced Secrets.
func SignOfUse(s *inventory.Secret, f *Facts) string {
	if reader, found := f.Readers.Local[s.Namespace]; found {
		return fmt.Sprintf("ServiceAccount %s may read every Secret in this namespace, and %s runs as it",
			reader.Account, reader.Workload)
	}
	for _, w := range s.Writes {
		// Applying the same values again leaves the time as it was.
		if w.ByProgram() &&
			(w.Operation == metav1.ManagedFieldsOperationApply || w.Time.IsZero() || f.Now.Sub(w.Time) < writerMemory) {
			return "the program " + w.Manager + " writes it"
		}
	}
	if s.AppliedBy != nil {
		return s.AppliedBy.String() + " applied it"
	}
	// An operator that finds Secrets by label has the selector in its code, and the label in its own domain.
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		if prefix, _, qualified := strings.Cut(key, "/"); qualified && f.operatorDomains[domainOf(prefix)] {
			return fmt.Sprintf("an operator may find it by its label %s, as the cluster has APIs from %s", key,
				domainOf(prefix))
		}
	}
	// Operators fill in default names that no object shows.
	if s.NamedAfter != nil {
		return "it is named after " + s.NamedAfter.String()
	}
	if reader, found := f.Readers.Namesake(s.Name); found {
		return fmt.Sprintf("it is named after %s, whose ServiceAccount %s may read all Secrets", reader.Workload,
			reader.Account.Name)
	}
	return ""
}

// ObserveGroup notes an API group that the cluster serves.
func (f *Facts) ObserveGroup(group string) {
	if domain := domainOf(group); strings.Contains(domain, ".") && domain != "k8s.io" && domain != "kubernetes.io" {
		f.operatorDomains[domain] = true
	}
}

// domainOf returns the last two parts of a DNS name.
func domainOf(name string) string {
	parts := strings.Split(name, ".")
	return strings.Join(parts[max(len(parts)-2, 0):], ".")
}
