package rewrite

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/retry"
)

// The server gives up on a request after a minute, so a longer silence is a dead link.
const requestTimeout = 70 * time.Second

// endpoint is one address of the API. It speaks HTTP itself, since client-go's own
// retries would hide the 429s and the latency that the limiter steers by.
type endpoint struct {
	client *http.Client
	base   string
	// avoidUntil is a Unix time in nanoseconds.
	avoidUntil atomic.Int64
}

func newEndpoint(config *rest.Config) (*endpoint, error) {
	config = rest.CopyConfig(config)
	// Metadata compresses well, but the server's CPU is what limits a pass.
	config.DisableCompression = true
	if config.Timeout == 0 {
		config.Timeout = requestTimeout
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	return &endpoint{client: client, base: strings.TrimSuffix(base.String(), "/")}, nil
}

type request struct {
	method, path string
	query        url.Values
	patch        []byte
}

// metadata is a reply that holds no values: one object's, or a list's.
type metadata interface {
	*metav1.PartialObjectMetadata | *metav1.PartialObjectMetadataList
	Unmarshal([]byte) error
}

// accept never offers to take the whole object.
func accept(kind string) string {
	as := ";as=" + kind + ";g=meta.k8s.io;v=v1"
	return runtime.ContentTypeProtobuf + as + "," + runtime.ContentTypeJSON + as
}

var acceptObject, acceptList = accept("PartialObjectMetadata"), accept("PartialObjectMetadataList")

// send makes one attempt. On failure it also returns the pause that the server asks for.
func send[M metadata](ctx context.Context, to *endpoint, r request, accept string, into M) (time.Duration, error) {
	httpRequest, err := http.NewRequestWithContext(ctx, r.method, to.base+r.path+"?"+r.query.Encode(), bytes.NewReader(r.patch))
	if err != nil {
		return 0, err
	}
	httpRequest.Header.Set("Accept", accept)
	if r.patch != nil {
		httpRequest.Header.Set("Content-Type", string(types.MergePatchType))
	}
	response, err := to.client.Do(httpRequest)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	if response.StatusCode == http.StatusOK {
		return 0, decode(body, into)
	}
	var status metav1.Status
	if decode(body, &status) != nil || status.Status != metav1.StatusFailure {
		status = metav1.Status{Message: "the server answered " + response.Status}
	}
	status.Code = int32(response.StatusCode)
	return retry.After(response.Header), &apierrors.StatusError{ErrStatus: status}
}

func decode(body []byte, into interface{ Unmarshal([]byte) error }) error {
	envelope, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00"))
	if !isProtobuf {
		return json.Unmarshal(body, into)
	}
	var unknown runtime.Unknown
	if err := unknown.Unmarshal(envelope); err != nil {
		return fmt.Errorf("decoding the reply: %w", err)
	}
	return into.Unmarshal(unknown.Raw)
}

// pathOf returns the URL path of an object, or with an empty name of its collection.
func pathOf(resource schema.GroupVersionResource, namespace, name string) string {
	path := "/apis/" + resource.Group + "/" + resource.Version
	if resource.Group == "" {
		path = "/api/" + resource.Version
	}
	if namespace != "" {
		path += "/namespaces/" + url.PathEscape(namespace)
	}
	if path += "/" + resource.Resource; name != "" {
		path += "/" + url.PathEscape(name)
	}
	return path
}
