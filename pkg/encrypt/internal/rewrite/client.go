package rewrite

import (
	"cmp"
	"context"
	"net/url"
	"path"
	"sync/atomic"
	"time"

	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// The server gives up on a request after a minute, so a longer silence is a dead link.
const requestTimeout = 70 * time.Second

// endpoint is one address of the API.
type endpoint struct {
	client *rest.RESTClient
	// avoidUntil is a Unix time in nanoseconds.
	avoidUntil atomic.Int64
}

func newEndpoint(config *rest.Config) (*endpoint, error) {
	config = rest.CopyConfig(config)
	// Metadata compresses well, but the server's CPU is what limits a rewrite.
	config.DisableCompression = true
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	config.QPS, config.RateLimiter, config.WarningHandlerWithContext = -1, nil, rest.NoWarnings{}
	config.NegotiatedSerializer = metascheme.Codecs.WithoutConversion()
	client, err := rest.UnversionedRESTClientFor(config)
	return &endpoint{client: client}, err
}

type request struct {
	method   string
	resource schema.GroupVersionResource
	// Without a name, the request is for the collection.
	namespace, name string
	query           url.Values
	patch           []byte
}

// accept never offers to take the whole object.
func accept(kind string) string {
	as := ";as=" + kind + ";g=meta.k8s.io;v=v1"
	return runtime.ContentTypeProtobuf + as + "," + runtime.ContentTypeJSON + as
}

var acceptObject, acceptList = accept("PartialObjectMetadata"), accept("PartialObjectMetadataList")

// send makes one attempt: client-go's own retries would hide the 429s and the latency that the limiter steers by.
func (e *endpoint) send(ctx context.Context, r request, into runtime.Object) error {
	root, accepted := path.Join("/apis", r.resource.Group, r.resource.Version), acceptList
	if r.resource.Group == "" {
		root = path.Join("/api", r.resource.Version)
	}
	call := e.client.Verb(r.method).
		MaxRetries(0).
		AbsPath(root).
		NamespaceIfScoped(r.namespace, r.namespace != "").
		Resource(r.resource.Resource)
	if _, single := into.(*metav1.PartialObjectMetadata); single {
		call, accepted = call.Name(r.name), acceptObject
	}
	for name := range r.query {
		call.Param(name, r.query.Get(name))
	}
	if r.patch != nil {
		call.SetHeader("Content-Type", string(types.MergePatchType)).Body(r.patch)
	}
	return withInnerCause(call.SetHeader("Accept", accepted).Do(ctx).Into(into))
}
