package kube

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// DefaultPageSize is kubectl's.
const DefaultPageSize = 500

// Scope narrows a list. The zero value is the whole cluster.
type Scope struct {
	Namespace string
	Fields    fields.Selector
	Labels    string
	// PageSize, if negative, turns paging off.
	PageSize int64
}

// Named is the scope of one object. Listing it takes no further permission, as a get would.
func Named(name types.NamespacedName) Scope {
	return Scope{Namespace: name.Namespace, Fields: fields.OneTermEqualSelector("metadata.name", name.Name)}
}

// List returns the objects in scope, decoded by T's JSON tags.
func List[T any](ctx context.Context, c *Clients, resource schema.GroupVersionResource, scope Scope) ([]T, error) {
	var items []T
	err := Each(ctx, c, resource, scope, func(item T) error {
		items = append(items, item)
		return nil
	})
	return items, err
}

// Each visits the objects in scope, decoded by T's JSON tags. It holds one at a time, since
// a page of Secrets or custom resources can be hundreds of MiB.
func Each[T any](
	ctx context.Context, c *Clients, resource schema.GroupVersionResource, scope Scope, visit func(T) error,
) error {
	return eachPage(resource, scope, func(options metav1.ListOptions) (string, error) {
		body, err := c.listRequest(resource, scope, options).SetHeader("Accept", runtime.ContentTypeJSON).Stream(ctx)
		if err != nil {
			return "", err
		}
		defer body.Close()
		return decodePage(body, "items", visit, func(string) {})
	})
}

// EachRow is Each for the rows that "kubectl get" shows, each with its object's metadata. Rows are small,
// so the server is asked for the next page while this one is decoded.
func EachRow[T any](
	ctx context.Context, c *Clients, resource schema.GroupVersionResource, scope Scope, visit func(T) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // It also ends a page that was asked for in vain.
	open := func(options metav1.ListOptions) func() (io.ReadCloser, error) {
		return sync.OnceValues(func() (io.ReadCloser, error) {
			return c.listRequest(resource, scope, options).
				SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").
				Param("includeObject", string(metav1.IncludeMetadata)).Stream(ctx)
		})
	}
	var page func() (io.ReadCloser, error)
	return eachPage(resource, scope, func(options metav1.ListOptions) (string, error) {
		if options.Continue == "" {
			page = open(options)
		}
		body, err := page()
		if err != nil {
			return "", err
		}
		defer body.Close()
		return decodePage(body, "rows", visit, func(next string) {
			options.Continue = next
			page = open(options)
			go page() //nolint:errcheck // The next round gets the same result.
		})
	})
}

// EachBuiltIn visits the objects of a built-in resource, whose Go type is T. It asks for
// protobuf, which is much cheaper than JSON, but holds a whole page.
func EachBuiltIn[T metav1.Object](
	ctx context.Context, c *Clients, resource schema.GroupVersionResource, scope Scope, visit func(T) error,
) error {
	return eachPage(resource, scope, func(options metav1.ListOptions) (string, error) {
		page, err := c.listRequest(resource, scope, options).Do(ctx).Get()
		if err != nil {
			return "", err
		}
		return visitPage(page, visit)
	})
}

// EachMetadata visits the metadata of the objects in scope.
func EachMetadata(
	ctx context.Context, c *Clients, resource schema.GroupVersionResource, scope Scope,
	visit func(*metav1.PartialObjectMetadata) error,
) error {
	return eachPage(resource, scope, func(options metav1.ListOptions) (string, error) {
		page, err := c.Metadata.Resource(resource).Namespace(scope.Namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		return visitPage(page, visit)
	})
}

// eachPage follows continue tokens, so all pages show one moment. No resourceVersion is
// given, so that moment is the present, never what a cache remembers.
func eachPage(
	resource schema.GroupVersionResource, scope Scope, page func(metav1.ListOptions) (next string, err error),
) error {
	options := metav1.ListOptions{LabelSelector: scope.Labels, Limit: max(cmp.Or(scope.PageSize, DefaultPageSize), 0)}
	if scope.Fields != nil {
		options.FieldSelector = scope.Fields.String()
	}
	for {
		next, err := page(options)
		if err != nil {
			return fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
		}
		if next == "" {
			return nil
		}
		options.Continue = next
	}
}

func (c *Clients) listRequest(
	resource schema.GroupVersionResource, scope Scope, options metav1.ListOptions,
) *rest.Request {
	prefix := path.Join("/apis", resource.Group, resource.Version)
	if resource.Group == "" {
		prefix = path.Join("/api", resource.Version)
	}
	return c.Core.RESTClient().Get().AbsPath(prefix).NamespaceIfScoped(scope.Namespace, scope.Namespace != "").
		Resource(resource.Resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func visitPage[T metav1.Object](page runtime.Object, visit func(T) error) (next string, err error) {
	list, err := meta.ListAccessor(page)
	if err != nil {
		return "", err
	}
	return list.GetContinue(), meta.EachListItem(page, func(item runtime.Object) error { return visit(item.(T)) })
}
