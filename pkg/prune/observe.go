package prune

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/helm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/refs"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/survey"
)

// observe reads the cluster once, and judges the selected Secrets.
func observe(ctx context.Context, clients *kube.Clients, policy *policy) (*Plan, error) {
	facts, finder, err := survey.Survey{
		Clients: clients, PageSize: policy.PageSize, Explained: policy.Explain,
		OwnerResources: policy.ownerResources(), Progress: policy.Progress,
	}.Run(ctx)
	if err != nil {
		return nil, err
	}
	facts.HelmHistory = policy.HelmHistory
	p := &Plan{
		Gaps: policy.gaps(facts.Unreadable), Cluster: facts.ClusterID,
		clients: clients, policy: policy, now: facts.Now, cluster: facts.Secrets,
	}
	j := judge{policy: policy, facts: facts, blindSpot: blindSpot(p.Gaps)}
	var selected []*inventory.Secret
	for _, s := range facts.Secrets.All {
		if policy.selects(s) {
			selected = append(selected, s)
		}
	}
	p.Items = make([]Item, len(selected))
	var undecided []int
	for i, s := range selected {
		d := j.decide(s)
		if d.needsValues && !policy.Unmark {
			undecided = append(undecided, i)
		}
		p.Items[i] = policy.holdToReview(d.Item)
	}
	if err := p.judgeByValues(ctx, j, undecided); err != nil {
		return nil, err
	}
	return p, p.judgeByHelmRecords(ctx, j, finder)
}

// judgeByValues holds the values of a few Secrets at a time. Listing one by name takes no right to get it.
func (p *Plan) judgeByValues(ctx context.Context, j judge, undecided []int) error {
	var judging sync.Mutex
	return survey.Each(ctx, wholeSecrets, j.Progress, "Reading values for the rules", undecided, func(i int) error {
		s, scope := p.secret(i), kube.Named(p.Items[i].key())
		err := kube.EachBuiltIn(ctx, p.clients, secretsResource, scope, func(whole *corev1.Secret) error {
			judging.Lock()
			defer judging.Unlock()
			j.facts.Values[s] = whole.Data
			p.Items[i] = j.holdToReview(j.decide(s).Item)
			delete(j.facts.Values, s)
			return nil
		})
		if err != nil {
			reason := fmt.Sprintf("%s; its values could not be read: %v", p.Items[i].Reason, err)
			p.Items[i].Reason = strings.TrimPrefix(reason, "; ")
		}
		return ctx.Err()
	})
}

// judgeByHelmRecords keeps what a Helm revision names. Records are large and hold passwords, so they are read
// only for the namespaces in which something else is to be deleted.
func (p *Plan) judgeByHelmRecords(ctx context.Context, j judge, finder *refs.Finder) error {
	atRisk, leaving := map[string][]int{}, map[inventory.Object]bool{}
	for i, item := range p.Items {
		switch removed := item.Action == Delete || item.Action == Expire; {
		case item.Type == helm.RecordType:
			// With a limit, the revision may be left for a later run.
			leaving[inventory.Object{Kind: "Secret", Namespace: item.Namespace, Name: item.Name}] = removed &&
				j.Limit == 0
		case !j.Unmark && (removed || item.doomed || j.Explain != ""):
			atRisk[item.Namespace] = append(atRisk[item.Namespace], i)
		}
	}
	p.noteUnreadRecords(j.facts.Releases, atRisk)
	var records []helm.Record
	bearsOn := map[helm.Record][]string{}
	for namespace := range atRisk {
		for _, record := range j.facts.Releases.For(namespace) {
			if bearsOn[record] == nil && !leaving[record.Object] {
				records = append(records, record)
			}
			bearsOn[record] = append(bearsOn[record], namespace)
		}
	}
	if len(records) == 0 {
		return nil
	}
	var oneAtATime sync.Mutex
	var opener helm.Opener
	unread := map[string]string{}
	err := survey.Each(
		ctx,
		wholeSecrets,
		j.Progress,
		"Reading Helm's records",
		records,
		func(record helm.Record) error {
			value, err := fetchRecord(ctx, p.clients, record)
			oneAtATime.Lock()
			defer oneAtATime.Unlock()
			if err == nil && len(value) > 0 {
				var revision *helm.Revision
				if revision, err = opener.Open(value); err == nil {
					finder.ReadRevision(record, revision)
				}
			}
			for _, namespace := range bearsOn[record] {
				if err != nil {
					unread[namespace] = max(unread[namespace],
						fmt.Sprintf("Helm's record in %s could not be read: %v", record, err))
				}
			}
			return ctx.Err()
		},
	)
	for i := range p.Items {
		if s := p.secret(i); s.InUse() && (p.Items[i].Verdict != InUse || j.Explain != "") {
			p.Items[i] = j.holdToReview(j.decide(s).Item)
		}
	}
	for namespace, reason := range unread {
		j.blindSpot = reason
		for _, i := range atRisk[namespace] {
			p.Items[i] = j.holdToReview(j.decide(p.secret(i)).Item)
		}
	}
	return err
}

// noteUnreadRecords warns a user who would delete by hand what is only reported.
func (p *Plan) noteUnreadRecords(releases *helm.Index, atRisk map[string][]int) {
	var unread bool
	for i, item := range p.Items {
		if i == 0 || item.Namespace != p.Items[i-1].Namespace {
			unread = atRisk[item.Namespace] == nil && len(releases.For(item.Namespace)) > 0
		}
		if unread && item.Verdict == Unreferenced {
			p.Items[i].Reason += "; --explain also searches Helm's records"
		}
	}
}

// fetchRecord returns nothing for a record that Helm has removed meanwhile.
func fetchRecord(ctx context.Context, clients *kube.Clients, record helm.Record) (value []byte, err error) {
	const key = "release"
	scope := kube.Named(types.NamespacedName{Namespace: record.Namespace, Name: record.Name})
	if record.Kind == "ConfigMap" {
		configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
		err = kube.EachBuiltIn(ctx, clients, configMaps, scope, func(configMap *corev1.ConfigMap) error {
			value = []byte(configMap.Data[key])
			return nil
		})
		return value, err
	}
	err = kube.EachBuiltIn(ctx, clients, secretsResource, scope, func(secret *corev1.Secret) error {
		value = secret.Data[key]
		return nil
	})
	return value, err
}

func (p *policy) gaps(unreadable map[schema.GroupResource]error) []Gap {
	gaps := []Gap{}
	for resource, err := range unreadable {
		ignored := slices.Contains(p.IgnoreResources, resource.String()) ||
			slices.Contains(p.IgnoreResources, "*."+resource.Group)
		gaps = append(gaps, Gap{Resource: resource.String(), Reason: err.Error(), Ignored: ignored})
	}
	slices.SortFunc(gaps, func(a, b Gap) int { return cmp.Compare(a.Resource, b.Resource) })
	return gaps
}

// blindSpot holds for every Secret, since any object can name one in another namespace.
func blindSpot(gaps []Gap) string {
	var unread []string
	for _, gap := range gaps {
		if !gap.Ignored {
			unread = append(unread, gap.Resource)
		}
	}
	switch len(unread) {
	case 0:
		return ""
	case 1:
		return unread[0] + " could not be read"
	}
	return fmt.Sprintf("%s and %d more could not be read", unread[0], len(unread)-1)
}
