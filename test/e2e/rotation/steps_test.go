package rotation

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestThreeStepsMoveAThousandSecrets(t *testing.T) {
	t.Parallel()
	original := "# Ask the platform team before editing.\n" + string(testplane.EncryptionConfig("old"))
	c := newCluster(t, testplane.Options{EncryptionConfig: []byte(original)}, 994)
	for i := range 6 {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("special-", i)},
			Immutable:  new(i%2 == 0),
			Data:       map[string][]byte{"v": []byte("small")},
		}
		if i < 3 {
			secret.Data["v"] = bytes.Repeat([]byte{byte(i)}, 1<<20)
		}
		_, err := c.Client.CoreV1().Secrets("default").Create(t.Context(), secret, metav1.CreateOptions{})
		c.must(err)
	}
	c.remember()
	path, link := c.Servers[0].EncryptionConfigPath, filepath.Join(t.TempDir(), "link.yaml")
	c.must(os.Symlink(path, link))
	c.must(os.Chmod(path, 0o640))
	c.locations = []string{link}
	c.as("kubectl-secrets-rotate")
	reload := c.reloadFlag()

	c.run("status").
		Exits(0, "Encryption: on", "Rotation: none is under way", "all have the same config", "kubectl secrets rotate-keys")
	c.refused(words("rotate"), "stage start", "kubectl secrets prepare")
	c.run("rotate-keys", "--dry-run").
		Exits(0, "Would change the config: add key-", "Would go through 1000 secrets", "retire old (aescbc)")
	equal(t, "the config after a dry run", c.config(), original)

	c.run("prepare", "--wait=false").Exits(0, "Back up the new key", "kubectl secrets rotate --encryption-config "+link)
	c.refused(words("rotate"), "still has the previous config", "needs a restart")
	c.refused(words("reencrypt"), "stage prepare", "kubectl secrets rotate")
	c.refused(words("prepare --wait-timeout=2s"), "waited 2s", "automatic reload is off")
	equal(t, "agreement before the reload", *c.status().ServersAgree, false)
	prepared := c.config()
	c.run("prepare", reload).Exits(0, "left as it is")
	equal(t, "the config after a second prepare", c.config(), prepared)
	equal(t, "the reload command's environment", strings.Join(c.takeReloads(), ","), "localhost "+link)
	s := c.status()
	newKey := s.Keys[1].Name
	equal(t, "status", fmt.Sprint(s.Stage, s.ActiveKey, s.Next, *s.ServersAgree), "prepareoldrotatetrue")
	c.run("status", "--check").Exits(1, "half done")

	c.run("rotate", "--wait=false").Exits(0, "kubectl secrets reencrypt")
	// A pass through a server that has not reloaded would find nothing to do.
	c.refused(words("reencrypt"), "not every API server is proven to write")
	c.run("rotate", reload).Exits(0, "left as it is")
	c.allUnder("old")

	withBothKeys := c.config()
	r := c.report(0, "reencrypt", "--chunk-size=70", "--wait=false")
	equal(t, "the counts", [4]int{r.Total, r.Rewritten, r.Unchanged, len(r.Failed)}, [4]int{1000, 1000, 0, 0})
	equal(t, "the outcome", fmt.Sprint(r.Verified, r.RetiredKeys, r.Stage), "true [old]reencrypt_finished")
	equal(t, "the server's hash", r.Servers[0].ConfigHash,
		fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(withBothKeys))))
	equal(t, "the user is recorded", strings.HasPrefix(r.User, "system:serviceaccount:"), true)
	equal(t, "the backup", readFile(t, r.Backups[0]), withBothKeys)

	finished := c.config()
	r = c.report(0, "reencrypt", reload)
	equal(t, "a repeat", fmt.Sprint(r.Unchanged, r.Rewritten, r.RetiredKeys, r.Backups), "1000 0 [] []")
	equal(t, "the config after a repeat", c.config(), finished)
	equal(t, "the comment stays", strings.HasPrefix(finished, "# Ask the platform team"), true)
	info, err := os.Lstat(path)
	c.must(err)
	equal(t, "the mode", info.Mode(), 0o640)
	equal(t, "the link stays", sameFile(link, path), true)

	c.as("kubectl-secrets-status")
	c.run("status", "--check", "--max-key-age=1h").Exits(0)
	c.run("status", "--check", "--max-key-age=1ms").Exits(1, "over --max-key-age")
	c.runWithoutConfig("status", "-o", "yaml").Exits(0, "stage: reencrypt_finished")
	c.run("prepare").Exits(2, "missing permission to update leases")
	c.kubectl("", "get", "events", "-n", "kube-system").
		Exits(0, "SecretsProgress", "SecretsUpdateComplete", "1000 rewritten")
	c.finishedWith(newKey)
	c.readsBackAfterRestart()
}

