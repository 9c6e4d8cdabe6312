// Package rules holds the evidence that a Secret's purpose is gone, and the conventions by
// which Secrets are used without being named. It reads nothing from the cluster itself.
package rules

import (
	"fmt"
	"slices"
	"time"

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

// Rule judges the Secrets of one system.
type Rule struct {
	Name      Name
	ByDefault bool
	// RestsOnAbsence is set when the evidence is that some object is not there. It may be back in a minute.
	RestsOnAbsence bool
	// OwnerResource is the resource of that object, as a rules file spells it.
	OwnerResource string

	evidence func(*inventory.Secret, *Facts) Finding
	// controllers are globs for the field managers under which the system writes its Secrets.
	controllers []string
	// ownerGroups are the API groups whose objects own such Secrets as part of the convention.
	ownerGroups []string

	// overrides are the reasons of conventions that do not stop the rule, besides its own.
	overrides []string
	// standsInFor are the built-in rules whose conventions do not stop a user's rule.
	standsInFor []Name
	// heedsAnyTag lets any label that names a live custom resource protect, not only an "owner".
	heedsAnyTag bool
}

// All is every rule, in the order in which they are asked.
var All = []Rule{
	{
		Name: HyperShift, ByDefault: true, RestsOnAbsence: true, evidence: judgeHyperShift,
		controllers: []string{"hypershift*", "ignition-server*"},
	},
	{Name: BootstrapToken, ByDefault: true, evidence: judgeBootstrapToken},
	{
		Name: NodePassword, ByDefault: true, RestsOnAbsence: true, evidence: judgeNodePassword,
		// k3s writes as k3s-supervisor@NODE. Older releases of k3s and RKE2 wrote as deploy@NODE.
		controllers: []string{"k3s*", "rke2*", "deploy@*"}, ownerGroups: []string{nodes.Group},
	},
	{
		Name: CertManager, RestsOnAbsence: true, evidence: judgeCertManager,
		// Before it used server-side apply, cert-manager wrote under the name of its binary.
		controllers: []string{"cert-manager*", "controller"}, ownerGroups: []string{certificates.Group},
	},
	{Name: Kustomize, RestsOnAbsence: true, evidence: judgeKustomize, overrides: []string{gitOps, managedBy}},
	{
		Name: ClusterAPI, RestsOnAbsence: true, evidence: judgeClusterAPI,
		// Each of Cluster API's binaries is called manager.
		controllers: []string{"manager", "capi-*", "cluster-api*"},
		ownerGroups: []string{clusters.Group, "controlplane." + clusters.Group, "bootstrap." + clusters.Group},
	},
	{Name: Helm, evidence: judgeHelm},
}

// Systems is All, and what is known of Secrets that no built-in rule deletes.
var Systems = append(slices.Clip(All), Rule{Name: accountToken, evidence: judgeAccountToken})

// Judge says what the rule makes of a Secret, protections aside.
func (r Rule) Judge(s *inventory.Secret, f *Facts) Finding {
	finding := r.evidence(s, f)
	if r.controllers == nil || !finding.Conclusion.Orphaned() && finding.Conclusion != NeedsValues {
		return finding
	}
	if doubt := r.doubtOfOrigin(s); doubt != "" {
		return Unproven.because("%s, but %s", finding.Reason, doubt)
	}
	return finding
}

// doubtOfOrigin asks who wrote the values. A controller's annotation outlasts them, and it cannot
// make again what someone else put there.
func (r Rule) doubtOfOrigin(s *inventory.Secret) string {
	isController := func(w inventory.Write) bool { return matchesAny(w.Manager, r.controllers...) }
	wrote := false
	for _, w := range s.Writes {
		if !isController(w) && w.OwnsValues() {
			return w.Manager + " wrote values into it"
		}
		wrote = wrote || isController(w) && w.WroteValues()
	}
	if !wrote {
		return "managedFields does not show that " + string(r.Name) + " wrote its values"
	}
	return ""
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
	// Unproven is for a Secret that looks left over, where only the user can know.
	Unproven
	// Delete is for an orphan.
	Delete
	// Expire is for an orphan that must first be given an expiry.
	Expire
	// Expiring is for an orphan whose expiry has yet to pass.
	Expiring
)

// Orphaned reports whether the Secret's purpose is gone.
func (c Conclusion) Orphaned() bool { return c >= Delete }

// Finding is a conclusion, with a reason that a person can check.
type Finding struct {
	Conclusion Conclusion
	Reason     string
}

func (c Conclusion) because(format string, args ...any) Finding {
	return Finding{c, fmt.Sprintf(format, args...)}
}

// Timestamp is how reasons and annotations spell a time.
func Timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
