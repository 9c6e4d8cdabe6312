package kubeadm

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
)

// address returns the node's own, or "". The config wins, since it is what the user edits when the address changes.
func (n *node) address() string {
	return cmp.Or(n.config.advertiseAddress(), n.pods[program.APIServer].Flag("advertise-address"))
}

// oldAddress returns the one that the API server's manifest has, if the config has another.
func (n *node) oldAddress() string {
	old := net.ParseIP(n.pods[program.APIServer].Flag("advertise-address"))
	if now := net.ParseIP(n.address()); old == nil || now == nil || old.IsUnspecified() || old.Equal(now) {
		return ""
	}
	return old.String()
}

// endpoint returns the host and the port of controlPlaneEndpoint. Either may be empty.
func (c config) endpoint() (host, port string) {
	address := url.URL{Host: c.cluster.Text("controlPlaneEndpoint")}
	if net.ParseIP(address.Host) != nil {
		return address.Host, ""
	}
	return address.Hostname(), address.Port()
}

// dialsLocally reports whether kubeadm points a kubeconfig at the node's own API server.
func dialsLocally(kubeconfig string) bool {
	return kubeconfig == schedulerConf || kubeconfig == controllerManagerConf
}

// dialsStrayHost reports whether a kubeconfig dials a host that is neither the node nor one that the config names.
func (n *node) dialsStrayHost(kubeconfig string) bool {
	host, localHost := n.serverName(kubeconfig), n.serverName(schedulerConf)
	endpoint, _ := n.config.endpoint()
	known := append(texts(n.config.cluster.Items("apiServer", "certSANs")),
		n.address(), endpoint, n.config.nodeName(), n.knownName(), "localhost")
	isKnown := slices.ContainsFunc(known, func(name string) bool {
		_, domain, _ := strings.Cut(host, ".")
		return strings.EqualFold(name, host) || name == "*."+domain ||
			net.ParseIP(host).Equal(net.ParseIP(name)) && net.ParseIP(host) != nil
	})
	switch {
	case host == "" || isKnown || net.ParseIP(host).IsLoopback() || n.address() == "" || n.role != controlPlane:
		return false
	case n.kubeconfigs[kubeconfig].Cluster.TLSServerName != "":
		return false
	}
	// Without the cluster's config, a load balancer's address cannot be told from a stray one.
	return n.config.cluster.Exists() || host == n.oldAddress() ||
		host == localHost && net.ParseIP(host) != nil && n.config.advertiseAddress() != ""
}

// checkAddress finds the files that still have an address which the node has given up. Blaming the
// certificates for lacking it would never end, because kubeadm issues them from the config.
func (n *node) checkAddress() {
	for _, name := range kubeconfigs {
		if !n.dialsStrayHost(name) {
			continue
		}
		k, host := n.kubeconfigs[name], n.serverName(name)
		server, _ := url.Parse(k.Cluster.Server) // serverName has parsed it.
		wanted, port := n.config.endpoint()
		if wanted == "" || dialsLocally(name) {
			wanted, port = n.address(), ""
		}
		server.Host = net.JoinHostPort(wanted, cmp.Or(port, server.Port(), "443"))
		f := n.Errorf(finding.OldAddress, n.place(name),
			"%s dials %s, which is neither the node's address, %s, nor a name in the config",
			shown(name), host, n.address())
		if !dialsLocally(name) && host != n.oldAddress() && host != n.serverName(schedulerConf) && n.serves(host) {
			f.Severity = finding.Warning // It works until the certificate is next issued from the config.
		}
		f.Fix = n.onTheNode(problem.Shell("kubectl", "config", "set-cluster", k.Contexts[k.CurrentContext].Cluster,
			"--server="+server.String(), "--kubeconfig="+n.path(name)))
		precede(f, "make sure that "+host+" is no longer in use; if it is, add it to apiServer.certSANs instead. Then,")
		f.Then = n.afterWriting(name, true)
	}
	old := n.oldAddress()
	for _, name := range staticPodFiles() {
		pattern := `\b` + regexp.QuoteMeta(old) + `\b`
		if old == "" || !n.hasAny(name) || !regexp.MustCompile(pattern).Match(n.items[name].Data) {
			continue
		}
		f := n.Errorf(finding.OldAddress, n.place(name),
			"%s has the address %s, and the config has %s", shown(name), old, n.address())
		// Made again by kubeadm, a manifest would lose what was added to it by hand, such as encryption.
		f.Fix = n.onTheNode(problem.Shell("sed", "-i", "s/"+pattern+"/"+net.ParseIP(n.address()).String()+"/g",
			n.path(name)))
		precede(f,
			"make sure that the config is right, and that other etcd members know this one's new peer URL. Then,")
		f.Then = n.afterWriting(name, true)
	}
}

// serves reports whether the API server's certificate is valid for the host.
func (n *node) serves(host string) bool {
	chain := n.items[apiServer.Name+".crt"].Chain()
	return chain != nil && chain[0].VerifyHostname(host) == nil
}
