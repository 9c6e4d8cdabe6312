package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/kubeadm"
)

// LiveNodesOptions say how to reach the control-plane nodes of a running kubeadm cluster.
type LiveNodesOptions struct {
	// NodeImage has a shell for the Pods. Without one, the node's own shell is used.
	NodeImage string
	// NodeNamespace is where the Pods run. The default is kube-system.
	NodeNamespace string
	ExpiresWithin time.Duration
	// Confirm is asked before a Pod is started on each of the nodes. Without it, none is.
	Confirm func(nodes []string) error
}

// podPatience is how long a node gets to start a Pod, before it is reported as not checked.
const podPatience = 3 * time.Minute

// CheckLiveNodes is CheckNodes for every control-plane node, through short-lived Pods that only read.
// No private key leaves a node: of those, only presence and mode are checked.
func CheckLiveNodes(ctx context.Context, config *rest.Config, o LiveNodesOptions) (report Report, err error) {
	checker, clients, err := prepare(ctx, config, o.ExpiresWithin)
	if err != nil {
		return report, err
	}
	clusterConfig, nodes, err := findKubeadm(ctx, clients)
	if err != nil {
		return report, err
	}
	pods, err := nodepod.New(config,
		nodepod.Options{Namespace: o.NodeNamespace, Image: o.NodeImage, Patience: podPatience})
	if err != nil {
		return report, err
	}
	if err := clients.Require(ctx, pods.Permissions()...); err != nil {
		return report, err
	}
	if o.Confirm == nil {
		return report, problem.Refusef("starting Pods on the nodes was not confirmed")
	}
	if err := o.Confirm(nodes); err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, pods.Close(ctx)) }()
	shell := func(ctx context.Context, node, dir, script string, args ...string) ([]byte, error) {
		access := nodepod.Access{Node: node, Mounts: []nodepod.Mount{{Dir: dir, Mode: nodepod.Read}}}
		return pods.Exec(ctx, access, nil, script, args...)
	}
	checked, err := kubeadm.CheckLive(ctx, checker, shell, nodes, clusterConfig)
	return reportOf(checker, checked), err
}

// findKubeadm returns the cluster's ClusterConfiguration, and the names of its control-plane nodes.
func findKubeadm(ctx context.Context, clients *kube.Clients) (config File, names []string, err error) {
	stored, err := clients.Core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubeadm-config", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return config, nil, problem.Failf("%w: it has no ConfigMap kube-system/kubeadm-config", ErrNotKubeadm)
	}
	if err != nil {
		return config, nil, fmt.Errorf("reading kubeadm's config: %w", err)
	}
	config = File{Name: "ConfigMap kube-system/kubeadm-config", Data: []byte(stored.Data["ClusterConfiguration"])}
	const label = "node-role.kubernetes.io/control-plane"
	nodes, err := clients.Core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: label})
	if err != nil {
		return config, nil, fmt.Errorf("listing the control-plane nodes: %w", err)
	}
	for _, node := range nodes.Items {
		names = append(names, node.Name)
	}
	if len(names) == 0 {
		return config, nil, problem.Failf("%w, or its control plane runs elsewhere: no node has the label %s",
			ErrNotKubeadm, label)
	}
	return config, names, nil
}
