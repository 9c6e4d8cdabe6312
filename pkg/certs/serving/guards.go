package serving

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
)

func notFound(secret types.NamespacedName) *problem.Error {
	return problem.Failf("Secret %s was not found", secret).Hintf("check the name, and the namespace (-n)")
}

// guardConsumers refuses a certificate that would break one of the consumers.
func (r *run) guardConsumers(bindings []consumer.Binding, allowHostLoss bool) error {
	var lost []string
	for _, t := range r.targets {
		for _, b := range bindings {
			if b.Secret != t.after.Ref() || b.Void != "" || !t.replaces() {
				continue
			}
			for _, host := range t.lostHosts(b) {
				lost = append(lost, fmt.Sprintf("%s (%s)", host, b))
			}
			if !gce.Manages(b.Ingress) {
				continue
			}
			doubt, err := gce.Accepts(t.after.Chain)
			if err != nil {
				return problem.Refusef("Google Cloud rejects %w, which would stop every certificate of %s from being renewed", err, b)
			}
			if doubt != "" {
				r.warnf("%s: %s", b, doubt)
			}
		}
	}
	if lost = slices.Compact(lost); len(lost) > 0 && !allowHostLoss {
		return problem.Refusef("the new certificate does not cover %s, which the old one does", abridged(lost)).
			Hintf("have it reissued with every host, or pass --allow-host-loss if clients no longer need them")
	}
	return nil
}

func (t *target) lostHosts(b consumer.Binding) []string {
	old := dnsNames(t.before.Leaf())
	return slices.DeleteFunc(b.Hosts(old), func(host string) bool { return !consumer.Covers(old, host) || t.covers(host) })
}

// dropUncoveredHosts keeps a loss that the user has accepted from failing the proof.
func (r *run) dropUncoveredHosts() {
	for _, t := range r.targets {
		for _, f := range t.fronts {
			f.hosts = slices.DeleteFunc(f.hosts, func(host string) bool { return !t.covers(host) })
		}
	}
}
