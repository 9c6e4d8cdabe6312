package bootstrap

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestWhatCannotBeCheckedDoesNotPass(t *testing.T) {
	empty, huge := t.TempDir(), tempFile(t, nil)
	harness.Must(t, os.Truncate(huge, 65<<20))
	for args, want := range map[string]string{
		"-f x.yaml":                             "pass --local",
		"--local":                               "needs manifests",
		"--local -f absent.yaml":                "absent.yaml",
		"--local -f " + huge:                    "64 MiB",
		"--local -f " + empty:                   "has no .yaml",
		"--local -f - -f -":                     "named twice",
		"--local -f - prod":                     "neither names nor -A",
		"--local -f - --etcd-key k":             "used only by",
		"--local -f - --cluster-name=A_b":       "not a valid name",
		"--pki-dir=":                            "--pki-dir is empty",
		"--pki-dir " + empty:                    "none of kubeadm's",
		"--pki-dir . --probe-etcd":              "one at a time",
		"--pki-dir . --pki-dir=":                "--pki-dir is empty",
		"--kops-state a --kops-state b":         "only one value",
		"--nodes -A":                            "takes no other input",
		"--node-image x":                        "goes with --nodes",
		"--kubeadm-config x":                    "goes with --pki-dir",
		"--local -k . -f x":                     "neither -f nor -R",
		"--local -f - --ignore expierd":         "not the id of a finding",
		"--local -f - --fail-on info":           "must be error, warning or unverified",
		"--local -f - --strict --fail-on error": "does not",
		"--local -f - --emit-secrets -o sarif":  "no form in SARIF",
		"--kops-state " + empty:                 "neither a config file",
		"--terraform - --expires-within=-1h":    "negative",
	} {
		check(t, "", strings.Fields(args)...).Exits(2, want)
	}
}

func TestFolders(t *testing.T) {
	dir := t.TempDir()
	cluster, controlPlane, _ := strings.Cut(externalEtcd(testcert.SelfSigned("client"), "https://127.0.0.1:1"), "---\n")
	write(t, filepath.Join(dir, "cluster.yml"), []byte(cluster))
	write(t, filepath.Join(dir, "notes.txt"), []byte("a: [b"))
	nested := write(t, filepath.Join(dir, "more", "control-plane.yaml"), []byte(controlPlane))
	expect(t, check(t, "", "--local", "-f", dir, "-o", "json"), "unverified:reference-unresolved")
	check(t, "", "--local", "-R", "-f", dir, "-n", "team").Exits(1, "Secret team/prod-etcd ("+nested+":9)")
}

func TestNamesStayText(t *testing.T) {
	manifest := strings.Replace(
		externalEtcd(testcert.SelfSigned("client"), "https://127.0.0.1:1"),
		"{name: prod}",
		`{name: "a;b\e[2J"}`,
		1,
	)
	checkStdin(t, "", manifest, "--local", "-f", "-").Exits(1, `generic 'a;b\x1b[2J-etcd'`).Lacks("\x1b")
}
