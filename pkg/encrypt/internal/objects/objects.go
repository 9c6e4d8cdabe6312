// Package objects reads and rewrites what is stored: through the API, in etcd, and in its snapshots.
package objects

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdcount"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/progress"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rewrite"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// Options tune the rewrite.
type Options struct {
	// Resources are rewritten when there is no config, and encrypted by Enable.
	Resources []string
	// Namespace and Selector narrow the rewrite, which then retires nothing.
	Namespace, Selector string
	// ChunkSize of 0 turns paging off.
	ChunkSize int
	// Concurrency is a ceiling; below it the rewrite adapts to the server.
	Concurrency int
	// QPS of 0 is unlimited.
	QPS float64
	// RewriteAll forces a write of each object, with an annotation.
	RewriteAll  bool
	KeepOldKeys bool
	// AllowUnserved retires keys although etcd may hold objects that no list shows, or that no server can read.
	AllowUnserved bool
	// SkipReadBack leaves a rewrite unverified, and retires no key, unless etcd is counted.
	SkipReadBack bool
}

// Objects are one cluster's.
type Objects struct {
	Options
	// Cluster is nil without the API.
	Cluster  *cluster.Cluster
	Reporter *progress.Reporter
	// Patience is how long an outage may last.
	Patience time.Duration
	// Survey asks the servers for their counters.
	Survey func(context.Context) apiservers.Survey

	etcd       *etcdcount.Store
	etcdPrefix string
	rewrote    bool
	// census has the samples that were picked ahead.
	census *sampler
}

// newPass spreads its requests over the servers, or sends them to the kubeconfig's address if they are not all known.
func (o *Objects) newPass(
	servers apiservers.Survey, visit rewrite.Visit, count func(done, total int),
) (*rewrite.Pass, error) {
	addresses := servers.Addresses()
	if !servers.Complete() {
		addresses = []*rest.Config{o.Cluster.Config}
	}
	options := rewrite.Options{
		ChunkSize:   o.ChunkSize,
		Concurrency: o.Concurrency,
		QPS:         o.QPS,
		Patience:    o.Patience,
		Visit:       visit,
		Progress:    count,
		// After a restore a cache may hide objects. A server that never checks its cache can be made to pass it by.
		FromStorage: slices.ContainsFunc(servers.Reached(),
			func(s apiservers.Server) bool { return !s.ChecksItsCache() }),
	}
	// A reading is always of everything: a narrowed one would show nothing.
	if visit != rewrite.Get {
		options.Namespace, options.Selector = o.Namespace, o.Selector
	}
	return rewrite.New(addresses, options)
}

// Require names any permission that a rewrite would lack, before the first change. With optionalGet it
// reports instead that the objects cannot be read back.
func (o *Objects) Require(
	ctx context.Context, layout config.Layout, dryRun, optionalGet bool,
) (cannotGet bool, err error) {
	sc, err := o.scope(ctx, layout, o.Namespace != "")
	if err != nil {
		return false, err
	}
	required := []string{"list", "patch", "get"}
	if dryRun {
		required = required[:1]
	} else if optionalGet {
		required = required[:2]
	}
	clients := o.Cluster.Clients
	var (
		denied []kube.Permission
		getErr error
		asking sync.WaitGroup
	)
	if !slices.Contains(required, "get") {
		asking.Go(func() { denied, getErr = clients.Denied(ctx, sc.permissions(o.Namespace, "get")...) })
	}
	err = clients.Require(ctx, sc.permissions(o.Namespace, required...)...)
	asking.Wait()
	return len(denied) > 0, cmp.Or(err, getErr)
}

// Rewrite patches everything that the layout covers, or in a dry run counts it. It has a result also when it fails.
func (o *Objects) Rewrite(
	ctx context.Context, servers apiservers.Survey, layout config.Layout, dryRun bool,
) (*rotation.Rewritten, error) {
	visit, events := rewrite.Count, &lock.Events{}
	if !dryRun {
		visit, events.Client = rewrite.Patch, o.Cluster.Clients.Core.Events(lock.Namespace)
	}
	if !dryRun && o.RewriteAll {
		visit = rewrite.Force
	}
	pass, err := o.newPass(servers, visit, func(done, total int) {
		o.Reporter.Count(progress.Rewriting, done, total)
		events.Progress(ctx, done, total)
	})
	if err != nil {
		return nil, err
	}
	o.Reporter.Start(progress.Rewriting)
	started := time.Now()
	sc, err := o.scope(ctx, layout, o.Namespace != "")
	if err == nil {
		err = pass.Run(ctx, sc.resources)
	}
	tally := pass.Tally()
	o.rewrote = true
	r := &rotation.Rewritten{
		Resources: sc.names(),
		Listed:    tally.Listed,
		Changed:   tally.Rewritten,
		Unchanged: tally.Unchanged,
		Deleted:   tally.Deleted,
		Failures:  failuresOf(tally.Failed),
		Unlisted:  sc.unlisted,
		Took:      time.Since(started),
		Completed: err == nil,
	}
	// A count in etcd sees what discovery does not.
	if o.etcd == nil {
		r.Failures = append(r.Failures, sc.undiscovered...)
	}
	var failed []string
	for _, f := range r.Failures {
		failed = append(failed, f.Path())
	}
	events.Finish(ctx, fmt.Sprintf("%d rewritten, %d unchanged, %d deleted meanwhile, %d failed",
		r.Changed, r.Unchanged, r.Deleted, len(failed)), failed, err)
	return r, err
}

func failuresOf(all []rewrite.Failure) (failures []rotation.Failure) {
	for _, f := range all {
		reason := problem.Advise(strings.TrimSuffix(f.Reason+"; "+f.Fix.Text, "; "), f.Fix.Command)
		failures = append(failures, rotation.Failure{
			Resource: f.Resource.String(), Namespace: f.Namespace, Name: f.Name, Reason: reason,
			Undecryptable: f.Undecryptable || f.Undecodable,
		})
	}
	slices.SortFunc(failures, func(a, b rotation.Failure) int { return strings.Compare(a.Path(), b.Path()) })
	return failures
}
