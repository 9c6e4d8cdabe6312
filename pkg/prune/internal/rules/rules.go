// Package rules holds the evidence that a Secret's purpose is gone, and the conventions by
// which Secrets are used without being named. It reads nothing from the cluster itself.
package rules

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// Name is what --rules calls a rule.
type Name string

// The rules' names.
const (
	HyperShift     Name = "hypershift"
	BootstrapToken Name = "bootstrap-token"
	NodePassword   Name = "node-password"
	CertManager    Name = "cert-manager"
	Kustomize      Name = "kustomize"
	ClusterAPI     Name = "cluster-api"
	Helm           Name = "helm"
)

// Rule judges the Secrets of one system. It is asked only about those that nothing names.
type Rule struct {
	Name      Name
	ByDefault bool
	Judge     func(*inventory.Secret, *Facts) Finding
	// ownerGroups are the API groups whose objects own such Secrets as part of the convention.
	ownerGroups []string
}

// All is every rule, in the order in which they are asked.
var All = []Rule{
	{Name: HyperShift, ByDefault: true, Judge: judgeHyperShift},
	{Name: BootstrapToken, ByDefault: true, Judge: judgeBootstrapToken},
	{Name: NodePassword, ByDefault: true, Judge: judgeNodePassword, ownerGroups: []string{nodes.Group}},
	{Name: CertManager, Judge: judgeCertManager, ownerGroups: []string{certificates.Group}},
	{Name: Kustomize, Judge: judgeKustomize},
	{Name: ClusterAPI, Judge: judgeClusterAPI, ownerGroups: []string{clusters.Group, "controlplane." + clusters.Group, "bootstrap." + clusters.Group}},
	{Name: Helm, Judge: judgeHelm},
}

// Conclusion is what a rule makes of a Secret.
type Conclusion int

const (
	// NoOpinion is for Secrets that are not the rule's.
	NoOpinion Conclusion = iota
	// NeedsValues asks to be called again, with the Secret in Facts.Values.
	NeedsValues
	// Undecidable means that the evidence could not be read or understood.
	Undecidable
	// Needed means that the Secret may still serve its purpose.
	Needed
	// Delete is for an orphan.
	Delete
	// Expire is for an orphan that must first be given an expiry.
	Expire
	// Expiring is for an orphan whose expiry has yet to pass.
	Expiring
)

// Finding is a conclusion, with a reason that a person can check.
type Finding struct {
	Conclusion Conclusion
	Reason     string
}

func (c Conclusion) because(format string, args ...any) Finding {
	return Finding{c, fmt.Sprintf(format, args...)}
}

// Protection returns why a Secret is kept although nothing names it, or nothing. The rule,
// which may be the zero one, sets aside its own convention and its own vanished owners.
func (r Rule) Protection(s *inventory.Secret) string {
	if len(s.Finalizers) > 0 {
		return "has the finalizer " + s.Finalizers[0]
	}
	for _, owner := range s.Owners {
		group := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group
		ownKind := slices.Contains(r.ownerGroups, group) && (group != nodes.Group || owner.Kind == "Node")
		if s.HasLiveOwner || !ownKind {
			return "owned by " + owner.Kind + " " + owner.Name
		}
	}
	for _, c := range conventions {
		if !slices.Contains(c.rules, r.Name) && c.matches(s) {
			return c.reason
		}
	}
	return ""
}

// Timestamp is how reasons and annotations spell a time.
func Timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
