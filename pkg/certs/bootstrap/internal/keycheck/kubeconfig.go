package keycheck

import (
	"crypto/x509"

	"maps"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
)

// Kubeconfig is what a kubeconfig's current context holds.
type Kubeconfig struct {
	*clientcmdapi.Config
	Cluster *clientcmdapi.Cluster
	// Trusted and Client are nil where there is none that could be read.
	Trusted, Client Certificates
}

// Opener returns a file that a kubeconfig's field names, or reports why not and returns nil.
type Opener func(field, path string) *Item

// Flatten prints the current context of the user's own kubeconfig, with its files embedded.
var Flatten = problem.Shell("kubectl", "config", "view", "--minify", "--flatten")

// Kubeconfig checks the material of a kubeconfig's current context. It runs no command that the kubeconfig names.
func (c Checker) Kubeconfig(item *Item, serverCA, clientCA Issuer, open Opener) *Kubeconfig {
	if !c.Known(item) {
		return nil
	}
	invalid := func(format string, args ...any) {
		c.Faultf(finding.KubeconfigInvalid, item, format, args...).
			Fixf("put a whole kubeconfig there, as plain YAML").Run(Flatten)
	}
	config, err := clientcmd.Load(item.Data)
	if err != nil || len(config.Clusters) == 0 {
		// The library's message can quote the input.
		invalid("is not a kubeconfig with a cluster; it may be empty, cut short, or base64-encoded once too often")
		return nil
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil || config.Clusters[current.Cluster] == nil || config.AuthInfos[current.AuthInfo] == nil {
		invalid("has no current context with a cluster and a user; its contexts are %q",
			slices.Sorted(maps.Keys(config.Contexts)))
		return nil
	}
	field := func(name string, data []byte, file string) *Item {
		if file == "" {
			return &Item{Place: item.Place, Name: name + "-data in " + item.Name, Data: data, Redacted: item.Redacted}
		}
		if len(data) > 0 {
			invalid("has both %s and %[1]s-data, which clients refuse", name)
			return nil
		}
		return open(name, file)
	}
	k := &Kubeconfig{Config: config, Cluster: config.Clusters[current.Cluster]}
	user := config.AuthInfos[current.AuthInfo]
	if k.Cluster.Server == "" {
		invalid("names no server")
	}
	if data, file := k.Cluster.CertificateAuthorityData, k.Cluster.CertificateAuthority; len(data) > 0 || file != "" {
		k.Trusted = c.Certificates(field("certificate-authority", data, file))
		c.compareTrust(item, k.Trusted, serverCA)
	} else if serverCA.Certificates != nil {
		c.Warnf(finding.KubeconfigCA, item.Place,
			"%s names no CA, so it does not verify the API server by %s", item.Name, serverCA.Name).
			Fixf("embed that CA as certificate-authority-data")
	}
	switch {
	case len(user.ClientCertificateData) > 0 || user.ClientCertificate != "":
		certificate := field("client-certificate", user.ClientCertificateData, user.ClientCertificate)
		k.Client = c.Pair(certificate, field("client-key", user.ClientKeyData, user.ClientKey))
		c.Leaf(certificate, k.Client, clientCA, x509.ExtKeyUsageClientAuth)
	case user.TokenFile != "" && user.Token == "" && open("tokenFile", user.TokenFile) == nil:
	case user.Token+user.TokenFile+user.Username != "" || user.Exec != nil || user.AuthProvider != nil:
		c.Uncheckedf(item.Place,
			"%s logs in with a token, a password or a plugin, which only the API server can check", item.Name)
	default:
		invalid("has no credentials for its user")
	}
	return k
}

func (c Checker) compareTrust(item *Item, trusted Certificates, serverCA Issuer) {
	if trusted != nil && serverCA.Certificates != nil && !slices.ContainsFunc(serverCA.Certificates, trusted.HasKeyOf) {
		c.Warnf(finding.KubeconfigCA, item.Place, "%s trusts another CA (%s) than %s (%s)", item.Name,
			Describe(trusted[0]), serverCA.Name, Describe(serverCA.Certificates[0])).
			Fixf("if this kubeconfig reaches a running cluster, keep it, and restore %s unless a proxy has that "+
				"other CA; for a new cluster, make the kubeconfig again", serverCA.Name)
	}
}

// IsOfAnotherCA reports whether a finding says that material and its CA do not belong together.
func IsOfAnotherCA(f *finding.Finding) bool {
	return f.ID == finding.WrongIssuer || f.ID == finding.KubeconfigCA
}
