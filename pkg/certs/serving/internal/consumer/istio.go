package consumer

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// IstioKind tells Istio's Gateway from that of the Gateway API.
const IstioKind = "Gateway.networking.istio.io"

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
	for i, server := range g.Spec.Servers {
		b := Binding{Listener: cmp.Or(server.Port.Name, strconv.Itoa(i)), listed: server.hosts()}
		b.HasOtherSecrets = len(server.credentials()) > 1
		for j, other := range g.Spec.Servers {
			if j != i && other.Port.Number == server.Port.Number {
				b.taken = append(b.taken, other.hosts()...)
			}
		}
		for _, credential := range server.credentials() {
			found, err := s.credentialBindings(ctx, g, b, credential, server.Port.Number)
			if bindings = append(bindings, found...); err != nil {
				return nil, err
			}
		}
	}
	return bindings, nil
}

// credentialBindings completes b for each namespace that runs the gateway.
func (s *search) credentialBindings(
	ctx context.Context, g istioGateway, b Binding, credential string, port int32,
) (bindings []Binding, _ error) {
	name, isGranted := strings.CutPrefix(credential, "kubernetes-gateway://")
	name, scope := strings.TrimPrefix(name, "kubernetes://"), s.namespace
	switch {
	case strings.Contains(name, "://") || isGranted && !strings.Contains(name, "/"):
		return []Binding{{Secret: qualified(path.Base(name), ""), Unclear: "it names " + credential}}, nil
	case isGranted && scope != "" && qualified(name, "").Namespace != scope:
		return nil, nil
	case isGranted:
		scope = ""
	}
	fronts, err := s.istioFronts(ctx, g, scope)
	if isGranted && apierrors.IsForbidden(err) {
		return []Binding{{Secret: qualified(name, ""), Unclear: "its Pods cannot be looked for everywhere"}}, nil
	} else if err != nil {
		return nil, err
	}
	// This consumer stays unproven, unless the Pods are found in another namespace.
	if len(fronts) == 0 && (scope == "" || scope == g.Meta.Namespace) {
		b.Secret, b.Notes = qualified(name, g.Meta.Namespace), []string{"no Pod was found that matches its selector"}
		if elsewhere, _ := s.istioPods(ctx, g, ""); len(elsewhere) > 0 {
			b.Void = "Istio reads it from namespace " + elsewhere[0].Namespace + ", where the gateway's Pods run"
		}
		return []Binding{b}, nil
	}
	for _, namespace := range slices.Sorted(maps.Keys(fronts)) {
		b.Secret, b.Addresses = qualified(name, namespace), nil
		for _, front := range fronts[namespace] {
			b.Addresses = append(b.Addresses, front.addresses(port)...)
		}
		from := func(group string) reference { return reference{Group: group, Kind: "Gateway", Namespace: namespace} }
		if b.Void, err = s.denial(ctx, b.Secret, from(gatewayGroup), from(istioGateways.Group)); err != nil {
			return nil, err
		} else if !isGranted && b.Secret.Namespace != namespace {
			b.Void = "Istio gives a gateway only the Secrets of namespace " + namespace + ", where its Pods run"
		}
		bindings = append(bindings, b)
	}
	return bindings, nil
}

// istioFronts returns the namespaces that run the gateway, each with the Services in front of it.
func (s *search) istioFronts(ctx context.Context, g istioGateway, namespace string) (map[string][]service, error) {
	fronts := map[string][]service{}
	running, err := s.istioPods(ctx, g, namespace)
	if err != nil {
		return nil, err
	}
	all, err := list[service](ctx, s, services, kube.Scope{Namespace: namespace}, ownNamespace)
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
	return list[podMeta](ctx, s, pods, kube.Scope{Namespace: namespace, Labels: selector.String()}, ownNamespace)
}
