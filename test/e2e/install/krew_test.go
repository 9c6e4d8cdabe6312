//go:build dist

package install

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const krewVersion = "v0.4.3"

func TestKrewInstallsAPluginThatReencrypts(t *testing.T) {
	ctx, r := t.Context(), readRelease(t)
	plane := harness.Plane(t, testplane.Options{EncryptionConfig: testplane.EncryptionConfig("old")})
	u := newKrewUser(t, plane)
	u.run("kubectl", "secrets", "version").Exits(1, "unknown command")

	archive := filepath.Join(harness.Root, r.download(t, runtime.GOOS, runtime.GOARCH).archive())
	u.run("kubectl", "krew", "install", "--manifest", filepath.Join(harness.Root, builtManifest), "--archive", archive).
		Exits(0)
	u.wantsVersion(r.Version)

	// The caveats end with the command that turns completion on.
	_, link, _ := strings.Cut(r.Caveats, ":\n")
	u.run("sh", "-c", link).Exits(0)
	u.wantsCompletion()

	const count = 30
	wantStored := func(key string) {
		t.Helper()
		stored, err := plane.StoredKeys(ctx, "/registry/secrets/")
		harness.Must(t, err)
		if !maps.Equal(stored, map[string]int{key: count}) {
			t.Fatalf("etcd holds %v, want %d under %s", stored, count, key)
		}
	}
	harness.Must(t, plane.SeedSecrets(ctx, 0, count))
	harness.Must(t, os.WriteFile(plane.Servers[0].EncryptionConfigPath, testplane.EncryptionConfig("new", "old"),
		0o600))
	harness.Must(t, plane.Restart(ctx))
	wantStored("old")
	u.run("kubectl", "secrets", "reencrypt").Exits(0)
	wantStored("new")
}

// The validator downloads and installs every platform's archive.
func TestCheckoutIsAValidKrewIndex(t *testing.T) {
	r, u := readRelease(t), newKrewUser(t, harness.SharedPlane(t))
	server := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(harness.Root, "dist"))))
	defer server.Close()
	var built []download
	for _, platform := range platforms() {
		goos, goarch, _ := strings.Cut(platform, "/")
		d := r.download(t, goos, goarch)
		d.URI = server.URL + "/" + path.Base(d.URI)
		built = append(built, d)
	}
	var plugin unstructured.Unstructured
	harness.Must(t, yaml.Unmarshal(readFile(t, builtManifest), &plugin))
	plugin.Object["spec"].(map[string]any)["platforms"] = built
	manifest, err := yaml.Marshal(plugin.Object)
	harness.Must(t, err)
	index := t.TempDir()
	harness.Must(t, os.Mkdir(filepath.Join(index, "plugins"), 0o700))
	harness.Must(t, os.WriteFile(filepath.Join(index, "plugins/secrets.yaml"), manifest, 0o600))
	u.run("validate-krew-manifest", "-manifest", filepath.Join(index, "plugins/secrets.yaml")).
		Exits(0, fmt.Sprintf("all %d spec.platforms installed fine", len(built)))

	u.run("git", "-C", index, "init").Exits(0)
	u.run("git", "-C", index, "add", ".").Exits(0)
	u.run("git", "-C", index, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m",
		"Add secrets").Exits(0)
	u.run("kubectl", "krew", "index", "add", "ours", index).Exits(0)
	u.run("kubectl", "krew", "install", "ours/secrets").Exits(0)
	u.wantsVersion(r.Version)
}

// newKrewUser returns a user with the real krew, whose KREW_ROOT is new.
func newKrewUser(t *testing.T, plane *testplane.Plane) *user {
	t.Helper()
	cache, err := os.UserCacheDir()
	harness.Must(t, err)
	tools := filepath.Join(cache, "kubectl-secrets", "krew-"+krewVersion)
	install := exec.CommandContext(t.Context(), "go", "install",
		"sigs.k8s.io/krew/cmd/krew@"+krewVersion, "sigs.k8s.io/krew/cmd/validate-krew-manifest@"+krewVersion)
	install.Env = append(os.Environ(), "GOBIN="+tools)
	harness.Capture(t, install).Exits(0)

	u := newUser(t, plane)
	u.env = append(u.env, "KREW_ROOT="+filepath.Join(u.home, ".krew"))
	harness.Must(t, os.Symlink(filepath.Join(tools, "validate-krew-manifest"),
		filepath.Join(u.bin, "validate-krew-manifest")))
	// The validator clears the environment, so a script keeps krew from calling GitHub.
	script := fmt.Sprintf("#!/bin/sh\nKREW_NO_UPGRADE_CHECK=1 GIT_ALLOW_PROTOCOL=file exec %s \"$@\"\n",
		shell.Quote(filepath.Join(tools, "krew")))
	harness.Must(t, os.WriteFile(filepath.Join(u.bin, "kubectl-krew"), []byte(script), 0o700))
	return u
}
