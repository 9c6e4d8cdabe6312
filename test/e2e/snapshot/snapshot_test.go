// Package snapshot tests what can be done with an etcd snapshot and no cluster.
package snapshot

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

type cluster struct {
	*testplane.Plane
	t *testing.T
	// dir is the user's, and has age.key.
	dir      string
	identity *age.X25519Identity
}

func newCluster(t *testing.T, config []byte) cluster {
	t.Helper()
	c := cluster{Plane: harness.Plane(t, testplane.Options{EncryptionConfig: config}), t: t, dir: t.TempDir()}
	c.identity = c.ageKey("age.key")
	return c
}

func (c cluster) must(err error) {
	c.t.Helper()
	harness.Must(c.t, err)
}

func (c cluster) file(name string, data []byte) string {
	c.t.Helper()
	path := filepath.Join(c.dir, name)
	c.must(os.MkdirAll(filepath.Dir(path), 0o700))
	c.must(os.WriteFile(path, data, 0o600))
	return path
}

func (c cluster) ageKey(name string) *age.X25519Identity {
	identity, err := age.GenerateX25519Identity()
	c.must(err)
	c.file(name, []byte(identity.String()+"\n"))
	return identity
}

func (c cluster) sealed(config []byte) []byte {
	var text bytes.Buffer
	armored := armor.NewWriter(&text)
	plain, err := age.Encrypt(armored, c.identity.Recipient())
	c.must(err)
	_, err = plain.Write(config)
	c.must(err)
	c.must(plain.Close())
	c.must(armored.Close())
	return text.Bytes()
}

// carry writes the copy by hand, as anyone could who may write that ConfigMap.
func (c cluster) carry(config []byte) {
	object, err := json.Marshal(corev1.ConfigMap{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "kube-system", Name: "kubectl-secrets-keys",
			Annotations: map[string]string{"kubectl-secrets.io/config-1": string(c.sealed(config))},
		},
	})
	c.must(err)
	harness.Kubectl(c.t, c.Plane, string(object), "apply", "--server-side", "--validate=false", "-f", "-")
}

// snapshot replaces the user's snapshot.db, and returns its bytes.
func (c cluster) snapshot() []byte {
	path, err := c.Snapshot(c.t.Context())
	c.must(err)
	data, err := os.ReadFile(path)
	c.must(err)
	c.file("snapshot.db", data)
	return data
}

func (c cluster) compact() {
	now, err := c.Etcd.Get(c.t.Context(), "any")
	c.must(err)
	_, err = c.Etcd.Compact(c.t.Context(), now.Header.Revision, clientv3.WithCompactPhysical())
	c.must(err)
}

// offline runs a command on snapshot.db, with no kubeconfig.
func (c cluster) offline(line string) harness.Result {
	c.t.Helper()
	command := harness.Command(c.t, "", append(strings.Fields(line), "--etcd-snapshot", "snapshot.db")...)
	command.Dir = c.dir
	return harness.Capture(c.t, command)
}

func (c cluster) create(secret *corev1.Secret) *corev1.Secret {
	created, err := c.Client.CoreV1().Secrets("default").Create(c.t.Context(), secret, metav1.CreateOptions{})
	c.must(err)
	return created
}

func named(name, password string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Data:       map[string][]byte{"password": []byte(password)},
	}
}

