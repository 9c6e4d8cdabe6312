// Package etcdcount counts the objects in etcd by the key that they are stored under. It only reads.
package etcdcount

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

const (
	connectTimeout = 10 * time.Second
	pageTimeout    = time.Minute
	// etcd cannot send only the start of a value, so pages are sized by their bytes.
	pageBytes        = 4 << 20
	minPage, maxPage = 8, 256
)

// Options say how to reach etcd.
type Options struct {
	Endpoints         []string
	CACert, Cert, Key string
	// Prefix is kube-apiserver's --etcd-prefix.
	Prefix string
}

// Store is a connection to etcd.
type Store struct {
	client *clientv3.Client
	prefix string
}

// Open connects, and checks that there is a cluster's data under the prefix.
func Open(ctx context.Context, options Options) (*Store, error) {
	settings := clientv3.Config{Endpoints: options.Endpoints, Logger: zap.NewNop()}
	if options.CACert+options.Cert+options.Key != "" {
		var err error
		files := transport.TLSInfo{TrustedCAFile: options.CACert, CertFile: options.Cert, KeyFile: options.Key}
		settings.TLS, err = files.ClientConfig()
		if err != nil {
			return nil, fmt.Errorf("reading etcd's credentials: %w", err)
		}
	}
	client, err := clientv3.New(settings)
	if err != nil {
		return nil, fmt.Errorf("connecting to etcd: %w", err)
	}
	s := &Store{client: client, prefix: strings.TrimSuffix("/"+strings.Trim(options.Prefix, "/"), "/") + "/"}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	found, err := client.Get(ctx, s.prefix+"namespaces/kube-system", clientv3.WithCountOnly())
	switch {
	case err != nil:
		err = problem.Failf("etcd at %s did not answer: %w", strings.Join(options.Endpoints, ", "), err).
			Hintf("check the endpoints, and that --etcd-cacert, " +
				"--etcd-cert and --etcd-key are the ones that the API server uses")
	case found.Count == 0:
		err = problem.Failf("etcd holds no cluster under %s", s.prefix).
			Hintf("pass the API server's prefix as --etcd-prefix")
	default:
		return s, nil
	}
	return nil, errors.Join(err, s.Close())
}

// Close ends the connection.
func (s *Store) Close() error { return s.client.Close() }

// Group is the objects of one resource under one key.
type Group struct {
	Resource schema.GroupResource
	Key      config.Key
}

// Tally is the size of a Group, and the path of one member.
type Tally struct {
	Count   int
	Example string
}

// Count is one count of everything under the prefix.
type Count struct {
	Groups map[Group]Tally

	store *Store
	seed  maphash.Seed
	paths map[uint64]struct{}
}

// Take counts. The pages are not of one revision, which compaction could take away:
// while all servers write with one key, no object can slip back behind the scan.
func (s *Store) Take(
	ctx context.Context, served []schema.GroupResource, known []config.Key, progress func(done, total int),
) (*Count, error) {
	c := &Count{Groups: map[Group]Tally{}, store: s, seed: maphash.MakeSeed(), paths: map[uint64]struct{}{}}
	folders := newFolders(served)
	return c, s.eachPage(ctx, func(page *clientv3.GetResponse) {
		total := len(c.paths) + int(page.Count)
		for _, kv := range page.Kvs {
			path := strings.TrimPrefix(string(kv.Key), s.prefix)
			group := Group{Resource: folders.resourceOf(path), Key: config.KeyOfValue(kv.Value, known)}
			c.Groups[group] = Tally{Count: c.Groups[group].Count + 1, Example: string(kv.Key)}
			c.paths[maphash.String(c.seed, path)] = struct{}{}
		}
		progress(len(c.paths), total)
	})
}

func (s *Store) eachPage(ctx context.Context, visit func(*clientv3.GetResponse)) error {
	from, end, limit := s.prefix, clientv3.GetPrefixRangeEnd(s.prefix), minPage
	for {
		page, err := s.get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(int64(limit)))
		if err != nil {
			return err
		}
		if err := checkAdvances(page, from); err != nil {
			return err
		}
		visit(page)
		if !page.More {
			return nil
		}
		size := 1
		for _, kv := range page.Kvs {
			from, size = string(kv.Key)+"\x00", size+len(kv.Value)
		}
		limit = max(minPage, min(maxPage, 2*limit, limit*pageBytes/size))
	}
}

// Lacks reports whether this etcd keeps the API servers' Leases, and yet never had that revision of one.
// It is then another cluster's, even if it was restored from a snapshot of the same.
func (s *Store) Lacks(ctx context.Context, lease string, revision int64) bool {
	const folder = "leases/kube-system/"
	kept, err := s.get(ctx, s.prefix+folder+"apiserver-", clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil || kept.Count == 0 {
		return false
	}
	if kept.Header.Revision < revision {
		return true
	}
	then, err := s.get(ctx, s.prefix+folder+lease, clientv3.WithRev(revision))
	return err == nil && (len(then.Kvs) == 0 || then.Kvs[0].ModRevision != revision)
}

// checkAdvances catches a store that ignores where a range starts, which would be counted for ever.
func checkAdvances(page *clientv3.GetResponse, from string) error {
	if len(page.Kvs) == 0 && !page.More || len(page.Kvs) > 0 && string(page.Kvs[0].Key) >= from {
		return nil
	}
	return problem.Failf("the datastore cannot be counted, because its pages do not advance").
		Hintf("kine up to 0.11.7, which older k3s releases use in place of etcd, does this: leave out --etcd-endpoints")
}

// Holds reports whether the count met an object, or etcd has it by now.
func (c *Count) Holds(ctx context.Context, resource schema.GroupResource, namespace, name string) (bool, error) {
	paths := pathsOf(resource, namespace, name)
	for _, path := range paths {
		if _, met := c.paths[maphash.String(c.seed, path)]; met {
			return true, nil
		}
	}
	for _, path := range paths {
		if found, err := c.store.get(ctx, c.store.prefix+path, clientv3.WithCountOnly()); err != nil ||
			found.Count > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

func (s *Store) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	response, err := s.client.Get(ctx, key, options...)
	if err != nil {
		return nil, fmt.Errorf("reading etcd: %w", err)
	}
	return response, nil
}
