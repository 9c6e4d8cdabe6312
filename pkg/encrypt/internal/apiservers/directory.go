package apiservers

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/staticpod"
)

const (
	// IdentitySelector selects the API servers' own Leases.
	IdentitySelector = "apiserver.kubernetes.io/identity=kube-apiserver"
	// ControlPlaneLabel marks the Nodes that run an API server.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// serviceName is in every API server's certificate, whichever address it is reached by.
	serviceName = "kubernetes.default.svc"
)

func (f *Finder) readMembers(ctx context.Context) (members, error) {
	var (
		r        members
		nodes    = &corev1.NodeList{}
		nodesErr error
		listing  sync.WaitGroup
	)
	if !f.options.Hosted {
		listing.Go(func() {
			nodes, nodesErr = f.clients.Core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: ControlPlaneLabel})
		})
	}
	leases, err := f.clients.Coordination.Leases(metav1.NamespaceSystem).
		List(ctx, metav1.ListOptions{LabelSelector: IdentitySelector})
	listing.Wait()
	if err != nil {
		return r, fmt.Errorf("listing the API servers' Leases: %w", err)
	}
	for _, lease := range leases.Items {
		renewed := lease.CreationTimestamp.Time
		if lease.Spec.RenewTime != nil {
			renewed = lease.Spec.RenewTime.Time
		}
		r.leases = append(r.leases,
			identity{name: lease.Name, hostname: lease.Labels[corev1.LabelHostname], age: f.now().Sub(renewed)})
	}
	if nodesErr != nil {
		return r, fmt.Errorf("listing the control-plane Nodes: %w", nodesErr)
	}
	for _, item := range nodes.Items {
		n := node{name: item.Name}
		if hostname := item.Labels[corev1.LabelHostname]; hostname != "" {
			n.aliases = append(n.aliases, hostname)
		}
		for _, address := range item.Status.Addresses {
			n.aliases = append(n.aliases, address.Address)
		}
		r.nodes = append(r.nodes, n)
	}
	return r, nil
}

// publishedAddresses returns the servers' own addresses from the kubernetes Service. It is
// best effort: a server that they do not lead to is sought through the kubeconfig's address.
func (f *Finder) publishedAddresses(ctx context.Context) []string {
	// Without verification, an address that means another machine here would get our credentials.
	if f.base.Insecure {
		return nil
	}
	list, err := f.clients.Dynamic.Resource(discoveryv1.SchemeGroupVersion.WithResource("endpointslices")).
		Namespace(metav1.NamespaceDefault).
		List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=kubernetes"})
	if err != nil {
		return nil
	}
	var urls []string
	for _, item := range list.Items {
		var slice discoveryv1.EndpointSlice
		if runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &slice) != nil || len(slice.Ports) == 0 ||
			slice.Ports[0].Port == nil {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			for _, address := range endpoint.Addresses {
				urls = append(urls, "https://"+net.JoinHostPort(address, strconv.Itoa(int(*slice.Ports[0].Port))))
			}
		}
	}
	return urls
}

// mirrorPodAddresses returns the addresses of the servers that run as static Pods. Like
// publishedAddresses it is best effort, and leads only to servers with the cluster's certificate.
func (f *Finder) mirrorPodAddresses(ctx context.Context) []string {
	if f.base.Insecure || f.options.Hosted {
		return nil
	}
	servers, _ := staticpod.List(ctx, f.clients.Core)
	var urls []string
	for _, server := range servers {
		if server.URL != "" {
			urls = append(urls, server.URL)
		}
	}
	return urls
}

// configFor returns the same config for the same arguments, so that configs can be compared.
func (f *Finder) configFor(url, serverName string) *rest.Config {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := [2]string{url, serverName}
	if f.configs[key] == nil {
		f.configs[key] = rest.CopyConfig(f.base)
		f.configs[key].Host, f.configs[key].ServerName = url, serverName
	}
	return f.configs[key]
}
