package capi

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
)

const (
	certKey  = corev1.TLSCertKey
	keyKey   = corev1.TLSPrivateKeyKey
	valueKey = "value"

	suffixCA         = "ca"
	suffixProxy      = "proxy"
	suffixClientCA   = "cca"
	suffixEtcd       = "etcd"
	suffixEtcdClient = "apiserver-etcd-client"
	suffixKubeconfig = "kubeconfig"
)

// role is what a Secret must hold.
type role int

const (
	// signingCA is a certificate with its key.
	signingCA role = iota
	// trustedCA is a certificate that is only verified against.
	trustedCA
	// pinnedCA is the CA of kubeadm workers under another control plane: its key is
	// demanded, but never read.
	pinnedCA
	keyPair
	etcdClient
	token
	kubeconfig
)

func (r role) keys() []string {
	switch r {
	case trustedCA:
		return []string{certKey}
	case token, kubeconfig:
		return []string{valueKey}
	}
	return []string{certKey, keyKey}
}

// origin is where a Secret comes from.
type origin int

const (
	// generated before init, if absent.
	generated origin = iota
	// supplied by the user.
	supplied
	// optional may be absent at any time, as far as we can tell.
	optional
)

// slot is a Secret that the controllers look up by the name CLUSTER-suffix.
type slot struct {
	suffix    string
	role      role
	origin    origin
	consumers []keycheck.Consumer
	// paths are where the keys land on a control-plane node.
	paths map[string]string
}

type etcdMode int

const (
	stackedEtcd etcdMode = iota
	externalEtcd
	unknownEtcd
)

// slots returns a cluster's Secrets, with each CA before what it signs.
func (c *cluster) slots(mode etcdMode) []slot {
	ca := func(suffix string, from origin) slot {
		return slot{suffix: suffix, origin: from, consumers: []keycheck.Consumer{keycheck.ClusterAPI}}
	}
	onNode := func(program, suffix string, from origin, file string) slot {
		s, stem := ca(suffix, from), path.Join("/var/lib/rancher", program, "server/tls", file)
		s.paths = map[string]string{certKey: stem + ".crt", keyKey: stem + ".key"}
		return s
	}
	joinToken, config := slot{suffix: "token", role: token}, slot{suffix: suffixKubeconfig, role: kubeconfig}
	switch c.provider() {
	case kubeadmProvider:
		return append(c.kubeadmSlots(mode), config)
	case k3s:
		return []slot{
			onNode("k3s", suffixCA, generated, "server-ca"), onNode("k3s", suffixClientCA, generated, "client-ca"),
			onNode("k3s", suffixEtcd, optional, "etcd/server-ca"), joinToken, config,
		}
	case rke2:
		return []slot{
			onNode("rke2", suffixCA, generated, "server-ca"), onNode("rke2", suffixClientCA, generated, "client-ca"),
			onNode("rke2", suffixEtcd, optional, "etcd/server-ca"),
			onNode("rke2", "peer-etcd", optional, "etcd/peer-ca"), joinToken, config,
		}
	}
	config.origin = optional
	switch {
	case c.controlPlaneKind == "":
		// Whatever is there is checked by the rules that every provider shares.
		slots := append(c.kubeadmSlots(unknownEtcd), ca(suffixClientCA, optional), config)
		for i := range slots {
			slots[i].origin, slots[i].consumers = optional, nil
		}
		return slots
	case slices.ContainsFunc(c.configs, func(o *object) bool { return kinds[o.kind].provider == kubeadmProvider }):
		return []slot{{suffix: suffixCA, role: pinnedCA}, config}
	}
	return []slot{config}
}

func (c *cluster) kubeadmSlots(mode etcdMode) []slot {
	dir := c.certificatesDir()
	in := func(cert, key string) map[string]string {
		return map[string]string{certKey: path.Join(dir, cert), keyKey: path.Join(dir, key)}
	}
	node, both := []keycheck.Consumer{keycheck.Kubeadm}, []keycheck.Consumer{keycheck.ClusterAPI, keycheck.Kubeadm}
	slots := []slot{
		{suffix: suffixCA, consumers: both, paths: in("ca.crt", "ca.key")},
		{suffix: suffixProxy, consumers: node, paths: in("front-proxy-ca.crt", "front-proxy-ca.key")},
		{suffix: "sa", role: keyPair, paths: in("sa.pub", "sa.key")},
	}
	if mode == stackedEtcd {
		return append(slots, slot{suffix: suffixEtcd, consumers: both, paths: in("etcd/ca.crt", "etcd/ca.key")})
	}
	from, external := supplied, c.configuration("etcd", "external")
	if mode == unknownEtcd {
		from = optional
	}
	return append(slots,
		slot{suffix: suffixEtcd, role: trustedCA, origin: from,
			paths: map[string]string{certKey: path.Clean(external.Text("caFile"))}},
		slot{suffix: suffixEtcdClient, role: etcdClient, origin: from, paths: map[string]string{
			certKey: path.Clean(external.Text("certFile")), keyKey: path.Clean(external.Text("keyFile")),
		}},
	)
}

// misnomers are the names that people give each Secret instead: mostly kubeadm's file names.
var misnomers = map[string][]string{
	suffixCA:    {"cluster-ca", "root-ca", "kubernetes-ca", "server-ca", "ca-cert", "ca-crt", "ca-secret"},
	suffixProxy: {"front-proxy", "front-proxy-ca", "proxy-ca", "frontproxy"},
	"sa":        {"service-account", "serviceaccount", "sa-key", "sa-keys"},
	suffixEtcd:  {"etcd-ca", "etcd-ca-cert", "etcd-cert", "etcd-certs", "external-etcd"},
	suffixEtcdClient: {"etcd-client", "apiserver-etcd", "api-server-etcd-client", "kube-apiserver-etcd-client",
		"apiserver-etcd-client-cert"},
	suffixClientCA:   {"client-ca"},
	"peer-etcd":      {"etcd-peer", "etcd-peer-ca"},
	"token":          nil,
	suffixKubeconfig: {"kube-config"},
}
