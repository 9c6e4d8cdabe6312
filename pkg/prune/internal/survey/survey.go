// Package survey reads a whole cluster once: a paged list for each resource, whatever the
// number of namespaces.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/access"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/refs"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

// concurrentLists also bounds the pages that are in memory at once.
const concurrentLists = 4

var (
	definitions     = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
	namespaces      = schema.GroupResource{Resource: "namespaces"}
	secretsResource = schema.GroupResource{Resource: "secrets"}
)

// Survey says how to read.
type Survey struct {
	Clients  *kube.Clients
	PageSize int64
	// Explained is the name of the Secrets whose every use is wanted.
	Explained string
	// OwnerResources are those whose objects the user's rules ask about.
	OwnerResources []string
	Progress       Progress
}

// Progress is told what is under way.
type Progress func(activity string, done, total int)

// Each calls do for each of the items, a few at a time, until one fails.
func Each[T any](
	ctx context.Context, atOnce int, progress Progress, activity string, items []T, do func(T) error,
) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for done, item := range items {
		if running.Err() != nil {
			break
		}
		progress(activity, done, len(items))
		group.Go(func() error { return do(item) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// Run lists the Secrets, and only then what may name them: a Secret that is created together
// with its user is then either seen with it, or not at all. The finder can take more references.
func (s Survey) Run(ctx context.Context) (*rules.Facts, *refs.Finder, error) {
	now, err := s.Clients.Now(ctx)
	if err != nil {
		return nil, nil, err
	}
	secrets, err := s.listSecrets(ctx)
	if err != nil {
		return nil, nil, err
	}
	catalog, err := s.Clients.Discover(ctx)
	if err != nil {
		return nil, nil, err
	}
	r := reading{
		Survey:  s,
		catalog: catalog,
		facts:   rules.NewFacts(now, secrets),
		finder:  refs.NewFinder(secrets, s.Explained),
		access:  access.NewIndex(),
	}
	for version, err := range catalog.Failed {
		r.facts.ObserveGroup(version.Group)
		if !refs.OnlyReports(version.Group) {
			r.facts.Unreadable[schema.GroupResource{Group: version.Group, Resource: "*"}] =
				fmt.Errorf("the APIService %s.%s is not available: %w", version.Version, version.Group, err)
		}
	}
	for _, name := range s.OwnerResources {
		if resource, found := findResource(catalog, name); found {
			r.facts.OwnerResources[name] = resource
		}
	}
	var resources []kube.Resource
	for _, resource := range catalog.Resources {
		r.facts.ObserveGroup(resource.Group)
		switch kind := kindOf(resource); {
		case resource.GroupResource() == secretsResource:
		case !resource.Supports("list") || refs.FormOf(kind) == refs.Skipped && !r.facts.IsOwnerResource(resource.GroupResource()):
			r.facts.Unsearched[kind.GroupKind()] = true
		case resource.GroupResource() == namespaces: // The finder must know their names to read the rest.
			r.read(ctx, resource)
		default:
			resources = append(resources, resource)
		}
	}
	read := func(resource kube.Resource) error {
		r.read(ctx, resource)
		return nil
	}
	if err := Each(ctx, concurrentLists, s.Progress, "Looking for references, by resource", resources,
		read); err != nil {
		return nil, nil, err
	}
	r.facts.Readers = r.access.Readers()
	r.finder.ApplySettings(r.facts.Readers.Controllers)
	r.finder.Finish()
	return r.facts, r.finder, nil
}

// findResource reads RESOURCE[.GROUP] as kubectl does, but does not choose between two groups.
func findResource(catalog kube.Catalog, written string) (kube.Resource, bool) {
	name := schema.ParseGroupResource(written)
	var found []kube.Resource
	for _, r := range catalog.Resources {
		fits := r.Resource == name.Resource || r.Singular == name.Resource ||
			slices.Contains(r.ShortNames, name.Resource)
		if !fits || !r.Supports("list") {
			continue
		}
		if r.Group == name.Group {
			return r, true
		}
		found = append(found, r)
	}
	if len(found) != 1 || name.Group != "" {
		return kube.Resource{}, false
	}
	return found[0], true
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
	access *access.Index
}

// read keeps the references that it found before any failure, since those hold regardless.
func (r *reading) read(ctx context.Context, resource kube.Resource) {
	name, kind := resource.GroupResource(), kindOf(resource).GroupKind()
	searched := refs.FormOf(kindOf(resource)) != refs.Skipped
	err := r.list(ctx, resource, func(object metav1.Object) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if searched {
			r.finder.Read(kind, object)
		}
		r.access.Observe(object)
		if name == definitions {
			r.checkServed(schema.ParseGroupResource(object.GetName()))
		}
		return r.facts.Observe(name, object)
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.facts.Unsearched[kind] = err != nil || !searched
	if err != nil {
		r.facts.Unreadable[name] = err
	} else {
		r.facts.Listed[name] = true
	}
}

// checkServed notices custom resources that may be stored, but that discovery does not show.
func (r *reading) checkServed(defined schema.GroupResource) {
	if _, served := r.catalog.Find(defined); !served && !refs.OnlyReports(defined.Group) {
		r.facts.Unreadable[defined] = errors.New("it is defined, but no version of it is served")
	}
}

func (s Survey) list(ctx context.Context, resource kube.Resource, each func(metav1.Object) error) error {
	served, scope := resource.GroupVersionResource, kube.Scope{PageSize: s.PageSize}
	switch refs.FormOf(kindOf(resource)) {
	case refs.Unstructured:
		return kube.Each(ctx, s.Clients, served, scope, func(content map[string]any) error {
			return each(&unstructured.Unstructured{Object: content})
		})
	case refs.Typed:
		return kube.EachBuiltIn(ctx, s.Clients, served, scope, each)
	default:
		return kube.EachMetadata(ctx, s.Clients, served, scope,
			func(o *metav1.PartialObjectMetadata) error { return each(o) })
	}
}

// secretRow is a row of the table that "kubectl get secrets" shows: NAME, TYPE, DATA, AGE.
type secretRow struct {
	Cells  []any `json:"cells"`
	Object struct {
		Metadata inventory.Metadata `json:"metadata"`
	} `json:"object"`
}

// listSecrets asks for a table, the only form with a Secret's type but not its values.
func (s Survey) listSecrets(ctx context.Context) (*inventory.Set, error) {
	const typeColumn, progressEvery = 1, 500
	var secrets []*inventory.Secret
	resource, scope := secretsResource.WithVersion("v1"), kube.Scope{PageSize: s.PageSize}
	err := kube.EachRow(ctx, s.Clients, resource, scope, func(row secretRow) error {
		if len(secrets)%progressEvery == 0 {
			s.Progress("Listing Secrets", len(secrets), 0)
		}
		if len(row.Cells) <= typeColumn || row.Object.Metadata.UID == "" {
			return errors.New("a row of the server's table has no type or no metadata")
		}
		// kubectl apply leaves a copy of the values there.
		delete(row.Object.Metadata.Annotations, corev1.LastAppliedConfigAnnotation)
		secrets = append(
			secrets,
			&inventory.Secret{
				Metadata: row.Object.Metadata,
				Type:     corev1.SecretType(fmt.Sprint(row.Cells[typeColumn])),
			},
		)
		return nil
	})
	return inventory.NewSet(secrets), err
}
