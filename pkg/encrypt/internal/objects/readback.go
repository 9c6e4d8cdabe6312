package objects

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rewrite"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// ReadBack gets every object that a layout covers, and sees which keys the servers' counters rise for.
// servers are all of them, as they were last surveyed.
func (o *Objects) ReadBack(
	ctx context.Context, servers apiservers.Survey, read rotation.ReadBack,
) (rotation.Reading, error) {
	sc, err := o.scope(ctx, read.Layout, false)
	if err == nil && !o.rewrote && read.Layout != nil {
		err = o.Cluster.Clients.Require(ctx, append(sc.permissions("", "list", "get"), getMetrics)...)
	}
	if err != nil {
		return rotation.Reading{}, err
	}
	if o.canReadWhileListing(servers, read, sc) {
		if reading, stands, err := o.readWhileListing(ctx, servers, read, sc); stands || err != nil {
			return reading, err
		}
	}
	if !read.Alone {
		return o.read(ctx, servers, read, sc)
	}
	alone := read.Through
	read.Through = servers.Only(alone.Servers[0])
	reading, err := o.read(ctx, alone, read, sc)
	for _, f := range reading.Failures {
		// The object may be fine, or may not.
		if err == nil && !f.Undecryptable {
			err = fmt.Errorf("reading %s through API server %s: %s", f.Path(), alone.Servers[0].Name, f.Reason.Text)
		}
	}
	reading.Err = err
	return reading, context.Cause(ctx)
}

var getMetrics = kube.Permission{Verb: "get", Path: "/metrics"}

// ReadAllowed is ReadBack for status. It leaves out the resources that the user may not read, unless they are required.
func (o *Objects) ReadAllowed(
	ctx context.Context, servers apiservers.Survey, layout config.Layout, required bool,
) (_ *rotation.Reading, unread []schema.GroupResource, err error) {
	sc, err := o.scope(ctx, layout, false)
	if err != nil {
		return nil, nil, err
	}
	needed, clients := sc.permissions("", "list", "get"), o.Cluster.Clients
	if required {
		err = clients.Require(ctx, append(needed, getMetrics)...)
	} else if needed, err = clients.Denied(ctx, needed...); err == nil {
		for _, denied := range needed {
			unread = append(unread, denied.Resource)
		}
	}
	sc.resources = slices.DeleteFunc(sc.resources, func(r schema.GroupVersionResource) bool {
		return slices.Contains(unread, r.GroupResource())
	})
	if err != nil || len(sc.resources) == 0 {
		return nil, slices.Compact(unread), err
	}
	reading, err := o.read(ctx, servers, rotation.ReadBack{Layout: layout, Through: servers}, sc)
	if problem.IsRefusal(err) {
		reading.Failures, err = []rotation.Failure{
			{Resource: sc.resources[0].Resource, Reason: problem.Sayf("%v", err)},
		}, nil
	}
	return &reading, slices.Compact(unread), err
}

// counting follows the servers' counters from one survey to the next.
type counting struct {
	survey      func(context.Context) apiservers.Survey
	first, last apiservers.Survey
	reading     *rotation.Reading
}

// enter takes the next survey, and enters what was read of these resources since the last.
func (c *counting) enter(ctx context.Context, whole, sampled []schema.GroupResource) {
	now := c.survey(ctx)
	for _, resource := range slices.Concat(whole, sampled) {
		groups, misses := rotation.ReadsBetween(c.last, now, resource)
		for i := range groups {
			groups[i].Sampled = !slices.Contains(whole, resource)
		}
		if c.reading.Groups = append(c.reading.Groups, groups...); slices.Contains(whole, resource) {
			c.reading.Misses += misses
		}
	}
	c.last = now
	// A server that is read through alone is not disturbed by the others.
	if len(c.first.Servers) < len(now.Servers) && len(c.first.Servers) == 1 {
		now.Servers = slices.DeleteFunc(slices.Clone(now.Servers),
			func(s apiservers.Server) bool { return s.Name != c.first.Servers[0].Name })
		c.last = now
	}
	c.reading.Unsteady = cmp.Or(c.reading.Unsteady, now.ChangeSince(c.first))
}

// sharesCounters reports whether a server's counters do not tell one resource's reads from another's.
func sharesCounters(s apiservers.Server) bool { return !s.LabelsResources() || len(s.KMS) > 0 }

// startReading returns an empty reading, and the pass that fills it.
func (o *Objects) startReading(read rotation.ReadBack, sc scope) (rotation.Reading, *rewrite.Pass, error) {
	const activity = "Reading back"
	reading := rotation.Reading{Objects: map[schema.GroupResource]int{}, Unlisted: sc.unlisted}
	for _, group := range sc.undiscovered {
		reading.Undiscovered = append(reading.Undiscovered, group.Reason.Text)
	}
	o.Reporter.Start(activity)
	pass, err := o.newPass(read.Through, rewrite.Get, func(done, total int) { o.Reporter.Count(activity, done, total) })
	return reading, pass, err
}

// startSampling picks the samples in the background, unless that has begun already.
func (o *Objects) startSampling(ctx context.Context, read rotation.ReadBack) (*sampler, error) {
	if census := o.census; census != nil && read.Layout == nil {
		o.census = nil
		return census, nil
	}
	others, err := o.newSampler(read.Through)
	if err == nil {
		others.listing.Go(func() { others.list(ctx, read.Layout) })
	}
	return others, err
}

// PrepareCensus picks the samples for a ReadBack without a layout, while the run does other things.
func (o *Objects) PrepareCensus(ctx context.Context) (err error) {
	o.census, err = o.startSampling(ctx, rotation.ReadBack{})
	return err
}

