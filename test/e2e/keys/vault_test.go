package keys

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// The config is kept in a vault and covers two resources. A rotation is at its last step.
func TestARotationAndWhatFollowsIt(t *testing.T) {
	t.Parallel()
	promoted := config(entry("secrets, configmaps", newKey, oldKey))
	c := running(t, promoted, testplane.Options{})
	c.store(configMaps, oldKey)
	vault := c.file(promoted)
	inVault, handOut := c.inVault(vault)

	c.subtest("a rewrite without the config covers every encrypted resource", rewritesWithoutConfig)
	c.subtest("a refusal is recorded as one", recordsARefusal)
	c.subtest("a rendered file is not edited", refusesARenderedFile)

	inVault.run("reencrypt", "--assume-loaded", handOut).Exits(0, "Retired "+oldKey)
	c.opensSecrets(vault)

	c.subtest("plaintext fails the check", failsTheCheckOnPlaintext)
	inVault.subtest("a retired key is no new key", func(c cluster) {
		before := c.read(vault)
		c.harmless("rotate-keys", "--min-key-age=0", "--key-file", c.file(testplane.KeyBytes(oldKey)), handOut).
			Exits(1, oldKey+", which was retired").Lacks(testplane.KeyBytes(oldKey))
		if c.read(vault) != before {
			c.t.Fatal("the vault was changed")
		}
	})
	c.subtest("the vault is remembered without the Lease", func(c cluster) {
		c.must(
			c.Client.CoordinationV1().
				Leases("kube-system").
				Delete(t.Context(), "kubectl-secrets-rotation", metav1.DeleteOptions{}),
		)
		for range 2 {
			c.harmless("rotate-keys", "--min-key-age=0", c.reload()).
				Exits(1, "command://prod", "--allow-managed-config")
		}
	})

	// Someone encrypts another resource on the node, and not in the vault.
	c.write(c.path, c.read(c.path)+entry("serviceaccounts", "accounts"))
	c.must(c.Restart(t.Context()))
	c.store(serviceAccounts, "accounts")
	inVault.subtest("a vault that has drifted is not handed out", func(c cluster) {
		keepsADriftedServer(c, "rotate-keys", handOut)
		// The node's own file has the key, and the vault gets it.
		c.run("recover", "--yes", "--from", c.path, handOut).Exits(0, "Verified")
		harness.Kubectl(c.t, c.Plane, "", "annotate", "serviceaccounts", "--all", "written=again")
		c.allUnder(serviceAccounts, "accounts")
		c.serves(serviceAccounts)
	})

	c.subtest("the advice to save objects saves them all", savesEveryResource)
	c.subtest("a bad file is named while no server answers", namesABadFile)
}

// keepsADriftedServer is for a server that has a key for ServiceAccounts, which the vault lacks.
func keepsADriftedServer(c cluster, command, handOut string) {
	c.harmless(command, handOut).Exits(1, "may hold a key that no file has")
	c.harmless(c.WithEtcd("rotate-keys", handOut)...).Exits(1, "do not restart")
	c.harmless("recover", "--yes", handOut).Exits(1, "a key named accounts", "DO NOT RESTART", "--from")
	c.harmless(c.WithEtcd("recover", "--yes", handOut)...).Exits(1, "DO NOT RESTART", "saved-serviceaccounts.yaml")
	c.harmless("status", "--check").Exits(1, "the config has no key for", "accounts")
	c.allUnder(serviceAccounts, "accounts")
}

// inVault is the cluster with its config named as a vault's, and the flag that hands that out to the server.
func (c cluster) inVault(vault string) (_ cluster, handOut string) {
	return c.at("command://prod", "--backup-dir="+c.t.TempDir(),
			"--read-command="+shell.Join("cat", vault), "--write-command=cat >"+shell.Quote(vault)),
		c.reloadAfter(shell.Join("cp", vault, c.path))
}

