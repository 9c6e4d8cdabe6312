package rewrite

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Listing has the names of a resource's objects, packed so that 100,000 take a few MiB.
type Listing struct {
	Resource schema.GroupVersionResource
	// names has NAMESPACE/NAME/ for each; neither can hold a slash.
	names    []byte
	revision string
}

// Listing lists a resource. A list that fails goes into the tally.
func (p *Pass) Listing(ctx context.Context, resource schema.GroupVersionResource) (Listing, error) {
	l := Listing{Resource: resource}
	p.listedAt = ""
	err := p.listOnce(ctx, resource, func(o Object) error {
		l.names = fmt.Appendf(l.names, "%s/%s/", o.Namespace, o.Name)
		return nil
	})
	l.revision, p.seen = p.listedAt, map[uint64]struct{}{}
	return l, err
}

// NewerThan reports whether the list was of a later revision of etcd.
func (l Listing) NewerThan(revision string) bool {
	order, err := resourceversion.CompareResourceVersion(l.revision, revision)
	return err == nil && order > 0
}

// anyVersion has every object that still exists count as unchanged.
const anyVersion = "0"

// GetAll reads each object from storage, and returns how many still exist.
func (p *Pass) GetAll(ctx context.Context, l Listing) (int, error) {
	earlier := p.Tally().Unchanged
	err := p.visitAll(ctx, func(_ context.Context, visit func(Object) error) error {
		for left := l.names; len(left) > 0; {
			var namespace, name []byte
			namespace, left, _ = bytes.Cut(left, []byte("/"))
			name, left, _ = bytes.Cut(left, []byte("/"))
			if err := visit(
				Object{
					Resource:        l.Resource,
					Namespace:       string(namespace),
					Name:            string(name),
					ResourceVersion: anyVersion,
				},
			); err != nil {
				return err
			}
		}
		return nil
	})
	return p.Tally().Unchanged - earlier, err
}

// GetEach is Listing and GetAll at once: it reads each object as soon as it is listed, so the list can raise
// the servers' counters too. begun is called once, as soon as the list's revision is known.
func (p *Pass) GetEach(ctx context.Context, resource schema.GroupVersionResource, begun func(Listing)) (int, error) {
	earlier := p.Tally().Unchanged
	p.listedAt = ""
	begin := sync.OnceFunc(func() { begun(Listing{Resource: resource, revision: p.listedAt}) })
	err := p.visitAll(ctx, func(ctx context.Context, visit func(Object) error) error {
		defer begin()
		return p.listOnce(ctx, resource, func(o Object) error {
			begin()
			o.ResourceVersion = anyVersion
			return visit(o)
		})
	})
	return p.Tally().Unchanged - earlier, err
}

func (p *Pass) getUnlessGone(ctx context.Context, o Object) (version string, err error) {
	if exists, err := p.Exists(ctx, o); !exists {
		return "", err
	}
	return anyVersion, nil
}
