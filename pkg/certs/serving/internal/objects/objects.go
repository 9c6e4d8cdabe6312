// Package objects lists any resource, page by page, into structs that hold only the
// fields that matter.
package objects

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// FieldManager is the name under which our writes are recorded.
const FieldManager = "kubectl-secrets"

// Scope narrows a list. The zero value is the whole cluster.
type Scope struct {
	Namespace string
	Fields    fields.Set
	Labels    string
}

// Named is the scope of one object. Listing it takes no further permission, as a get would.
func Named(name types.NamespacedName) Scope {
	return Scope{Namespace: name.Namespace, Fields: fields.Set{"metadata.name": name.Name}}
}

// Each visits the objects in scope.
func Each(ctx context.Context, clients *kube.Clients, resource schema.GroupVersionResource, scope Scope, visit func(*unstructured.Unstructured) error) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		list, err := clients.Dynamic.Resource(resource).Namespace(scope.Namespace).List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
		}
		return list, nil
	})
	pages.PageBufferSize = 1
	options := metav1.ListOptions{FieldSelector: scope.Fields.AsSelector().String(), LabelSelector: scope.Labels}
	return pages.EachListItem(ctx, options, func(object runtime.Object) error {
		return visit(object.(*unstructured.Unstructured))
	})
}

// List returns the objects in scope.
func List[T any](ctx context.Context, clients *kube.Clients, resource schema.GroupVersionResource, scope Scope) ([]T, error) {
	var items []T
	err := Each(ctx, clients, resource, scope, func(object *unstructured.Unstructured) error {
		item, err := As[T](object)
		items = append(items, item)
		return err
	})
	return items, err
}

// As decodes an object by T's JSON tags.
func As[T any](object *unstructured.Unstructured) (T, error) {
	var item T
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &item); err != nil {
		return item, fmt.Errorf("reading %s %s/%s: %w", object.GetKind(), object.GetNamespace(), object.GetName(), err)
	}
	return item, nil
}
