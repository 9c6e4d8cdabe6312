package kubeadm

import (
	"cmp"
	"crypto/x509"
	"net/url"
	"path"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

const (
	isLost     = "is lost: kubeadm has already run on this node"
	needsCAKey = "is missing, and kubeadm cannot issue it without the key of %s.crt"
)

// checkAuthority checks a CA and everything that it issues.
func (n *node) checkAuthority(ca Authority) {
	sound := !finding.HasError(n.Record(func() { n.checkCA(ca) }))
	var credentials []credential
	if ca.Name == ClusterCA.Name {
		credentials = n.checkKubeconfigs() // First, since they show which names the API server needs.
	}
	for _, l := range ca.Leaves {
		switch {
		case n.hasAny(pairFiles(l)...):
		case n.role == etcdHost && l.Name == etcdClient.Name:
			continue
		case !n.hasRun && !n.isExternal(ca):
			n.generated = append(n.generated, l.Name)
			continue
		}
		credentials = append(credentials, credential{l.Name, n.Record(func() { n.checkLeaf(ca, l) })})
	}
	n.advise(ca, sound, credentials)
}

func (n *node) checkCA(ca Authority) {
	certificate, key := n.take(ca.Name+".crt"), n.take(ca.Name+".key")
	issuer := keycheck.Issuer{Name: ca.Name + ".crt", Certificates: n.CA(certificate, key, keycheck.Kubeadm)}
	n.issuers[ca.Name] = issuer
	const restore = "restore it from another control-plane node or a backup; the cluster would not trust a new CA"
	var signer program.Program
	if ca.Name == ClusterCA.Name {
		signer = n.pods[program.ControllerManager]
	}
	switch {
	case certificate == nil && n.hasAny(ca.files()...):
		n.missing(issuer.Name, "is missing, though its key or certificates that it signed are here").Fixf(restore)
	case certificate == nil && n.hasRun:
		n.missing(issuer.Name, "and its key are lost: kubeadm has already run on this node").Fixf(restore)
	case certificate == nil:
		n.generated = append(n.generated, ca.Name)
	case key == nil && path.Base(signer.Flag("cluster-signing-key-file")) == "ca.key":
		n.missing("ca.key", "is lost: kube-controller-manager is set to sign with it, and does not start without it").
			Fixf(restore)
	case key == nil:
		n.Infof(finding.ExternalCA, certificate.Place,
			"%s has no key here, so kubeadm can neither issue nor renew its certificates", issuer.Name)
	case ca.Name == ClusterCA.Name:
		own, _ := program.ExtraArg(n.config.cluster.Get("controllerManager"), "cluster-signing-cert-file")
		if path.Base(cmp.Or(signer.Flag("cluster-signing-cert-file"), own, issuer.Name)) == issuer.Name {
			n.SingleCA(certificate, issuer.Certificates)
		}
	}
}

func (n *node) checkLeaf(ca Authority, l Leaf) {
	for _, name := range pairFiles(l) {
		switch {
		case n.hasAny(name):
		case n.isExternal(ca):
			n.missing(name, needsCAKey, ca.Name).Fix = fixExternalCA
		case n.hasRun:
			n.missing(name, isLost).Fixf(fixCAFirst)
		default:
			n.missing(name, "is missing, and kubeadm does not complete half a pair").Fixf(fixCAFirst)
		}
	}
	item, issuer := n.take(l.Name+".crt"), n.issuers[ca.Name]
	chain := n.Pair(item, n.take(l.Name+".key"), keycheck.Kubeadm)
	if chain == nil {
		return
	}
	n.Leaf(item, chain, issuer, l.Usages...)
	if len(issuer.Certificates) > 1 && chain.Verify(issuer.Certificates) == nil &&
		chain.Verify(issuer.Certificates[:1]) != nil {
		n.Errorf(finding.CABundle, n.place(issuer.Name),
			"%s was issued by a later certificate of %s, and kubeadm takes only the first as the issuer",
			item.Name, issuer.Name).
			Fixf("move the issuing CA to the top of %s", issuer.Name)
	}
	if l.Name == etcdServer.Name && !keycheck.Allows(chain[0], x509.ExtKeyUsageClientAuth) {
		n.Warnf(finding.WrongUsage, item.Place,
			"%s lacks the clientAuth usage, which etcd needs when its HTTP gateway connects to itself", item.Name).
			Fixf("issue it again with extendedKeyUsage serverAuth and clientAuth")
	}
	n.checkNames(l, item, chain[0])
	n.checkSubject(l.Name, item, chain[0])
}

// checkEtcd tells external etcd, of which a node holds only the client's side, from stacked etcd.
func (n *node) checkEtcd() {
	external, servers := n.config.cluster.Get("etcd", "external"), n.pods[program.APIServer].Flag("etcd-servers")
	switch {
	case !external.IsEmpty():
		n.checkExternalEtcd(n.config.place(), external.Text("caFile"), external.Text("certFile"),
			external.Text("keyFile"))
	case n.config.cluster.Exists() || n.hasAny(append(pairFiles(etcdMembers...), "etcd/ca.key", etcdPod)...) ||
		servers == "https://127.0.0.1:2379":
		n.checkAuthority(EtcdCA)
	case servers != "":
		onNode := map[string]string{}
		for _, file := range n.pods[program.APIServer].Files() {
			onNode[file.Flag.Name] = file.OnNode
		}
		n.checkExternalEtcd(n.place(apiServerPod), onNode["etcd-cafile"], onNode["etcd-certfile"],
			onNode["etcd-keyfile"])
	case n.hasAny("etcd/ca.crt"):
		n.Infof(finding.ExternalCA, n.place("etcd/ca.crt"),
			"etcd/ca.crt has no key and no member certificates here, so etcd is taken to be external")
		n.checkEtcdClient()
	case n.hasRun || n.hasAny(EtcdCA.files()...):
		n.Unverifiedf(finding.FileUnseen, n.place("etcd/ca.crt"),
			"there is no etcd CA here: either etcd is external and its CA is elsewhere, or the etcd folder is lost").
			Fixf("add --kubeadm-config to have that told apart")
		if n.hasAny(EtcdCA.files()...) {
			n.checkEtcdClient()
		}
	default:
		n.checkAuthority(EtcdCA)
	}
}

// checkEtcdClient expects external etcd's files where kubeadm's guide puts them.
func (n *node) checkEtcdClient() {
	for _, name := range pairFiles(etcdClient) {
		if !n.hasAny(name) {
			n.missing(name, "is missing, and the API server needs it to reach etcd").
				Fixf("copy it from the host that has etcd's CA")
		}
	}
	n.checkEtcdPair(n.take("etcd/ca.crt"), n.take(etcdClient.Name+".crt"), n.take(etcdClient.Name+".key"))
}

func (n *node) checkExternalEtcd(from finding.Place, caFile, certFile, keyFile string) {
	open := func(what, file string) *keycheck.Item {
		if file == "" {
			return nil
		}
		return n.open(from, "the setting for etcd's "+what, file)
	}
	n.checkEtcdPair(open("CA", caFile), open("client certificate", certFile), open("client key", keyFile))
}

func (n *node) checkEtcdPair(ca, certificate, key *keycheck.Item) {
	if ca != nil {
		n.issuers[EtcdCA.Name] = keycheck.Issuer{Name: ca.Name, Certificates: n.Trust(ca)}
	}
	n.Leaf(certificate, n.Pair(certificate, key), n.issuers[EtcdCA.Name], etcdClient.Usages...)
}

func (n *node) checkServiceAccount() {
	public, key := n.take("sa.pub"), n.take("sa.key")
	derive := problem.Shell("openssl", "pkey", "-in", n.path("sa.key"), "-pubout", "-out", n.path("sa.pub"))
	switch {
	case key == nil && n.hasRun:
		n.missing("sa.key", isLost).
			Fixf("restore sa.key and sa.pub from another control-plane node or a backup; a new pair would void " +
				"every service account token")
	case key == nil && public == nil && !n.isExternal(ClusterCA):
		n.generated = append(n.generated, "sa")
	case key == nil:
		n.missing("sa.key", "is missing").
			Fixf("copy it from another control-plane node; only for a new cluster, make the pair").
			Run(problem.Shell("openssl", "genrsa", "-out", n.path("sa.key"), "2048").And(derive))
	case public == nil:
		n.missing("sa.pub", "is missing, and kubeadm does not write it for an existing key").Fix = n.onTheNode(derive)
	}
	for _, f := range n.Record(func() { n.ServiceAccount(public, key) }) {
		if f.ID == finding.KeyMismatch {
			f.Fixf("compare both files with another control-plane node's, and restore the one that differs; only if " +
				"sa.key is right").Run(derive)
		}
	}
}

// checkKubeconfigs checks those of a control-plane node.
func (n *node) checkKubeconfigs() (credentials []credential) {
	names := append([]string{kubeletConf}, controlPlaneConfs...)
	if !n.hasAny(names...) && !n.hasRun {
		if n.isExternal(ClusterCA) || n.hasAny(apiServer.Name+".crt") {
			n.Unverifiedf(finding.FileUnseen, n.placeOf(n.confDir),
				"admin.conf and the other kubeconfigs are not beside the folder, so they were not checked").
				Fixf(fixPartialCopy)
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
				n.Warnf(finding.FileMissing, n.place(name),
					"super-admin.conf is missing; kubeadm init needs it from v1.29, and a joining node does not").
					Fix = fixExternalCA
			case n.hasRun:
				n.missing(name, isLost).Fixf(fixCAFirst)
			case n.isExternal(ClusterCA):
				n.missing(name, needsCAKey, ClusterCA.Name).Fix = fixExternalCA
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
	// kubeadm refuses another CA, and no proxy stands between a node's own components.
	for _, f := range finding.Escalate(finding.KubeconfigCA, findings) {
		f.Fixf("embed ca.crt in it as certificate-authority-data")
	}
	n.kubeconfigs[name] = k
	if k == nil {
		return
	}
	if ca.Certificates != nil && k.Trusted.HasKeyOf(ca.Certificates[0]) &&
		!slices.ContainsFunc(k.Trusted, ca.Certificates[0].Equal) {
		n.Warnf(finding.KubeconfigCA, item.Place,
			"%s trusts another certificate for the key of ca.crt (%s), which kubeadm refuses",
			item.Name, keycheck.Describe(k.Trusted[0])).
			Fixf("embed the current ca.crt in it")
		n.Trust(&keycheck.Item{Place: item.Place, Name: "the CA in " + item.Name,
			Data: material.EncodeCertificates(k.Trusted...)})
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
