package objects

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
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
func (o *Objects) ReadBack(ctx context.Context, servers apiservers.Survey, read rotation.ReadBack) (rotation.Reading, error) {
	sc, err := o.scope(ctx, read.Layout, false)
	if err == nil && !o.rewrote && read.Layout != nil {
		err = o.Cluster.Clients.Require(ctx, append(sc.permissions("", "list", "get"), getMetrics)...)
	}
	if err != nil {
		return rotation.Reading{}, err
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
		reading.Failures, err = []rotation.Failure{{Resource: sc.resources[0].Resource, Reason: problem.Sayf("%v", err)}}, nil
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
		now.Servers = slices.DeleteFunc(slices.Clone(now.Servers), func(s apiservers.Server) bool { return s.Name != c.first.Servers[0].Name })
		c.last = now
	}
	c.reading.Unsteady = cmp.Or(c.reading.Unsteady, now.ChangeSince(c.first))
}

// read asks the servers between resources if their counters do not tell resources apart.
func (o *Objects) read(ctx context.Context, servers apiservers.Survey, read rotation.ReadBack, sc scope) (rotation.Reading, error) {
	const activity = "Reading back"
	reading := rotation.Reading{Objects: map[schema.GroupResource]int{}, Unlisted: sc.unlisted}
	for _, group := range sc.undiscovered {
		reading.Undiscovered = append(reading.Undiscovered, group.Reason.Text)
	}
	o.Reporter.Start(activity)
	pass, err := o.newPass(read.Through, rewrite.Get, func(done, total int) { o.Reporter.Count(activity, done, total) })
	if err != nil {
		return reading, err
	}
	others, err := o.newSampler(read.Through)
	if err != nil {
		return reading, err
	}
	var sampling sync.WaitGroup
	defer sampling.Wait()
	sampling.Go(func() { others.list(ctx, read.Layout) })
	resources := sc.resources
	if read.Everything {
		sampling.Wait()
		resources = append(slices.Clip(resources), others.takeAll()...)
	}
	// A list that reaches etcd raises the counters too, so all lists come before the count begins.
	listings := make([]rewrite.Listing, len(resources))
	for i, resource := range resources {
		if listings[i], err = pass.Listing(ctx, resource); err != nil {
			return reading, err
		}
	}
	// Events are often in an etcd of their own.
	revision := o.Cluster.Revision(ctx)
	reading.CacheAhead = slices.ContainsFunc(listings, func(l rewrite.Listing) bool {
		return l.Resource.Resource != "events" && l.NewerThan(revision)
	})
	unlabelled := slices.ContainsFunc(servers.Reached(), func(s apiservers.Server) bool { return !s.LabelsResources() })
	shared := unlabelled || slices.ContainsFunc(servers.Reached(), func(s apiservers.Server) bool { return len(s.KMS) > 0 })
	if shared && o.rewrote {
		// The watch cache decrypts each object's old value, a moment after its patch.
		_ = retry.Sleep(ctx, time.Second) // The next request reports an interrupt.
	}
	if shared {
		sampling.Wait()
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
	sampling.Wait()
	sampled := others.get(ctx)
	if unlabelled && sampled != nil {
		sampled = []schema.GroupResource{{}}
	}
	count.enter(ctx, uncounted, sampled)
	others.conclude(ctx, pass.Tally().Failed, read, &reading)
	return reading, nil
}
