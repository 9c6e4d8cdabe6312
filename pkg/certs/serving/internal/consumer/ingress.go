package consumer

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
)

func ingressBindings(ingress *networkingv1.Ingress) []Binding {
	var secrets []string
	for _, entry := range ingress.Spec.TLS {
		if entry.SecretName != "" && !slices.Contains(secrets, entry.SecretName) {
			secrets = append(secrets, entry.SecretName)
		}
	}
	bindings := make([]Binding, len(secrets))
	for i, secret := range secrets {
		b := Binding{
			Secret:    types.NamespacedName{Namespace: ingress.Namespace, Name: secret},
			Addresses: ingressAddresses(ingress), Notes: awsNotes(ingress),
			HasOtherSecrets: len(secrets) > 1, Ingress: ingress,
		}
		for _, entry := range ingress.Spec.TLS {
			if entry.SecretName == secret {
				b.listed = append(b.listed, entry.Hosts...)
			} else {
				b.taken = append(b.taken, entry.Hosts...)
			}
		}
		listsNone := len(b.listed) == 0
		isForAll := listsNone && len(ingress.Spec.TLS) == 1 && len(gce.Shadowing(ingress)) == 0
		for _, rule := range ingress.Spec.Rules {
			if rule.Host != "" && isForAll {
				b.listed = append(b.listed, rule.Host)
			} else if rule.Host != "" || listsNone {
				// ingress-nginx and ingress-gce pick a certificate by its names, whatever spec.tls lists.
				b.routed = append(b.routed, cmp.Or(rule.Host, anyHost))
			}
		}
		bindings[i] = b
	}
	return bindings
}

func ingressAddresses(ingress *networkingv1.Ingress) (addresses []string) {
	for _, balancer := range ingress.Status.LoadBalancer.Ingress {
		var ports []int32
		for _, port := range balancer.Ports {
			if port.Port != httpPort {
				ports = append(ports, port.Port)
			}
		}
		// Few controllers publish ports, and none says which of several speaks TLS.
		if len(ports) != 1 {
			ports = []int32{httpsPort}
		}
		if host := cmp.Or(balancer.IP, balancer.Hostname); host != "" {
			addresses = append(addresses, address(host, ports[0]))
		}
	}
	return addresses
}

func ingressClass(ingress *networkingv1.Ingress) string {
	return cmp.Or(ingress.Annotations["kubernetes.io/ingress.class"], ptr.Deref(ingress.Spec.IngressClassName, ""))
}

func awsNotes(ingress *networkingv1.Ingress) []string {
	const prefix = "alb.ingress.kubernetes.io/"
	class := ingressClass(ingress)
	arn := ingress.Annotations[prefix+"certificate-arn"]
	claimed := strings.Contains(strings.Join(ingress.Finalizers, " "), "ingress.k8s.aws/")
	if class != "alb" && !claimed && (class != "" || arn == "") {
		return nil
	}
	return []string{"an AWS load balancer takes certificates from ACM and does not read the Secret; " +
		"import the new one over " + cmp.Or(arn, "the certificate on its listener")}
}

// httpProxy is Contour's.
type httpProxy struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		VirtualHost struct {
			FQDN string `json:"fqdn"`
			TLS  struct {
				SecretName string `json:"secretName"`
			} `json:"tls"`
		} `json:"virtualhost"`
	} `json:"spec"`
	Status struct {
		networkingv1.IngressStatus
		Conditions []struct {
			Errors []struct {
				Reason string `json:"reason"`
			} `json:"errors"`
		} `json:"conditions"`
	} `json:"status"`
}

func (p httpProxy) bindings() []Binding {
	host := p.Spec.VirtualHost
	if host.TLS.SecretName == "" {
		return nil
	}
	b := Binding{
		Secret: qualified(host.TLS.SecretName, p.Meta.Namespace), listed: []string{strings.ToLower(host.FQDN)},
		Addresses: ingressAddresses(&networkingv1.Ingress{Status: p.Status.IngressStatus}),
	}
	for _, condition := range p.Status.Conditions {
		for _, fault := range condition.Errors {
			if fault.Reason == "DelegationNotPermitted" {
				b.Void = "no TLSCertificateDelegation in namespace " + b.Secret.Namespace + " permits that"
			}
		}
	}
	return []Binding{b}
}

// qualified reads NAME or NAMESPACE/NAME.
func qualified(reference, namespace string) types.NamespacedName {
	if namespace, name, ok := strings.Cut(reference, "/"); ok {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	return types.NamespacedName{Namespace: namespace, Name: reference}
}

// route is an OpenShift Route.
type route struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		Host string `json:"host"`
		TLS  struct {
			Termination         string    `json:"termination"`
			ExternalCertificate reference `json:"externalCertificate"`
		} `json:"tls"`
	} `json:"spec"`
	Status struct {
		Ingress []struct {
			Host       string             `json:"host"`
			Name       string             `json:"routerName"`
			Router     string             `json:"routerCanonicalHostname"`
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"ingress"`
	} `json:"status"`
}

// bindings has one for each host, as each router can give the Route another.
func (r route) bindings() (bindings []Binding) {
	secret := types.NamespacedName{Namespace: r.Meta.Namespace, Name: r.Spec.TLS.ExternalCertificate.Name}
	if secret.Name == "" || r.Spec.TLS.Termination == "passthrough" {
		return nil
	}
	var notes []string
	addresses := map[string][]string{}
	for _, router := range r.Status.Ingress {
		host := cmp.Or(router.Host, r.Spec.Host)
		c := meta.FindStatusCondition(router.Conditions, "Admitted")
		if c != nil && c.Status == metav1.ConditionFalse {
			notes = append(notes, "the router "+cmp.Or(router.Name, router.Router)+
				" has not admitted it, and is not probed; it reports "+c.Reason+": "+c.Message)
		} else if router.Router != "" {
			addresses[host] = append(addresses[host], address(router.Router, httpsPort))
		}
	}
	if len(addresses) == 0 {
		addresses[r.Spec.Host] = nil
	}
	for i, host := range slices.Sorted(maps.Keys(addresses)) {
		bindings = append(bindings, Binding{
			Secret: secret, Addresses: addresses[host], Notes: notes,
			listed: []string{cmp.Or(host, anyHost)}, part: strconv.Itoa(i),
		})
	}
	return bindings
}
