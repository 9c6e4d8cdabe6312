// Package consumer finds the objects that serve a Secret's certificate, with their
// hosts and addresses.
package consumer

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

const (
	anyHost   = "*"
	httpPort  = 80
	httpsPort = 443
)

// Binding is one use of a Secret: by an object such as an Ingress, or by one listener of a Gateway.
type Binding struct {
	Kind     string
	Object   types.NamespacedName
	Listener string
	Secret   types.NamespacedName
	// Addresses are HOST:PORT.
	Addresses []string
	// Inferred is set if the object does not publish addresses, so that they may be missing
	// or out of reach without anything being wrong.
	Inferred bool
	// Notes say what may keep the certificate from being served, and what to do.
	Notes []string
	// Void, if set, says why the object names the Secret but does not get it.
	Void string
	// Unclear, if set, says why we cannot tell whether the object gets the Secret. What is not
	// known of the Secret's namespace and name is then empty.
	Unclear string
	// ReadsItself is set for a workload that reads the Secret through the API, if that exists.
	ReadsItself bool
	// HasOtherSecrets is set when a host might have a second certificate of another key type.
	HasOtherSecrets bool
	// Ingress is the object itself, if it is one.
	Ingress *networkingv1.Ingress

	// listed hosts are meant to get this certificate; routed ones get it if it covers
	// them; taken ones are listed for another Secret. All may be wildcards.
	listed, routed, taken []string
	// isDefault is set for a certificate that hosts get when they have no other.
	isDefault bool
	kind      *kind
	// part tells apart the bindings of an object that has no listeners.
	part string
}

func (b Binding) String() string { return b.Kind + " " + strings.TrimPrefix(b.Object.String(), "/") }

// Hosts returns the hosts for which the consumer should present a certificate that has
// the given DNS names. The one empty host stands for connections without SNI.
func (b Binding) Hosts(names []string) (hosts []string) {
	for _, pattern := range b.listed {
		within := b.namesWithin(pattern, names)
		if len(within) == 0 && pattern != anyHost {
			within = []string{pattern}
		}
		hosts = append(hosts, within...)
	}
	for _, pattern := range b.routed {
		if Covers(names, pattern) && !b.isTaken(pattern, "") {
			hosts = append(hosts, pattern)
		}
		if strings.HasPrefix(pattern, "*") {
			hosts = append(hosts, b.namesWithin(pattern, names)...)
		}
	}
	if len(hosts) == 0 {
		hosts = b.namesWithin(anyHost, names)
	}
	if len(hosts) == 0 && !b.isDefault {
		hosts = slices.Clone(names)
	}
	if len(hosts) == 0 {
		return []string{""}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// Relying returns the hosts that have no certificate of their own, and may get this one by default.
func (b Binding) Relying() []string {
	if !b.isDefault {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(b.routed), func(host string) bool { return b.isTaken(host, "") })
}

// MayName reports whether the binding is for the Secret, or is unclear and could be.
func (b Binding) MayName(secret types.NamespacedName) bool {
	return b.Secret == secret || b.Unclear != "" &&
		cmp.Or(b.Secret.Namespace, secret.Namespace) == secret.Namespace &&
		cmp.Or(b.Secret.Name, secret.Name) == secret.Name
}

func (b Binding) namesWithin(pattern string, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !routes(pattern, name) || b.isTaken(name, pattern)
	})
}

// isTaken reports whether another Secret is listed for host more exactly than by pattern.
func (b Binding) isTaken(host, pattern string) bool {
	exactness := func(pattern string) int { return len(strings.TrimPrefix(pattern, "*")) }
	return slices.ContainsFunc(b.taken, func(other string) bool {
		return routes(other, host) && exactness(other) > exactness(pattern)
	})
}

// routes matches as Gateways do: a wildcard stands for any number of labels.
func routes(pattern, host string) bool {
	suffix, wildcard := strings.CutPrefix(pattern, "*")
	return pattern == host || wildcard && strings.HasSuffix(host, suffix)
}

// Covers matches as TLS clients do: a wildcard among the names stands for one label.
func Covers(names []string, host string) bool {
	_, parent, _ := strings.Cut(host, ".")
	return slices.Contains(names, host) || slices.Contains(names, "*."+parent)
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// IsDeclared reports whether Find read the binding from an object.
func (b Binding) IsDeclared() bool { return b.kind != nil }

type service corev1.Service

func matches(selector, set labels.Set) bool {
	return len(selector) > 0 && labels.SelectorFromSet(selector).Matches(set)
}

// hosts are where the Service is reached from outside the cluster.
func (s service) hosts() []string {
	hosts := slices.Clone(s.Spec.ExternalIPs)
	for _, balancer := range s.Status.LoadBalancer.Ingress {
		if host := cmp.Or(balancer.IP, balancer.Hostname); host != "" {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// addresses takes a port as Istio does: for the Service's port, or else its target.
func (s service) addresses(port int32) (addresses []string) {
	i := slices.IndexFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })
	if i < 0 {
		i = slices.IndexFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.TargetPort.IntVal == port })
	}
	if i < 0 {
		return nil
	}
	for _, host := range s.hosts() {
		addresses = append(addresses, address(host, s.Spec.Ports[i].Port))
	}
	return addresses
}
