package kubeadm

import (
	"cmp"
	"net"
	"net/netip"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
)

// config is a kubeadm config file. The zero value is the absence of one.
type config struct {
	// Either file or configMap says where it is.
	file, configMap string
	// cluster is the ClusterConfiguration, and node the InitConfiguration or JoinConfiguration.
	cluster, node manifest.Value
}

// readConfig takes a file for kubeadm's --config, or the kubeadm-config ConfigMap.
func readConfig(file manifest.File) (config, error) {
	documents, err := manifest.Documents(file)
	if embedded := pick.First(documents).Text("data", "ClusterConfiguration"); embedded != "" {
		documents, err = manifest.Documents(manifest.File{Name: file.Name, Data: []byte(embedded)})
	}
	if err != nil {
		return config{}, err
	}
	c := config{file: file.Name}
	for _, document := range documents {
		switch document.Text("kind") {
		case "ClusterConfiguration":
			c.cluster = document
		case "InitConfiguration":
			c.node = document
		case "JoinConfiguration":
			c.node = cmp.Or(c.node, document)
		}
	}
	if !c.cluster.Exists() && !c.node.Exists() {
		return config{}, problem.Failf("%s has no ClusterConfiguration, InitConfiguration or JoinConfiguration",
			file.Name).
			Then("a running cluster has its own",
				problem.Kubectl("get", "configmap", "kubeadm-config", "-n", "kube-system", "-o", "yaml"))
	}
	if subnet := c.cluster.Text("networking", "serviceSubnet"); subnet != "" && serviceIP(subnet) == "" {
		return config{}, problem.Failf("%s: networking.serviceSubnet, %q, is not a CIDR", file.Name, subnet)
	}
	return c, nil
}

func (c config) place() finding.Place {
	return finding.Place{Object: cmp.Or(c.file, c.configMap), File: c.file}
}

func (c config) certificatesDir() string {
	return path.Clean(cmp.Or(c.cluster.Text("certificatesDir"), DefaultDir))
}

func (c config) nodeName() string { return c.node.Text("nodeRegistration", "name") }

func (c config) advertiseAddress() string {
	address := cmp.Or(c.node.Get("controlPlane"), c.node).Text("localAPIEndpoint", "advertiseAddress")
	if net.ParseIP(address).IsUnspecified() {
		return "" // kubeadm picks one.
	}
	return address
}

// serviceIP returns the address of the kubernetes Service: the first of the first subnet.
func serviceIP(subnets string) string {
	first, _, _ := strings.Cut(subnets, ",")
	prefix, err := netip.ParsePrefix(strings.TrimSpace(first))
	if err != nil {
		return ""
	}
	return prefix.Masked().Addr().Next().String()
}

// release returns the node's Kubernetes version, or nil. The static Pod wins, since a config outlives upgrades.
func (n *node) release() *version.Version {
	image, _, _ := strings.Cut(n.image, "@")
	_, tag, _ := strings.Cut(path.Base(image), ":")
	// It may be a label, such as stable.
	release, _ := version.ParseSemantic(cmp.Or(tag, n.config.cluster.Text("kubernetesVersion")))
	return release
}
