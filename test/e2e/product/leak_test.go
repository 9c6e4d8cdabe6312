package product

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const marker = "MARKER-hunter2-MARKER"

// client-go logs a binary body as a hex dump, 16 bytes to a line.
var hexDump = regexp.MustCompile(`[0-9a-f]{8}  ([0-9a-f]{2} ){8}`)

func TestNoCommandPrintsASecretAtTheHighestVerbosity(t *testing.T) {
	plane := harness.Plane(t, testplane.Options{EncryptionConfig: testplane.EncryptionConfig("old")})
	ca, dir := testcert.NewCA("root"), t.TempDir()
	first, renewed := ca.Issue("web", testcert.Hosts("web.test")), ca.Issue("web", testcert.Hosts("web.test"))
	file := func(name string, data []byte) string {
		harness.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	// apply also copies the values into an annotation, which metadata-only requests receive.
	manifest := fmt.Sprintf(`
{apiVersion: v1, kind: Secret, metadata: {name: unused}, stringData: {password: %[1]s}}
---
{apiVersion: v1, kind: Secret, metadata: {name: web}, type: kubernetes.io/tls, stringData: {tls.crt: %[2]q, tls.key: %[3]q, note: %[1]s}}
---
{apiVersion: v1, kind: Secret, metadata: {name: prod-ca}, stringData: {tls.crt: %[1]s, tls.key: %[3]q}}
`, marker, first.CertPEM(), first.KeyPEM())
	harness.Kubectl(t, plane, "---"+manifest, "apply", "-f", "-")
	cluster := file("cluster.yaml", []byte(`
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: prod}
spec: {controlPlaneRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, name: prod}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: prod}
spec: {kubeadmConfigSpec: {}}
`))
	restart, err := plane.ReloadCommand(t.Context(), func(string, string) error { return plane.Restart(t.Context()) })
	harness.Must(t, err)
	configPath := plane.Servers[0].EncryptionConfigPath
	config, reload := "--encryption-config="+configPath, "--reload-command="+restart
	etcd := plane.WithEtcd()
	prune := []string{"prune-orphans", "--min-age=0", "--include-unreferenced", "--grace=0", "--yes", "--show-all"}

	forbidden := []string{
		marker,
		base64.StdEncoding.EncodeToString([]byte(marker)),
		hex.EncodeToString([]byte(marker)),
		plane.Config.BearerToken,
	}
	for _, key := range [][]byte{first.KeyPEM(), renewed.KeyPEM()} {
		forbidden = append(forbidden, strings.Split(string(key), "\n")[1], base64.StdEncoding.EncodeToString(key))
	}
	identity := filepath.Join(dir, "age.key")
	recipient := harness.AgeKey(t, identity)
	snapshot, err := plane.Snapshot(t.Context())
	harness.Must(t, err)
	forbidden = append(forbidden, "AGE-SECRET-KEY")
	var ran []string
	for _, run := range []struct {
		code int
		args []string
	}{
		{0, slices.Concat([]string{"status", config, "--probe"}, etcd)},
		{0, []string{"prepare", config, reload}},
		{0, []string{"rotate", config, reload, "-o=yaml"}},
		{0, slices.Concat([]string{"reencrypt", config, "--wait=false", "-o=json"}, etcd)},
		{0, []string{"reencrypt", "--rewrite-all"}},
		{0, []string{"rotate-keys", config, reload}},
		{0, slices.Concat([]string{"recover", config, "--yes"}, etcd)},
		{0, []string{"prune-backups", config, "--older-than=1ns", "--dry-run"}},
		{0, []string{"backup", config, "--backup-recipient", recipient, "--identity", identity, "--yes"}},
		{0, []string{"extract", "-A", "--etcd-snapshot", snapshot, "--backup-dir", filepath.Dir(configPath),
			"--identity", identity}},
		{1, []string{"doctor", "-o=json"}},
		{0, []string{"status", "--history", "-o=json"}},
		{0, []string{"disable", config, reload, "--yes"}},
		{0, []string{"enable", config, reload}},
		{1, []string{"check-bootstrap", "-f", cluster}},
		{1, []string{"check-bootstrap", "-f", cluster, "-f", file("secrets.yaml", []byte(manifest)), "--local", "-o=json"}},
		{0, []string{"sync-cert", "web", "--cert", file("crt", renewed.CertPEM()), "--key", file("key", renewed.KeyPEM()), "--ca-file", file("ca", ca.CertPEM())}},
		{1, []string{"sync-cert", "--check", "-o=json"}},
		{0, []string{"prune-orphans", "--explain=unused"}},
		{0, prune},
		{0, append(prune, "-o=json")},
		{0, []string{"version"}},
		{0, []string{"options"}},
	} {
		result := harness.Run(t, plane.Kubeconfig, append(run.args, "-v=10")...).Exits(run.code)
		keys, err := os.ReadFile(configPath)
		harness.Must(t, err)
		for _, match := range regexp.MustCompile(`secret: (\S+)`).FindAllSubmatch(keys, -1) {
			forbidden = append(forbidden, string(match[1]))
		}
		result.Lacks(append(forbidden, testplane.KeyBytes("old"))...)
		if hexDump.MatchString(result.Stderr) {
			t.Fatalf("a body was logged: %s", result)
		}
		ran = append(ran, run.args[0])
		if len(ran) == 1 {
			result.Exits(0, "round_trippers.go") // Logging is really on.
		}
	}
	for _, match := range regexp.MustCompile(`(?m)^  ([a-z-]+)  +[A-Z]`).FindAllStringSubmatch(harness.Run(t, "", "--help").Stdout, -1) {
		if !slices.Contains(ran, match[1]) {
			t.Errorf("%s was not run", match[1])
		}
	}
}
