package objects

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rewrite"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

const (
	// samplePage is how many objects of a resource a sample is chosen from.
	samplePage    = 100
	sampleTimeout = 20 * time.Second
	samplesAtOnce = 32
)

// sampler looks at the resources that the config does not cover, since one may be stored encrypted all the same:
// it was taken off the list, or only the servers' own config names it. A resource that was taken off before a
// server started fails that server's list. One that was taken off later shows in the server's counters, and is
// then read whole.
type sampler struct {
	clients *kube.Clients
	servers apiservers.Survey
	served  []schema.GroupVersionResource
	// listing ends once the samples are picked.
	listing sync.WaitGroup

	mu sync.Mutex
	// picked are the objects to get.
	picked      map[schema.GroupVersionResource][]metav1.PartialObjectMetadata
	failures    []rewrite.Failure
	unchecked   []string
	mayPatchAll bool
}

func (o *Objects) newSampler(through apiservers.Survey) (*sampler, error) {
	address := o.Cluster.Config
	if through.Complete() {
		address = through.Addresses()[0]
	}
	address = rest.CopyConfig(address)
	address.WarningHandlerWithContext = rest.NoWarnings{}
	clients, err := kube.New(address)
	return &sampler{
		clients: clients, servers: through, picked: map[schema.GroupVersionResource][]metav1.PartialObjectMetadata{},
	}, err
}

func (s *sampler) skip(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unchecked = append(s.unchecked, fmt.Sprintf(format, args...))
}

func (s *sampler) fail(resource schema.GroupResource, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = append(s.failures, rewrite.ListFailures(resource, err)...)
}

// list picks the samples.
func (s *sampler) list(ctx context.Context, layout config.Layout) {
	if slices.Contains(layout.Patterns(), schema.GroupResource{Group: "*", Resource: "*"}) && len(layout) == 1 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	every := schema.GroupResource{Group: "*", Resource: "*"}
	list, get, patch := kube.Permission{Verb: "list", Resource: every}, kube.Permission{Verb: "get", Resource: every},
		kube.Permission{Verb: "patch", Resource: every}
	denied, err := s.clients.Denied(ctx, list, get, patch)
	if err != nil || slices.Contains(denied, list) || slices.Contains(denied, get) {
		s.skip("that takes permission to list and get every resource")
		return
	}
	s.mayPatchAll = len(denied) == 0
	catalog, aggregated, err := discover(ctx, s.clients)
	if err != nil {
		s.skip("%v", err)
		return
	}
	for version, err := range catalog.Failed {
		if !slices.Contains(aggregated, version.Group) {
			s.skip("the discovery of %s failed: %v", version, err)
		}
	}
	var group errgroup.Group
	group.SetLimit(samplesAtOnce)
	for _, r := range catalog.Resources {
		if isStored(r, aggregated) && !layout.Covers(r.GroupResource()) {
			s.served = append(s.served, r.GroupVersionResource)
			group.Go(func() error { s.pick(ctx, r.GroupVersionResource); return nil })
		}
	}
	group.Go(func() error { s.findUnserved(ctx, catalog); return nil })
	_ = group.Wait() // Each keeps its own failures.
}

