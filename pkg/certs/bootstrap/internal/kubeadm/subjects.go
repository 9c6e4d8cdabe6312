package kubeadm

import (
	"cmp"
	"crypto/x509"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
)

const (
	nodeUserPrefix = "system:node:"
	nodesGroup     = "system:nodes"
	mastersGroup   = "system:masters"
	adminsGroup    = "kubeadm:cluster-admins"

	kubeletClientUser = "kube-apiserver-kubelet-client"
)

// bindsKubeletClient reports whether kubeadm grants the API server's kubelet client its rights by
// user name. Earlier releases do so by group alone.
func bindsKubeletClient(release *version.Version) bool {
	firstPatch, backported := map[uint]uint{33: 12, 34: 8, 35: 5, 36: 1}[release.Minor()]
	return release.Minor() > 36 || backported && release.Patch() >= firstPatch
}

// checkSubject checks who a client certificate names: the common name is the user, and each
// organization a group. It is a warning where the cluster's own RBAC or flags may allow another subject.
func (n *node) checkSubject(name string, item *keycheck.Item, certificate *x509.Certificate) {
	user := certificate.Subject.CommonName
	in := func(group string) bool { return slices.Contains(certificate.Subject.Organization, group) }
	demand := func(severity finding.Severity, met bool, want, otherwise string) {
		if !met {
			n.Addf(severity, finding.WrongSubject, item.Place, "%s is issued to %q and not to %s, so %s", item.Name, certificate.Subject.String(), want, otherwise).
				Fixf("issue it again to %s", want)
		}
	}
	const unlessGranted = "it has no rights unless you granted them"
	switch name {
	case proxyClient.Name:
		allowed, severity := n.allowedProxyNames()
		demand(severity, allowed == "" || slices.Contains(strings.Split(allowed, ","), user), "CN="+allowed, "aggregated APIs such as metrics refuse it")
	case kubeletClient.Name:
		want, inGroup := "CN="+kubeletClientUser+",O="+adminsGroup, in(adminsGroup) || in(mastersGroup)
		if release := n.release(); release == nil && user == kubeletClientUser {
			demand(finding.Unverified, inGroup, want, "logs and exec work only with a recent kubeadm, and nothing here shows the version")
		} else {
			demand(finding.Warning, inGroup || user == kubeletClientUser && bindsKubeletClient(release), want, "logs and exec fail unless you granted it rights")
		}
	case adminConf:
		demand(finding.Warning, in(adminsGroup) || in(mastersGroup), "O="+adminsGroup, unlessGranted)
	case superAdminConf:
		demand(finding.Warning, in(mastersGroup), "O="+mastersGroup, "it does not bypass RBAC")
	case controllerManagerConf, schedulerConf:
		want := "system:kube-" + strings.TrimSuffix(shown(name), ".conf")
		demand(finding.Error, user == want || in(mastersGroup), "CN="+want, "the built-in role does not apply to it")
	case kubeletConf:
		own, isNode := strings.CutPrefix(user, nodeUserPrefix)
		named := n.config.nodeName() == "" || strings.EqualFold(own, n.config.nodeName())
		demand(finding.Error, isNode && named && in(nodesGroup), "CN="+nodeUserPrefix+cmp.Or(n.config.nodeName(), "NODE")+",O="+nodesGroup, "the API server does not take it for this node")
	}
}

// allowedProxyNames returns --requestheader-allowed-names, and how sure that is.
func (n *node) allowedProxyNames() (string, finding.Severity) {
	const flag = "requestheader-allowed-names"
	if pod := n.pods[program.APIServer]; len(pod.Flags) > 0 {
		return pod.Flag(flag), finding.Error
	}
	if names, set := program.ExtraArg(n.config.cluster.Get("apiServer"), flag); set {
		return names, finding.Error
	}
	if n.config.cluster.Exists() {
		return proxyClient.Name, finding.Error
	}
	return proxyClient.Name, finding.Warning
}
