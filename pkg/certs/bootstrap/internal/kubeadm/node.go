package kubeadm

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
)

type role string

const (
	controlPlane role = "a control-plane node"
	worker       role = "a worker"
	etcdHost     role = "an etcd host"
)

// node is the check of one folder.
type node struct {
	keycheck.Checker
	*folder
	config config
	role   role
	// hasRun is set once kubeadm is past making certificates here: what is absent then is lost.
	hasRun bool
	// pods are the static Pods, and image is the API server's.
	pods  map[program.Name]program.Program
	image string
	// issuers are by the CA's name, and kubeconfigs by their files'.
	issuers     map[string]keycheck.Issuer
	kubeconfigs map[string]*keycheck.Kubeconfig
	generated   []string
	// opened has the files that other files name, or nil for one that is not at hand. Both are by path.
	opened            map[string]*keycheck.Item
	encryptionConfigs map[string]bool
}

func newNode(checker keycheck.Checker, f *folder) *node {
	n := &node{
		Checker:           checker,
		folder:            f,
		pods:              map[program.Name]program.Program{},
		issuers:           map[string]keycheck.Issuer{},
		kubeconfigs:       map[string]*keycheck.Kubeconfig{},
		opened:            map[string]*keycheck.Item{},
		encryptionConfigs: map[string]bool{},
	}
	n.readPods()
	if mounted := n.pods[program.APIServer].MountedFrom("k8s-certs"); path.Base(mounted) == path.Base(f.absolute) &&
		f.certificatesDir == DefaultDir {
		f.certificatesDir = mounted // No config says where the folder is, and the manifest does.
	}
	return n
}

func (n *node) check() {
	n.role = n.findRole()
	n.hasRun = n.showsARun()
	if n.role == controlPlane {
		n.checkControlPlane()
	} else {
		n.Infof(finding.NodeRole, n.place("."),
			"it has none of the API server's files, so it was checked as %s", n.role)
		n.checkKubelet()
	}
	if n.role == etcdHost {
		n.checkAuthority(EtcdCA)
	}
	if n.hasAny(bootstrapConf) {
		n.checkKubeconfig(bootstrapConf)
	}
	if len(n.generated) > 0 {
		n.Infof(finding.WillBeGenerated, finding.Place{Object: n.String()},
			"kubeadm init will generate what is absent: %s", strings.Join(n.generated, ", "))
	}
	itemOf := func(name string, value manifest.Value) *keycheck.Item {
		return &keycheck.Item{Place: finding.Place{Object: n.config.file, File: n.config.file, Line: value.Line()},
			Name: name, Data: []byte(value.Text())}
	}
	if CheckJoin(n.Checker, n.config.node, n.issuers[ClusterCA.Name], itemOf) {
		n.Uncheckedf(n.config.place(), "there is no usable ca.crt to compare caCertHashes with")
	}
	if !n.hasRun {
		DoubtJoin(n.Checker, n.config.node, itemOf)
		if file := n.config.node.Text("discovery", "file", "kubeConfigPath"); path.IsAbs(file) {
			n.open(n.config.place(), "discovery.file.kubeConfigPath", file)
		}
	}
}

func (n *node) findRole() role {
	switch {
	case n.hasAny(slices.Concat(ClusterCA.files()[1:], ProxyCA.files(), serviceAccount,
		[]string{controllerManagerConf, schedulerConf, apiServerPod})...):
		return controlPlane
	case n.hasAny(append(pairFiles(etcdMembers...), etcdPod)...):
		return etcdHost
	case n.config.node.Text("kind") == "InitConfiguration" || n.config.node.Get("controlPlane").Exists():
		return controlPlane
	case n.hasAny(kubeletConf, bootstrapConf) || !n.hasAny(EtcdCA.files()...):
		return worker
	}
	return controlPlane
}

// showsARun does not count kubeconfigs beside an external CA, which are made before kubeadm runs.
func (n *node) showsARun() bool {
	return n.kubeletHasRun() || n.role == controlPlane && !n.isExternal(ClusterCA) &&
		n.hasAny(adminConf, controllerManagerConf, schedulerConf, kubeletConf)
}

func (n *node) isExternal(ca Authority) bool {
	return n.hasAny(ca.Name+".crt") && !n.hasAny(ca.Name+".key")
}

func (n *node) checkControlPlane() {
	n.checkAuthority(ClusterCA)
	n.checkAddress()
	n.checkAuthority(ProxyCA)
	n.checkEtcd()
	n.checkServiceAccount()
	for _, ca := range []Authority{ProxyCA, EtcdCA} {
		n.Distinct(n.place(ca.Name+".crt"), n.issuers[ca.Name], n.issuers[ClusterCA.Name])
	}
}

// checkKubelet checks all that a node without the API server has of the cluster's CA.
func (n *node) checkKubelet() {
	if n.role == etcdHost && !n.hasAny("ca.crt") {
		return // Its kubelet runs alone.
	}
	if !n.hasAny("ca.crt") {
		n.missing("ca.crt", "is missing, and the kubelet needs it to verify the API server").
			Fixf("copy it from a control-plane node")
	}
	n.issuers[ClusterCA.Name] = keycheck.Issuer{Name: "ca.crt", Certificates: n.Trust(n.take("ca.crt"))}
	if !n.hasAny(kubeletConf) {
		n.Unverifiedf(finding.FileUnseen, n.place(kubeletConf),
			"kubelet.conf is not beside the folder: the node has not joined yet, or the copy lacks it").
			Fixf(fixPartialCopy)
	}
	var credentials []credential
	for _, name := range []string{kubeletConf, adminConf, superAdminConf} {
		if n.hasAny(name) {
			credentials = append(credentials, credential{name, n.Record(func() { n.checkKubeconfig(name) })})
		}
	}
	n.advise(ClusterCA, true, credentials)
}

// isDescribedBy keeps the first node's name and address from being demanded of the others.
// Where the names do not tell, it goes by whether the config was given for this node alone.
func (n *node) isDescribedBy(c config, givenForIt bool) bool {
	if c.node.Text("kind") == "InitConfiguration" && n.findRole() == worker && n.hasAny(kubeletConf) {
		return false
	}
	names := []string{n.knownName()}
	// A node that is about to join may have been given another's certificates, which then say nothing of its name.
	isJoining := givenForIt && c.node.Text("kind") == "JoinConfiguration"
	if peer := n.items[etcdPeer.Name+".crt"].Chain(); peer != nil && !isJoining {
		names = append(names, peer[0].Subject.CommonName)
	}
	if c.nodeName() == "" || cmp.Or(names...) == "" {
		wanted, advertised := c.advertiseAddress(), n.pods[program.APIServer].Flag("advertise-address")
		return givenForIt && (wanted == "" || advertised == "" || wanted == advertised)
	}
	return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, c.nodeName()) })
}

// knownName returns the node's name as its certificates have it, or "".
func (n *node) knownName() string {
	if item := n.items[kubeletConf]; item != nil {
		// The user's name stays when the certificate moves to the rotated file.
		if config, err := clientcmd.Load(item.Data); err == nil && config.Contexts[config.CurrentContext] != nil {
			if name, ok := strings.CutPrefix(config.Contexts[config.CurrentContext].AuthInfo, nodeUserPrefix); ok {
				return name
			}
		}
	}
	if kubelet := n.kubeconfigs[kubeletConf]; kubelet != nil && kubelet.Client != nil {
		if name, ok := strings.CutPrefix(kubelet.Client[0].Subject.CommonName, nodeUserPrefix); ok {
			return name
		}
	}
	return ""
}
