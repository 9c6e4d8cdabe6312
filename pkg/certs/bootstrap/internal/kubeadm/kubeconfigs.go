package kubeadm

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// checkKubeconfigs checks those of a control-plane node.
func (n *node) checkKubeconfigs() (credentials []credential) {
	names := append([]string{kubeletConf}, controlPlaneConfs...)
	if !n.hasAny(names...) && !n.hasRun {
		if n.isExternal(ClusterCA) || n.hasAny(apiServer.Name+".crt") {
			n.Unverifiedf(finding.FileUnseen, n.placeOf(n.confDir), "admin.conf and the other kubeconfigs are not beside the folder, so they were not checked").Fixf(fixPartialCopy)
		}
		return nil
	}
	for _, name := range names {
		findings := n.Record(func() {
			switch {
			case n.hasAny(name):
				n.checkKubeconfig(name)
			case name == superAdminConf && (n.hasRun || !n.isExternal(ClusterCA)):
				// Only the first node gets it, and kubeadm's advice is to move it away.
			case name == superAdminConf:
				n.Warnf(finding.FileMissing, n.place(name), "super-admin.conf is missing; kubeadm init needs it from v1.29, and a joining node does not").Fix = fixExternalCA
			case n.hasRun:
				n.Errorf(finding.FileMissing, n.place(name), "%s is lost: kubeadm has already run on this node", shown(name)).Fixf(fixCAFirst)
			case n.isExternal(ClusterCA):
				n.Errorf(finding.FileMissing, n.place(name), "%s is missing, and kubeadm cannot issue it without the key of ca.crt", shown(name)).Fix = fixExternalCA
			}
		})
		if n.hasAny(name) || len(findings) > 0 {
			credentials = append(credentials, credential{name, findings})
		}
	}
	return credentials
}

func (n *node) checkKubeconfig(name string) {
	item, ca := n.take(name), n.issuers[ClusterCA.Name]
	var k *keycheck.Kubeconfig
	open := func(field, file string) *keycheck.Item { return n.open(item.Place, field, file) }
	findings := n.Record(func() { k = n.Kubeconfig(item, ca, ca, open) })
	for _, f := range findings {
		if f.ID == finding.KubeconfigCA {
			f.Severity = finding.Error // kubeadm refuses it, and no proxy stands between a node's own components.
			f.Fixf("embed ca.crt in it as certificate-authority-data")
		}
	}
	n.kubeconfigs[name] = k
	if k == nil {
		return
	}
	if ca.Certificates != nil && k.Trusted.HasKeyOf(ca.Certificates[0]) && !slices.ContainsFunc(k.Trusted, ca.Certificates[0].Equal) {
		n.Warnf(finding.KubeconfigCA, item.Place, "%s trusts another certificate for the key of ca.crt (%s), which kubeadm refuses", item.Name, keycheck.Describe(k.Trusted[0])).
			Fixf("embed the current ca.crt in it")
		n.Trust(&keycheck.Item{Place: item.Place, Name: "the CA in " + item.Name, Data: material.EncodeCertificates(k.Trusted...)})
	}
	if k.Client != nil {
		n.checkSubject(name, item, k.Client[0])
	}
}

// serverName returns the name that a kubeconfig's client demands of the API server's certificate, or "".
func (n *node) serverName(kubeconfig string) string {
	k, ca := n.kubeconfigs[kubeconfig], n.issuers[ClusterCA.Name]
	if k == nil || !slices.ContainsFunc(ca.Certificates, k.Trusted.HasKeyOf) {
		return "" // It is another cluster's.
	}
	address, err := url.Parse(k.Cluster.Server)
	if err != nil {
		return ""
	}
	return cmp.Or(k.Cluster.TLSServerName, address.Hostname())
}
