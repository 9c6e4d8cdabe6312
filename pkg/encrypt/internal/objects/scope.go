package objects

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// scope is what a pass has to cover.
type scope struct {
	resources []schema.GroupVersionResource
	// undiscovered are the covered groups that discovery failed for.
	undiscovered []rotation.Failure
	// unlisted says how etcd could hold covered objects that no list shows.
	unlisted []string
}

func (sc scope) names() []schema.GroupResource {
	names := make([]schema.GroupResource, len(sc.resources))
	for i, resource := range sc.resources {
		names[i] = resource.GroupResource()
	}
	return names
}

func (sc scope) permissions(namespace string, verbs ...string) []kube.Permission {
	var needed []kube.Permission
	for _, resource := range sc.names() {
		for _, verb := range verbs {
			needed = append(needed, kube.Permission{Verb: verb, Resource: resource, Namespace: namespace})
		}
	}
	return needed
}

func isWildcard(pattern schema.GroupResource) bool { return pattern.Resource == "*" }

// isStored is false of an aggregated API, which stores its own objects, and of events.k8s.io, a second view of Events.
func isStored(r kube.Resource, aggregated []string) bool {
	return r.Supports("list") && r.Supports("patch") && r.Group != "events.k8s.io" &&
		!slices.Contains(aggregated, r.Group)
}

// scopeOf matches a layout against what is served.
func scopeOf(layout config.Layout, catalog kube.Catalog, aggregated []string, namespaced bool) scope {
	var sc scope
	for _, r := range catalog.Resources {
		if isStored(r, aggregated) && layout.Covers(r.GroupResource()) && (r.Namespaced || !namespaced) {
			sc.resources = append(sc.resources, r.GroupVersionResource)
		}
	}
	for version, err := range catalog.Failed {
		if slices.ContainsFunc(layout.Patterns(),
			func(p schema.GroupResource) bool { return p.Group == "*" || p.Group == version.Group }) {
			reason := problem.Sayf("discovery of %s failed: %v", version, err)
			sc.undiscovered = append(sc.undiscovered, rotation.Failure{Resource: "*." + version.Group, Reason: reason})
		}
	}
	slices.SortFunc(sc.undiscovered,
		func(a, b rotation.Failure) int { return strings.Compare(a.Reason.Text, b.Reason.Text) })
	for _, pattern := range layout.Patterns() {
		r, served := catalog.Find(pattern)
		if isWildcard(pattern) {
			sc.unlisted = append(sc.unlisted,
				fmt.Sprintf("the wildcard *.%s also covers what a removed CRD or API left behind", pattern.Group))
		} else if !served || !r.Supports("list") || !r.Supports("patch") || slices.Contains(aggregated, r.Group) {
			sc.unlisted = append(sc.unlisted, fmt.Sprintf("%s is in the config but is not served", pattern))
		}
	}
	return sc
}

var secrets = corev1.SchemeGroupVersion.WithResource("secrets")

func (o *Objects) scope(ctx context.Context, layout config.Layout, namespaced bool) (scope, error) {
	// The usual case needs no discovery, and so does not suffer from a broken one.
	if patterns := layout.Patterns(); patterns == nil {
		return scope{}, nil
	} else if slices.Equal(patterns, []schema.GroupResource{config.Secrets}) {
		return scope{resources: []schema.GroupVersionResource{secrets}}, nil
	}
	catalog, aggregated, err := discover(ctx, o.Cluster.Clients)
	return scopeOf(layout, catalog, aggregated, namespaced), err
}

func discover(ctx context.Context, clients *kube.Clients) (catalog kube.Catalog, aggregated []string, err error) {
	var listing sync.WaitGroup
	listing.Go(func() { aggregated = aggregatedGroups(ctx, clients) })
	catalog, err = clients.Discover(ctx)
	listing.Wait()
	return catalog, aggregated, err
}

// aggregatedGroups is best effort: without it, the pass patches more than it needs to.
func aggregatedGroups(ctx context.Context, clients *kube.Clients) []string {
	apiServices := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	services, err := clients.Dynamic.Resource(apiServices).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	var remote, local []string
	for _, item := range services.Items {
		group, _, _ := unstructured.NestedString(item.Object, "spec", "group")
		if service, _, _ := unstructured.NestedString(item.Object, "spec", "service", "name"); service != "" {
			remote = append(remote, group)
		} else {
			local = append(local, group)
		}
	}
	return slices.DeleteFunc(remote, func(group string) bool { return slices.Contains(local, group) })
}

// RequestedPatterns resolves --resources, which takes kubectl's short forms and the config's wildcards.
func (o *Objects) RequestedPatterns(ctx context.Context) ([]schema.GroupResource, error) {
	names := o.Resources
	if len(names) == 0 || slices.Equal(names, []string{config.Secrets.Resource}) {
		return []schema.GroupResource{config.Secrets}, nil
	}
	catalog, err := o.Cluster.Clients.Discover(ctx)
	if err != nil {
		return nil, err
	}
	var patterns []schema.GroupResource
	for _, name := range names {
		name = strings.ToLower(strings.TrimSpace(name))
		pattern, found := resolve(name, catalog)
		if !found {
			return nil, problem.Failf("the server has no resource %q that can be rewritten", name).
				Then("to list them", problem.Kubectl("api-resources"))
		}
		if !slices.Contains(patterns, pattern) {
			patterns = append(patterns, pattern)
		}
	}
	return patterns, nil
}

func resolve(name string, catalog kube.Catalog) (schema.GroupResource, bool) {
	pattern := schema.ParseGroupResource(name)
	for _, r := range catalog.Resources {
		inGroup := r.Group == pattern.Group || !strings.Contains(name, ".")
		switch {
		case isWildcard(pattern) && name != "*" && (inGroup || pattern.Group == "*"):
			return pattern, true
		case inGroup && r.Supports("list") && r.Supports("patch") &&
			(pattern.Resource == r.Resource || pattern.Resource == r.Singular || slices.Contains(r.ShortNames, pattern.Resource)):
			return r.GroupResource(), true
		}
	}
	return pattern, false
}
