package consumer

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// Finder finds the consumers of the Secrets in one namespace, or in all.
type Finder struct {
	clients   *kube.Clients
	catalog   kube.Catalog
	namespace string
	// undiscovered are the optional resources of groups that discovery could not read.
	undiscovered []schema.GroupResource
}

// NewFinder fails if discovery could not show whether a required kind of consumer exists.
func NewFinder(clients *kube.Clients, catalog kube.Catalog, namespace string) (*Finder, error) {
	f := &Finder{clients: clients, catalog: catalog, namespace: namespace}
	for version, err := range catalog.Failed {
		for _, k := range kinds {
			if k.resource.Group != version.Group {
				continue
			}
			if k.need == required {
				return nil, fmt.Errorf("cannot look for consumers in %s: %w", version, err)
			}
			f.undiscovered = append(f.undiscovered, k.resource)
		}
	}
	return f, nil
}

// Permissions returns what Find cannot do without on this cluster.
func (f *Finder) Permissions() []kube.Permission {
	var permissions []kube.Permission
	list := func(resource schema.GroupResource, namespace string) {
		if _, served := f.catalog.Find(resource); served {
			permissions = append(permissions, kube.Permission{Verb: "list", Resource: resource, Namespace: namespace})
		}
	}
	list(referenceGrants, f.namespace)
	for _, k := range kinds {
		if k.need == required && k.resource != istioGateways {
			list(k.resource, f.namespace)
		}
	}
	if _, served := f.catalog.Find(istioGateways); served {
		list(istioGateways, "")
		list(pods.GroupResource(), f.namespace)
		list(services.GroupResource(), f.namespace)
	}
	return permissions
}

// Find returns every binding, and the resources that may hold more but could not be listed.
// Bindings of other namespaces' Secrets may be among them.
func (f *Finder) Find(ctx context.Context) (found []Binding, unread []schema.GroupResource, err error) {
	s := &search{Finder: f, unread: slices.Clone(f.undiscovered), services: map[string][]service{}}
	for i := range kinds {
		k := &kinds[i]
		err := each(ctx, s, k.resource, k.reach, s.collect(ctx, k))
		if k.need == optional && apierrors.IsForbidden(err) {
			s.unread = append(s.unread, k.resource)
		} else if err != nil {
			return nil, nil, err
		}
	}
	return s.found, s.unread, nil
}

// Reload returns the binding as it is now. It reports false if the binding is gone.
func (f *Finder) Reload(ctx context.Context, old Binding) (Binding, bool, error) {
	if old.kind == nil {
		return old, true, nil
	}
	s := &search{Finder: f, services: map[string][]service{}}
	if err := eachIn(ctx, s, old.kind.resource, kube.Named(old.Object), s.collect(ctx, old.kind)); err != nil {
		return old, true, err
	}
	for _, b := range s.found {
		if b.Unclear == "" && b.Secret == old.Secret && b.Listener == old.Listener && b.part == old.part {
			return b, true, nil
		}
	}
	return old, false, nil
}

// search is one look at the cluster. It reads each supporting resource at most once.
type search struct {
	*Finder
	found  []Binding
	unread []schema.GroupResource

	grants       cached[[]referenceGrant]
	services     map[string][]service
	listenerSets cached[[]gateway]
	ingresses    cached[[]networkingv1.Ingress]
	traefik      cached[[]service]
}

func (s *search) collect(ctx context.Context, k *kind) func(json.RawMessage) error {
	return func(data json.RawMessage) error {
		bindings, err := k.read(ctx, s, data)
		if len(bindings) == 0 && err == nil {
			return nil
		}
		var object struct {
			Meta types.NamespacedName `json:"metadata"`
		}
		if err := json.Unmarshal(data, &object); err != nil {
			return err
		}
		if err != nil {
			return fmt.Errorf("reading %s %s: %w", k.name, object.Meta, err)
		}
		for _, b := range bindings {
			b.kind, b.Kind, b.Object = k, k.name, object.Meta
			s.found = append(s.found, b)
		}
		return nil
	}
}

// each visits the objects within reach of the Secrets, as far as the user may list them.
func each[T any](
	ctx context.Context, s *search, resource schema.GroupResource, within reach, visit func(T) error,
) error {
	namespaces := []string{s.namespace}
	if within != ownNamespace && s.namespace != "" {
		started := false
		err := eachIn(ctx, s, resource, kube.Scope{}, func(object T) error {
			started = true
			return visit(object)
		})
		if started || !apierrors.IsForbidden(err) {
			return err
		}
		if within == anyNamespace {
			s.unread = append(s.unread, resource)
		} else {
			namespaces, err = s.grantedNamespaces(ctx)
			if err != nil {
				return err
			}
		}
	}
	for _, namespace := range namespaces {
		if err := eachIn(ctx, s, resource, kube.Scope{Namespace: namespace}, visit); err != nil {
			return err
		}
	}
	return nil
}

