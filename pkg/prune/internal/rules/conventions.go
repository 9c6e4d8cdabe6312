package rules

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/helm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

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
	{"a node's password", either(named("*.node-password.k3s", "*.node-password.rke2"), typed(nodePasswordTypes...)), []Name{NodePassword}},
	{"cert-manager issued it", keyed(certificateNameKey), []Name{CertManager}},
	{"Cluster API finds it by its cluster's name", either(keyed(clusterNameKey), typed(clusterAPIType)), []Name{ClusterAPI}},
	{accountTokenType, typed(corev1.SecretTypeServiceAccountToken), nil},
	{"a Sealed Secrets key", keyed("sealedsecrets.bitnami.com/sealed-secrets-key"), nil},
	{"Terraform state", keyed("tfstate"), nil},
	{"Velero's repository password", named("velero-repo-credentials", "velero-restic-credentials"), nil},
	{"Argo CD reads it", either(keyed("argocd.argoproj.io/secret-type"), named("argocd-secret", "argocd-notifications-secret", "argocd-*server-tls")), nil},
	{"Istio reads it", either(keyed("istio/multiCluster"), named("cacerts", "istio-ca-secret")), nil},
	{"a k3s or RKE2 serving certificate", either(named("k3s-serving", "rke2-serving"), keyed("listener.cattle.io/fingerprint")), nil},
	{"a webhook's own certificate", named("*-webhook-ca", "*webhook-certs", "*.svc.kyverno-tls-ca", "*.svc.kyverno-tls-pair"), nil},
	{"a network's certificate authority", named("linkerd-identity-issuer", "cilium-ca"), nil},
	{"Azure Service Operator reads it", named("aso-credential"), nil},
	{"Rook's monitor keys", named("rook-ceph-mon"), nil},
	{"Vault's unseal keys or root token", named("*unseal-key*", "vault-init", "vault-keys", "vault-root-token"), nil},
	{"Grafana's sidecar finds it by label", keyed("grafana_dashboard", "grafana_datasource", "grafana_alert", "grafana_notifier"), nil},
	{"Jenkins finds it by label", keyed("jenkins.io/credentials-type"), nil},
	{"Spring Cloud Kubernetes finds it by label", keyed("spring.cloud.kubernetes.secret"), nil},
	{"a kubeconfig, which may be used from outside the cluster", named("kubeconfig", "*-kubeconfig", "kubeconfig-*"), []Name{ClusterAPI}},
	{"cert-manager injects it as a CA", keyed("cert-manager.io/allow-direct-injection"), nil},
	{"it is copied between namespaces", keyedUnder("reflector.v1.k8s.emberstack.com/", "replicator.v1.mittwald.de/", "kubed.appscode.com/"), nil},
	{"part of a Helm release", keyed(helm.ReleaseNameKey, helm.HookKey), []Name{Helm}},
	{"its annotations tell Argo CD or Flux not to prune it", forbidsPruning, nil},
	{gitOps, keyed("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "kustomize.toolkit.fluxcd.io/name"), nil},
	{managedBy, hasManager, nil},
	{foreignType, hasForeignType, nil},
	{systemNamespace, inSystemNamespace, []Name{BootstrapToken, NodePassword}},
}

var nodePasswordTypes = []corev1.SecretType{"k3s.cattle.io/node-password", "rke2.cattle.io/node-password"}

// knownTypes are for general use, or have a convention of their own above.
var knownTypes = append([]corev1.SecretType{
	corev1.SecretTypeOpaque, corev1.SecretTypeTLS, corev1.SecretTypeDockerConfigJson, corev1.SecretTypeDockercfg,
	corev1.SecretTypeBasicAuth, corev1.SecretTypeSSHAuth, corev1.SecretTypeBootstrapToken, helm.RecordType, clusterAPIType,
}, nodePasswordTypes...)

func hasForeignType(s *inventory.Secret) bool { return !slices.Contains(knownTypes, s.Type) }

// hasManager leaves out kustomize, which sets the label and then never looks again.
func hasManager(s *inventory.Secret) bool {
	manager := s.Labels[managedByKey]
	return manager != "" && !strings.HasPrefix(manager, "kustomize")
}

func forbidsPruning(s *inventory.Secret) bool {
	const flux = "kustomize.toolkit.fluxcd.io/prune"
	return s.Annotations[flux] == "disabled" || s.Labels[flux] == "disabled" || strings.Contains(s.Annotations["argocd.argoproj.io/sync-options"], "Prune=false")
}

func inSystemNamespace(s *inventory.Secret) bool {
	return matchesAny(s.Namespace, "kube-*", "openshift", "openshift-*", "kubernetes-dashboard", "gmp-system", "gmp-public", "cattle-*")
}

func matchesAny(name string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		// Every Secret meets every convention, and a glob that starts with a star is slow to fail.
		if literal := strings.Trim(pattern, "*"); !strings.Contains(name, literal) && !strings.ContainsAny(literal, "*?[") {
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
