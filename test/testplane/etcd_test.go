package testplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var cachedRead = regexp.MustCompile(
	`(?m)^apiserver_watch_cache_consistent_read_total\{.*resource="/?secrets".*success="true"\} [1-9]`,
)

// A list that comes from the cache proves nothing about storage, so tests must meet such lists.
func TestListsComeFromTheWatchCacheAndSnapshotsRestore(t *testing.T) {
	for _, version := range []string{DefaultVersion, OldVersion} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			p, err := Start(ctx, Options{Quick: true, Version: version, EncryptionConfig: EncryptionConfig("old")})
			must(err)
			defer func() { must(p.Stop()) }()
			must(p.SeedSecrets(ctx, 0, 2))
			must(p.StoreSecrets(ctx, "old", 2, 3))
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

			must(storedSecretsAreTheServers(ctx, p))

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

// storedSecretsAreTheServers holds StoreSecrets and OpenSecrets to what a real server reads and writes.
func storedSecretsAreTheServers(ctx context.Context, p *Plane) error {
	listed, err := p.ListSecrets(ctx)
	if err != nil {
		return err
	}
	opened, err := p.OpenSecrets(ctx, EncryptionConfig("new", "old"))
	if err != nil || len(opened) != 3 || !equality.Semantic.DeepEqual(opened, listed) {
		return errors.Join(err, fmt.Errorf("opened %v, but the server lists %v", opened, listed))
	}
	if _, err := p.OpenSecrets(ctx, EncryptionConfig("new")); err == nil {
		return errors.New("the Secrets were opened without their key")
	}
	return nil
}