func (s *sampler) pick(ctx context.Context, resource schema.GroupVersionResource) {
	objects := s.clients.Metadata.Resource(resource)
	page, err := objects.List(ctx, metav1.ListOptions{Limit: samplePage})
	// A list comes from etcd while the cache cannot be filled, and the object at fault may be on any page.
	whole := resource.Resource != "events" && s.servers.MayHaveEncrypted(resource.GroupResource())
	if err == nil && page.Continue != "" && resource.Resource != "events" && (whole || !s.hasCache(ctx, resource)) {
		// Before 1.34 the later pages always come from etcd, so listing them decrypts them.
		fromCache := whole && slices.ContainsFunc(s.servers.Reached(), apiservers.Server.ChecksItsCache)
		for later := page; err == nil && later.Continue != ""; {
			later, err = objects.List(ctx, metav1.ListOptions{Limit: 5 * samplePage, Continue: later.Continue})
			if err == nil && fromCache {
				page.Items = append(page.Items, later.Items...)
			}
		}
	}
	if err != nil {
		s.fail(resource.GroupResource(), err)
		return
	}
	slices.SortFunc(page.Items, func(a, b metav1.PartialObjectMetadata) int {
		order, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
		return order
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(page.Items); n > 0 && whole {
		s.picked[resource] = page.Items
	} else if n > 0 {
		s.picked[resource] = []metav1.PartialObjectMetadata{page.Items[0], page.Items[n/2]}[:min(n, 2)]
	}
}

// findUnserved notes the CRDs whose objects no request can reach.
func (s *sampler) findUnserved(ctx context.Context, catalog kube.Catalog) {
	crds := schema.GroupVersionResource{
		Group:    "apiextensions.k8s.io",
		Version:  "v1",
		Resource: "customresourcedefinitions",
	}
	defined, err := s.clients.Metadata.Resource(crds).List(ctx, metav1.ListOptions{})
	for i := 0; err == nil && i < len(defined.Items); i++ {
		if _, served := catalog.Find(schema.ParseGroupResource(defined.Items[i].Name)); !served {
			s.skip("%s is defined but not served", defined.Items[i].Name)
		}
	}
}

// hasCache reports whether the server's watch cache answers, which reads nothing from etcd.
func (s *sampler) hasCache(ctx context.Context, resource schema.GroupVersionResource) bool {
	// A cache that could not be filled fails, or keeps the request waiting.
	ctx, cancel := context.WithTimeout(ctx, cluster.BestEffortTimeout)
	defer cancel()
	// With a selector, a list never falls back on etcd; this one matches nothing.
	return s.clients.Core.RESTClient().Get().MaxRetries(0).AbsPath(pathOf(resource)).
		Param("resourceVersion", "0").Param("fieldSelector", "metadata.name=.").Do(ctx).Error() == nil
}

func pathOf(resource schema.GroupVersionResource) string {
	if resource.Group == "" {
		return path.Join("/api", resource.Version, resource.Resource)
	}
	return path.Join("/apis", resource.Group, resource.Version, resource.Resource)
}

// takeAll hands over the resources that have objects, to be read whole. Events are many, and last an hour.
func (s *sampler) takeAll() (resources []schema.GroupVersionResource) {
	for _, resource := range s.served {
		if s.picked[resource] != nil && resource.Resource != "events" {
			resources = append(resources, resource)
			delete(s.picked, resource)
		}
	}
	return resources
}

// get reads the samples from storage, and returns their resources.
func (s *sampler) get(ctx context.Context) (resources []schema.GroupResource) {
	var group errgroup.Group
	group.SetLimit(samplesAtOnce)
	for _, resource := range s.served {
		if s.picked[resource] != nil {
			resources = append(resources, resource.GroupResource())
		}
		for _, object := range s.picked[resource] {
			group.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
				defer cancel()
				_, err := s.clients.Metadata.Resource(resource).
					Namespace(object.Namespace).
					Get(ctx, object.Name, metav1.GetOptions{})
				if err != nil && !apierrors.IsNotFound(err) {
					s.fail(resource.GroupResource(), err)
				}
				return nil
			})
		}
	}
	_ = group.Wait() // Each keeps its own failures.
	return resources
}

// conclude enters the failures, the pass's too. Outside the config, one that is not about a key only leaves a gap.
func (s *sampler) conclude(
	ctx context.Context, failed []rewrite.Failure, read rotation.ReadBack, into *rotation.Reading,
) {
	for _, f := range failuresOf(slices.Concat(failed, s.failures)) {
		f.Sampled = !read.Layout.Covers(schema.ParseGroupResource(f.Resource))
		if f.Sampled && !f.Undecryptable {
			s.skip("%s: %s", f.Resource, f.Reason.Text)
		} else {
			into.Failures = append(into.Failures, f)
		}
	}
	slices.Sort(s.unchecked)
	into.Unchecked, into.MayPatchAll = slices.Compact(s.unchecked), s.mayPatchAll
	if !read.Alone || into.Failures == nil {
		return
	}
	into.CachedAt = map[schema.GroupResource]string{}
	catalog, _ := s.clients.Discover(ctx)
	catalog.Resources = append(catalog.Resources, kube.Resource{GroupVersionResource: secrets})
	for _, f := range slices.CompactFunc(slices.Clone(into.Failures), func(a, b rotation.Failure) bool { return a.Resource == b.Resource }) {
		// An object that was listed and cannot be read came from the cache.
		resource, served := catalog.Find(schema.ParseGroupResource(f.Resource))
		listed := slices.ContainsFunc(failed,
			func(f rewrite.Failure) bool { return f.Resource == resource.GroupResource() && !f.StopsList })
		if served && (listed || s.hasCache(ctx, resource.GroupVersionResource)) {
			into.CachedAt[resource.GroupResource()] = pathOf(resource.GroupVersionResource)
		}
	}
}
