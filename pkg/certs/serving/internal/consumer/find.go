package consumer

import (
	"context"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/objects"
)

var (
	// Ingresses is the one resource here that every cluster serves.
	Ingresses       = networkingv1.SchemeGroupVersion.WithResource("ingresses")
	gateways        = schema.GroupResource{Group: gatewayGroup, Resource: "gateways"}
	listenerSets    = schema.GroupResource{Group: gatewayGroup, Resource: "listenersets"}
	referenceGrants = schema.GroupResource{Group: gatewayGroup, Resource: "referencegrants"}
	istioGateways   = schema.GroupResource{Group: "networking.istio.io", Resource: "gateways"}
	openShiftRoutes = schema.GroupResource{Group: "route.openshift.io", Resource: "routes"}

	consumerResources = []schema.GroupResource{Ingresses.GroupResource(), gateways, listenerSets, istioGateways, openShiftRoutes}
)

// Finder finds the consumers of the Secrets in one namespace, or in all.
type Finder struct {
	clients   *kube.Clients
	catalog   kube.Catalog
	namespace string
}

// NewFinder fails if discovery could not show whether some kind of consumer exists.
func NewFinder(clients *kube.Clients, catalog kube.Catalog, namespace string) (*Finder, error) {
	for version, err := range catalog.Failed {
		if slices.ContainsFunc(consumerResources, func(r schema.GroupResource) bool { return r.Group == version.Group }) {
			return nil, fmt.Errorf("cannot look for consumers in %s: %w", version, err)
		}
	}
	return &Finder{clients: clients, catalog: catalog, namespace: namespace}, nil
}

// Permissions returns what Find needs on this cluster.
func (f *Finder) Permissions() []kube.Permission {
	var permissions []kube.Permission
	for _, resource := range append([]schema.GroupResource{referenceGrants}, consumerResources...) {
		if _, served := f.catalog.Find(resource); !served {
			continue
		}
		if resource != istioGateways {
			permissions = append(permissions, kube.Permission{Verb: "list", Resource: resource, Namespace: f.namespace})
			continue
		}
		permissions = append(permissions,
			kube.Permission{Verb: "list", Resource: resource},
			kube.Permission{Verb: "list", Resource: pods.GroupResource(), Namespace: f.namespace},
			kube.Permission{Verb: "list", Resource: services.GroupResource(), Namespace: f.namespace})
	}
	return permissions
}

// Find returns every binding. Those of other namespaces' Secrets may be among them.
func (f *Finder) Find(ctx context.Context) ([]Binding, error) {
	s := &search{Finder: f}
	for _, resource := range consumerResources {
		if err := s.everywhere(ctx, resource); err != nil {
			return nil, err
		}
	}
	return s.found, nil
}

// Reload returns the binding as it is now. It reports false if the binding is gone.
func (f *Finder) Reload(ctx context.Context, old Binding) (Binding, bool, error) {
	s := &search{Finder: f}
	if err := s.in(ctx, old.resource, objects.Named(old.Object)); err != nil {
		return old, true, err
	}
	for _, b := range s.found {
		if b.Secret == old.Secret && b.Listener == old.Listener {
			return b, true, nil
		}
	}
	return old, false, nil
}

// search is one look at the cluster. It reads each supporting resource at most once.
type search struct {
	*Finder
	found    []Binding
	grants   cached[[]referenceGrant]
	services cached[[]service]
}

func (s *search) everywhere(ctx context.Context, resource schema.GroupResource) error {
	switch resource {
	case istioGateways:
		return s.in(ctx, resource, objects.Scope{})
	case gateways, listenerSets:
		err := s.in(ctx, resource, objects.Scope{})
		if !apierrors.IsForbidden(err) {
			return err
		}
		// Only the Secret's namespace, and those that it grants access, can hold a consumer.
		namespaces, err := s.grantedNamespaces(ctx)
		for i := 0; err == nil && i < len(namespaces); i++ {
			err = s.in(ctx, resource, objects.Scope{Namespace: namespaces[i]})
		}
		return err
	}
	return s.in(ctx, resource, objects.Scope{Namespace: s.namespace})
}

func (s *search) in(ctx context.Context, resource schema.GroupResource, scope objects.Scope) error {
	served, ok := s.catalog.Find(resource)
	if !ok {
		return nil
	}
	return objects.Each(ctx, s.clients, served.GroupVersionResource, scope, func(object *unstructured.Unstructured) error {
		bindings, err := s.bindings(ctx, resource, object)
		for _, b := range bindings {
			b.resource, b.Object.Namespace, b.Object.Name = resource, object.GetNamespace(), object.GetName()
			s.found = append(s.found, b)
		}
		return err
	})
}

func (s *search) bindings(ctx context.Context, resource schema.GroupResource, object *unstructured.Unstructured) ([]Binding, error) {
	switch resource {
	case gateways, listenerSets:
		return s.gatewayBindings(ctx, object)
	case istioGateways:
		return s.istioBindings(ctx, object)
	case openShiftRoutes:
		route, err := objects.As[route](object)
		return route.bindings(), err
	}
	ingress, err := objects.As[networkingv1.Ingress](object)
	return ingressBindings(&ingress), err
}

type cached[T any] struct {
	value  T
	loaded bool
}

func (c *cached[T]) get(load func() (T, error)) (_ T, err error) {
	if !c.loaded {
		c.value, err = load()
		c.loaded = err == nil
	}
	return c.value, err
}
