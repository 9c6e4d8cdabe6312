package supervisor

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// Locate returns the supervisor to ask. server is the kubeconfig's URL.
func Locate(ctx context.Context, clients *kube.Clients, server string) (Address, error) {
	nodes, _, err := ReadNodes(ctx, clients)
	if err != nil {
		return Address{}, err
	}
	return nodes.locate(server)
}

func (n Nodes) locate(server string) (Address, error) {
	servers := slices.DeleteFunc(slices.Clone(n), func(node Node) bool { return node.EtcdOnly || node.program == "" })
	if len(servers) == 0 {
		return Address{}, problem.Failf("no Node shows a k3s or RKE2 server").
			Hintf("name one with --encryption-config k3s://HOST or rke2://HOST")
	}
	ahead, _ := servers.Ahead()
	// Only a server with the newest config can take the next step.
	candidates := slices.DeleteFunc(slices.Clone(servers), func(node Node) bool { return node.Stage != ahead.Stage })
	chosen, answers := candidates.find(func(node Node) bool { return !node.silent })
	if !answers {
		chosen = candidates[0]
	}
	// The kubeconfig's address is the one that is known to work from here. One with a path is a proxy's.
	known, err := url.Parse(server)
	if err != nil || known.Hostname() == "" || strings.Trim(known.Path, "/") != "" {
		return chosen.address(), nil //nolint:nilerr // The node's own address will do.
	}
	if node, found := candidates.at(known.Hostname()); found {
		chosen = node
	} else if len(servers) > 1 {
		return chosen.address(), nil
	}
	port := chosen.port()
	if chosen.program == k3s && chosen.args.value("--supervisor-port") == "" {
		port = cmp.Or(known.Port(), "443")
	}
	return Address{chosen.program, net.JoinHostPort(known.Hostname(), port)}, nil
}

func (n Node) address() Address {
	return Address{n.program, net.JoinHostPort(cmp.Or(cmp.Or(n.addresses...), n.Name), n.port())}
}

// port is shared with the API server on k3s, and fixed on RKE2.
func (n Node) port() string {
	if n.program != k3s {
		return defaultPorts[n.program]
	}
	return cmp.Or(n.args.value("--supervisor-port"), n.args.value("--https-listen-port"), defaultPorts[k3s])
}
