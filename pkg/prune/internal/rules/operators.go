package rules

import (
	"crypto/x509"
	"encoding/pem"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

const (
	certificateNameKey = "cert-manager.io/certificate-name"
	clusterNameKey     = "cluster.x-k8s.io/cluster-name"
	clusterAPIType     = "cluster.x-k8s.io/secret"
)

func judgeCertManager(s *inventory.Secret, f *Facts) Finding {
	name := s.Annotations[certificateNameKey]
	if name == "" {
		return Finding{}
	}
	finding := f.deleteIfGone(certificates, inventory.Object{Kind: "Certificate", Namespace: s.Namespace, Name: name})
	if finding.Conclusion != Delete {
		return finding
	}
	values, read := f.Values[s]
	if !read {
		return Finding{Conclusion: NeedsValues}
	}
	// A leaf can be issued again. A CA's key cannot, and what it signed may be anywhere.
	if !isLeaf(values[corev1.TLSCertKey]) {
		return Needed.because("%s, but tls.crt is not a leaf certificate", finding.Reason)
	}
	return finding
}

func isLeaf(chain []byte) bool {
	block, _ := pem.Decode(chain)
	if block == nil {
		return false
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	return err == nil && !certificate.IsCA
}

func judgeClusterAPI(s *inventory.Secret, f *Facts) Finding {
	name := s.Labels[clusterNameKey]
	// Users put the label on their own credentials too, to have clusterctl move them.
	if name == "" || s.Type != clusterAPIType && !isClusterSecret(s.Name, name) {
		return Finding{}
	}
	return f.deleteIfGone(clusters, inventory.Object{Kind: "Cluster", Namespace: s.Namespace, Name: name})
}

func isClusterSecret(name, cluster string) bool {
	switch purpose, ok := strings.CutPrefix(name, cluster+"-"); purpose {
	case "kubeconfig", "user-kubeconfig", "ca", "etcd", "sa", "proxy", "apiserver-etcd-client":
		return ok
	}
	return false
}
