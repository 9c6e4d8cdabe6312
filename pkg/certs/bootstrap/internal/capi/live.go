package capi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

const concurrentLists = 8

// ErrNotServed means that the cluster is no management cluster.
var ErrNotServed = errors.New("this cluster does not serve Cluster API's Clusters")

var secretsResource = corev1.SchemeGroupVersion.WithResource("secrets")

// management adds the management cluster's objects to an inventory. It only lists, so
// its requests grow with the pages and not with the Secrets.
type management struct {
	*kube.Clients
	*inventory
	namespaces []string
	// occupied are those in which a list found something.
	occupied map[string]bool
	// clusters is nil if Cluster API is not installed.
	clusters *kube.Resource
}

func (m *management) readObjects(ctx context.Context, o Options) error {
	resources, err := m.served(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(resources, func(r kube.Resource) bool { return r.Kind == kindCluster }); i >= 0 {
		m.clusters = &resources[i]
	} else if len(o.Manifests) == 0 {
		return problem.Failf("%w", ErrNotServed).
			Hintf("choose the management cluster with --context, or name what to check with -f, --nodes, --pki-dir, --kops-state or --terraform")
	}
	m.namespaces = m.scope(o)
	type listing struct {
		resource  kube.Resource
		namespace string
		found     []manifest.Value
	}
	var listings []*listing
	var permissions []kube.Permission
	for _, namespace := range m.namespaces {
		permissions = append(permissions, kube.Permission{Verb: "list", Resource: secretsResource.GroupResource(), Namespace: namespace})
		for _, resource := range resources {
			listings = append(listings, &listing{resource: resource, namespace: namespace})
			permissions = append(permissions, kube.Permission{Verb: "list", Resource: resource.GroupResource(), Namespace: namespace})
		}
	}
	if err := m.Require(ctx, permissions...); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentLists)
	for _, l := range listings {
		group.Go(func() error {
			return kube.Each(ctx, m.Clients, l.resource.GroupVersionResource, kube.Scope{Namespace: l.namespace}, func(content map[string]any) error {
				item := unstructured.Unstructured{Object: content}
				item.SetManagedFields(nil)
				l.found = append(l.found, manifest.FromJSON(item.Object))
				return nil
			})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, l := range listings {
		for _, document := range l.found {
			m.add(document, "", l.namespace)
			m.occupied[l.namespace] = true
		}
	}
	return nil
}

func (m *management) served(ctx context.Context) ([]kube.Resource, error) {
	catalog, err := m.Discover(ctx)
	if err != nil {
		return nil, err
	}
	for version, err := range catalog.Failed {
		if slices.Contains([]string{coreGroup, controlPlaneGroup, bootstrapGroup}, version.Group) {
			return nil, fmt.Errorf("discovering %s: %w", version, err)
		}
	}
	return slices.DeleteFunc(catalog.Resources, func(r kube.Resource) bool { return r.Group == "" || kinds[r.Kind].group != r.Group }), nil
}

// scope returns the namespaces to list.
func (m *management) scope(o Options) []string {
	switch {
	case o.AllNamespaces:
		return []string{metav1.NamespaceAll}
	case len(o.Manifests) == 0:
		return []string{o.Namespace}
	}
	namespaces := map[string]bool{}
	for _, input := range m.objects {
		namespaces[input.namespace], namespaces[classOf(input).namespace] = true, true
	}
	if len(m.objects) == 0 {
		for name := range m.secrets {
			namespaces[name.Namespace] = true
		}
	}
	return slices.Sorted(maps.Keys(namespaces))
}
