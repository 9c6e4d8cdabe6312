//go:build system

package keys

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestAServerThatDoesNotSayWhatItLoaded(t *testing.T) {
	t.Parallel()
	own := config(entry("secrets", newKey, oldKey), entry("serviceaccounts", "accounts"))
	c := stopped(t, own, testplane.Options{Version: testplane.OldVersion})
	// Another cluster's file has the same key names, and is older than the server.
	namesakes := strings.NewReplacer(testplane.KeyBytes(newKey), testplane.KeyBytes("a"), testplane.KeyBytes(oldKey),
		testplane.KeyBytes("b"))
	older := c.file(namesakes.Replace(own))
	time.Sleep(2 * time.Second) // A server's start is known only to the second.
	c.store(secrets, oldKey)
	c.store(serviceAccounts, "accounts")
	c.must(c.Restart(t.Context()))

	c.subtest("a vault that has drifted is not handed out", func(c cluster) {
		c, handOut := c.inVault(c.file(config(entry("secrets", newKey, oldKey))))
		keepsADriftedServer(c, "prepare", handOut)
	})
	c.subtest("a client that pages through an old list is named as a cause", namesASlowPager)
	c.subtest("objects that the cache hides after a restore are rewritten", func(c cluster) {
		c.restoreDeletedSecrets()
		c.run("reencrypt", "--keep-old-keys").Exits(0, "Verified")
		c.allUnder(secrets, newKey)
	})
	c.subtest("a folder that was moved into place gives away an older file, or else etcd does", func(c cluster) {
		// Moving a folder changes the time of no file in it.
		own, other := filepath.Dir(c.path), filepath.Dir(older)
		swap := func() {
			c.must(errors.Join(os.Rename(own, own+"~"), os.Rename(other, own), os.Rename(own+"~", other)))
		}
		swap()
		defer swap()
		c.harmless("status", "--check").Exits(1)
		c.harmless("rotate-keys", "--min-key-age=0", c.reload()).Exits(1, "has not started or reloaded")

		// A later change in the folder hides the move.
		c.must(errors.Join(os.WriteFile(own+"/notes", nil, 0o600), os.Remove(own+"/notes")))
		c.harmless(c.WithEtcd("status", "--check")...).Exits(1, "do not open")
		c.harmless(c.WithEtcd("rotate-keys", "--min-key-age=0", c.reload())...).Exits(1, "does not open")
	})
	c.subtest("an older file with the same key names is not loaded",
		func(c cluster) { refusesAnOlderFile(c, c.read(older)) })
}

func namesASlowPager(c cluster) {
	c.store(secrets, oldKey)
	ctx, stop := context.WithCancel(c.t.Context())
	defer stop()
	all := c.Client.CoreV1().Secrets("")
	first, err := all.List(ctx, metav1.ListOptions{Limit: 1})
	c.must(err)
	var paging sync.WaitGroup
	paging.Go(func() {
		// One page again and again stands for a long list.
		for ctx.Err() == nil {
			_, _ = all.List(ctx, metav1.ListOptions{Limit: 1, Continue: first.Continue})
		}
	})
	c.harmless("reencrypt", "--wait=false").Exits(1, "paging through a list from before the rewrite")
	stop()
	paging.Wait()
	c.run("reencrypt", "--keep-old-keys").Exits(0, "Verified")
	c.allUnder(secrets, newKey)
	c.opensSecrets(c.path)
}

func refusesAnOlderFile(c cluster, text string) {
	c.overwrite(text)
	lastMonth := time.Now().AddDate(0, -1, 0)
	c.must(os.Chtimes(c.path, lastMonth, lastMonth))
	for _, args := range [][]string{
		{"status", "--check"},
		{"rotate-keys", "--min-key-age=0", "--wait-timeout=20s", c.reload()},
		{"recover", "--yes", "--wait-timeout=20s", c.reload()},
	} {
		c.harmless(args...).Exits(1).Lacks("needs a restart")
		c.harmless(c.WithEtcd(args...)...).Exits(1).Lacks("needs a restart")
	}
	c.allUnder(secrets, newKey)
	c.serves(secrets)
}

// For the second server, the user names a leftover twin of its file.
func TestAKeyIsNotPromotedOnTheStrengthOfAWrongCopy(t *testing.T) {
	t.Parallel()
	original := config(entry("secrets", oldKey))
	// The twin is older than the servers, so that its time does not give it away.
	twin := cluster{t: t}.file(original)
	c := running(t, original, testplane.Options{Version: testplane.OldVersion, Servers: 2})
	c = c.at(c.path, "--encryption-config", twin, "--wait-timeout=30s", c.reload(),
		"--apiserver", c.Servers[0].Config.Host, "--apiserver", c.Servers[1].Config.Host)

	c.harmless("prepare").Exits(1, "no API server was seen to read "+twin)
	c.harmless("rotate-keys").Exits(1, twin)
	c.allUnder(secrets, oldKey)
	c.serves(secrets)
}
