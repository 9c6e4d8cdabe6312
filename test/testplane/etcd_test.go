package testplane

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var cachedRead = regexp.MustCompile(`(?m)^apiserver_watch_cache_consistent_read_total\{.*resource="/?secrets".*success="true"\} [1-9]`)

// A list that comes from the cache proves nothing about storage, so tests must meet such lists.
func TestListsComeFromTheWatchCacheAndSnapshotsRestore(t *testing.T) {
	for _, version := range []string{DefaultVersion, OldVersion} {
		t.Run(version, func(t *testing.T) {
			ctx := t.Context()
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			p, err := Start(ctx, Options{Version: version, EncryptionConfig: EncryptionConfig("old")})
			must(err)
			defer func() { must(p.Stop()) }()
			must(p.SeedSecrets(ctx, 0, 3))
			must(p.etcd.WaitUntil(ctx, startTimeout, func(ctx context.Context) error {
				if _, err := p.Client.CoreV1().Secrets("").List(ctx, metav1.ListOptions{}); err != nil {
					return err
				}
				metrics, err := p.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
				if err == nil && !cachedRead.Match(metrics) {
					return errors.New("no consistent list was served from the watch cache")
				}
				return err
			}))

			snapshot, err := p.Snapshot(ctx)
			must(err)
			must(p.SeedSecrets(ctx, 3, 5))
			must(p.Restore(ctx, snapshot))
			stored, err := p.StoredKeys(ctx, "/registry/secrets/")
			must(err)
			if !maps.Equal(stored, map[string]int{"old": 3}) {
				t.Errorf("after the restore etcd holds %v, want the first three Secrets", stored)
			}
		})
	}
}