// isAhead reports whether a list was newer than etcd's revision. Events are often in an etcd of their own.
func isAhead(l rewrite.Listing, revision string) bool {
	return l.Resource.Resource != "events" && l.NewerThan(revision)
}

// canReadWhileListing is true where the servers say how much of their counters' rise is due to lists.
// Only a proof can do with that: a count that is shown to the user must not include them.
func (o *Objects) canReadWhileListing(servers apiservers.Survey, read rotation.ReadBack, sc scope) bool {
	unfit := func(s apiservers.Server) bool {
		return sharesCounters(s) || slices.ContainsFunc(sc.names(), func(resource schema.GroupResource) bool {
			_, counted := s.Listed[resource.String()]
			return !counted
		})
	}
	return (o.rewrote || sc.resources == nil) && !read.Alone && !read.Everything && servers.Complete() &&
		!slices.ContainsFunc(servers.Servers, unfit)
}

// readWhileListing does all of a reading at once, and counts from the last survey. A list that reaches etcd
// raises the counters too, and could make up for reads that an unknown server answered. So the reading stands
// only if it shows one key, often enough without the lists, or if it has failed for another reason.
func (o *Objects) readWhileListing(
	ctx context.Context, servers apiservers.Survey, read rotation.ReadBack, sc scope,
) (_ rotation.Reading, stands bool, err error) {
	reading, pass, err := o.startReading(read, sc)
	if err != nil {
		return reading, false, err
	}
	others, err := o.startSampling(ctx, read)
	if err != nil {
		return reading, false, err
	}
	var (
		beside  sync.WaitGroup
		sampled []schema.GroupResource
		ahead   atomic.Bool
	)
	defer beside.Wait()
	beside.Go(func() { others.listing.Wait(); sampled = others.get(ctx) })
	checkCache := func(l rewrite.Listing) {
		beside.Go(func() { ahead.CompareAndSwap(false, isAhead(l, o.Cluster.Revision(ctx))) })
	}
	for _, resource := range sc.resources {
		if reading.Objects[resource.GroupResource()], err = pass.GetEach(ctx, resource, checkCache); err != nil {
			return reading, false, err
		}
	}
	beside.Wait()
	count := counting{survey: o.Survey, first: servers, last: servers, reading: &reading}
	count.enter(ctx, sc.names(), sampled)
	failed := pass.Tally().Failed
	others.conclude(ctx, failed, read, &reading)
	reading.CacheAhead = ahead.Load()
	return reading, failed != nil || reading.Unsteady != "" || showsEveryGet(reading, servers, count.last), nil
}

// showsEveryGet reports whether each resource was read with one key, at least once for each object beside the lists.
func showsEveryGet(reading rotation.Reading, before, after apiservers.Survey) bool {
	for resource, objects := range reading.Objects {
		groups, _ := rotation.ReadsBetween(before, after, resource)
		gets := 0
		for _, group := range groups {
			gets += group.Count
		}
		for _, server := range after.Reached() {
			earlier, _ := before.Earlier(server)
			gets -= server.Listed[resource.String()] - earlier.Listed[resource.String()]
		}
		if len(groups) > 1 || gets < objects {
			return false
		}
	}
	return true
}

// read lists first, and asks the servers between resources if their counters do not tell resources apart.
func (o *Objects) read(
	ctx context.Context, servers apiservers.Survey, read rotation.ReadBack, sc scope,
) (rotation.Reading, error) {
	reading, pass, err := o.startReading(read, sc)
	if err != nil {
		return reading, err
	}
	others, err := o.startSampling(ctx, read)
	if err != nil {
		return reading, err
	}
	defer others.listing.Wait()
	resources := sc.resources
	if read.Everything {
		others.listing.Wait()
		resources = append(slices.Clip(resources), others.takeAll()...)
	}
	// A list that reaches etcd raises the counters too, so all lists come before the count begins.
	listings := make([]rewrite.Listing, len(resources))
	for i, resource := range resources {
		if listings[i], err = pass.Listing(ctx, resource); err != nil {
			return reading, err
		}
	}
	revision := o.Cluster.Revision(ctx)
	reading.CacheAhead = slices.ContainsFunc(listings, func(l rewrite.Listing) bool { return isAhead(l, revision) })
	unlabelled := slices.ContainsFunc(servers.Reached(), func(s apiservers.Server) bool { return !s.LabelsResources() })
	shared := slices.ContainsFunc(servers.Reached(), sharesCounters)
	if shared && o.rewrote {
		// The watch cache decrypts each object's old value, a moment after its patch.
		_ = retry.Sleep(ctx, time.Second) // The next request reports an interrupt.
	}
	if shared {
		others.listing.Wait()
	}
	count := counting{survey: o.Survey, first: servers, reading: &reading}
	count.enter(ctx, nil, nil)
	var uncounted []schema.GroupResource
	for _, listing := range listings {
		resource := listing.Resource.GroupResource()
		if reading.Objects[resource], err = pass.GetAll(ctx, listing); err != nil {
			return reading, err
		}
		if uncounted = append(uncounted, resource); shared {
			count.enter(ctx, uncounted, nil)
			uncounted = nil
		}
	}
	others.listing.Wait()
	sampled := others.get(ctx)
	if unlabelled && sampled != nil {
		sampled = []schema.GroupResource{{}}
	}
	count.enter(ctx, uncounted, sampled)
	others.conclude(ctx, pass.Tally().Failed, read, &reading)
	return reading, nil
}