func TestAnIdentityOpensOnlyWhatItsKeysDecrypt(t *testing.T) {
	t.Parallel()
	config := testplane.EncryptionConfig("old")
	c := newCluster(t, config)
	c.create(named("db", "hunter2"))
	c.ageKey("other.key")
	const test = "status --check --identity age.key"

	c.snapshot()
	c.offline(test).Exits(1, "does not carry its keys")
	c.offline("status --check").Exits(0, "Not checked: whether it can be opened").Lacks("every object")
	c.offline("status --check --strict").Exits(1)

	c.file("offsite/enc.yaml.backup-20240102-030405-abcde.age", c.sealed(config))
	const backup = " --encryption-config offsite/enc.yaml.backup-20240102-030405-abcde.age"
	c.offline(test+backup).Exits(0, "The config opens every object")
	c.offline("status"+backup).Exits(2, "no --identity opens it")
	c.offline(test+" --backup-dir offsite").Exits(0, "the key is in offsite/enc.yaml.backup")
	c.offline("status --check --backup-dir offsite").Exits(1, "--identity that opens the backup")
	c.offline("extract db --emit-secrets --identity age.key"+backup).Exits(0, "aHVudGVyMg==")

	forged := bytes.ReplaceAll(config, []byte(testplane.KeyBytes("old")), []byte(testplane.KeyBytes("forged")))
	c.carry(forged)
	c.snapshot()
	c.offline(test).Exits(1, "opens 1 of the objects")

	c.carry(config)
	c.snapshot()
	c.offline(test).Exits(0, "open every object").Lacks("hunter2", testplane.KeyBytes("old"))
	c.offline("status --check --identity other.key").Exits(1, "another --identity")
	harness.Paste(t, c.Plane, c.dir, harness.Runbook(t, "snapshots", "--identity age.key --check")).Exits(0)

	// The right key is in an earlier revision only, until that is compacted.
	c.carry(forged)
	c.snapshot()
	c.offline(test).Exits(0)
	c.compact()
	c.snapshot()
	c.offline(test).Exits(1)
}

type listing struct {
	Secrets []struct {
		Namespace, Name, State string
		Deleted                bool
	}
}

