package encrypt

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rewrite"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

const rewriting = "Rewriting"

// newPass spreads its requests over the servers, or sends them to the kubeconfig's address if they are not all known.
func (r *runner) newPass(servers apiservers.Survey, visit rewrite.Visit, progress func(done, total int)) (*rewrite.Pass, error) {
	options, addresses := r.options.Pass, servers.Addresses()
	if !servers.Complete() {
		addresses = []*rest.Config{r.cluster}
	}
	settings := rewrite.Options{
		ChunkSize: options.ChunkSize, Concurrency: options.Concurrency, QPS: options.QPS,
		Patience: r.goal.WaitTimeout, Visit: visit, Progress: progress,
	}
	// A reading is always of everything: a narrowed one would show nothing.
	if visit != rewrite.Get {
		settings.Namespace, settings.Selector = options.Namespace, options.Selector
	}
	return rewrite.New(addresses, settings)
}

// rewrite patches everything that the layout covers, or in a dry run counts it.
func (r *runner) rewrite(ctx context.Context, servers apiservers.Survey, layout config.Layout) (rotation.Rewritten, error) {
	visit, events := rewrite.Patch, &lock.Events{}
	if !r.goal.DryRun {
		events.Client = r.clients.Core.Events(lock.Namespace)
	}
	if r.goal.DryRun {
		visit = rewrite.Count
	} else if r.goal.RewriteAll {
		visit = rewrite.Force
	}
	r.report.KMSKeyIDs, _ = rotation.AgreedKMSKeys(servers)
	for provider, id := range r.report.KMSKeyIDs {
		r.say([]string{fmt.Sprintf("All API servers have the key ID hash %s from the KMS provider %s.", id, provider)}, nil)
	}
	pass, err := r.newPass(servers, visit, func(done, total int) {
		r.progress(rewriting, done, total)
		events.Progress(ctx, done, total)
	})
	if err != nil {
		return rotation.Rewritten{}, err
	}
	r.progress(rewriting, 0, 0)
	started := time.Now()
	sc, err := r.scope(ctx, layout, r.options.Pass.Namespace != "")
	if err == nil {
		err = pass.Run(ctx, sc.resources)
	}
	tally := pass.Tally()
	r.rewrote = true
	r.report.enterRewrite(sc, tally, time.Since(started), err == nil)
	// A count in etcd sees what discovery does not.
	if r.etcd == nil {
		r.report.Failed = append(r.report.Failed, sc.undiscovered...)
	}
	var failed []string
	for _, f := range r.report.Failed {
		failed = append(failed, path.Join(f.Resource, f.Namespace, f.Name))
	}
	events.Finish(ctx, fmt.Sprintf("%d rewritten, %d unchanged, %d deleted meanwhile, %d failed", r.report.Rewritten, r.report.Unchanged, r.report.Deleted, len(failed)), failed, err)
	return rotation.Rewritten{Resources: sc.names(), Changed: tally.Rewritten, Failed: len(r.report.Failed), Unlisted: sc.unlisted}, err
}

// readBack gets every object that a layout covers, and sees which keys the servers' counters rise for.
func (r *runner) readBack(ctx context.Context, servers apiservers.Survey, read rotation.ReadBack) (rotation.Reading, error) {
	sc, err := r.scope(ctx, read.Layout, false)
	if err == nil && !r.rewrote {
		err = r.clients.Require(ctx, sc.permissions("", "list", "get")...)
	}
	if err != nil {
		return rotation.Reading{}, err
	}
	reading, failed, err := r.readObjects(ctx, servers, read.Through, sc.resources)
	reading.Undiscovered = len(sc.undiscovered)
	r.report.Failed = append(r.report.Failed, failed...)
	return reading, err
}

// readObjects asks the servers between resources if their counters do not tell resources apart.
func (r *runner) readObjects(ctx context.Context, before, through apiservers.Survey, resources []schema.GroupVersionResource) (rotation.Reading, []Failure, error) {
	const activity = "Reading back"
	reading := rotation.Reading{Objects: map[schema.GroupResource]int{}}
	shared := slices.ContainsFunc(before.Reached(), func(s apiservers.Server) bool { return !s.LabelsResources() || len(s.KMS) > 0 })
	r.progress(activity, 0, 0)
	pass, err := r.newPass(through, rewrite.Get, func(done, total int) { r.progress(activity, done, total) })
	if err != nil {
		return reading, nil, err
	}
	// A list that reaches etcd raises the counters too, so all lists come before the count begins.
	listings := make([]rewrite.Listing, len(resources))
	for i, resource := range resources {
		listings[i], err = pass.Listing(ctx, resource)
		if err != nil {
			return reading, nil, err
		}
	}
	// Events are often in an etcd of their own.
	if r.lock != nil && r.lock.Renew(ctx, nil) == nil {
		reading.CacheAhead = slices.ContainsFunc(listings, func(l rewrite.Listing) bool { return l.Resource.Resource != "events" && l.NewerThan(r.lock.Revision()) })
	}
	batch := max(1, len(resources))
	if shared {
		batch = 1
		// The watch cache decrypts each object's old value, a moment after its patch.
		if r.rewrote {
			_ = retry.Sleep(ctx, pollEvery) // The next request reports an interrupt.
		}
	}
	first := before
	before = r.survey(ctx)
	reading.Unsteady = before.ChangeSince(first)
	for chunk := range slices.Chunk(listings, batch) {
		for _, listing := range chunk {
			reading.Objects[listing.Resource.GroupResource()], err = pass.GetAll(ctx, listing)
			if err != nil {
				return reading, nil, err
			}
		}
		after := r.survey(ctx)
		for _, listing := range chunk {
			groups, misses := rotation.ReadsBetween(before, after, listing.Resource.GroupResource())
			reading.Groups, reading.Misses = append(reading.Groups, groups...), reading.Misses+misses
		}
		before, reading.Unsteady = after, cmp.Or(reading.Unsteady, after.ChangeSince(first))
	}
	failed := failuresOf(pass.Tally())
	reading.Unreadable = len(failed)
	return reading, failed, nil
}

func failuresOf(tally rewrite.Tally) []Failure {
	failed := []Failure{}
	for _, f := range tally.Failed {
		failed = append(failed, Failure{Resource: f.Resource.String(), Namespace: f.Namespace, Name: f.Name, Reason: f.Reason})
	}
	slices.SortFunc(failed, func(a, b Failure) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return failed
}

// requireRewrite names any permission that a rewrite would lack, before the first change.
func (r *runner) requireRewrite(ctx context.Context, layout config.Layout) error {
	namespace := r.options.Pass.Namespace
	sc, err := r.scope(ctx, layout, namespace != "")
	if err != nil {
		return err
	}
	verbs := []string{"list", "patch", "get"}
	if r.goal.DryRun {
		verbs = []string{"list"}
	} else if r.store == nil {
		verbs = []string{"list", "patch"}
	}
	if err := r.clients.Require(ctx, sc.permissions(namespace, verbs...)...); err != nil || slices.Contains(verbs, "get") {
		return err
	}
	denied, err := r.clients.Denied(ctx, sc.permissions(namespace, "get")...)
	r.cannotGet = len(denied) > 0
	return err
}
