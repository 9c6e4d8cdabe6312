package prune

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/survey"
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
	return survey.Each(
		ctx,
		concurrentWrites,
		p.policy.Progress,
		"Pruning",
		p.pending(writingActions...),
		func(i int) error {
			p.settle(i, p.act(ctx, p.Items[i], p.secret(i)))
			return nil
		},
	)
}

// reconcile withdraws each action that the second look does not arrive at too, for the very
// same Secret. It adds none, but for clearing a mark.
func (p *Plan) reconcile(second *Plan) {
	p.Gaps, p.now = second.Gaps, second.now
	judgedAgain := map[types.NamespacedName]*Item{}
	for i, item := range second.Items {
		judgedAgain[item.key()] = &second.Items[i]
	}
	for _, i := range p.pending(writingActions...) {
		item, planned := &p.Items[i], p.secret(i)
		current, again := second.cluster.Get(item.Namespace, item.Name), judgedAgain[item.key()]
		switch {
		case current == nil:
			item.Outcome = Gone
		case again == nil:
			p.settle(i, errChanged)
		case again.Action == Unmark:
			*item = *again
		case again.Verdict == Unknown:
			*item = *again
			p.settle(i, errors.New(item.Reason))
		case !again.Action.Writes():
			*item = *again
			item.Outcome = Spared
		case again.Action != item.Action, again.Verdict != item.Verdict,
			current.UID != planned.UID, current.ResourceVersion != planned.ResourceVersion:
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
		patch.Metadata.Annotations = map[string]*string{
			hypershift.ExpiryKey: new(rules.Timestamp(p.now.Add(rules.TokenLifetime))),
		}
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

// mark is two annotations that say since when a Secret has been waiting. The UID makes it void on a copy.
type mark struct{ sinceKey, uidKey string }

// Time spent unreferenced does not count as time spent an orphan, nor the reverse.
var (
	unreferencedMark = mark{"kubectl-secrets.io/unreferenced-since", "kubectl-secrets.io/unreferenced-uid"}
	orphanMark       = mark{"kubectl-secrets.io/orphan-since", "kubectl-secrets.io/orphan-uid"}

	markKeys = []string{unreferencedMark.sinceKey, unreferencedMark.uidKey, orphanMark.sinceKey, orphanMark.uidKey}
)

func (m mark) since(s *inventory.Secret) (time.Time, bool) {
	if s.Annotations[m.uidKey] != string(s.UID) {
		return time.Time{}, false
	}
	since, err := time.Parse(time.RFC3339, s.Annotations[m.sinceKey])
	return since, err == nil
}

func (m mark) isOn(s *inventory.Secret) bool {
	_, marked := m.since(s)
	return marked
}

func (m mark) annotations(s *inventory.Secret, now time.Time) map[string]*string {
	return map[string]*string{m.sinceKey: new(rules.Timestamp(now)), m.uidKey: new(string(s.UID))}
}

// hasMarkKeys is true of void marks too.
func hasMarkKeys(s *inventory.Secret) bool {
	for _, key := range markKeys {
		if _, set := s.Annotations[key]; set {
			return true
		}
	}
	return false
}