func eachIn[T any](
	ctx context.Context, s *search, resource schema.GroupResource, scope kube.Scope, visit func(T) error,
) error {
	served, ok := s.catalog.Find(resource)
	if !ok {
		return nil
	}
	return kube.Each(ctx, s.clients, served.GroupVersionResource, scope, visit)
}

// servicesIn returns the Services of a namespace, or of all.
func (s *search) servicesIn(ctx context.Context, namespace string) (_ []service, err error) {
	if _, listed := s.services[namespace]; !listed {
		s.services[namespace], err = kube.List[service](ctx, s.clients, services, kube.Scope{Namespace: namespace})
	}
	return s.services[namespace], err
}

func appendTo[T any](list *[]T) func(T) error {
	return func(item T) error {
		*list = append(*list, item)
		return nil
	}
}

// unlessForbidden is for lists that only help to find an address or a host.
func unlessForbidden(err error) error {
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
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

// Ingresses is the one resource here that is also written to.
var Ingresses = networkingv1.SchemeGroupVersion.WithResource("ingresses")

var (
	gateways      = resource(gatewayGroup, "gateways")
	listenerSets  = resource(gatewayGroup, "listenersets")
	xListenerSets = resource("gateway.networking.x-k8s.io", "xlistenersets")
	istioGateways = resource("networking.istio.io", "gateways")

	traefikRoutes, traefikStores = linked((*search).ingressRouteBindings), linked((*search).tlsStoreBindings)
)

// kinds are the consumers. A new one needs a row here, a function from its object to
// bindings, and "list" in deploy/rbac/sync-cert.yaml. It must not be required: users have
// roles that were made without it.
var kinds = []kind{
	{"Ingress", Ingresses.GroupResource(), ownNamespace, required, plain(ingressBindings)},
	{"Gateway", gateways, grantedNamespaces, required, linked((*search).gatewayBindings)},
	{"ListenerSet", listenerSets, grantedNamespaces, required, linked((*search).gatewayBindings)},
	{"XListenerSet", xListenerSets, grantedNamespaces, optional, linked((*search).gatewayBindings)},
	{IstioKind, istioGateways, anyNamespace, required, linked((*search).istioBindings)},
	{"Route", resource("route.openshift.io", "routes"), ownNamespace, required, plain(route.bindings)},
	{"HTTPProxy", resource("projectcontour.io", "httpproxies"), anyNamespace, optional, plain(httpProxy.bindings)},
	{"IngressRoute", resource("traefik.io", "ingressroutes"), ownNamespace, optional, traefikRoutes},
	{"IngressRoute", resource("traefik.containo.us", "ingressroutes"), ownNamespace, optional, traefikRoutes},
	{"IngressRouteTCP", resource("traefik.io", "ingressroutetcps"), ownNamespace, optional, traefikRoutes},
	{"IngressRouteTCP", resource("traefik.containo.us", "ingressroutetcps"), ownNamespace, optional, traefikRoutes},
	{"TLSStore", resource("traefik.io", "tlsstores"), ownNamespace, optional, traefikStores},
	{"TLSStore", resource("traefik.containo.us", "tlsstores"), ownNamespace, optional, traefikStores},
	{"Deployment", resource("apps", "deployments"), anyNamespace, optional, linked((*search).controllerBindings)},
	{"DaemonSet", resource("apps", "daemonsets"), anyNamespace, optional, linked((*search).controllerBindings)},
}

type kind struct {
	name     string
	resource schema.GroupResource
	reach    reach
	need     need
	read     reader
}

// reach is where, seen from a Secret, an object can be that uses it.
type reach int

const (
	ownNamespace reach = iota
	// grantedNamespaces are the Secret's own, and those that its ReferenceGrants name.
	grantedNamespaces
	anyNamespace
)

// need says whether a run stops if it cannot list a kind, or goes on unverified.
type need bool

const (
	required need = true
	optional need = false
)

type reader func(context.Context, *search, json.RawMessage) ([]Binding, error)

// linked is for a kind whose bindings depend on other objects.
func linked[T any](bindings func(*search, context.Context, T) ([]Binding, error)) reader {
	return func(ctx context.Context, s *search, data json.RawMessage) ([]Binding, error) {
		var object T
		if err := json.Unmarshal(data, &object); err != nil {
			return nil, err
		}
		return bindings(s, ctx, object)
	}
}

func plain[T any](bindings func(T) []Binding) reader {
	return linked(func(_ *search, _ context.Context, object T) ([]Binding, error) { return bindings(object), nil })
}

func resource(group, name string) schema.GroupResource {
	return schema.GroupResource{Group: group, Resource: name}
}
