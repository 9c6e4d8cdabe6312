package kubeadm

import (
	"cmp"
	"crypto/x509"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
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
	absent, unusual := lacking(certificate, needed), lacking(certificate, append(usual, cmp.Or(n.config.nodeName(), n.knownName())))
	if len(absent) > 0 {
		absent = append(absent, without(unusual, absent)...)
	}
	if l.Name == apiServer.Name && !n.config.cluster.Exists() && n.pods[program.APIServer].Flag("service-cluster-ip-range") == "" {
		// Only the config says which address it is, but it is none of the node's.
		if !slices.ContainsFunc(certificate.IPAddresses, func(ip net.IP) bool { return !ip.IsLoopback() && !slices.Contains(needed, ip.String()) }) {
			absent = append(absent, "the kubernetes Service's IP address")
		}
	}
	if len(absent) > 0 {
		n.Errorf(finding.NameMissing, item.Place, "%s is not valid for %s", item.Name, strings.Join(absent, ", ")).Fixf(fixNames)
	} else if len(unusual) > 0 {
		n.Warnf(finding.NameMissing, item.Place, "%s is not valid for %s, which kubeadm would have put in it", item.Name, strings.Join(unusual, ", ")).Fixf(fixNames)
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
	urlFlag := map[string]string{etcdServer.Name: "advertise-client-urls", etcdPeer.Name: "initial-advertise-peer-urls"}[l.Name]
	for advertised := range strings.SplitSeq(n.pods[program.Etcd].Flag(urlFlag), ",") {
		if address, err := url.Parse(advertised); err == nil && address.Scheme == "https" && address.Hostname() != n.oldAddress() {
			needed = append(needed, address.Hostname())
		}
	}
	if advertised := n.serverName(schedulerConf); net.ParseIP(advertised) != nil && !n.dialsStrayHost(schedulerConf) {
		usual = append(usual, advertised)
	}
	return needed, usual
}

func (n *node) apiServerNames() []string {
	names := []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", serviceIP(n.pods[program.APIServer].Flag("service-cluster-ip-range"))}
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

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func texts(values []manifest.Value) (all []string) {
	for _, value := range values {
		all = append(all, value.Text())
	}
	return all
}
