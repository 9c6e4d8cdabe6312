package survey

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/json"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/refs"
)

// eachPage follows continue tokens, so all pages show one moment. No resourceVersion is
// given, so that moment is the present, never what a cache remembers.
func eachPage(page func(token string) (next string, err error)) error {
	token, err := page("")
	for token != "" && err == nil {
		token, err = page(token)
	}
	return err
}

func (s Survey) request(resource schema.GroupVersionResource, token string) *rest.Request {
	prefix := path.Join("/apis", resource.Group)
	if resource.Group == corev1.GroupName {
		prefix = "/api"
	}
	request := s.Clients.Core.RESTClient().Get().AbsPath(prefix, resource.Version, resource.Resource).
		Param("limit", strconv.FormatInt(s.PageSize, 10))
	if token != "" {
		request.Param("continue", token)
	}
	return request
}

func (s Survey) list(ctx context.Context, resource kube.Resource, each func(metav1.Object) error) error {
	form := refs.FormOf(kindOf(resource))
	return eachPage(func(token string) (string, error) {
		var page runtime.Object
		var err error
		switch form {
		case refs.Unstructured:
			request := s.request(resource.GroupVersionResource, token).SetHeader("Accept", runtime.ContentTypeJSON)
			return streamPage(ctx, request, "items", func(content map[string]any) error {
				return each(&unstructured.Unstructured{Object: content})
			})
		case refs.Typed:
			page, err = s.request(resource.GroupVersionResource, token).Do(ctx).Get()
		default:
			page, err = s.Clients.Metadata.Resource(resource.GroupVersionResource).List(ctx, metav1.ListOptions{Limit: s.PageSize, Continue: token})
		}
		if err != nil {
			return "", err
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		return list.GetContinue(), meta.EachListItem(page, func(item runtime.Object) error { return each(item.(metav1.Object)) })
	})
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
	const typeColumn = 1
	var secrets []*inventory.Secret
	err := eachPage(func(token string) (string, error) {
		s.Progress("Listing Secrets", len(secrets), 0)
		request := s.request(corev1.SchemeGroupVersion.WithResource("secrets"), token).
			SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Param("includeObject", string(metav1.IncludeMetadata))
		return streamPage(ctx, request, "rows", func(row secretRow) error {
			if len(row.Cells) <= typeColumn || row.Object.Metadata.UID == "" {
				return errors.New("a row of the server's table has no type or no metadata")
			}
			// kubectl apply leaves a copy of the values there.
			delete(row.Object.Metadata.Annotations, corev1.LastAppliedConfigAnnotation)
			secrets = append(secrets, &inventory.Secret{Metadata: row.Object.Metadata, Type: corev1.SecretType(fmt.Sprint(row.Cells[typeColumn]))})
			return nil
		})
	})
	return inventory.NewSet(secrets), err
}

func streamPage[Item any](ctx context.Context, request *rest.Request, itemsKey string, each func(Item) error) (next string, err error) {
	body, err := request.Stream(ctx)
	if err != nil {
		return "", err
	}
	defer body.Close()
	return decodePage(body, itemsKey, each)
}

// decodePage holds one item at a time: a page of large custom resources would fill
// gigabytes once decoded. An answer that is cut short, or is no list, is an error.
func decodePage[Item any](body io.Reader, itemsKey string, each func(Item) error) (next string, err error) {
	decoder := json.NewDecoderCaseSensitivePreserveInts(body)
	if _, err := decoder.Token(); err != nil {
		return "", err
	}
	var metadata metav1.ListMeta
	isList := false
	for decoder.More() {
		key, err := decoder.Token()
		switch {
		case err != nil:
		case key == itemsKey:
			isList = true
			err = decodeItems(decoder, each)
		case key == "metadata":
			err = decoder.Decode(&metadata)
		default:
			err = decoder.Decode(new(any))
		}
		if err != nil {
			return "", err
		}
	}
	if _, err := decoder.Token(); err != nil {
		return "", fmt.Errorf("the answer was cut short: %w", err)
	}
	if !isList {
		return "", errors.New("the answer is not a list")
	}
	return metadata.Continue, nil
}

func decodeItems[Item any](decoder json.Decoder, each func(Item) error) error {
	if opening, err := decoder.Token(); err != nil || opening == nil { // An empty list may be null.
		return err
	}
	for decoder.More() {
		var item Item
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		if err := each(item); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
