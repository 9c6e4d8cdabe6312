package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

const etcdLabel = "node-role.kubernetes.io/etcd"

// Node is a server node. Its Stage and Hash describe its file, not what it has loaded;
// an etcd-only node has neither.
type Node struct {
	Name     string
	EtcdOnly bool
	Stage    config.Stage
	Hash     config.Hash

	program Program
	// addresses start with the internal ones.
	addresses []string
	// joinedVia is the host in its --server, which the first server of a cluster lacks.
	joinedVia string
	// silent is set once its kubelet has stopped reporting.
	silent bool
	args   nodeArgs
}

// Nodes are in the order to restart them in.
type Nodes []Node

// ReadNodes returns the server nodes, and the program that encrypts on them, if one does.
func ReadNodes(ctx context.Context, clients *kube.Clients) (nodes Nodes, program Program, err error) {
	for _, selector := range []string{etcdLabel + "=true,!" + apiservers.ControlPlaneLabel, apiservers.ControlPlaneLabel + "=true"} {
		list, err := clients.Core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return nil, "", fmt.Errorf("listing the server nodes: %w", err)
		}
		for _, item := range list.Items {
			node := nodeOf(item)
			nodes = append(nodes, node)
			if node.Stage != "" {
				program = node.program
			}
		}
	}
	return nodes.inJoinOrder(), program, nil
}

func nodeOf(item corev1.Node) Node {
	node := Node{Name: item.Name, EtcdOnly: item.Labels[apiservers.ControlPlaneLabel] == ""}
	for program := range defaultPorts {
		prefix := string(program) + ".io/"
		if stage, hash, ok := strings.Cut(item.Annotations[prefix+"encryption-config-hash"], "-"); ok &&
			!node.EtcdOnly {
			node.Stage, node.Hash, node.program = stageOf(stage), config.Hash("sha256:"+hash), program
		}
		if json.Unmarshal([]byte(item.Annotations[prefix+"node-args"]), &node.args) == nil {
			node.program = program
			var environment map[string]string
			_ = json.Unmarshal([]byte(item.Annotations[prefix+"node-env"]), &environment) // It only adds to the flags.
			node.args = append(
				nodeArgs{
					"--server",
					environment[program.variable("URL")],
					"--data-dir",
					environment[program.variable("DATA_DIR")],
				},
				node.args...)
		}
	}
	if server, err := url.Parse(node.args.value("--server", "-s")); err == nil {
		node.joinedVia = server.Hostname()
	}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP, corev1.NodeInternalDNS, corev1.NodeExternalDNS, corev1.NodeHostName} {
		for _, address := range item.Status.Addresses {
			if address.Type == kind {
				node.addresses = append(node.addresses, address.Address)
			}
		}
	}
	node.silent = slices.ContainsFunc(item.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
	return node
}

// stageOf folds in reencrypt_request, which releases before September 2024 show just before their rewrite.
func stageOf(text string) config.Stage {
	if text == "reencrypt_request" {
		return config.StageActive
	}
	return config.Stage(text)
}

// nodeArgs are a server's flags and its config file's, with each value as a word of its own.
type nodeArgs []string

// value returns the last that was given, which is the one that counts.
func (a nodeArgs) value(names ...string) string {
	for i := len(a) - 2; i >= 0; i-- {
		if slices.Contains(names, a[i]) {
			return a[i+1]
		}
	}
	return ""
}

// is reports whether host is the node's name, with or without a domain, or one of its addresses.
func (n Node) is(host string) bool {
	short, _, _ := strings.Cut(host, ".")
	return host != "" && (strings.EqualFold(n.Name, host) || strings.EqualFold(n.Name, short) ||
		slices.ContainsFunc(n.addresses, func(address string) bool { return strings.EqualFold(address, host) }))
}

func (n Nodes) find(match func(Node) bool) (Node, bool) {
	if i := slices.IndexFunc(n, match); i >= 0 {
		return n[i], true
	}
	return Node{}, false
}

func (n Nodes) at(host string) (Node, bool) {
	return n.find(func(node Node) bool { return node.is(host) })
}

// rewriting returns the node on which the supervisor's own rewrite runs, or has failed.
func (n Nodes) rewriting() (Node, bool) {
	return n.find(func(node Node) bool { return node.Stage == config.StageActive })
}