func rewritesWithoutConfig(c cluster) {
	c = c.withoutConfig()
	if !harness.JSON[report](c.harmless("reencrypt", "-o", "json").Exits(0)).Verified {
		c.t.Fatal("the rewrite is not verified")
	}
	c.allUnder(secrets, newKey)
	c.allUnder(configMaps, newKey)

	// What the user names is all that is rewritten, and so proves nothing about the key.
	c.store(secrets, oldKey)
	c.store(configMaps, oldKey)
	if harness.JSON[report](
		c.harmless("reencrypt", "--resources=secrets", "-o", "json").Exits(0, "configmaps")).Verified {
		c.t.Fatal("a rewrite is verified that left ConfigMaps under the old key")
	}
	c.allUnder(configMaps, oldKey)
}

func recordsARefusal(c cluster) {
	const foreign = "key-of-another-cluster"
	c.at(c.file(config(entry("secrets", foreign)))).harmless("rotate-keys", "--wait-timeout=5s", c.reload()).Exits(1)
	if r := c.lastRecord(); !r.Refused || r.Verified || len(r.Keys) > 0 {
		c.t.Fatalf("the record is %+v", r)
	}
	c.withoutConfig().run("status", "--history").Exits(0, "refused").Lacks(foreign)
}

func refusesARenderedFile(c cluster) {
	rendered := "# Ansible managed\n" + config(entry("secrets, configmaps", oldKey))
	c.overwrite(rendered)
	link := filepath.Join(c.t.TempDir(), "link.yaml")
	c.must(os.Symlink(c.path, link))
	for _, location := range []string{c.path, link, c.file(rendered)} {
		for _, command := range []string{"prepare", "rotate-keys"} {
			c.at(location).harmless(command, c.reload()).Exits(1, "belongs to Ansible", "--key-file")
		}
	}
}

func failsTheCheckOnPlaintext(c cluster) {
	c.withoutConfig().run("status", "--check", "--max-key-age=90d").Exits(0)
	leak := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: objectName(0)}}
	leak.Data = map[string][]byte{"value": []byte(leak.Name)}
	c.must(c.StoreSecret(c.t.Context(), testplane.Plaintext, leak))

	const problem = "secrets under identity"
	c.run("status", "--check").Exits(1, problem)
	c.withoutConfig().run(c.WithEtcd("status", "--check")...).Exits(1, problem)
	check := c.withoutConfig().run("status", "--check", "--max-key-age=90d").Exits(1, problem)
	c.follow(check, "kubectl secrets reencrypt", "").Exits(0)
	c.allUnder(secrets, newKey)
	c.withoutConfig().run("status", "--check").Exits(0)
}

func savesEveryResource(c cluster) {
	c.overwrite(config(entry("secrets, configmaps", "stranger")))
	for _, args := range [][]string{{"recover", "--yes", c.reload()}, c.WithEtcd("recover", "--yes", c.reload())} {
		refusal, dir := c.harmless(args...).Exits(1, "DO NOT RESTART").Lacks("gone for good"), c.t.TempDir()
		for _, save := range regexp.MustCompile(`\(umask .*\)`).FindAllString(refusal.Stderr, -1) {
			harness.Paste(c.t, c.Plane, dir, save).Exits(0)
		}
		for _, r := range []resource{secrets, configMaps, serviceAccounts} {
			if saved := strings.Count(c.read(filepath.Join(dir, "saved-"+r.folder+".yaml")),
				"namespace: default"); saved != seeded {
				c.t.Fatalf("%d %s were saved, want %d", saved, r.folder, seeded)
			}
		}
	}
	c.serves(secrets)
}

func namesABadFile(c cluster) {
	c.Servers[0].Kill()
	const rejected = "an API server that starts with it exits"
	c.harmless("status").Exits(2, "connection refused").Lacks(rejected)
	c.overwrite(strings.Replace(c.read(c.path), testplane.KeyBytes(newKey), `"${MY_KEY}"`, 1))
	for _, args := range [][]string{
		{"status"}, {"enable", "--yes"}, {"rotate-keys"}, {"recover", "--yes"}, c.WithEtcd("recover", "--yes"),
	} {
		c.harmless(args...).Exits(2, rejected, "keys[0].secret")
	}
}
