package consumer

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// defaultBinding is for a certificate that a controller serves to hosts without one of
// their own. Lacking addresses, it takes those of the Ingresses that rely on that.
func (s *search) defaultBinding(
	ctx context.Context, controller string, secret types.NamespacedName, addresses []string,
) (Binding, error) {
	all, err := list[networkingv1.Ingress](ctx, s, ingresses, s.scope(), anyNamespace)
	b := Binding{Secret: secret, Addresses: slices.Clone(addresses), Inferred: true, isDefault: true}
	for _, ingress := range all {
		for _, entry := range ingress.Spec.TLS {
			if entry.SecretName != "" {
				if (types.NamespacedName{Namespace: ingress.Namespace, Name: entry.SecretName}) != secret {
					b.taken = append(b.taken, entry.Hosts...)
				}
				continue
			}
			b.routed = append(b.routed, entry.Hosts...)
			class := ingressClass(&ingress)
			if len(addresses) == 0 && (class == "" || strings.Contains(class, controller)) {
				b.Addresses = append(b.Addresses, ingressAddresses(&ingress)...)
			}
		}
	}
	slices.Sort(b.Addresses)
	b.Addresses = slices.Compact(b.Addresses)
	return b, err
}

// controller is a Deployment or a DaemonSet that may run ingress-nginx, or a server that reads a Secret itself.
type controller struct {
	Meta types.NamespacedName `json:"metadata"`
	Spec struct {
		Template struct {
			Meta metav1.ObjectMeta `json:"metadata"`
			Spec struct {
				Containers []container `json:"containers"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

type container struct {
	Command []string        `json:"command"`
	Args    []string        `json:"args"`
	Env     []corev1.EnvVar `json:"env"`
}

// defaultCertificate returns the value of ingress-nginx's flag, with $(VARIABLES) filled in.
func (c container) defaultCertificate(namespace string) (value string) {
	const flag = "--default-ssl-certificate"
	words := slices.Concat(c.Command, c.Args)
	for i, word := range words {
		if rest, ok := strings.CutPrefix(word, flag+"="); ok {
			value = rest
		} else if word == flag && i+1 < len(words) {
			value = words[i+1]
		}
	}
	for _, variable := range c.Env {
		if from := variable.ValueFrom; from != nil {
			if from.FieldRef == nil || from.FieldRef.FieldPath != "metadata.namespace" {
				continue
			}
			variable.Value = namespace
		}
		value = strings.ReplaceAll(value, "$("+variable.Name+")", variable.Value)
	}
	return value
}

func (s *search) controllerBindings(ctx context.Context, c controller) ([]Binding, error) {
	ownSecret := workload.ReadThroughAPI(c.Spec.Template.Meta.Labels)
	value := ownSecret
	for _, each := range c.Spec.Template.Spec.Containers {
		value = cmp.Or(value, each.defaultCertificate(c.Meta.Namespace))
	}
	secret := qualified(value, c.Meta.Namespace)
	if strings.Contains(value, "$(") {
		// A variable in the name may hold the namespace too.
		if strings.Contains(secret.Namespace, "$(") || !strings.Contains(value, "/") {
			secret.Namespace = ""
		}
		if strings.Contains(secret.Name, "$(") {
			secret.Name = ""
		}
		return []Binding{{Secret: secret, Unclear: "its default certificate is " + value}}, nil
	}
	if secret.Name == "" || secret.Namespace == "" || s.namespace != "" && secret.Namespace != s.namespace {
		return nil, nil
	}
	fronts, err := list[service](ctx, s, services, kube.Scope{Namespace: c.Meta.Namespace}, ownNamespace)
	var addresses []string
	for _, front := range fronts {
		for _, port := range front.Spec.Ports {
			isHTTPS := port.Name == "https" || port.Port == httpsPort
			if isHTTPS && matches(front.Spec.Selector, c.Spec.Template.Meta.Labels) {
				addresses = append(addresses, front.addresses(port.Port)...)
			}
		}
	}
	switch err := unlessForbidden(err); {
	case err != nil || ownSecret != "" && len(addresses) == 0:
		return nil, err // Such a server is probed at its Pods alone.
	case ownSecret != "":
		return []Binding{{Secret: secret, Addresses: addresses, Inferred: true, ReadsItself: true}}, nil
	}
	b, err := s.defaultBinding(ctx, "nginx", secret, addresses)
	return []Binding{b}, err
}

type traefikSecret struct {
	SecretName  string `json:"secretName"`
	Passthrough bool   `json:"passthrough"`
}

// ingressRoute is an IngressRoute or an IngressRouteTCP.
type ingressRoute struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		EntryPoints []string `json:"entryPoints"`
		Routes      []struct {
			Match string `json:"match"`
		} `json:"routes"`
		TLS traefikSecret `json:"tls"`
	} `json:"spec"`
}

var (
	hostMatcher = regexp.MustCompile(`(?i)(!\s*)?\bHost(?:SNI|Header)?\(([^)]*)\)`)
	quoted      = regexp.MustCompile("[`\"]([^`\"]+)[`\"]")
)

// ruleHosts returns the hosts that a rule names outright.
func ruleHosts(rule string) (hosts []string) {
	for _, matcher := range hostMatcher.FindAllStringSubmatch(rule, -1) {
		for _, host := range quoted.FindAllStringSubmatch(matcher[2], -1) {
			if negated := matcher[1] != ""; !negated {
				hosts = append(hosts, strings.ToLower(host[1]))
			}
		}
	}
	return hosts
}

func (s *search) ingressRouteBindings(ctx context.Context, r ingressRoute) (_ []Binding, err error) {
	if r.Spec.TLS.SecretName == "" || r.Spec.TLS.Passthrough {
		return nil, nil
	}
	// Traefik picks from all the certificates that it has, whichever route names them.
	secret := types.NamespacedName{Namespace: r.Meta.Namespace, Name: r.Spec.TLS.SecretName}
	b := Binding{Secret: secret, Inferred: true, HasOtherSecrets: true}
	for _, route := range r.Spec.Routes {
		b.listed = append(b.listed, ruleHosts(route.Match)...)
	}
	b.Addresses, err = s.traefikAddresses(ctx, r.Spec.EntryPoints)
	return []Binding{b}, err
}

type tlsStore struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		DefaultCertificate traefikSecret   `json:"defaultCertificate"`
		Certificates       []traefikSecret `json:"certificates"`
	} `json:"spec"`
}

