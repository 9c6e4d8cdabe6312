// Package upstream tests what the proof of a rotation takes from Kubernetes: the empty patch, the
// GET, the counters, the config hash and the errors. It is the test to run on a new release.
package upstream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kms "k8s.io/kms/pkg/service"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

// server is the API server under test. Plane has its clients and its etcd.
type server struct {
	*testplane.Plane
	t                  *testing.T
	configPath, prefix string
	restart            func(context.Context) error
}

func TestKubeAPIServer(t *testing.T) {
	t.Parallel()
	plane := harness.Plane(t, testplane.Options{
		EncryptionConfig: configOf("old"),
		// This is the default from 1.37.
		ServerFlags: []string{"--feature-gates=AllowUnsafeMalformedObjectDeletion=true"},
	})
	server{plane, t, plane.Servers[0].EncryptionConfigPath, "/registry", plane.Restart}.testAll()
}

const widgets = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.test},
  spec: {group: example.test, scope: Namespaced, names: {plural: widgets, kind: Widget},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`

func configOf(keys ...string) []byte {
	return bytes.Replace(testplane.EncryptionConfig(keys...), []byte("- secrets\n"),
		[]byte("- secrets\n      - widgets.example.test\n"), 1)
}

func (s server) create(manifest string) {
	s.t.Helper()
	harness.Kubectl(s.t, s.Plane, "---\n"+manifest, "create", "--validate=false", "-f", "-")
}

func (s server) testAll() {
	s.create(widgets)
	harness.Must(s.t, s.AwaitCRDs(s.t.Context()))
	s.create("{apiVersion: example.test/v1, kind: Widget, metadata: {name: one}}")
	harness.Must(s.t, s.SeedSecrets(s.t.Context(), 0, 20))
	s.load(configOf("new", "old"))
	harness.Must(s.t, s.SeedSecrets(s.t.Context(), 20, 25))
	for _, step := range []struct {
		name string
		run  func(server)
	}{
		{"the hash and the counters", server.testHashAndCounters},
		{"the empty patch", server.testEmptyPatch},
		{"a missing key", server.testMissingKey},
		{"KMS", server.testKMS},
	} {
		if !s.t.Run(step.name, func(t *testing.T) { inner := s; inner.t = t; step.run(inner) }) {
			return
		}
	}
}

func (s server) load(config []byte) {
	s.t.Helper()
	harness.Must(s.t, os.WriteFile(s.configPath, config, 0o600))
	harness.Must(s.t, s.restart(s.t.Context()))
}

func (s server) run(args ...string) harness.Result {
	s.t.Helper()
	return harness.Run(s.t, s.Kubeconfig, args...)
}

func (s server) wantStored(resource string, want map[string]int) {
	s.t.Helper()
	got, err := s.StoredKeys(s.t.Context(), s.prefix+"/"+resource+"/")
	if err != nil || !maps.Equal(got, want) {
		s.t.Fatalf("etcd has %s under %v, want %v: %v", resource, got, want, err)
	}
}

// stored returns the path in etcd of the first Secret, and its bytes and revision there.
func (s server) stored() (path, value string, revision int64) {
	s.t.Helper()
	namespace, name := testplane.SecretName(0)
	path = s.prefix + "/secrets/" + namespace + "/" + name
	response, err := s.Etcd.Get(s.t.Context(), path)
	harness.Must(s.t, err)
	return path, string(response.Kvs[0].Value), response.Kvs[0].ModRevision
}

// tamper changes the first Secret's bytes in etcd, and waits until the watch cache has met them.
func (s server) tamper(from, to string) (undo func()) {
	s.t.Helper()
	path, value, _ := s.stored()
	await := func(value string, readable bool) {
		_, err := s.Etcd.Put(s.t.Context(), path, value)
		harness.Must(s.t, err)
		harness.Eventually(s.t, func() error {
			// Without a limit, only the cache answers.
			list := s.Client.CoreV1().RESTClient().Get().Resource("secrets").MaxRetries(0)
			if err := list.Do(s.t.Context()).Error(); (err == nil) != readable {
				return fmt.Errorf("want a list that works to be %v: %w", readable, err)
			}
			return nil
		})
	}
	await(strings.Replace(value, from, to, 1), false)
	return func() { await(value, true) }
}

func (s server) testHashAndCounters() {
	s.wantStored("secrets", map[string]int{"old": 20, "new": 5})
	result := s.run("status", "--encryption-config", s.configPath, "--count", "-o=json").
		Exits(0, fmt.Sprintf("sha256:%x", sha256.Sum256(configOf("new", "old"))))
	counts := map[string]int{}
	for _, group := range harness.JSON[struct {
		Stored []struct {
			Resource, Key string
			Count         int
		}
	}](result).Stored {
		counts[group.Resource+" "+group.Key] += group.Count
	}
	if want := map[string]int{
		"secrets old":              20,
		"secrets new":              5,
		"widgets.example.test old": 1,
	}; !maps.Equal(counts, want) {
		s.t.Fatalf("want %v: %s", want, result)
	}
}

type report struct {
	Rewritten, Unchanged int
	Verified             bool
}

func (s server) reencrypt(want report, args ...string) {
	s.t.Helper()
	result := s.run(append([]string{"reencrypt", "-o=json"}, args...)...).Exits(0)
	if got := harness.JSON[report](result); got != want {
		s.t.Fatalf("want %+v: %s", want, result)
	}
}

func (s server) testEmptyPatch() {
	before, err := s.ListSecrets(s.t.Context())
	harness.Must(s.t, err)
	s.reencrypt(report{Rewritten: 21, Unchanged: 5, Verified: true}, "--encryption-config", s.configPath,
		"--keep-old-keys")
	s.wantStored("secrets", map[string]int{"new": 25})
	s.wantStored("example.test/widgets", map[string]int{"new": 1})
	after, err := s.ListSecrets(s.t.Context())
	if err != nil || fmt.Sprint(after) != fmt.Sprint(before) {
		s.t.Fatalf("the Secrets changed: %v", err)
	}

	_, _, revision := s.stored()
	s.reencrypt(report{Unchanged: 26})
	if _, _, now := s.stored(); now != revision {
		s.t.Fatal("a Secret under the write key was written again")
	}
}

func (s server) testMissingKey() {
	defer s.tamper(":new:", ":lost:")()
	namespace, name := testplane.SecretName(0)
	_, err := s.Client.CoreV1().Secrets(namespace).Get(s.t.Context(), name, metav1.GetOptions{})
	if !strings.Contains(fmt.Sprint(err), "corrupt object") {
		s.t.Fatalf("the gate is off: %v", err)
	}
	s.run("reencrypt").Exits(1, name, "cannot be decrypted", "no matching key was found", "restore that key")
}

// plugin is a KMS whose key ID stays when its key is rotated, as AWS's does. What it wraps
// starts with the version of the key.
type plugin struct {
	version atomic.Int32
	// downFor9 makes it fail for what version 9 wrapped.
	downFor9 atomic.Bool
}

func (*plugin) Status(context.Context) (*kms.StatusResponse, error) {
	return &kms.StatusResponse{Version: "v2", Healthz: "ok", KeyID: "the-key"}, nil
}

func (p *plugin) Encrypt(_ context.Context, _ string, data []byte) (*kms.EncryptResponse, error) {
	return &kms.EncryptResponse{
		Ciphertext: fmt.Appendf(nil, "version-%d%s", p.version.Load(), data),
		KeyID:      "the-key",
	}, nil
}

func (p *plugin) Decrypt(_ context.Context, _ string, request *kms.DecryptRequest) ([]byte, error) {
	if p.downFor9.Load() && bytes.HasPrefix(request.Ciphertext, []byte("version-9")) {
		return nil, status.Error(codes.Unavailable, "the vault is sealed")
	}
	return request.Ciphertext[len("version-0"):], nil
}

func (s server) testKMS() {
	vault, socket := &plugin{}, filepath.Join(s.Dir, "kms.sock")
	service := kms.NewGRPCService(socket, time.Minute, vault)
	go func() { _ = service.ListenAndServe() }()
	s.t.Cleanup(service.Close)
	provider := "      - kms: {apiVersion: v2, name: vault, endpoint: 'unix://" + socket + "', timeout: 1m}\n      - aescbc"
	s.load(bytes.Replace(configOf("new", "old"), []byte("      - aescbc"), []byte(provider), 1))
	s.reencrypt(report{Rewritten: 26, Verified: true}, "--wait=false")
	s.wantStored("secrets", map[string]int{"vault": 25})

	wrappedBy := func(version string) {
		if _, value, _ := s.stored(); !strings.Contains(value, version) {
			s.t.Fatalf("the Secret is not under %s", version)
		}
	}
	// The server keeps its wrapped seed, so a forced write moves nothing until it restarts.
	vault.version.Store(1)
	for _, location := range []string{"--resources=secrets", "--encryption-config=" + s.configPath} {
		s.run("reencrypt", "--rewrite-all", "--wait=false", "--keep-old-keys", "--strict", location).
			Exits(1, "not verified", "restart every API server")
		wrappedBy("version-0")
	}
	harness.Must(s.t, s.restart(s.t.Context()))
	s.reencrypt(report{Rewritten: 25}, "--rewrite-all", "--wait=false")
	wrappedBy("version-1")

	// The server has not unwrapped this seed yet, so it must ask the KMS.
	vault.downFor9.Store(true)
	s.tamper("version-1", "version-9")
	s.run("reencrypt", "--wait=false", "--wait-timeout=2s").Exits(1, "the vault is sealed", "KMS plugin is down").
		Lacks("cannot be decrypted", "restore that key", "etcdctl")
	vault.downFor9.Store(false)
	s.reencrypt(report{Unchanged: 26}, "--wait=false")
}
