package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// Resource is a served resource at its preferred version.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Singular   string
	ShortNames []string
	Namespaced bool
	Verbs      metav1.Verbs
}

// Supports reports whether the resource has the verb.
func (r Resource) Supports(verb string) bool { return slices.Contains(r.Verbs, verb) }

// Catalog is what discovery showed. A group in Failed may serve resources that are
// not in Resources, so it must not be taken as empty.
type Catalog struct {
	Resources []Resource
	Failed    map[schema.GroupVersion]error
}

// Find returns the served resource of that name.
func (c Catalog) Find(name schema.GroupResource) (Resource, bool) {
	i := slices.IndexFunc(c.Resources, func(r Resource) bool { return r.GroupResource() == name })
	if i < 0 {
		return Resource{}, false
	}
	return c.Resources[i], true
}

// Discover asks the server, never a cache, for its resources, sorted by group and name.
func (c *Clients) Discover(ctx context.Context) (Catalog, error) {
	lists, err := c.Discovery.ServerPreferredResourcesWithContext(ctx)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return Catalog{}, fmt.Errorf("discovering resources: %w", err)
	}
	catalog := Catalog{Failed: failed}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return Catalog{}, err
		}
		for _, r := range list.APIResources {
			catalog.Resources = append(catalog.Resources, Resource{
				GroupVersionResource: version.WithResource(r.Name),
				Kind:                 r.Kind, Singular: r.SingularName, ShortNames: r.ShortNames,
				Namespaced: r.Namespaced, Verbs: r.Verbs,
			})
		}
	}
	slices.SortFunc(catalog.Resources, func(a, b Resource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
	})
	return catalog, nil
}
