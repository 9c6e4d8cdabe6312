package prune

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

func (i Item) key() types.NamespacedName {
	return types.NamespacedName{Namespace: i.Namespace, Name: i.Name}
}

// indexReviewed refuses options under which a reviewed change could not come up again: the
// run would then spare everything, and seem to have done its job.
func (p *policy) indexReviewed() error {
	if p.Reviewed == nil {
		return nil
	}
	p.reviewed = map[types.NamespacedName]Item{}
	for _, item := range p.Reviewed.Items {
		var missing string
		switch {
		case item.Action == Keep || item.Action == Report:
			continue
		case !slices.Contains(writingActions, item.Action):
			return problem.Failf("--plan: %s has the unknown action %q", item.key(), item.Action)
		case item.Namespace == "" || item.Name == "" || item.UID == "":
			return problem.Failf("--plan: %s lacks a namespace, name or uid", item.key()).
				Hintf("make the plan again with --dry-run -o json")
		case item.Action == Unmark:
		case p.Unmark:
			return problem.Failf("--unmark only removes marks, but the plan would %s %s", item.Action, item.key())
		case item.Rule != "" && !p.isOn(item.Rule):
			missing = "the rule " + string(item.Rule)
		case item.Verdict == Unreferenced && !p.IncludeUnreferenced:
			missing = "--include-unreferenced"
		case item.Verdict == Orphan && item.Action == Mark && p.OrphanGrace == 0:
			missing = "--orphan-grace"
		}
		if missing != "" {
			return problem.Failf("--plan: it was made with %s, which is off now", missing).
				Hintf("every Secret is judged again, so repeat the dry run's flags")
		}
		p.reviewed[item.key()] = item
	}
	return nil
}

// holdToReview takes back any action that was not reviewed for this very Secret.
func (p *policy) holdToReview(item Item) Item {
	reviewed, given := p.reviewed[item.key()]
	switch {
	case !given || reviewed.UID == item.UID && reviewed.Action == item.Action:
		return item
	case reviewed.UID != item.UID:
		item.Reason = "the plan is for an earlier Secret of this name"
	case item.Action.Writes() && item.Action != Unmark:
		item.Reason = fmt.Sprintf("the plan says %s, not %s: %s", reviewed.Action, item.Action, item.Reason)
	}
	item.Action, item.Outcome = Keep, Spared
	return item
}

// accountForReviewed makes sure that no reviewed change is dropped in silence.
func (p *Plan) accountForReviewed() error {
	if p.policy.Reviewed == nil {
		return nil
	}
	if cluster := p.policy.Reviewed.Cluster; cluster != "" && p.Cluster != "" && cluster != p.Cluster {
		return problem.Failf("--plan: it was made for another cluster").Hintf("check --context and --kubeconfig")
	}
	leftOut := len(p.policy.reviewed) - len(p.Items)
	for _, item := range p.policy.reviewed {
		if p.cluster.Get(item.Namespace, item.Name) == nil && p.policy.inScope(item.Namespace, item.Name) {
			item.Outcome, item.Reason = Gone, "it is already gone"
			p.Items = append(p.Items, item)
			leftOut--
		}
	}
	slices.SortFunc(p.Items,
		func(a, b Item) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	if leftOut > 0 {
		p.Warnings = append(
			p.Warnings,
			fmt.Sprintf("-n, -l or the names given leave out %d of the plan's %d changes", leftOut,
				len(p.policy.reviewed)),
		)
	}
	return nil
}

func (p *Plan) checkNames() error {
	for _, given := range p.policy.Names {
		if slices.ContainsFunc(p.Items, func(item Item) bool { return spells(given, item.Namespace, item.Name) }) {
			continue
		}
		err := problem.Failf("there is no Secret %q among those chosen; nothing was changed", given)
		if i := slices.IndexFunc(p.cluster.All,
			func(s *inventory.Secret) bool { return spells(given, s.Namespace, s.Name) }); i >= 0 {
			return err.Hintf("there is one in namespace %s, but -n, -l or --plan leaves it out",
				p.cluster.All[i].Namespace)
		}
		return err
	}
	return nil
}

// deferBeyondLimit leaves all but the oldest deletions to a later run.
func (p *Plan) deferBeyondLimit() {
	deletions := p.pending(Delete)
	if p.policy.Limit == 0 || len(deletions) <= p.policy.Limit {
		return
	}
	slices.SortStableFunc(deletions, func(a, b int) int { return p.Items[a].Created.Compare(p.Items[b].Created) })
	for _, i := range deletions[p.policy.Limit:] {
		p.Items[i].Action = Report
		p.Items[i].Reason += "; left for a later run by --limit"
		p.Deferred++
	}
}
