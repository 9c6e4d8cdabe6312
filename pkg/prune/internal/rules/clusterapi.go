package rules

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

const (
	clusterNameKey = "cluster.x-k8s.io/cluster-name"
	clusterAPIType = "cluster.x-k8s.io/secret"
)

// A Cluster's Secrets are named CLUSTER-PURPOSE. Users may make those for keys ahead of the Cluster.
var (
	kubeconfigPurposes = []string{"kubeconfig", "user-kubeconfig"}
	keyPurposes        = []string{"ca", "etcd", "sa", "proxy", "apiserver-etcd-client"}
)

func judgeClusterAPI(s *inventory.Secret, f *Facts) Finding {
	name := s.Labels[clusterNameKey]
	if name == "" {
		return Finding{}
	}
	purpose, prefixed := strings.CutPrefix(s.Name, name+"-")
	isKubeconfig := prefixed && slices.Contains(kubeconfigPurposes, purpose)
	isKey := prefixed && slices.Contains(keyPurposes, purpose)
	finding := f.deleteIfGone(clusters, inventory.Object{Kind: "Cluster", Namespace: s.Namespace, Name: name})
	switch elsewhere := f.namespacesWith[objectName{clusters, name}]; {
	case finding.Conclusion != Delete:
	case len(elsewhere) > 0 && !hasClusterAPIOwner(s):
		return Needed.because("may be a copy: Cluster %s/%s exists", elsewhere[0], name)
	// Users put the label on their own credentials too, to have clusterctl move them.
	case s.Type != clusterAPIType && !isKubeconfig && !isKey:
		return Unproven.because("%s, but Cluster API makes no Secret of this name or type", finding.Reason)
	case !isKubeconfig && !clusterExisted(s, name, f):
		return Unproven.because("Cluster %s/%s is gone, or is yet to come", s.Namespace, name)
	}
	return finding
}

// clusterExisted looks for what Cluster API does only for a Cluster that exists: it makes one
// of its objects the Secret's owner, and later writes a kubeconfig.
func clusterExisted(s *inventory.Secret, cluster string, f *Facts) bool {
	kubeconfig := f.Secrets.Get(s.Namespace, cluster+"-kubeconfig")
	return hasClusterAPIOwner(s) ||
		kubeconfig != nil && kubeconfig.Type == clusterAPIType && !kubeconfig.Created.Before(s.Created)
}

func hasClusterAPIOwner(s *inventory.Secret) bool {
	return slices.ContainsFunc(s.Owners, func(owner metav1.OwnerReference) bool {
		return strings.Contains(owner.APIVersion, clusters.Group+"/")
	})
}
