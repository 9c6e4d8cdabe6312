package compat

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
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

func newEncrypted(t *testing.T, r release, version string) encrypted {
	t.Helper()
	plane := harness.Plane(t, testplane.Options{Version: version, EncryptionConfig: testplane.EncryptionConfig("old")})
	r.installRoles(t, plane)
	harness.Must(t, plane.SeedSecrets(t.Context(), 0, secretCount))
	reload, err := plane.ReloadCommand(t.Context(), func(string, string) error { return plane.Restart(t.Context()) })
	harness.Must(t, err)
	path := plane.Servers[0].EncryptionConfigPath
	return encrypted{plane, t, r.as(t, plane, "rotate"), path, "--encryption-config=" + path,
		"--reload-command=" + reload}
}

// wantOnly demands that etcd holds every Secret under the key, and that the old one is retired.
func (c encrypted) wantOnly(key string) {
	c.t.Helper()
	stored, err := c.StoredKeys(c.t.Context(), "/registry/secrets/team-")
	harness.Must(c.t, err)
	config, err := os.ReadFile(c.path)
	harness.Must(c.t, err)
	if !maps.Equal(stored, map[string]int{key: secretCount}) ||
		strings.Contains(string(config), testplane.KeyBytes("old")) {
		c.t.Fatalf("etcd holds %v, want all under %s, and the old key gone from:\n%s", stored, key, config)
	}
}

func TestARotationThatAReleaseLeftHalfDoneIsFinished(t *testing.T) {
	eachRelease(t, first, testHalfDone)
}

func testHalfDone(t *testing.T, r release) {
	c := newEncrypted(t, r, testplane.DefaultVersion)
	viewer := r.as(t, c.Plane, "status")
	r.runBoth(t, viewer, 0, "status", c.config, "--check")
	r.runBoth(t, viewer, 0, "status")
	r.runBoth(t, c.operator, 0, "rotate-keys", c.config, "--dry-run")

	snapshot, err := c.Snapshot(t.Context())
	harness.Must(t, err)
	prepare := []string{"prepare", c.config, c.reload, "-o=json"}
	recipient, identity := ageKey(t)
	var recorded []any
	// The first release had neither encrypted backups nor a history.
	if r != first {
		prepare = append(prepare, "--backup-recipient", recipient)
		r.run(t, c.operator, "reencrypt", c.config).Exits(0)
		recorded = history(r.run(t, viewer, "status", "--history", "-o=json"))
		r.runBoth(t, viewer, 0, "status", "--history")
		r.runBoth(t, "", 0, "status", c.config, "--etcd-snapshot", snapshot, "--check")
		r.runBoth(t, c.operator, 0, "recover", c.config, "--dry-run")
		r.runBoth(t, c.operator, 0, "status", c.config, "--count")
	}
	prepared := harness.JSON[report](r.run(t, c.operator, prepare...).Exits(0))
	key := prepared.NewKey
	r.run(t, c.operator, "rotate", c.config, c.reload).Exits(0)
	status := harness.JSON[report](r.runBoth(t, viewer, 1, "status", c.config, "--check"))
	if status.Stage != "rotate" || status.ActiveKey != key {
		t.Fatalf("the status is %+v, want the stage rotate and the key %s", status, key)
	}

	// At this rate the release holds the Lease until it is killed.
	slow := r.command(t, c.operator, "reencrypt", c.config, "--qps=0.02")
	wait := harness.Background(t, slow)
	harness.Eventually(t, func() error {
		result := harness.Run(t, viewer, "status", c.config, "-o=json").Exits(0)
		run := harness.JSON[report](result).Run
		if run == nil || run.Command != "reencrypt" || !strings.Contains(run.Holder, fmt.Sprint(slow.Process.Pid)) {
			return fmt.Errorf("the release's run is not shown: %s", result)
		}
		return nil
	})
	harness.Run(t, c.operator, "reencrypt", c.config, c.reload).Exits(1, "in progress")
	harness.Must(t, slow.Process.Kill())
	wait()

	finished := harness.Run(t, c.operator, "rotate-keys", c.config, c.reload, "-o=json").Exits(0)
	if end := harness.JSON[report](finished); !end.Verified || end.ActiveKey != key {
		t.Fatalf("want the release's key %s, verified: %s", key, finished)
	}
	c.wantOnly(key)
	harness.Run(t, viewer, "status", c.config, "--check").Exits(0)
	harness.Run(t, r.as(t, c.Plane, "reencrypt"), "reencrypt").Exits(0)
	if r != first {
		now := history(harness.Run(t, viewer, "status", "--history", "-o=json"))
		kept := slices.ContainsFunc(now, func(record any) bool { return includes(record, recorded[0]) })
		if !kept || len(now) <= len(recorded) {
			t.Errorf("want the release's record %v, whole, and later ones: %v", recorded, now)
		}
		prune := []string{"prune-backups", c.config, "--older-than=1ns", "--identity", identity, "--dry-run"}
		r.runBoth(t, c.Kubeconfig, 0, prune...)
		// The changelog has this step: the release's roles cannot show that a key is unneeded.
		harness.Run(t, c.operator, prune...).Exits(0, "delete", "the last copy of each key stays")
	}
	c.wantOldKeyRecovered(prepared.Backups[0], "--etcd-snapshot", snapshot, "--identity", identity)
}

func history(shown harness.Result) []any {
	return harness.JSON[struct{ History []any }](shown.Exits(0)).History
}

// wantOldKeyRecovered leaves the retired key in one backup alone, and demands that it is found there.
func (c encrypted) wantOldKeyRecovered(backup string, flags ...string) {
	c.t.Helper()
	backups, err := filepath.Glob(c.path + "?*")
	harness.Must(c.t, err)
	for _, other := range backups {
		if other != backup {
			harness.Must(c.t, os.Remove(other))
		}
	}
	harness.Run(c.t, "", append([]string{"recover", c.config, "--yes"}, flags...)...).Exits(0, filepath.Base(backup))
	config, err := os.ReadFile(c.path)
	harness.Must(c.t, err)
	if !strings.Contains(string(config), testplane.KeyBytes("old")) {
		c.t.Fatalf("the old key is not back in:\n%s", config)
	}
}

// Before 1.34 the servers publish no hash, and the Lease's journal is the record of an edit.
func TestAnEditThatAReleaseDidNotWaitForIsCarriedOn(t *testing.T) {
	eachRelease(t, first, testUnawaitedEdit)
}

func testUnawaitedEdit(t *testing.T, r release) {
	c := newEncrypted(t, r, testplane.OldVersion)
	harness.Kubectl(t, c.Plane, "", "create", "rolebinding", "probe", "-n=kube-system",
		"--clusterrole", r.role("probe"), "--group=system:serviceaccounts:default")
	key := harness.JSON[report](r.run(t, c.operator, "prepare", c.config, "--wait=false", "-o=json").Exits(0)).NewKey
	harness.Must(t, c.Restart(t.Context()))
	harness.Run(t, c.operator, "rotate-keys", c.config, c.reload).Exits(0)
	c.wantOnly(key)
}
