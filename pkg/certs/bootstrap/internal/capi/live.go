package capi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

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
			Hintf("choose the management cluster with --context, or name what to check with -f, --nodes, --pki-dir, " +
				"--kops-state or --terraform")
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
		permissions = append(permissions,
			kube.Permission{Verb: "list", Resource: secretsResource.GroupResource(), Namespace: namespace})
		for _, resource := range resources {
			listings = append(listings, &listing{resource: resource, namespace: namespace})
			permissions = append(permissions,
				kube.Permission{Verb: "list", Resource: resource.GroupResource(), Namespace: namespace})
		}
	}
	if err := m.Require(ctx, permissions...); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentLists)
	for _, l := range listings {
		group.Go(func() error {
			return kube.Each(ctx, m.Clients, l.resource.GroupVersionResource, kube.Scope{Namespace: l.namespace},
				func(content map[string]any) error {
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
	return slices.DeleteFunc(catalog.Resources,
		func(r kube.Resource) bool { return r.Group == "" || kinds[r.Kind].group != r.Group }), nil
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

// readSecrets keeps the data of only those Secrets that the clusters read.
func (m *management) readSecrets(ctx context.Context, clusters []*cluster) error {
	wanted := map[types.NamespacedName]bool{}
	for _, c := range clusters {
		for suffix := range misnomers {
			wanted[c.secretName(suffix)] = true
		}
		for _, config := range c.configs {
			for _, reference := range secretReferences(config) {
				wanted[c.referenced(config, reference)] = true
			}
		}
	}
	// Each is true if the run cannot do without it.
	namespaces := map[string]bool{}
	if !slices.Contains(m.namespaces, metav1.NamespaceAll) {
		for name := range wanted {
			namespaces[name.Namespace] = false
		}
	}
	for _, namespace := range m.namespaces {
		namespaces[namespace] = true
	}
	for namespace, essential := range namespaces {
		// Helm's releases are by far the largest Secrets, and hold nothing for us.
		scope := kube.Scope{Namespace: namespace, Fields: fields.OneTermNotEqualSelector("type", "helm.sh/release.v1")}
		err := kube.EachBuiltIn(ctx, m.Clients, secretsResource, scope, func(live *corev1.Secret) error {
			found := secretFromCluster(live)
			m.occupied[namespace] = true
			if !wanted[found.NamespacedName] {
				found.data = nil
				if !essential {
					return nil
				}
			}
			if input := m.secrets[found.NamespacedName]; input != nil {
				input.replaces = found
			} else {
				m.secrets[found.NamespacedName] = found
			}
			return nil
		})
		if apierrors.IsForbidden(err) && !essential {
			m.unlisted[namespace] = true
		} else if err != nil {
			return err
		}
	}
	return m.readStrays(ctx, clusters, namespaces)
}

// readStrays looks in the other namespaces, if it may, for the Secrets of clusters that are
// yet to start. A namespace with a Cluster of the same name has its own.
func (m *management) readStrays(ctx context.Context, clusters []*cluster, listed map[string]bool) error {
	owners := map[string]string{}
	for _, c := range clusters {
		for suffix := range misnomers {
			if !c.initialized() {
				owners[c.secretName(suffix).Name] = c.Name
			}
		}
	}
	if len(owners) == 0 || slices.Contains(m.namespaces, metav1.NamespaceAll) {
		return nil
	}
	namesakes := map[types.NamespacedName]bool{}
	var err error
	if m.clusters != nil {
		err = kube.EachMetadata(ctx, m.Clients, m.clusters.GroupVersionResource, kube.Scope{},
			func(live *metav1.PartialObjectMetadata) error {
				namesakes[types.NamespacedName{Namespace: live.Namespace, Name: live.Name}] = true
				return nil
			})
	}
	if err == nil {
		err = kube.EachMetadata(ctx, m.Clients, secretsResource, kube.Scope{},
			func(live *metav1.PartialObjectMetadata) error {
				found := secretFromCluster(&corev1.Secret{ObjectMeta: live.ObjectMeta})
				owner := types.NamespacedName{Namespace: live.Namespace, Name: owners[live.Name]}
				if owner.Name != "" && !namesakes[owner] && !listed[live.Namespace] &&
					m.secrets[found.NamespacedName] == nil {
					m.secrets[found.NamespacedName] = found
				}
				return nil
			})
	}
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}
