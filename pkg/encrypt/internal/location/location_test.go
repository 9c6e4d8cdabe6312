package location

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

func TestParseSSH(t *testing.T) {
	for address, want := range map[string]remote{
		"ssh://cp1/etc/enc.yaml":           {host: "cp1", path: "/etc/enc.yaml"},
		"ssh://admin@[::1]:2222/a b/%20?#": {user: "admin", host: "::1", port: "2222", path: "/a b/%20?#"},
	} {
		want.address = address
		if got, err := Parse(address, Options{}); err != nil || got != want {
			t.Errorf("Parse(%q) = %+v, %v", address, got, err)
		}
	}
	for _, address := range []string{"ssh://cp1", "ssh://-v/a", "ssh://$(id)/a", "ssh://-l@cp1/a", "ssh://me:hunter2@cp1/a", "ssh://cp1:x/a", "secret://a/b"} {
		if _, err := Parse(address, Options{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q) = %v", address, err)
		}
	}
}

func TestAFileThatChangedIsLeftAlone(t *testing.T) {
	f := file{path: filepath.Join(t.TempDir(), "config")}
	if _, err := f.Replace(t.Context(), nil, []byte("theirs")); err != nil {
		t.Fatal(err)
	}
	for _, previous := range [][]byte{nil, []byte("planned from")} {
		if _, err := f.Replace(t.Context(), previous, []byte("ours")); !errors.Is(err, ErrChanged) {
			t.Errorf("got %v", err)
		}
	}
	entries, _ := os.ReadDir(filepath.Dir(f.path))
	if data, _ := os.ReadFile(f.path); string(data) != "theirs" || len(entries) != 1 {
		t.Errorf("the file holds %q, among %v", data, entries)
	}
}

func TestManagedPaths(t *testing.T) {
	for path, want := range map[string]string{
		"/var/lib/rancher/k3s/server/cred/encryption-config.json":                                               "k3s://",
		"/etc/kubernetes/static-pod-resources/kube-apiserver-pod-7/secrets/encryption-config/encryption-config": "OpenShift",
		"/system/secrets/kubernetes/kube-apiserver/encryptionconfig.yaml":                                       "Talos",
		"/srv/kubernetes/kube-apiserver/encryptionconfig.yaml":                                                  "kOps",
		"/etc/kubernetes/etcd-encryption-secret/encryption-configuration.yaml":                                  "Gardener",
		"/etc/kubernetes/ssl/encryption.yaml":                                                                   "RKE1",
	} {
		if hints := strings.Join(problem.Hints(CheckWritable(file{path: path}, path, false)), " "); !strings.Contains(hints, want) {
			t.Errorf("%s: the hints are %q, want %s", path, hints, want)
		}
		if allowed := CheckWritable(file{path: path}, path, true) == nil; allowed == (want == "k3s://") {
			t.Errorf("%s: allowed by the override: %v", path, allowed)
		}
	}
	if err := CheckWritable(file{}, "/etc/kubernetes/ssl/secrets_encryption.yaml", false); err != nil {
		t.Errorf("Kubespray's file: %v", err)
	}
}
