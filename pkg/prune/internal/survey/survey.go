// Package survey reads a whole cluster once: a paged list for each resource, whatever the
// number of namespaces.
package survey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/refs"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

// concurrentLists also bounds the pages that are in memory at once.
const concurrentLists = 4

var definitions = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}

// Survey says how to read.
type Survey struct {
	Clients  *kube.Clients
	PageSize int64
	// Explained is the name of the Secrets whose every use is wanted.
	Explained string
	Progress  func(activity string, done, total int)
}

// Run lists the Secrets, and only then what may name them: a Secret that is created together
// with its user is then either seen with it, or not at all.
func (s Survey) Run(ctx context.Context) (*rules.Facts, error) {
	now, err := s.Clients.Now(ctx)
	if err != nil {
		return nil, err
	}
	secrets, err := s.listSecrets(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing Secrets: %w", err)
	}
	catalog, err := s.Clients.Discover(ctx)
	if err != nil {
		return nil, err
	}
	r := reading{Survey: s, catalog: catalog, facts: rules.NewFacts(now, secrets), finder: refs.NewFinder(secrets, s.Explained)}
	for version, err := range catalog.Failed {
		if !refs.IsMetricsGroup(version.Group) {
			r.facts.Unreadable[schema.GroupResource{Group: version.Group, Resource: "*"}] = err
		}
	}
	resources := slices.DeleteFunc(slices.Clone(catalog.Resources), func(resource kube.Resource) bool {
		return !resource.Supports("list") || refs.FormOf(kindOf(resource)) == refs.Skipped
	})
	var lists errgroup.Group
	lists.SetLimit(concurrentLists)
	for i, resource := range resources {
		s.Progress("Looking for references, by resource", i, len(resources))
		lists.Go(func() error {
			r.read(ctx, resource)
			return ctx.Err()
		})
	}
	if err := lists.Wait(); err != nil {
		return nil, err
	}
	r.finder.Finish()
	return r.facts, nil
}

func kindOf(resource kube.Resource) schema.GroupVersionKind {
	return resource.GroupVersion().WithKind(resource.Kind)
}

// reading is a survey under way.
type reading struct {
	Survey
	catalog kube.Catalog

	mu     sync.Mutex
	facts  *rules.Facts
	finder *refs.Finder
}

// read keeps the references that it found before any failure, since those hold regardless.
func (r *reading) read(ctx context.Context, resource kube.Resource) {
	name, kind := resource.GroupResource(), kindOf(resource).GroupKind()
	err := r.list(ctx, resource, func(object metav1.Object) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.finder.Read(kind, object)
		if name == definitions {
			r.checkServed(schema.ParseGroupResource(object.GetName()))
		}
		return r.facts.Observe(name, object)
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.facts.Unreadable[name] = err
	} else {
		r.facts.Listed[name] = true
	}
}

// checkServed notices custom resources that may be stored, but that discovery does not show.
func (r *reading) checkServed(defined schema.GroupResource) {
	if _, served := r.catalog.Find(defined); !served {
		r.facts.Unreadable[defined] = errors.New("it is defined, but no version of it is served")
	}
}
