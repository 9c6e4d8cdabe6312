package etcdcount

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Versions hands over each path's value, and then its earlier ones, back to its creation or
// to the last compaction.
func (s *Store) Versions(ctx context.Context, paths []string, visit func(value []byte)) error {
	for _, path := range paths {
		found, err := s.get(ctx, path)
		for err == nil && len(found.Kvs) > 0 {
			visit(found.Kvs[0].Value)
			found, err = s.get(ctx, path, clientv3.WithRev(found.Kvs[0].ModRevision-1))
		}
		if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
	}
	return nil
}
