package compat

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const secretCount = 40

type report struct {
	Stage, ActiveKey, NewKey string
	Verified                 bool
	Backups                  []string
	Run                      *struct{ Command, Holder string }
}

// encrypted is a cluster with Secrets under the key "old", and an operator with the released roles.
type encrypted struct {
	*testplane.Plane
	t                              *testing.T
	operator, path, config, reload string
}

func newEncrypted(t *testing.T, version string, roles ...string) encrypted {
	t.Helper()
	plane := planeWithReleasedRoles(t, testplane.Options{Version: version, EncryptionConfig: testplane.EncryptionConfig("old")})
	harness.Must(t, plane.SeedSecrets(t.Context(), 0, secretCount))
	reload, err := plane.ReloadCommand(t.Context(), func(string, string) error { return plane.Restart(t.Context()) })
	harness.Must(t, err)
	path := plane.Servers[0].EncryptionConfigPath
	return encrypted{plane, t, asReleased(t, plane, roles...), path, "--encryption-config=" + path, "--reload-command=" + reload}
}

// wantOnly demands that etcd holds every Secret under the key, and that the old one is retired.
func (c encrypted) wantOnly(key string) {
	c.t.Helper()
	stored, err := c.StoredKeys(c.t.Context(), "/registry/secrets/team-")
	harness.Must(c.t, err)
	config, err := os.ReadFile(c.path)
	harness.Must(c.t, err)
	if !maps.Equal(stored, map[string]int{key: secretCount}) || strings.Contains(string(config), testplane.KeyBytes("old")) {
		c.t.Fatalf("etcd holds %v, want all under %s, and the old key gone from:\n%s", stored, key, config)
	}
}

func TestARotationThatTheReleaseLeftHalfDoneIsFinished(t *testing.T) {
	t.Parallel()
	c := newEncrypted(t, testplane.DefaultVersion, "rotate")
	viewer := asReleased(t, c.Plane, "status")
	runBoth(t, viewer, 0, "status", c.config, "--check")
	runBoth(t, viewer, 0, "status")
	runBoth(t, c.operator, 0, "rotate-keys", c.config, "--dry-run")

	snapshot, err := c.Snapshot(t.Context())
	harness.Must(t, err)
	prepared := harness.JSON[report](runReleased(t, c.operator, "prepare", c.config, c.reload, "-o=json").Exits(0))
	key := prepared.NewKey
	runReleased(t, c.operator, "rotate", c.config, c.reload).Exits(0)
	if status := harness.JSON[report](runBoth(t, viewer, 1, "status", c.config, "--check")); status.Stage != "rotate" || status.ActiveKey != key {
		t.Fatalf("the status is %+v, want the stage rotate and the key %s", status, key)
	}

	// At this rate the release holds the Lease until it is killed.
	slow := releasedCommand(t, c.operator, "reencrypt", c.config, "--qps=0.02")
	wait := harness.Background(t, slow)
	harness.Eventually(t, func() error {
		result := harness.Run(t, viewer, "status", c.config, "-o=json").Exits(0)
		if run := harness.JSON[report](result).Run; run == nil || run.Command != "reencrypt" || !strings.Contains(run.Holder, fmt.Sprint(slow.Process.Pid)) {
			return fmt.Errorf("the release's run is not shown: %s", result)
		}
		return nil
	})
	harness.Run(t, c.operator, "reencrypt", c.config, c.reload).Exits(1, "in progress")
	harness.Must(t, slow.Process.Kill())
	wait()

	finished := harness.Run(t, c.operator, "rotate-keys", c.config, c.reload, "-o=json").Exits(0)
	if r := harness.JSON[report](finished); !r.Verified || r.ActiveKey != key {
		t.Fatalf("want the release's key %s, verified: %s", key, finished)
	}
	c.wantOnly(key)
	harness.Run(t, viewer, "status", c.config, "--check").Exits(0)
	harness.Run(t, asReleased(t, c.Plane, "reencrypt"), "reencrypt").Exits(0)
	c.wantOldKeyRecovered(prepared.Backups[0], snapshot)
}

// wantOldKeyRecovered leaves the retired key in one backup alone, and demands that it is found there.
func (c encrypted) wantOldKeyRecovered(backup, snapshot string) {
	c.t.Helper()
	backups, err := filepath.Glob(c.path + "?*")
	harness.Must(c.t, err)
	for _, other := range backups {
		if other != backup {
			harness.Must(c.t, os.Remove(other))
		}
	}
	harness.Run(c.t, "", "recover", c.config, "--etcd-snapshot", snapshot, "--yes").Exits(0, filepath.Base(backup))
	config, err := os.ReadFile(c.path)
	harness.Must(c.t, err)
	if !strings.Contains(string(config), testplane.KeyBytes("old")) {
		c.t.Fatalf("the old key is not back in:\n%s", config)
	}
}

// Before 1.34 the servers publish no hash, and the Lease's journal is the record of an edit.
func TestAnEditThatTheReleaseDidNotWaitForIsCarriedOn(t *testing.T) {
	t.Parallel()
	c := newEncrypted(t, testplane.OldVersion, "rotate")
	harness.Kubectl(t, c.Plane, "", "create", "rolebinding", "probe", "-n=kube-system", "--clusterrole=kubectl-secrets-probe", "--group=system:serviceaccounts:default")
	key := harness.JSON[report](runReleased(t, c.operator, "prepare", c.config, "--wait=false", "-o=json").Exits(0)).NewKey
	harness.Must(t, c.Restart(t.Context()))
	harness.Run(t, c.operator, "rotate-keys", c.config, c.reload).Exits(0)
	c.wantOnly(key)
}
