package consumer

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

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
}

func NewFinder(clients *kube.Clients, catalog kube.Catalog, namespace string) *Finder {
	return &Finder{clients: clients, catalog: catalog, namespace: namespace}
}

// Permissions returns what Find cannot do without on this cluster.
func (f *Finder) Permissions() (permissions []kube.Permission) {
	need := func(resource schema.GroupResource, namespace string) {
		if _, served := f.catalog.Find(resource); served {
			permissions = append(permissions, kube.Permission{Verb: "list", Resource: resource, Namespace: namespace})
		}
	}
	need(referenceGrants, f.namespace)
	for _, k := range kinds {
		if k.need == required && k.reach == anyNamespace {
			need(k.resource, "")
		} else if k.need == required {
			need(k.resource, f.namespace)
		}
	}
	if _, served := f.catalog.Find(istioGateways); served {
		need(pods, f.namespace)
		need(services, f.namespace)
	}
	return permissions
}

// Find returns every binding, and the resources that may hold more but could not be listed.
// Bindings of other namespaces' Secrets may be among them.
func (f *Finder) Find(ctx context.Context) (found []Binding, unread []schema.GroupResource, err error) {
	s := &search{Finder: f, lists: map[string]any{}}
	for _, k := range kinds {
		err := each(ctx, s, k.resource, s.scope(), k.reach, s.collect(ctx, &k))
		isUnread := apierrors.IsForbidden(err)
		for version, failure := range f.catalog.Failed {
			if version.Group == k.resource.Group && err == nil {
				isUnread, err = true, fmt.Errorf("cannot look for consumers in %s: %w", version, failure)
			}
		}
		if isUnread && k.need == optional {
			s.unread = append(s.unread, k.resource)
		} else if err != nil {
			return nil, nil, err
		}
	}
	return s.found, s.unread, nil
}

// Reload returns the binding as it is now. It reports false if the binding is known to be gone.
func (f *Finder) Reload(ctx context.Context, old Binding) (Binding, bool) {
	if old.kind == nil {
		return old, true
	}
	s := &search{Finder: f, lists: map[string]any{}}
	err := each(ctx, s, old.kind.resource, kube.Named(old.Object), ownNamespace, s.collect(ctx, old.kind))
	for _, b := range s.found {
		if b.Unclear == "" && b.Secret == old.Secret && b.Listener == old.Listener && b.part == old.part {
			return b, true
		}
	}
	return old, err != nil
}

// search is one look at the cluster. It reads each supporting resource at most once.
type search struct {
	*Finder
	found  []Binding
	unread []schema.GroupResource
	// lists has what list has returned, by request.
	lists map[string]any
}

func (f *Finder) scope() kube.Scope { return kube.Scope{Namespace: f.namespace} }

func (s *search) collect(ctx context.Context, k *kind) func(json.RawMessage) error {
	return func(data json.RawMessage) error {
		bindings, err := k.read(ctx, s, data)
		if len(bindings) == 0 && err == nil {
			return nil
		}
		var object struct {
			Meta types.NamespacedName `json:"metadata"`
		}
		if err := cmp.Or(json.Unmarshal(data, &object), err); err != nil {
			return fmt.Errorf("reading %s %s: %w", k.name, object.Meta, err)
		}
		for _, b := range bindings {
			b.kind, b.Kind, b.Object = k, k.name, object.Meta
			s.found = append(s.found, b)
		}
		return nil
	}
}

// each visits the objects within reach of the scope, as far as the user may list them.
func each[T any](
	ctx context.Context, s *search, resource schema.GroupResource, scope kube.Scope, within reach, visit func(T) error,
) error {
	served, ok := s.catalog.Find(resource)
	if !ok {
		return nil
	}
	namespaces := []string{scope.Namespace}
	if within != ownNamespace && scope.Namespace != "" {
		started := false
		err := kube.Each(ctx, s.clients, served.GroupVersionResource, kube.Scope{}, func(object T) error {
			started = true
			return visit(object)
		})
		if started || !apierrors.IsForbidden(err) {
			return err
		} else if within == anyNamespace {
			s.unread = append(s.unread, resource)
		} else if namespaces, err = s.grantedNamespaces(ctx); err != nil {
			return err
		}
	}
	for _, scope.Namespace = range namespaces {
		if err := kube.Each(ctx, s.clients, served.GroupVersionResource, scope, visit); err != nil {
			return err
		}
	}
	return nil
}

// list is each for the objects that bindings depend on. They are shared, and must not be changed.
func list[T any](
	ctx context.Context, s *search, resource schema.GroupResource, scope kube.Scope, within reach,
) (items []T, err error) {
	request := fmt.Sprint(resource, scope, within)
	if earlier, ok := s.lists[request].(func() ([]T, error)); ok {
		return earlier()
	}
	err = each(ctx, s, resource, scope, within, func(item T) error {
		items = append(items, item)
		return nil
	})
	s.lists[request] = func() ([]T, error) { return items, err }
	return items, err
}

// unlessForbidden is for lists that only help to find an address or a host.
func unlessForbidden(err error) error {
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

var (
	ingresses       = resource("networking.k8s.io", "ingresses")
	gateways        = resource(gatewayGroup, "gateways")
	listenerSets    = resource(gatewayGroup, "listenersets")
	xListenerSets   = resource("gateway.networking.x-k8s.io", "xlistenersets")
	istioGateways   = resource("networking.istio.io", "gateways")
	referenceGrants = resource(gatewayGroup, "referencegrants")
	pods, services  = resource("", "pods"), resource("", "services")

	traefikRoutes, traefikStores = linked((*search).ingressRouteBindings), linked((*search).tlsStoreBindings)
)

// kinds are the consumers. A new one needs a row here, a function from its object to
// bindings, and "list" in deploy/rbac/sync-cert.yaml. It must not be required: users have
// roles that were made without it.
var kinds = []kind{
	{"Ingress", ingresses, ownNamespace, required, plain(ingressBindings)},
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
