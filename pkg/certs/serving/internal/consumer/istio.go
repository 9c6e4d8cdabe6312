package consumer

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// IstioKind tells Istio's Gateway from that of the Gateway API.
const IstioKind = "Gateway.networking.istio.io"

var (
	pods     = corev1.SchemeGroupVersion.WithResource("pods")
	services = corev1.SchemeGroupVersion.WithResource("services")
)

type podMeta = metav1.PartialObjectMetadata

type istioGateway struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		Selector labels.Set    `json:"selector"`
		Servers  []istioServer `json:"servers"`
	} `json:"spec"`
}

type istioServer struct {
	Hosts []string `json:"hosts"`
	Port  struct {
		Name   string `json:"name"`
		Number int32  `json:"number"`
	} `json:"port"`
	TLS struct {
		Mode            string   `json:"mode"`
		CredentialName  string   `json:"credentialName"`
		CredentialNames []string `json:"credentialNames"`
	} `json:"tls"`
}

// credentials returns the references to the server's certificates.
func (s istioServer) credentials() []string {
	if strings.HasSuffix(s.TLS.Mode, "PASSTHROUGH") || s.TLS.Mode == "ISTIO_MUTUAL" {
		return nil
	}
	return append(strings.Fields(s.TLS.CredentialName), s.TLS.CredentialNames...)
}

// hosts drops the NAMESPACE/ prefix, which only says whose routes may attach.
func (s istioServer) hosts() []string {
	hosts := make([]string, len(s.Hosts))
	for i, host := range s.Hosts {
		hosts[i] = strings.ToLower(host[strings.Index(host, "/")+1:])
	}
	return hosts
}

// istioBindings looks for a Secret where Istio does: beside the gateway's Pods, not beside the
// Gateway, unless the reference is kubernetes-gateway://NAMESPACE/NAME.
func (s *search) istioBindings(ctx context.Context, g istioGateway) (bindings []Binding, _ error) {
	// Listing Pods costs a request, so each place is searched once for all the servers.
	gatewayIn := map[string]map[string][]service{}
	for i, server := range g.Spec.Servers {
		b := Binding{Listener: cmp.Or(server.Port.Name, strconv.Itoa(i)), listed: server.hosts()}
		b.HasOtherSecrets = len(server.credentials()) > 1
		for j, other := range g.Spec.Servers {
			if j != i && other.Port.Number == server.Port.Number {
				b.taken = append(b.taken, other.hosts()...)
			}
		}
		for _, credential := range server.credentials() {
			name, isGranted := strings.CutPrefix(credential, "kubernetes-gateway://")
			name = strings.TrimPrefix(name, "kubernetes://")
			unclear := Binding{Secret: types.NamespacedName{Name: path.Base(name)}, Unclear: "it names " + credential}
			scope := s.namespace
			switch {
			case strings.Contains(name, "://") || isGranted && !strings.Contains(name, "/"):
				bindings = append(bindings, unclear)
				continue
			case isGranted && scope != "" && qualified(name, "").Namespace != scope:
				continue
			case isGranted:
				scope = ""
			}
			var err error
			if gatewayIn[scope] == nil {
				gatewayIn[scope], err = s.istioFronts(ctx, g, scope)
			}
			if isGranted && apierrors.IsForbidden(err) {
				unclear.Secret, unclear.Unclear = qualified(name, ""), "its Pods cannot be looked for everywhere"
				bindings = append(bindings, unclear)
				continue
			} else if err != nil {
				return nil, err
			}
			fronts := gatewayIn[scope]
			if len(fronts) == 0 && (scope == "" || scope == g.Meta.Namespace) {
				bindings = append(bindings, s.withoutPods(ctx, b, g, name))
			}
			for _, namespace := range slices.Sorted(maps.Keys(fronts)) {
				b := b
				b.Secret = qualified(name, namespace)
				for _, front := range fronts[namespace] {
					b.Addresses = append(b.Addresses, front.addresses(server.Port.Number)...)
				}
				if b.Void, err = s.istioDenial(ctx, b.Secret, namespace, isGranted); err != nil {
					return nil, err
				}
				bindings = append(bindings, b)
			}
		}
	}
	return bindings, nil
}

// withoutPods leaves a consumer that stays unproven, unless the Pods are found in another namespace.
func (s *search) withoutPods(ctx context.Context, b Binding, g istioGateway, name string) Binding {
	b.Secret, b.Notes = qualified(name, g.Meta.Namespace), []string{"no Pod was found that matches its selector"}
	if elsewhere, _ := s.istioPods(ctx, g, ""); len(elsewhere) > 0 {
		b.Void = "Istio reads it from namespace " + elsewhere[0].Namespace + ", where the gateway's Pods run"
	}
	return b
}

// istioDenial says why Istio keeps a Secret from the gateway's Pods in a namespace, if it does.
func (s *search) istioDenial(
	ctx context.Context, secret types.NamespacedName, pods string, granted bool,
) (string, error) {
	if secret.Namespace == pods {
		return "", nil
	} else if !granted {
		return "Istio gives a gateway only the Secrets of namespace " + pods + ", where its Pods run", nil
	}
	grants, err := s.referenceGrants(ctx)
	for _, group := range []string{gatewayGroup, istioGateways.Group} {
		if permits(grants, reference{Group: group, Kind: "Gateway", Namespace: pods}, secret) {
			return "", nil
		}
	}
	return "no ReferenceGrant in namespace " + secret.Namespace + " permits that to namespace " + pods, err
}

// istioFronts returns the namespaces that run the gateway, each with the Services in front of it.
func (s *search) istioFronts(ctx context.Context, g istioGateway, namespace string) (map[string][]service, error) {
	fronts := map[string][]service{}
	running, err := s.istioPods(ctx, g, namespace)
	if err != nil {
		return nil, err
	}
	all, err := s.servicesIn(ctx, namespace)
	for _, pod := range running {
		fronts[pod.Namespace] = nil
	}
	for _, front := range all {
		selects := func(pod podMeta) bool {
			return pod.Namespace == front.Namespace && matches(front.Spec.Selector, pod.Labels)
		}
		// The Service's own selector still shows a gateway that is scaled to zero.
		if slices.ContainsFunc(running, selects) || matches(g.Spec.Selector, front.Spec.Selector) {
			fronts[front.Namespace] = append(fronts[front.Namespace], front)
		}
	}
	return fronts, err
}

func (s *search) istioPods(ctx context.Context, g istioGateway, namespace string) ([]podMeta, error) {
	selector, err := labels.ValidatedSelectorFromSet(g.Spec.Selector)
	if err != nil || selector.Empty() {
		return nil, nil //nolint:nilerr // A selector that is not valid matches no Pod.
	}
	return kube.List[podMeta](ctx, s.clients, pods, kube.Scope{Namespace: namespace, Labels: selector.String()})
}
