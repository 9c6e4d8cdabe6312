// Package rewrite has the API server store objects again, under its current write key.
//
// It sends each object an empty merge patch. The server rewrites an object that is under
// another key and leaves the rest alone, so a patch that succeeds proves the object either
// way. No value is sent or received, no update can be lost and nothing is created.
package rewrite

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// ForcedAt is the annotation that makes a patch a real change.
const ForcedAt = "kubectl-secrets.io/rewritten-at"

// Visit is what a pass does to each object.
type Visit int

const (
	// Patch rewrites an object that is under another key.
	Patch Visit = iota
	// Force also writes objects that the server takes to be current.
	Force
	// Get reads the object from storage, which makes the server decrypt it.
	Get
	// Count only lists.
	Count
)

// Options tune a pass.
type Options struct {
	Namespace, Selector string
	// ChunkSize of 0 turns paging off.
	ChunkSize int
	// FromStorage lists at an exact revision. Before 1.34 that reads etcd, past a watch cache
	// that may hide objects.
	FromStorage bool
	// Concurrency is the ceiling of the adaptive window.
	Concurrency int
	// QPS of 0 is unlimited.
	QPS float64
	// Patience is how long an outage may last.
	Patience time.Duration
	Visit    Visit
	// Progress is called after each object. It must be quick.
	Progress func(done, total int)
}

// Tally says what became of the objects.
type Tally struct {
	Listed, Rewritten, Unchanged, Deleted int
	Failed                                []Failure
}

// Pass visits each object once.
type Pass struct {
	options Options
	caller  *caller
	pace    *rate.Limiter
	patch   []byte
	// seen holds hashes of UIDs: about 1 MiB for 100,000 objects.
	seen map[uint64]struct{}
	seed maphash.Seed
	// forced counts the objects that Force has met.
	forced atomic.Int64

	mu        sync.Mutex
	tally     Tally
	done      int
	remaining int
	// listedAt is the revision of the latest list.
	listedAt string
}

// New returns a pass that spreads its requests over the servers.
func New(servers []*rest.Config, options Options) (*Pass, error) {
	c, err := newCaller(servers, options.Concurrency, options.Patience)
	if err != nil {
		return nil, err
	}
	p := &Pass{options: options, caller: c, patch: []byte("{}"), seen: map[uint64]struct{}{}, seed: maphash.MakeSeed()}
	if options.QPS > 0 {
		p.pace = rate.NewLimiter(rate.Limit(options.QPS), 1)
	}
	if options.Visit == Force {
		p.patch = fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, ForcedAt,
			time.Now().UTC().Format(time.RFC3339Nano))
	}
	return p, nil
}

// Tally returns the counts so far.
func (p *Pass) Tally() Tally {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tally
}

// Run lists the resources and visits their objects. An object's failure goes into the
// tally; an error means that the pass could not go on.
func (p *Pass) Run(ctx context.Context, resources []schema.GroupVersionResource) error {
	return p.visitAll(ctx, func(ctx context.Context, visit func(Object) error) error {
		for _, resource := range resources {
			if err := p.listOnce(ctx, resource, visit); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *Pass) visitAll(ctx context.Context, source func(context.Context, func(Object) error) error) error {
	group, ctx := errgroup.WithContext(ctx)
	// Two pages' worth of room keeps the workers busy while a loaded server prepares the next.
	queue := make(chan Object, 2*max(p.options.ChunkSize, p.options.Concurrency))
	group.Go(func() error {
		defer close(queue)
		return source(ctx, func(object Object) error {
			if p.options.Visit == Count {
				return nil
			}
			select {
			case queue <- object:
				return nil
			case <-ctx.Done():
				return fatal{context.Cause(ctx)}
			}
		})
	})
	for range p.options.Concurrency {
		group.Go(func() error {
			for object := range queue {
				if err := p.visit(ctx, object); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// listOnce hands over each object once, and enters a list that fails in the tally.
func (p *Pass) listOnce(ctx context.Context, resource schema.GroupVersionResource, each func(Object) error) error {
	err := p.List(ctx, resource, func(page []Object, remaining int) error {
		fresh := page[:0]
		for _, object := range page {
			id := maphash.Comparable(p.seed,
				[4]string{string(object.UID), resource.Resource, object.Namespace, object.Name})
			if _, met := p.seen[id]; !met {
				p.seen[id], fresh = struct{}{}, append(fresh, object)
			}
		}
		p.mu.Lock()
		p.tally.Listed += len(fresh)
		if len(fresh) == len(page) {
			p.remaining = remaining
		}
		p.mu.Unlock()
		for _, object := range fresh {
			if err := each(object); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil || errors.As(err, new(fatal)) {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tally.Failed = append(p.tally.Failed, ListFailures(resource.GroupResource(), err)...)
	return nil
}

// Skipping the search for unknown fields, which an empty patch cannot have, saves server CPU.
var patchQuery = url.Values{"fieldValidation": {metav1.FieldValidationIgnore}, "fieldManager": {kube.FieldManager}}

// readOneIn is the share of objects that Force reads first.
const readOneIn = 16

func (p *Pass) visit(ctx context.Context, o Object) error {
	if p.pace != nil {
		if err := p.pace.Wait(ctx); err != nil {
			return err
		}
	}
	// A forced write starts from the watch cache, so only a read makes the counters show the key that it replaces.
	if p.options.Visit == Force && p.forced.Add(1)%readOneIn == 1 {
		get := request{method: http.MethodGet, resource: o.Resource, namespace: o.Namespace, name: o.Name}
		_ = p.caller.attempt(ctx, get, new(metav1.PartialObjectMetadata)) // Without it, less is verified.
	}
	send := p.patchUnlessGone
	if p.options.Visit == Get {
		send = p.getUnlessGone
	}
	version, err := send(ctx, o)
	if errors.As(err, new(fatal)) {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err != nil:
		p.tally.Failed = append(p.tally.Failed, objectFailure(o, err))
	case version == "":
		p.tally.Deleted++
	case version == o.ResourceVersion:
		p.tally.Unchanged++
	default:
		p.tally.Rewritten++
	}
	p.done++
	if p.options.Progress != nil {
		p.options.Progress(p.done, p.tally.Listed+p.remaining)
	}
	return nil
}

// patchUnlessGone returns the object's resourceVersion, or none if it has been deleted.
func (p *Pass) patchUnlessGone(ctx context.Context, o Object) (version string, err error) {
	patch := request{
		method:    http.MethodPatch,
		resource:  o.Resource,
		namespace: o.Namespace,
		name:      o.Name,
		query:     patchQuery,
		patch:     p.patch,
	}
	// An object can be deleted and made again between the patch and the GET, even repeatedly.
	for range 10 {
		var reply metav1.PartialObjectMetadata
		err = p.caller.call(ctx, patch, &reply)
		if err == nil && reply.ResourceVersion == "" {
			return "", errors.New("the reply to the patch is not the object")
		}
		if !apierrors.IsNotFound(err) {
			return reply.ResourceVersion, err
		}
		aboutObject := names(err, o.Resource.Resource, o.Name)
		switch exists, getErr := p.Exists(ctx, o); {
		case apierrors.IsForbidden(getErr) && aboutObject:
			// A run that may retire a key has checked that it can GET.
			return "", nil
		case getErr != nil && !apierrors.IsForbidden(getErr):
			return "", getErr
		case getErr == nil && !exists:
			return "", nil
		case !aboutObject:
			return "", err
		}
	}
	return "", err
}
