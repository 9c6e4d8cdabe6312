//go:build system

package prune

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// runAge runs one of the programs with which users make keys and restore.
func runAge(w world, program string, args ...string) string {
	w.Helper()
	path, err := testplane.Program(w.Context(), program, "age=1.3.1")
	harness.Must(w, err)
	return harness.Capture(w, exec.CommandContext(w.Context(), path, args...)).Exits(0).Stdout
}

func ageKeygen(w world) (keyFile, recipient string) {
	w.Helper()
	keyFile = filepath.Join(w.TempDir(), "key.txt")
	runAge(w, "age-keygen", "-o", keyFile)
	return keyFile, strings.TrimSpace(runAge(w, "age-keygen", "-y", keyFile))
}

func TestABackupRestoresForGood(t *testing.T) {
	h := newHosted(t)
	h.secret("token-gone-aaaaaaaa", 9*day, h.belongsTo("gone"), expiresIn(-time.Hour))
	h.secret(
		"marked",
		30*day,
		markedAgo(7*day),
		`{immutable: true, data: {binary: AP8K}, metadata: {labels: {version: "1.10", "on": "no"}, annotations: {note: "a\n---\nb"}}}`,
	)
	h.secret(
		"gone-ca",
		day,
		byClusterAPI,
		`{type: cluster.x-k8s.io/secret, metadata: {labels: {cluster.x-k8s.io/cluster-name: gone},
  ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, name: gone, uid: x}]}}`,
	)
	h.secret("young", time.Minute)
	originals := h.stored()
	_, first := ageKeygen(h.world)
	keyFile, second := ageKeygen(h.world)
	file := filepath.Join(t.TempDir(), "pruned.age")
	args := []string{"--include-unreferenced", "--rules=all", "--yes"}
	backupArgs := append([]string{"--backup", file, "--backup-recipient", first, "--backup-recipient", second}, args...)

	h.run(append(backupArgs, "--dry-run")...).Exits(0)
	var atFirstDelete []byte
	h.expect(deleted("token-gone-aaaaaaaa", "marked", "gone-ca"), func() {
		h.before(1, writes, func() { atFirstDelete, _ = os.ReadFile(file) }).
			run(backupArgs...).
			Exits(0, "age -d -i KEYFILE "+file)
	})
	sealed, err := os.ReadFile(file)
	harness.Must(t, err)
	if info, _ := os.Stat(file); info.Mode().Perm() != 0o600 || !bytes.Equal(sealed, atFirstDelete) ||
		bytes.Contains(sealed, []byte("gone-ca")) {
		t.Errorf("the backup has mode %v, was incomplete at the first delete, or is not encrypted", info.Mode())
	}

	harness.Kubectl(t, h.plane, runAge(h.world, "age", "-d", "-i", keyFile, file), "create", "-f", "-")
	restored := h.stored()
	wantAnnotations := map[string]map[string]string{
		"token-gone-aaaaaaaa": {"hypershift.openshift.io/nodePool": h.management.namespace + "/gone"},
		"marked":              {"note": "a\n---\nb"},
	}
	for name, original := range originals {
		got := restored[name]
		if got == nil || len(got.OwnerReferences) > 0 || !reflect.DeepEqual(
			[]any{got.Type, got.Data, got.Immutable, got.Labels, got.Annotations},
			[]any{original.Type, original.Data, original.Immutable, original.Labels, wantAnnotations[name]}) {
			t.Errorf("%s came back as %v", name, got)
		}
	}
	h.expect(nil, func() { h.run(args...).Exits(0) })
}
