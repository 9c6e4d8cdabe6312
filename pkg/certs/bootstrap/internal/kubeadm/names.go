package kubeadm

import (
	"cmp"
	"crypto/x509"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
)

const fixNames = "issue it again with those among its subject alternative names"

// checkNames demands what clients are known to dial, and what the config lists. Any other name
// that kubeadm would have put in the certificate is a warning.
func (n *node) checkNames(l Leaf, item *keycheck.Item, certificate *x509.Certificate) {
	var needed, usual []string
	switch l.Name {
	case apiServer.Name:
		needed = n.apiServerNames()
	case etcdServer.Name, etcdPeer.Name:
		needed, usual = n.etcdNames(l, certificate)
	default:
		return
	}
	needed = append(needed, n.config.nodeName(), n.address())
	usual = append(usual, cmp.Or(n.config.nodeName(), n.knownName()))
	absent, unusual := lacking(certificate, needed), lacking(certificate, usual)
	if len(absent) > 0 {
		absent = append(
			absent,
			pick.Where(unusual, func(name string) bool { return !slices.Contains(absent, name) })...)
	}
	if l.Name == apiServer.Name && !n.config.cluster.Exists() &&
		n.pods[program.APIServer].Flag("service-cluster-ip-range") == "" {
		// Only the config says which address it is, but it is none of the node's.
		if !slices.ContainsFunc(certificate.IPAddresses, func(ip net.IP) bool {
			return !ip.IsLoopback() && !slices.Contains(needed, ip.String())
		}) {
			absent = append(absent, "the kubernetes Service's IP address")
		}
	}
	if len(absent) > 0 {
		n.Faultf(finding.NameMissing, item, "is not valid for %s", strings.Join(absent, ", ")).
			Fixf(fixNames)
	} else if len(unusual) > 0 {
		n.Warnf(finding.NameMissing, item.Place, "%s is not valid for %s, which kubeadm would have put in it",
			item.Name, strings.Join(unusual, ", ")).Fixf(fixNames)
	}
}

func (n *node) etcdNames(l Leaf, certificate *x509.Certificate) (needed, usual []string) {
	usual = []string{"localhost", "127.0.0.1", "::1"}
	switch {
	case n.config.cluster.Exists() || len(certificate.DNSNames)+len(certificate.IPAddresses) == 0:
		needed = append(texts(n.config.cluster.Items("etcd", "local", path.Base(l.Name)+"CertSANs")), usual...)
	case l.Name == etcdServer.Name && n.role == controlPlane:
		needed = []string{"127.0.0.1"} // The API server dials it.
	}
	urlFlag := "advertise-client-urls"
	if l.Name == etcdPeer.Name {
		urlFlag = "initial-advertise-peer-urls"
	}
	for advertised := range strings.SplitSeq(n.pods[program.Etcd].Flag(urlFlag), ",") {
		if address, err := url.Parse(advertised); err == nil && address.Scheme == "https" &&
			address.Hostname() != n.oldAddress() {
			needed = append(needed, address.Hostname())
		}
	}
	if advertised := n.serverName(schedulerConf); net.ParseIP(advertised) != nil && !n.dialsStrayHost(schedulerConf) {
		usual = append(usual, advertised)
	}
	return needed, usual
}

func (n *node) apiServerNames() []string {
	names := []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc",
		serviceIP(n.pods[program.APIServer].Flag("service-cluster-ip-range"))}
	for name := range n.kubeconfigs {
		if !n.dialsStrayHost(name) {
			names = append(names, n.serverName(name))
		}
	}
	cluster := n.config.cluster
	if !cluster.Exists() {
		return names
	}
	endpoint, _ := n.config.endpoint()
	return slices.Concat(names, texts(cluster.Items("apiServer", "certSANs")), []string{
		endpoint,
		"kubernetes.default.svc." + cmp.Or(cluster.Text("networking", "dnsDomain"), "cluster.local"),
		serviceIP(cmp.Or(cluster.Text("networking", "serviceSubnet"), "10.96.0.0/12")),
	})
}

func lacking(certificate *x509.Certificate, names []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		return name == "" || certificate.VerifyHostname(name) == nil
	})
}

func texts(values []manifest.Value) (all []string) {
	for _, value := range values {
		all = append(all, value.Text())
	}
	return all
}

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
			n.Addf(severity, finding.WrongSubject, item.Place, "%s is issued to %q and not to %s, so %s", item.Name,
				certificate.Subject.String(), want, otherwise).
				Fixf("issue it again to %s", want)
		}
	}
	const unlessGranted = "it has no rights unless you granted them"
	switch name {
	case proxyClient.Name:
		allowed, severity := n.allowedProxyNames()
		demand(severity, allowed == "" || slices.Contains(strings.Split(allowed, ","), user), "CN="+allowed,
			"aggregated APIs such as metrics refuse it")
	case kubeletClient.Name:
		want, inGroup := "CN="+kubeletClientUser+",O="+adminsGroup, in(adminsGroup) || in(mastersGroup)
		if release := n.release(); release == nil && user == kubeletClientUser {
			demand(finding.Unverified, inGroup, want,
				"logs and exec work only with a recent kubeadm, and nothing here shows the version")
		} else {
			granted := inGroup || user == kubeletClientUser && bindsKubeletClient(release)
			demand(finding.Warning, granted, want, "logs and exec fail unless you granted it rights")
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
		want := "CN=" + nodeUserPrefix + cmp.Or(n.config.nodeName(), "NODE") + ",O=" + nodesGroup
		demand(finding.Error, isNode && named && in(nodesGroup), want, "the API server does not take it for this node")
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
