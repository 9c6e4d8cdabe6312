package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/objects"
)

const gatewayGroup = "gateway.networking.k8s.io"

// gateway is a Gateway or a ListenerSet.
type gateway struct {
	Kind string            `json:"kind"`
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		ParentRef reference  `json:"parentRef"`
		Listeners []listener `json:"listeners"`
	} `json:"spec"`
	Status struct {
		Addresses []gatewayAddress `json:"addresses"`
		Listeners []struct {
			Name       string             `json:"name"`
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"listeners"`
	} `json:"status"`
}

type gatewayAddress struct {
	Type  string `json:"type"`
	Value string `json:"value"`
}

type listener struct {
	Name     string `json:"name"`
	Hostname string `json:"hostname"`
	Port     int32  `json:"port"`
	TLS      struct {
		Mode            string      `json:"mode"`
		CertificateRefs []reference `json:"certificateRefs"`
	} `json:"tls"`
}

type reference struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r reference) isSecret() bool {
	return (r.Group == "" || r.Group == "core") && cmp.Or(r.Kind, "Secret") == "Secret"
}

func (r reference) from(namespace string) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(r.Namespace, namespace), Name: r.Name}
}

func (s *search) gatewayBindings(ctx context.Context, object *unstructured.Unstructured) ([]Binding, error) {
	g, err := objects.As[gateway](object)
	if err != nil {
		return nil, err
	}
	var bindings []Binding
	for _, l := range g.Spec.Listeners {
		for _, ref := range l.TLS.CertificateRefs {
			secret := ref.from(g.Meta.Namespace)
			if l.TLS.Mode == "Passthrough" || !ref.isSecret() || s.namespace != "" && secret.Namespace != s.namespace {
				continue
			}
			b := g.binding(l, secret)
			if b.Addresses, err = s.gatewayAddresses(ctx, g, l.Port); err != nil {
				return nil, err
			}
			if secret.Namespace != g.Meta.Namespace {
				grants, err := s.referenceGrants(ctx)
				if err != nil {
					return nil, err
				}
				if !slices.ContainsFunc(grants, func(grant referenceGrant) bool { return grant.permits(g, secret) }) {
					b.Void = "no ReferenceGrant in namespace " + secret.Namespace + " permits that"
				}
			}
			bindings = append(bindings, b)
		}
	}
	return bindings, nil
}

func (g gateway) binding(l listener, secret types.NamespacedName) Binding {
	b := Binding{
		Kind: g.Kind, Listener: l.Name, Secret: secret,
		HasOtherSecrets: len(l.TLS.CertificateRefs) > 1, listed: []string{cmp.Or(l.Hostname, anyHost)},
	}
	for _, other := range g.Spec.Listeners {
		if other.Port == l.Port && other.Name != l.Name {
			b.taken = append(b.taken, other.Hostname)
		}
	}
	for _, status := range g.Status.Listeners {
		for _, condition := range status.Conditions {
			if status.Name == l.Name && condition.Type == "ResolvedRefs" && condition.Status == metav1.ConditionFalse {
				b.Notes = append(b.Notes, fmt.Sprintf("listener %s reports %s: %s", l.Name, condition.Reason, condition.Message))
			}
		}
	}
	return b
}

// gatewayAddresses returns a Gateway's own addresses, and for a ListenerSet its parent's.
func (s *search) gatewayAddresses(ctx context.Context, g gateway, port int32) ([]string, error) {
	published := g.Status.Addresses
	if served, ok := s.catalog.Find(gateways); ok && g.Spec.ParentRef.Name != "" {
		parents, err := objects.List[gateway](ctx, s.clients, served.GroupVersionResource, objects.Named(g.Spec.ParentRef.from(g.Meta.Namespace)))
		if err != nil || len(parents) == 0 {
			return nil, err
		}
		published = parents[0].Status.Addresses
	}
	var addresses []string
	for _, a := range published {
		if a.Type == "" || a.Type == "IPAddress" || a.Type == "Hostname" {
			addresses = append(addresses, address(a.Value, port))
		}
	}
	return addresses, nil
}

type referenceGrant struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		From []reference `json:"from"`
		To   []reference `json:"to"`
	} `json:"spec"`
}

func (grant referenceGrant) permits(g gateway, secret types.NamespacedName) bool {
	return grant.Meta.Namespace == secret.Namespace &&
		slices.Contains(grant.Spec.From, reference{Group: gatewayGroup, Kind: g.Kind, Namespace: g.Meta.Namespace}) &&
		slices.ContainsFunc(grant.Spec.To, func(to reference) bool { return to.isSecret() && (to.Name == "" || to.Name == secret.Name) })
}

func (s *search) referenceGrants(ctx context.Context) ([]referenceGrant, error) {
	return s.grants.get(func() ([]referenceGrant, error) {
		served, ok := s.catalog.Find(referenceGrants)
		if !ok {
			return nil, nil
		}
		return objects.List[referenceGrant](ctx, s.clients, served.GroupVersionResource, objects.Scope{Namespace: s.namespace})
	})
}

// grantedNamespaces returns the Secrets' namespace and those that may refer to Secrets in it.
func (s *search) grantedNamespaces(ctx context.Context) ([]string, error) {
	grants, err := s.referenceGrants(ctx)
	namespaces := []string{s.namespace}
	for _, grant := range grants {
		for _, from := range grant.Spec.From {
			if slices.ContainsFunc(grant.Spec.To, reference.isSecret) && !slices.Contains(namespaces, from.Namespace) {
				namespaces = append(namespaces, from.Namespace)
			}
		}
	}
	return namespaces, err
}
