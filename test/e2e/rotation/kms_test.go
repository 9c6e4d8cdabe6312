//go:build system

//nolint:staticcheck // KMS v1 is deprecated, but clusters still run it.
package rotation

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/pkg/service"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// kms is a plugin whose ciphertext starts with its key's generation, for etcd to show.
type kms struct{ generation atomic.Int64 }

func (k *kms) keyID() string { return fmt.Sprint("generation-", k.generation.Load()) }

func (k *kms) wrap(plaintext []byte) []byte { return append([]byte(k.keyID()), plaintext...) }
func (k *kms) unwrap(wrapped []byte) []byte { return wrapped[len(k.keyID()):] }

func (k *kms) Status(context.Context) (*kmsv2.StatusResponse, error) {
	return &kmsv2.StatusResponse{Version: "v2", Healthz: "ok", KeyID: k.keyID()}, nil
}

func (k *kms) Encrypt(_ context.Context, _ string, data []byte) (*kmsv2.EncryptResponse, error) {
	return &kmsv2.EncryptResponse{Ciphertext: k.wrap(data), KeyID: k.keyID()}, nil
}

func (k *kms) Decrypt(_ context.Context, _ string, request *kmsv2.DecryptRequest) ([]byte, error) {
	return k.unwrap(request.Ciphertext), nil
}

type oldKMS struct {
	kmsv1.UnimplementedKeyManagementServiceServer
	kms kms
}

func (*oldKMS) Version(context.Context, *kmsv1.VersionRequest) (*kmsv1.VersionResponse, error) {
	return &kmsv1.VersionResponse{Version: "v1beta1"}, nil
}

func (o *oldKMS) Encrypt(_ context.Context, request *kmsv1.EncryptRequest) (*kmsv1.EncryptResponse, error) {
	return &kmsv1.EncryptResponse{Cipher: o.kms.wrap(request.GetPlain())}, nil
}

func (o *oldKMS) Decrypt(_ context.Context, request *kmsv1.DecryptRequest) (*kmsv1.DecryptResponse, error) {
	return &kmsv1.DecryptResponse{Plain: o.kms.unwrap(request.GetCipher())}, nil
}

func kmsProvider(version, socket string) string {
	return fmt.Sprintf("      - kms: {apiVersion: %s, name: vault, endpoint: 'unix://%s'}\n", version, socket)
}

func (c *cluster) allWrappedBy(keyID string) {
	c.t.Helper()
	for name := range c.secrets {
		stored, err := c.Etcd.Get(c.t.Context(), "/registry/secrets/"+name)
		c.must(err)
		equal(c.t, name+" is wrapped by "+keyID, strings.Contains(string(stored.Kvs[0].Value), keyID), true)
	}
}

func TestMovingToKMSAndFollowingItsRotation(t *testing.T) {
	t.Parallel()
	c := underOldKey(t, testplane.Options{}, 20)
	plugin, socket := &kms{}, filepath.Join(c.Dir, "kms.sock")
	service := kmsv2.NewGRPCService(socket, time.Minute, plugin)
	go func() { _ = service.ListenAndServe() }()
	t.Cleanup(service.Close)

	provider := kmsProvider("v2", socket)
	c.load([]byte(strings.Replace(c.config(), "      - identity", provider+"      - identity", 1)))
	c.run("status").Exits(0, "kms-v2")
	c.run("rotate", "--key=vault", c.reloadFlag()).Exits(0)
	r := c.report(0, "reencrypt", "--wait=false")
	equal(t, "the move", fmt.Sprint(r.Rewritten, r.RetiredKeys, strings.Contains(c.config(), provider)),
		"20 [old] true")
	c.allWrappedBy("generation-0")
	c.refused(words("prepare"), "rotate the key in the KMS")

	// The server has not noticed this yet, so a pass made at once would find nothing stale.
	plugin.generation.Add(1)
	idHash := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("generation-1")))
	r = harness.JSON[report](c.runWithoutConfig("reencrypt", "-o", "json").Exits(0, "key ID hash "+idHash))
	equal(t, "after the KMS rotated", fmt.Sprint(r.Rewritten, r.Verified, r.KMSKeyIDs["vault"]), "20 true"+idHash)
	c.allWrappedBy("generation-1")
	c.run("reencrypt", "--wait=false").Exits(0, "0 rewritten", "not verified", "kept the key ID", "--rewrite-all")
	c.finishedWith("vault")

	// A forced write is verified too, once there is a new key ID.
	plugin.generation.Add(1)
	c.runWithoutConfig("reencrypt", "--rewrite-all", "--strict").Exits(0, "20 rewritten")
	c.allWrappedBy("generation-2")
}

func TestKMSv1NeverMarksDataStale(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{ServerFlags: []string{"--feature-gates=KMSv1=true"}}, 20)
	plugin, socket, service := &oldKMS{}, filepath.Join(c.Dir, "kms.sock"), grpc.NewServer()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	c.must(err)
	kmsv1.RegisterKeyManagementServiceServer(service, plugin)
	go func() { _ = service.Serve(listener) }()
	t.Cleanup(service.Stop)
	c.load(
		[]byte(
			strings.Replace(string(testplane.EncryptionConfig("old")), "      - aescbc",
				kmsProvider("v1", socket)+"      - aescbc", 1),
		),
	)
	c.run("reencrypt", "--wait=false").Exits(0, "20 rewritten")

	plugin.kms.generation.Add(1)
	c.run("reencrypt", "--wait=false").Exits(0, "20 unchanged", "not verified: KMS v1 never marks", "--rewrite-all")
	c.allWrappedBy("generation-0")
	c.runWithoutConfig("reencrypt", "--rewrite-all").Exits(0, "20 rewritten").Lacks("never marks")
	c.allWrappedBy("generation-1")
	for name, secret := range c.listSecrets() {
		equal(t, name, string(secret.Data["value"]), string(c.secrets[name].Data["value"]))
	}
	c.remember()
	c.finishedWith("vault")
}
