package kubeadm

import (
	"crypto/x509"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
)

// DefaultDir is where kubeadm keeps certificates unless its config says otherwise.
const DefaultDir = "/etc/kubernetes/pki"

// Leaf is a pair that kubeadm issues: NAME.crt and NAME.key.
type Leaf struct {
	Name   string
	Usages []x509.ExtKeyUsage
}

// Authority is one of kubeadm's CAs, with what it issues.
type Authority struct {
	Name   string
	Leaves []Leaf
}

var (
	server = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	client = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}

	apiServer     = Leaf{"apiserver", server}
	kubeletClient = Leaf{"apiserver-kubelet-client", client}
	proxyClient   = Leaf{"front-proxy-client", client}
	etcdClient    = Leaf{"apiserver-etcd-client", client}
	etcdServer    = Leaf{"etcd/server", server}
	etcdPeer      = Leaf{"etcd/peer", slices.Concat(server, client)}
	etcdMembers   = []Leaf{etcdServer, etcdPeer, {"etcd/healthcheck-client", client}}
)

// kubeadm's three CAs.
var (
	ClusterCA = Authority{"ca", []Leaf{apiServer, kubeletClient}}
	ProxyCA   = Authority{"front-proxy-ca", []Leaf{proxyClient}}
	EtcdCA    = Authority{"etcd/ca", append([]Leaf{etcdClient}, etcdMembers...)}
)

// The kubeconfigs, from the PKI folder.
const (
	adminConf             = "../admin.conf"
	superAdminConf        = "../super-admin.conf"
	controllerManagerConf = "../controller-manager.conf"
	schedulerConf         = "../scheduler.conf"
	kubeletConf           = "../kubelet.conf"
	bootstrapConf         = "../bootstrap-kubelet.conf"
)

var (
	controlPlaneConfs     = []string{adminConf, superAdminConf, controllerManagerConf, schedulerConf}
	kubeconfigs           = append([]string{kubeletConf, bootstrapConf}, controlPlaneConfs...)
	pkiFiles              = slices.Concat(ClusterCA.files(), ProxyCA.files(), EtcdCA.files(), serviceAccount)
	apiServerPod, etcdPod = podFile(program.APIServer), podFile(program.Etcd)
	serviceAccount        = []string{"sa.key", "sa.pub"}
)

func pairFiles(leaves ...Leaf) (names []string) {
	for _, l := range leaves {
		names = append(names, l.Name+".crt", l.Name+".key")
	}
	return names
}

func (a Authority) files() []string {
	return append([]string{a.Name + ".crt", a.Name + ".key"}, pairFiles(a.Leaves...)...)
}

// IsKubeconfig reports whether kubeadm uses the kubeconfig at a node's path if it finds one there.
func IsKubeconfig(file string) bool {
	return path.Dir(file) == nodeConfDir && slices.Contains(kubeconfigs, "../"+path.Base(file))
}

// Generates reports whether kubeadm makes the file at a node's path if it is absent.
func Generates(file, certificatesDir string) bool {
	name, inPKI := strings.CutPrefix(file, certificatesDir+"/")
	return inPKI && slices.Contains(pkiFiles, name) || IsKubeconfig(file)
}
