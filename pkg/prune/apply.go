package prune

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

var (
	writingActions = []Action{Delete, Expire, Mark, Unmark}
	errChanged     = errors.New("it changed after the plan was made")
)

// Apply reads the cluster again, does those of the plan's actions that still hold, and sets
// each one's Outcome. A Secret's failure is an outcome; an error means that the run was cut short.
func (p *Plan) Apply(ctx context.Context) error {
	if p.policy.DryRun {
		return errors.New("a dry run's plan cannot be applied")
	}
	if err := p.CheckLimit(); err != nil || len(p.pending(writingActions...)) == 0 {
		return err
	}
	// The backup comes first, so that nothing slow stands between the second look and the deletes.
	if err := p.writeBackup(ctx); err != nil {
		return fmt.Errorf("nothing was changed, as the backup failed: %w", err)
	}
	second, err := observe(ctx, p.clients, p.policy)
	if err != nil {
		return fmt.Errorf("nothing was changed, as the cluster could not be read again: %w", err)
	}
	p.reconcile(second)
	return each(ctx, concurrentWrites, p.policy.Progress, "Pruning", p.pending(writingActions...), func(i int) error {
		p.settle(i, p.act(ctx, p.Items[i], p.secret(i)))
		return nil
	})
}

// reconcile withdraws each action that the second look does not arrive at too, for the very
// same Secret. It adds none, but for clearing a mark.
func (p *Plan) reconcile(second *Plan) {
	p.Gaps, p.now = second.Gaps, second.now
	present := map[types.NamespacedName]int{}
	for i, item := range second.Items {
		present[item.key()] = i
	}
	for _, i := range p.pending(writingActions...) {
		item, planned := &p.Items[i], p.secret(i)
		current := second.cluster.Get(item.Namespace, item.Name)
		k, selected := present[item.key()]
		switch {
		case current == nil:
			item.Outcome = Gone
		case !selected:
			p.settle(i, errChanged)
		case second.Items[k].Action == Unmark:
			*item = second.Items[k]
		case second.Items[k].Verdict == Unknown:
			*item = second.Items[k]
			p.settle(i, errors.New(item.Reason))
		case !second.Items[k].Action.Writes():
			*item = second.Items[k]
			item.Outcome = Spared
		case second.Items[k].Action != item.Action || second.Items[k].Verdict != item.Verdict || current.UID != planned.UID || current.ResourceVersion != planned.ResourceVersion:
			p.settle(i, errChanged)
		}
	}
	p.cluster = second.cluster
}

func (p *Plan) settle(i int, err error) {
	item := &p.Items[i]
	switch {
	case err == nil:
		item.Outcome = Done
	case secretIsGone(err, item.Name):
		item.Outcome = Gone
	case apierrors.IsConflict(err):
		item.Outcome, item.Error = Failed, errChanged.Error()
	default:
		item.Outcome, item.Error = Failed, err.Error()
	}
}

// secretIsGone tells the API server's word on this Secret from the 404 of a proxy.
func secretIsGone(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// act writes only to the very version of the Secret that was judged.
func (p *Plan) act(ctx context.Context, item Item, s *inventory.Secret) error {
	client := p.clients.Metadata.Resource(secretsResource).Namespace(s.Namespace)
	var patch struct {
		Metadata struct {
			metav1.Preconditions
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.Preconditions = metav1.Preconditions{UID: &s.UID, ResourceVersion: &s.ResourceVersion}
	switch item.Action {
	case Delete:
		return client.Delete(ctx, s.Name, metav1.DeleteOptions{Preconditions: &patch.Metadata.Preconditions})
	case Expire:
		patch.Metadata.Annotations = map[string]*string{hypershift.ExpiryKey: new(rules.Timestamp(p.now.Add(rules.TokenLifetime)))}
	case Mark:
		patch.Metadata.Annotations = unreferencedMark.annotations(s, p.now)
		if item.Verdict == Orphan {
			patch.Metadata.Annotations = orphanMark.annotations(s, p.now)
		}
	case Unmark:
		patch.Metadata.Annotations = map[string]*string{}
		for _, key := range markKeys {
			patch.Metadata.Annotations[key] = nil
		}
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = client.Patch(ctx, s.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}