func (s *search) tlsStoreBindings(ctx context.Context, o tlsStore) (bindings []Binding, _ error) {
	addresses, err := s.traefikAddresses(ctx, nil)
	for _, certificate := range append(o.Spec.Certificates, o.Spec.DefaultCertificate) {
		secret := types.NamespacedName{Namespace: o.Meta.Namespace, Name: certificate.SecretName}
		if secret.Name == "" || slices.ContainsFunc(bindings, func(b Binding) bool { return b.Secret == secret }) {
			continue
		}
		b, err := s.defaultBinding(ctx, "traefik", secret, addresses)
		if err != nil {
			return nil, err
		}
		b.HasOtherSecrets = true
		if o.Meta.Name != "default" {
			b.Void = `Traefik uses only the TLSStore named "default"`
		}
		bindings = append(bindings, b)
	}
	return bindings, err
}

// traefikAddresses finds Traefik by its Helm chart's Service, whose ports are named after
// the entry points. Of several Traefiks, nothing says which one serves an object.
func (s *search) traefikAddresses(ctx context.Context, entryPoints []string) (addresses []string, _ error) {
	all, err := list[service](ctx, s, services, kube.Scope{Labels: "app.kubernetes.io/name=traefik"}, ownNamespace)
	fronts := slices.DeleteFunc(slices.Clone(all), func(s service) bool { return len(s.hosts()) == 0 })
	if err != nil || len(fronts) != 1 {
		return nil, unlessForbidden(err)
	}
	if len(entryPoints) == 0 {
		return fronts[0].addresses(httpsPort), nil
	}
	for _, port := range fronts[0].Spec.Ports {
		if slices.Contains(entryPoints, port.Name) && port.Port != httpPort {
			addresses = append(addresses, fronts[0].addresses(port.Port)...)
		}
	}
	return addresses, nil
}
