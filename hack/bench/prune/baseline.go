package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// baseline is the command's list requests: the URLs of the pages, by resource.
type baseline struct {
	client   *http.Client
	pages    map[string][]string
	requests int
}

var loggedList = regexp.MustCompile(`verb="GET" url="(([^"?]+)\?[^"]*limit=[^"]*)"`)

func newBaseline(plane *testplane.Plane, requestLog string) (*baseline, error) {
	client, err := rest.HTTPClientFor(plane.Config)
	b := &baseline{client: client, pages: map[string][]string{}}
	for _, match := range loggedList.FindAllStringSubmatch(requestLog, -1) {
		resource := path.Base(match[2])
		b.pages[resource] = append(b.pages[resource], match[1])
		b.requests++
	}
	if b.requests == 0 {
		return nil, errors.New("the log shows no list request")
	}
	return b, err
}

func (b *baseline) replay(ctx context.Context) error {
	if err := b.list(ctx, "secrets"); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(4)
	for _, resource := range slices.Sorted(maps.Keys(b.pages)) {
		if resource != "secrets" {
			group.Go(func() error { return b.list(ctx, resource) })
		}
	}
	return group.Wait()
}

// list asks for no more than the command does: Secrets without values, and whole objects only of workloads and RBAC.
func (b *baseline) list(ctx context.Context, resource string) error {
	accept := "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	switch resource {
	case "secrets":
		accept = "application/json;as=Table;g=meta.k8s.io;v=v1"
	case "deployments", "roles", "clusterroles", "rolebindings", "clusterrolebindings":
		accept = "application/vnd.kubernetes.protobuf"
	}
	for _, url := range b.pages[resource] {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		request.Header.Set("Accept", accept)
		response, err := b.client.Do(request)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, response.Body)
		if err := errors.Join(err, response.Body.Close()); err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", url, response.Status)
		}
	}
	return nil
}
