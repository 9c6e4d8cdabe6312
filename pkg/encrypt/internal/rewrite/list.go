package rewrite

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Object is all that is kept of a listed object.
type Object struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
	UID             types.UID
	ResourceVersion string
}

// List hands over a resource's objects page by page, with the number still to come if
// the server tells. It can repeat an object, but misses none that exists throughout.
func (p *Pass) List(
	ctx context.Context, resource schema.GroupVersionResource, each func(page []Object, remaining int) error,
) error {
	const maxRestarts = 10
	for restarts, token := 0, ""; ; {
		list, err := p.page(ctx, resource, token)
		if status, _ := statusOf(err); status.Code == http.StatusGone && restarts < maxRestarts {
			// The answer usually has a token that goes on from the same name, at a newer revision.
			if status.Continue == "" || status.Continue == token {
				token = ""
				restarts++
			} else {
				token = status.Continue
			}
			continue
		}
		if err != nil {
			return err
		}
		p.listedAt = list.ResourceVersion
		page := make([]Object, len(list.Items))
		for i := range list.Items {
			item := &list.Items[i]
			page[i] = Object{
				Resource:        resource,
				Namespace:       item.Namespace,
				Name:            item.Name,
				UID:             item.UID,
				ResourceVersion: item.ResourceVersion,
			}
		}
		remaining, next := 0, list.Continue
		if list.RemainingItemCount != nil {
			remaining = int(*list.RemainingItemCount)
		}
		if err := each(page, remaining); err != nil || next == "" {
			return err
		}
		token = next
	}
}

func (p *Pass) page(
	ctx context.Context, resource schema.GroupVersionResource, token string,
) (*metav1.PartialObjectMetadataList, error) {
	get := func(query url.Values) (*metav1.PartialObjectMetadataList, error) {
		list := new(metav1.PartialObjectMetadataList)
		r := request{method: http.MethodGet, resource: resource, namespace: p.options.Namespace, query: query}
		return list, p.caller.call(ctx, r, list)
	}
	query := url.Values{"limit": {strconv.Itoa(p.options.ChunkSize)}}
	if p.options.Selector != "" {
		query.Set("labelSelector", p.options.Selector)
	}
	if token != "" {
		query.Set("continue", token)
	} else if p.options.FromStorage {
		latest, err := get(url.Values{"limit": {"1"}})
		if err != nil {
			return nil, err
		}
		query.Set("resourceVersion", latest.ResourceVersion)
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
	}
	return get(query)
}

// Exists asks the server, which reads etcd, whether the object is still there.
func (p *Pass) Exists(ctx context.Context, o Object) (bool, error) {
	err := p.caller.call(ctx,
		request{method: http.MethodGet, resource: o.Resource, namespace: o.Namespace, name: o.Name},
		new(metav1.PartialObjectMetadata))
	if names(err, o.Resource.Resource, o.Name) {
		return false, nil
	}
	return err == nil, err
}