func TestExtract(t *testing.T) {
	t.Parallel()
	const many = 520
	config := testplane.EncryptionConfig("old")
	c := newCluster(t, config)
	c.carry(config)
	c.must(c.SeedSecrets(t.Context(), 0, many))
	secrets := c.Client.CoreV1().Secrets("default")
	want := named("db", "first")
	want.Type, want.Immutable, want.Labels = "example.com/db", new(false), map[string]string{"app": "no"}
	want.Annotations = map[string]string{
		"note":                            "a\n\u202eb",
		"kubectl-secrets.io/orphan-since": "2020-01-01T00:00:00Z",
	}
	want.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "gone", UID: "1"}}
	want = c.create(want)
	want.Data = map[string][]byte{"password": []byte("hunter2"), "y": {0, 255}, "empty": {}}
	want, err := secrets.Update(t.Context(), want, metav1.UpdateOptions{})
	c.must(err)
	c.create(named("gone", "swordfish"))
	c.must(secrets.Delete(t.Context(), "gone", metav1.DeleteOptions{}))
	c.snapshot()

	c.offline("extract").Exits(0, "db", "deleted", "Not checked").Lacks("team-0")
	c.offline("extract --identity age.key").Exits(0, "example.com/db").Lacks("hunter2", "aHVudGVyMg", "Not checked")
	if table := c.offline("extract -A").Exits(0); strings.Count(table.Stdout, "\n") != many+3 {
		t.Errorf("the table is not whole: %s", table)
	}
	asJSON := harness.JSON[listing](c.offline("extract -A --identity age.key -o json").Exits(0))
	var asYAML listing
	c.must(yaml.Unmarshal([]byte(c.offline("extract -A --identity age.key -o yaml").Exits(0).Stdout), &asYAML))
	if got := fmt.Sprint(len(asJSON.Secrets), asJSON.Secrets[:2]); !reflect.DeepEqual(asJSON, asYAML) ||
		got != fmt.Sprint(many+2, " [{default db opened false} {default gone opened true}]") {
		t.Errorf("got %s, and %d in YAML", got, len(asYAML.Secrets))
	}
	c.offline("extract db nothing --identity age.key").Exits(1, "no Secret nothing")
	c.offline("extract -n nowhere --identity age.key --emit-secrets").Exits(1, "no Secret to print")
	c.offline("extract db --emit-secrets").Exits(1, "default/db needs the key old", "pass --identity")
	c.offline("extract --identity age.key --emit-secrets").Exits(0, "1 deleted Secret").Lacks("name: gone")

	for _, format := range []string{"", " -o json"} {
		emitted := c.offline("extract db gone --identity age.key --emit-secrets"+format).Exits(0).
			Lacks("uid", "resourceVersion", "ownerReferences", "managedFields", "orphan-since")
		harness.Kubectl(t, c.Plane, "", "delete", "secret", "db", "gone", "--ignore-not-found")
		harness.Kubectl(t, c.Plane, emitted.Stdout, "create", "--validate=false", "-f", "-")
		got, err := secrets.Get(t.Context(), "db", metav1.GetOptions{})
		c.must(err)
		delete(want.Annotations, "kubectl-secrets.io/orphan-since")
		essence := func(s *corev1.Secret) string {
			return fmt.Sprint(s.Type, *s.Immutable, s.Labels, s.Annotations, s.Data)
		}
		if essence(got) != essence(want) {
			t.Errorf("got %s, want %s", essence(got), essence(want))
		}
		harness.Kubectl(t, c.Plane, "", "get", "secret", "gone", "-o", "yaml").Exits(0, "c3dvcmRmaXNo")
	}

	c.must(c.CreateNamespaces(t.Context(), "shop"))
	harness.Kubectl(t, c.Plane, "", "create", "secret", "generic", "db", "-n", "shop", "--from-literal=a=b")
	harness.Kubectl(t, c.Plane, "", "delete", "secret", "db", "-n", "shop")
	c.snapshot()
	harness.Paste(t, c.Plane, c.dir, harness.Runbook(t, "snapshots", "--emit-secrets")).Exits(0, "secret/db created")

	// What stays closed is named, and does not keep the rest from being printed.
	for name, value := range map[string]string{"vaulted": "k8s:enc:kms:v2:vault:x", "lost": "k8s:enc:aesgcm:v1:older:x"} {
		_, err = c.Etcd.Put(t.Context(), "/registry/secrets/default/"+name, value)
		c.must(err)
	}
	c.snapshot()
	c.offline("extract --identity age.key --emit-secrets").
		Exits(1, "aHVudGVyMg==", "default/vaulted is encrypted by the KMS provider vault", "default/lost needs the key older")
	c.file("snapshot.db", []byte("SQLite format 3\x00"))
	c.offline("extract -A").Exits(2, "SQLite")
}

func TestTheRestOfALargePlaintextSecretIsNeverCalledClean(t *testing.T) {
	t.Parallel()
	const password = "hunter2-PLAINTEXT"
	c := newCluster(t, nil)
	secret := named("keystore", password)
	secret.Data["bundle"] = make([]byte, 200_000)
	rand.Read(secret.Data["bundle"])
	c.create(secret)
	c.must(c.Client.CoreV1().Secrets("default").Delete(t.Context(), secret.Name, metav1.DeleteOptions{}))
	headless := 0
	for round := range 8 {
		c.compact()
		for i := range 10 {
			_, err := c.Etcd.Put(t.Context(), fmt.Sprintf("/other/%d-%d", round, i), strings.Repeat("x", 1500))
			c.must(err)
		}
		data := c.snapshot()
		if !bytes.Contains(data, []byte(password)) {
			break
		}
		if bytes.Count(data, []byte(password)) > bytes.Count(data, []byte("\x0a\x06bundle")) {
			headless++
		}
		c.offline("status --check").Exits(1, "in plaintext").Lacks("No Secret was found")
	}
	if headless == 0 {
		t.Error("no copy of the Secret lost its start, so the test shows nothing")
	}

	c.compact()
	_, err := c.Etcd.Defragment(t.Context(), c.EtcdURL)
	c.must(err)
	if bytes.Contains(c.snapshot(), []byte(password)) {
		t.Fatal("the password outlived the defragmentation")
	}
	c.offline("status --check").Exits(0)
}
