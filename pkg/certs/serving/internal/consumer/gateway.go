package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

const gatewayGroup = "gateway.networking.k8s.io"

// gateway is a Gateway or a ListenerSet.
type gateway struct {
	metav1.TypeMeta
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		ParentRef        reference  `json:"parentRef"`
		Listeners        []listener `json:"listeners"`
		AllowedListeners struct {
			Namespaces struct {
				From     string                `json:"from"`
				Selector *metav1.LabelSelector `json:"selector"`
			} `json:"namespaces"`
		} `json:"allowedListeners"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
		Addresses  []struct {
			Type  string `json:"type"`
			Value string `json:"value"`
		} `json:"addresses"`
		Listeners []struct {
			Name       string             `json:"name"`
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"listeners"`
	} `json:"status"`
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

func (g gateway) name() types.NamespacedName   { return qualified(g.Meta.Name, g.Meta.Namespace) }
func (g gateway) parent() types.NamespacedName { return g.Spec.ParentRef.from(g.Meta.Namespace) }

func (s *search) gatewayBindings(ctx context.Context, g gateway) (bindings []Binding, _ error) {
	from := reference{Group: g.GroupVersionKind().Group, Kind: g.Kind, Namespace: g.Meta.Namespace}
	var family []gateway
	var detached string
	for _, l := range g.Spec.Listeners {
		for _, ref := range l.TLS.CertificateRefs {
			secret := ref.from(g.Meta.Namespace)
			if l.TLS.Mode == "Passthrough" || s.namespace != "" && secret.Namespace != s.namespace {
				continue
			}
			if !ref.isSecret() {
				bindings = append(bindings, Binding{Secret: secret, Unclear: "it names " + ref.Kind + " " + ref.Name})
				continue
			}
			denial, err := s.denial(ctx, secret, from)
			if family == nil && err == nil {
				family, detached, err = s.family(ctx, g)
			}
			if err != nil {
				return nil, err
			}
			b := g.binding(l, secret, family)
			b.Void = cmp.Or(denial, detached, b.Void)
			bindings = append(bindings, b)
		}
	}
	return bindings, nil
}

// binding merges the listeners of a Gateway and its ListenerSets. Of two for the same
// port and hostname, the one earlier in the family is served.
func (g gateway) binding(l listener, secret types.NamespacedName, family []gateway) Binding {
	b := Binding{Listener: l.Name, Secret: secret, HasOtherSecrets: len(l.TLS.CertificateRefs) > 1}
	b.listed = []string{cmp.Or(l.Hostname, anyHost)}
	own := slices.IndexFunc(family, func(m gateway) bool { return m.Kind == g.Kind && m.name() == g.name() })
	for i, member := range family {
		for _, other := range member.Spec.Listeners {
			if other.Port != l.Port || i == own && other.Name == l.Name {
				continue
			}
			b.taken = append(b.taken, other.Hostname)
			if i < own && other.Hostname == l.Hostname {
				b.Void = fmt.Sprintf("%s %s has a listener for the same port and hostname, which comes first",
					member.Kind, member.name())
			}
		}
		for _, a := range member.Status.Addresses {
			if a.Type == "" || a.Type == "IPAddress" || a.Type == "Hostname" {
				b.Addresses = append(b.Addresses, address(a.Value, l.Port))
			}
		}
	}
	for _, status := range g.Status.Listeners {
		c := meta.FindStatusCondition(status.Conditions, "ResolvedRefs")
		if status.Name == l.Name && c != nil && c.Status == metav1.ConditionFalse {
			b.Notes = append(b.Notes, fmt.Sprintf("listener %s reports %s: %s", l.Name, c.Reason, c.Message))
		}
	}
	return b
}

type referenceGrant struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		From []reference `json:"from"`
		To   []reference `json:"to"`
	} `json:"spec"`
}

// denial says why none of the referrers, which are in one namespace, gets the Secret, or returns "".
func (s *search) denial(ctx context.Context, secret types.NamespacedName, from ...reference) (string, error) {
	if secret.Namespace == from[0].Namespace {
		return "", nil
	}
	grants, err := list[referenceGrant](ctx, s, referenceGrants, s.scope(), ownNamespace)
	isFrom := func(r reference) bool { return slices.Contains(from, r) }
	isTo := func(to reference) bool { return to.isSecret() && (to.Name == "" || to.Name == secret.Name) }
	for _, g := range grants {
		if g.Meta.Namespace == secret.Namespace && slices.ContainsFunc(g.Spec.From, isFrom) &&
			slices.ContainsFunc(g.Spec.To, isTo) {
			return "", nil
		}
	}
	return "no ReferenceGrant in namespace " + secret.Namespace + " permits that to namespace " + from[0].Namespace, err
}

// grantedNamespaces returns the Secrets' namespace and those that may refer to Secrets in it.
func (s *search) grantedNamespaces(ctx context.Context) ([]string, error) {
	grants, err := list[referenceGrant](ctx, s, referenceGrants, s.scope(), ownNamespace)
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

// family returns g's Gateway, and then the ListenerSets attached to that in their order of
// precedence. For a ListenerSet that is not attached, it says why instead.
func (s *search) family(ctx context.Context, g gateway) (members []gateway, detached string, err error) {
	members = []gateway{g}
	if g.Spec.ParentRef.Name != "" {
		members, err = list[gateway](ctx, s, gateways, kube.Named(g.parent()), ownNamespace)
		if len(members) == 0 {
			return nil, "its Gateway " + g.parent().String() + " does not exist", err
		} else if !s.attaches(ctx, g, members[0]) {
			return nil, "Gateway " + g.parent().String() + " does not allow it to attach (spec.allowedListeners)", nil
		}
	}
	stable, err := list[gateway](ctx, s, listenerSets, s.scope(), grantedNamespaces)
	experimental, optionalErr := list[gateway](ctx, s, xListenerSets, s.scope(), grantedNamespaces)
	sets := slices.DeleteFunc(slices.Concat(stable, experimental), func(set gateway) bool {
		return set.parent() != members[0].name() || !s.attaches(ctx, set, members[0])
	})
	slices.SortFunc(sets, func(a, b gateway) int {
		return cmp.Or(a.Meta.CreationTimestamp.Compare(b.Meta.CreationTimestamp.Time),
			cmp.Compare(a.name().String(), b.name().String()))
	})
	return slices.Concat(members, sets), "", cmp.Or(err, unlessForbidden(optionalErr))
}

// attaches follows the Gateway's allowedListeners, whose default is none.
func (s *search) attaches(ctx context.Context, set, parent gateway) bool {
	accepted := meta.FindStatusCondition(set.Status.Conditions, "Accepted")
	switch allowed := parent.Spec.AllowedListeners.Namespaces; allowed.From {
	case "All":
		return true
	case "Same":
		return set.Meta.Namespace == parent.Meta.Namespace
	case "Selector":
		namespace, err := s.clients.Core.Namespaces().Get(ctx, set.Meta.Namespace, metav1.GetOptions{})
		if err != nil {
			// Without the namespace's labels, the controller's word must do.
			return accepted == nil || accepted.Reason != "NotAllowed"
		}
		selector, err := metav1.LabelSelectorAsSelector(allowed.Selector)
		return err == nil && selector.Matches(labels.Set(namespace.Labels))
	}
	return false
}
