package etcdcount

import (
	"cmp"
	"context"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Prefix is the start of every path of the cluster, with a slash at its end.
func (s *Store) Prefix() string { return s.prefix }

// Scan hands over every value of the cluster. It misses none that exists throughout.
func (s *Store) Scan(ctx context.Context, visit func(path string, value []byte)) error {
	return s.eachPage(ctx, func(page *clientv3.GetResponse) {
		for _, kv := range page.Kvs {
			visit(string(kv.Key), kv.Value)
		}
	})
}

// Swap replaces one value with what change makes of it, unless it was written meanwhile.
func (s *Store) Swap(ctx context.Context, path string, change func(value []byte) ([]byte, error)) error {
	found, err := s.get(ctx, path)
	if err != nil || len(found.Kvs) == 0 {
		return err
	}
	stored := found.Kvs[0]
	value, err := change(stored.Value)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	_, err = s.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(path), "=", stored.ModRevision)).
		Then(clientv3.OpPut(path, string(value), clientv3.WithLease(clientv3.LeaseID(stored.Lease)))).Commit()
	return err
}

// ResourceNamer returns a function that tells a path's resource without asking an API
// server, from the resources that are built in and those that are named.
func ResourceNamer(prefix string, named []schema.GroupResource) func(path string) schema.GroupResource {
	var builtIn []schema.GroupResource
	for kind := range scheme.Scheme.AllKnownTypes() {
		// The group extensions is no longer served, and would claim the folders of its heirs.
		if resource, _ := meta.UnsafeGuessKindToResource(kind); kind.Group != "extensions" {
			builtIn = append(builtIn, resource.GroupResource())
		}
	}
	slices.SortFunc(builtIn, func(a, b schema.GroupResource) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Resource, b.Resource))
	})
	known := newFolders(append(builtIn, named...))
	return func(path string) schema.GroupResource { return known.resourceOf(strings.TrimPrefix(path, prefix)) }
}
