package prune

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/audit"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

const (
	concurrentWrites = 8
	// wholeSecrets is how many are read at once. One of 1 MiB takes several times that on its way through.
	wholeSecrets = 4
)

var secretsResource = corev1.SchemeGroupVersion.WithResource("secrets")

// Plan is a verdict and an action for each selected Secret. Its fields are for reading.
type Plan struct {
	// Items are sorted by namespace and name.
	Items []Item `json:"items"`
	Gaps  []Gap  `json:"unreadable"`
	// Backup is the file that Apply wrote, if any.
	Backup string `json:"backup,omitempty"`
	// Cluster is the UID of the namespace kube-system.
	Cluster types.UID `json:"cluster,omitempty"`
	// Deferred counts the deletions beyond Options.Limit.
	Deferred int `json:"deferred,omitempty"`
	// Audit is nil without Options.AuditLogs.
	Audit *AuditSummary `json:"auditLog,omitempty"`
	// Warnings are about input that may not do what was meant.
	Warnings []string `json:"warnings,omitempty"`
	// SuggestedRules would delete the leftovers that no rule can prove to be orphans.
	SuggestedRules []SuggestedRule `json:"suggestedRules,omitempty"`

	clients *kube.Clients
	policy  *policy
	backup  *backup
	now     time.Time
	// cluster has the Secrets as they were last judged.
	cluster *inventory.Set
}

// NewPlan reads the cluster and judges its Secrets. It changes nothing.
func NewPlan(ctx context.Context, config *rest.Config, options Options) (*Plan, error) {
	policy, err := newPolicy(options)
	if err != nil {
		return nil, err
	}
	backup, err := newBackup(options)
	if err != nil {
		return nil, err
	}
	// Listing everything draws a warning for each deprecated API, which the user cannot help.
	config = rest.CopyConfig(config)
	config.WarningHandlerWithContext = rest.NoWarnings{}
	// An audit log must show which reads were ours.
	if !strings.HasPrefix(config.UserAgent, audit.OwnUserAgent) {
		config.UserAgent = audit.OwnUserAgent + "library " + config.UserAgent
	}
	clients, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	if err := policy.checkPermissions(ctx, clients); err != nil {
		return nil, err
	}
	if len(policy.AuditLogs) > 0 {
		policy.auditLog, err = policy.readAuditLogs(ctx)
		if err != nil {
			return nil, err
		}
	}
	plan, err := observe(ctx, clients, policy)
	if err != nil {
		return nil, err
	}
	plan.backup, plan.Warnings = backup, policy.idleKeeps(plan.cluster)
	if err := cmp.Or(plan.accountForReviewed(), plan.checkNames()); err != nil {
		return nil, err
	}
	if policy.auditLog != nil {
		plan.summarizeAuditLog()
	}
	plan.deferBeyondLimit()
	plan.suggestRules()
	plan.Warnings = append(plan.Warnings, policy.ruleWarnings(plan.Items)...)
	return plan, nil
}

// checkPermissions leaves out the lists of other resources: lacking one makes a gap.
func (p *policy) checkPermissions(ctx context.Context, clients *kube.Clients) error {
	secrets := secretsResource.GroupResource()
	denied, err := clients.Denied(ctx, kube.Permission{Verb: "list", Resource: secrets})
	if len(denied) > 0 {
		return problem.Failf("missing permission to list secrets cluster-wide").
			Hintf("even a run in one namespace lists them in all, since one Secret can name another").
			Hintf("bind a role from deploy/rbac/prune-orphans.yaml with a ClusterRoleBinding")
	}
	if err != nil || p.DryRun {
		return err
	}
	var needed []kube.Permission
	verbs := []string{"patch", "delete"}
	if p.Backup != "" {
		verbs = append(verbs, "get")
	}
	for _, verb := range verbs {
		needed = append(needed, kube.Permission{Verb: verb, Resource: secrets, Namespace: p.Namespace})
	}
	return clients.Require(ctx, needed...)
}

func (p *Plan) secret(i int) *inventory.Secret {
	return p.cluster.Get(p.Items[i].Namespace, p.Items[i].Name)
}

// suggestRules joins the leftovers' suggestions, into one for each system and namespace.
func (p *Plan) suggestRules() {
	positions := map[Rule]int{}
	for _, item := range p.Items {
		if item.suggestion == nil {
			continue
		}
		entry := *item.suggestion
		for p.policy.isOn(entry.Name) {
			entry.Name += "-more"
		}
		i, known := positions[entry.Name]
		if !known {
			positions[entry.Name] = len(p.SuggestedRules)
			p.SuggestedRules = append(p.SuggestedRules, entry)
			continue
		}
		joined := &p.SuggestedRules[i]
		joined.Names = append(joined.Names, item.Name)
		if !slices.Contains(joined.Types, item.Type) {
			joined.Types = append(joined.Types, item.Type)
		}
	}
}

// CheckLimit refuses a plan with more deletions than Options.MaxDelete. Apply does so too.
func (p *Plan) CheckLimit() error {
	if deletions, limit := len(p.pending(Delete)), p.policy.MaxDelete; limit != nil && *limit >= 0 &&
		deletions > *limit {
		return problem.Refusef("the plan deletes %d, more than --max-delete %d; "+
			"nothing was changed", deletions, *limit).
			Hintf("check the plan, then raise the limit, or narrow the run with -n, -l, --rules or --limit")
	}
	return nil
}

// pending returns the indexes of the items with one of the actions, and no outcome yet.
func (p *Plan) pending(actions ...Action) []int {
	var indexes []int
	for i, item := range p.Items {
		if item.Outcome == "" && slices.Contains(actions, item.Action) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