func TestRotateKeysMovesBetweenProvidersInJSON(t *testing.T) {
	t.Parallel()
	config, err := yaml.YAMLToJSON(testplane.EncryptionConfig("old"))
	harness.Must(t, err)
	c := newCluster(t, testplane.Options{EncryptionConfig: config}, 20)
	reload, backups := c.reloadFlag(), filepath.Join(t.TempDir(), "backups")

	first := c.report(0, "rotate-keys", "--provider=secretbox", "--keep-old-keys", "--backup-dir", backups, reload)
	c.allUnder(first.NewKey)
	equal(t, "a run that keeps the old keys", fmt.Sprint(first.Verified, first.RetiredKeys, first.Stage),
		"true []rotate")
	equal(t, "the backups' folder", filepath.Dir(first.Backups[0]), backups)

	second := c.report(0, "rotate-keys", "--provider=aesgcm", "--min-key-age=0", reload)
	equal(t, "the retired keys", fmt.Sprint(second.RetiredKeys), fmt.Sprint([]string{first.NewKey, "old"}))
	stored, err := c.Etcd.Get(t.Context(), "/registry/secrets/team-0/secret-000000")
	c.must(err)
	equal(t, "the provider in etcd", bytes.HasPrefix(stored.Kvs[0].Value, []byte("k8s:enc:aesgcm:v1:"+second.NewKey)),
		true)

	finished := c.config()
	c.run("rotate-keys", reload).Exits(0, "no new rotation starts")
	equal(t, "the config after a retry", c.config(), finished)
	equal(t, "it is still JSON on one line", finished[0] == '{' && !strings.Contains(finished, "\n"), true)
	c.finishedWith(second.NewKey)
}

func TestFinishesARotationBegunByHand(t *testing.T) {
	t.Parallel()
	// The key added by hand has to win over one whose name makes it the newest.
	const generated = "key-20250101T000000Z-abcd"
	c := newCluster(t, testplane.Options{EncryptionConfig: testplane.EncryptionConfig(generated, "manual")}, 20)
	c.run("rotate", "--key=typo").Exits(2, "names no key", "manual (aescbc)")
	c.run("rotate", "--key=manual", c.reloadFlag()).Exits(0, "writing with manual", "kubectl secrets reencrypt")

	narrowed := c.report(0, "reencrypt", "-n", "team-1")
	equal(t, "a run in one namespace", fmt.Sprint(narrowed.Rewritten, narrowed.RetiredKeys, narrowed.Verified),
		"2 [] false")
	c.kubectl("", "label", "secret", "-n", "team-2", "secret-000002", "tier=web")
	c.remember()
	narrowed = c.report(0, "reencrypt", "-l", "tier=web")
	equal(t, "a run with a selector", fmt.Sprint(narrowed.Total, narrowed.Unchanged, narrowed.RetiredKeys), "1 1 []")
	equal(t, "Secrets still under the old key", c.storedKeys("secrets")[generated], 17)

	r := c.report(0, "reencrypt", "--wait=false")
	equal(t, "the rest", fmt.Sprint(r.Rewritten, r.Unchanged, r.RetiredKeys), "17 3 ["+generated+"]")
	c.finishedWith("manual")
}

func TestWithoutAConfig(t *testing.T) {
	t.Parallel()
	c := rotated(t, 30)
	before := c.config()
	reencrypt := func(args ...string) (report, harness.Result) {
		result := c.runWithoutConfig(slices.Concat(words("reencrypt -o json"), args)...).Exits(0)
		return harness.JSON[report](result), result
	}

	c.as("kubectl-secrets-reencrypt")
	r, result := reencrypt()
	equal(t, "with only list and patch", fmt.Sprint(r.Rewritten, r.Verified), "30 false")
	result.Exits(0, "Do not destroy an old key")
	c.allUnder("new")
	c.runWithoutConfig("reencrypt", "--resources=secrets,cm").Exits(2, "missing permission to list configmaps")
	c.runWithoutConfig("reencrypt", "--resources=nonesuch").Exits(2, `no resource "nonesuch"`)
	equal(t, "the config", c.config(), before)

	c.kubeconfig = c.Kubeconfig
	r, result = reencrypt()
	equal(t, "a pass that changes nothing", fmt.Sprint(r.Unchanged, r.Verified), "30 false")
	result.Exits(0, "a server that has not loaded")

	c.load(testplane.EncryptionConfig("newer", "new"))
	r, _ = reencrypt(c.WithEtcd()...)
	equal(t, "as an administrator", fmt.Sprint(r.Rewritten, r.Verified, r.ActiveKey, r.RetiredKeys), "30 truenewer[]")
	s := harness.JSON[status](c.runWithoutConfig("status", "-o", "json").Exits(0))
	equal(t, "what the server reveals", fmt.Sprint(s.ActiveKey, *s.Enabled, *s.ServersAgree, s.Stage),
		"newertrue trueunknown")
	c.allUnder("newer")
	c.readsBack()
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	c := underOldKey(t, testplane.Options{}, 1)
	nobody := harness.As(t, c.Plane)
	port, err := testplane.FreePort(t.Context())
	c.must(err)
	harness.Scripts(t, "testdata", func(env *testscript.Env) error {
		env.Setenv("KUBECONFIG", c.Kubeconfig)
		env.Setenv("NOBODY", nobody)
		env.Setenv("CLOSED", fmt.Sprintf("https://127.0.0.1:%d", port))
		return os.WriteFile(filepath.Join(env.WorkDir, "loaded.yaml"), []byte(c.config()), 0o600)
	})
}
