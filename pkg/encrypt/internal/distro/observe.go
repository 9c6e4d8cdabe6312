// Package distro recognises a cluster's distribution, and finds where its API servers keep the
// encryption config, from what the API shows.
package distro

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/staticpod"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

// Facts are what the API shows of a cluster's make.
type Facts struct {
	Version string
	// ControlPlane has the Nodes with that role. AnyNode is for clusters that show none.
	ControlPlane, AnyNode []corev1.Node
	// Servers are the API servers that run as static Pods.
	Servers []staticpod.Server
	// Hostnames are those in the API servers' Leases, and ServerNodes the Nodes that have them.
	Hostnames   []string
	ServerNodes []corev1.Node
	// ClusterConfiguration is kubeadm's record, if there is one.
	ClusterConfiguration string
	OpenShift, ShootInfo bool
	// These are OpenShift's controlPlaneTopology and encryption type, or empty if they could not be read.
	OpenShiftTopology, OpenShiftEncryption string
	// Flags are one API server's, from /flagz, unless the user may not get that.
	Flags          map[string]string
	FlagsForbidden bool
	// Unread says what could not be read, and so must not be taken as absent.
	Unread error
}

// Observe reads what it may.
func Observe(ctx context.Context, clients *kube.Clients) Facts {
	var f Facts
	core, get := clients.Core, metav1.GetOptions{}
	listNodes := func(into *[]corev1.Node, options metav1.ListOptions) error {
		nodes, err := core.Nodes().List(ctx, options)
		if err == nil {
			*into = nodes.Items
		}
		return err
	}
	needed := []func() error{
		func() error { return listNodes(&f.ControlPlane, metav1.ListOptions{LabelSelector: controlPlaneLabel}) },
		func() error { return listNodes(&f.AnyNode, metav1.ListOptions{Limit: 1}) },
		func() (err error) { f.Servers, err = staticpod.List(ctx, core); return err },
		func() (err error) {
			f.ClusterConfiguration, err = staticpod.ReadClusterConfiguration(ctx, core)
			return err
		},
	}
	// A cluster that hides one of these is recognised by something else, or not at all.
	optional := []func(){
		func() {
			if version, err := clients.Discovery.ServerVersionWithContext(ctx); err == nil {
				f.Version = version.GitVersion
			}
		},
		func() {
			f.OpenShift = core.RESTClient().Get().AbsPath("/apis/config.openshift.io").Do(ctx).Error() == nil
			if f.OpenShift {
				f.OpenShiftTopology = readOpenShift(ctx, clients, "infrastructures", "", "status",
					"controlPlaneTopology")
				f.OpenShiftEncryption = readOpenShift(ctx, clients, "apiservers", "identity", "spec", "encryption",
					"type")
			}
		},
		func() {
			_, err := core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "shoot-info", get)
			f.ShootInfo = err == nil
		},
		func() {
			var err error
			f.Flags, err = readFlags(ctx, clients)
			f.FlagsForbidden = apierrors.IsForbidden(err)
		},
		func() {
			f.Hostnames = readHostnames(ctx, clients)
			if f.Hostnames != nil {
				_ = listNodes(
					&f.ServerNodes,
					metav1.ListOptions{
						LabelSelector: corev1.LabelHostname + " in (" + strings.Join(f.Hostnames, ",") + ")",
					},
				)
			}
		},
	}
	var group errgroup.Group
	failures := make([]error, len(needed))
	for i, read := range needed {
		group.Go(func() error { failures[i] = read(); return nil })
	}
	for _, read := range optional {
		group.Go(func() error { read(); return nil })
	}
	_ = group.Wait() // The failures are kept above.
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil }); i >= 0 {
		f.Unread = failures[i]
	}
	return f
}

// Without leaves out the servers that go by one of these names or addresses.
func (f Facts) Without(names []string) Facts {
	gone := slices.Clone(names)
	for _, node := range f.ControlPlane {
		aliases := []string{node.Name, node.Labels[corev1.LabelHostname]}
		for _, address := range node.Status.Addresses {
			aliases = append(aliases, address.Address)
		}
		if slices.ContainsFunc(aliases, func(alias string) bool { return slices.Contains(names, alias) }) {
			gone = append(gone, aliases...)
		}
	}
	f.ControlPlane = slices.DeleteFunc(slices.Clone(f.ControlPlane),
		func(node corev1.Node) bool { return slices.Contains(gone, node.Name) })
	f.Servers = slices.DeleteFunc(slices.Clone(f.Servers),
		func(server staticpod.Server) bool { return slices.Contains(gone, server.Node) })
	f.Hostnames = slices.DeleteFunc(slices.Clone(f.Hostnames),
		func(host string) bool { return slices.Contains(gone, host) })
	return f
}

// readOpenShift returns a field of one of OpenShift's settings, or nothing if that cannot be read.
func readOpenShift(ctx context.Context, clients *kube.Clients, resource, unset string, field ...string) string {
	settings := schema.GroupVersionResource{Group: "config.openshift.io", Version: "v1", Resource: resource}
	object, err := clients.Dynamic.Resource(settings).Get(ctx, "cluster", metav1.GetOptions{})
	if err != nil {
		return ""
	}
	value, _, _ := unstructured.NestedString(object.Object, field...)
	return cmp.Or(value, unset)
}

func readFlags(ctx context.Context, clients *kube.Clients) (map[string]string, error) {
	// The text form changes its separator at random.
	const accept = "application/json;v=v1beta1;g=config.k8s.io;as=Flagz,application/json;v=v1alpha1;g=config.k8s.io;as=Flagz"
	body, err := clients.Core.RESTClient().Get().AbsPath("/flagz").SetHeader("Accept", accept).DoRaw(ctx)
	var page struct{ Flags map[string]string }
	if err == nil {
		err = json.Unmarshal(body, &page)
	}
	return page.Flags, err
}

func readHostnames(ctx context.Context, clients *kube.Clients) (hostnames []string) {
	leases, err := clients.Coordination.Leases(metav1.NamespaceSystem).
		List(ctx, metav1.ListOptions{LabelSelector: "apiserver.kubernetes.io/identity=kube-apiserver"})
	if err != nil {
		return nil
	}
	for _, lease := range leases.Items {
		hostnames = append(hostnames, lease.Labels[corev1.LabelHostname])
	}
	slices.Sort(hostnames)
	return slices.Compact(hostnames)
}
