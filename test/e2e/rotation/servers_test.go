//go:build system

package rotation

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// crossRead has each server read a Secret that each has just written.
func (c *cluster) crossRead(ctx context.Context) error {
	for _, writer := range c.Servers {
		secrets := writer.Client.CoreV1().Secrets("default")
		secret, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "cross-"}},
			metav1.CreateOptions{})
		for i := 0; err == nil && i < len(c.Servers); i++ {
			_, err = c.Servers[i].Client.CoreV1().Secrets("default").Get(ctx, secret.Name, metav1.GetOptions{})
		}
		if err != nil {
			return err
		}
		if err := secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func states(servers []server) string {
	var parts []string
	for _, s := range servers {
		parts = append(parts, s.Name+":"+s.State)
	}
	return strings.Join(parts, " ")
}

func TestEveryServerMustAgree(t *testing.T) {
	t.Parallel()
	c := underOldKey(t, testplane.Options{Servers: 3}, 90)
	cp1, cp2, cp3 := c.Servers[0], c.Servers[1], c.Servers[2]

	c.refused(words("prepare"), "API server cp2 is unreachable", "API server cp3 is unreachable", "--apiserver")
	c.refused(words("prepare --ignore-apiserver cp2 --ignore-apiserver cp3"), "cp2 is unreachable")
	equal(t, "agreement with servers out of reach", c.status().ServersAgree, nil)
	equal(t, "with --apiserver",
		states(c.status("--apiserver", cp2.Config.Host, "--apiserver", cp3.Config.Host).Servers),
		"cp1:current cp2:current cp3:current")

	c.throughBalancer(c.Servers...)
	c.addNode("cp4.example.com", controlPlane)
	for _, s := range c.Servers {
		c.addNode(s.Hostname, controlPlane)
	}
	c.refused(words("prepare"), "cp4.example.com is down", "--ignore-apiserver")
	c.kubectl("", "delete", "node", "cp4.example.com")

	// The reload command fails at the last server; the same command then reloads only that one.
	failing := c.reloadFlagFor(func(_, path string) error {
		for _, s := range c.Servers[:2] {
			if s.EncryptionConfigPath == path {
				return s.Restart(t.Context())
			}
		}
		return os.ErrDeadlineExceeded
	})
	c.run("prepare", failing).Exits(1, "the reload command failed")
	c.refused(words("rotate"), "API server cp3 differs: it still has the previous config")
	c.runWithoutConfig("recover", "--encryption-config", cp1.EncryptionConfigPath, "--dry-run").
		Exits(0, "there are 1 copies for 3 servers")
	equal(t, "who differs", states(harness.JSON[status](c.runWithoutConfig("status", "-o", "json")).Servers),
		"cp1:current cp2:current cp3:differs")

	c.takeReloads()
	reload := c.reloadFlag()
	c.run("prepare", reload).Exits(0)
	equal(t, "the reloads of a resumed run", fmt.Sprint(c.takeReloads()), "[localhost "+cp3.EncryptionConfigPath+"]")

	prepared := c.config()
	otherBytes := regexp.MustCompile(`(name: key-.*\s+secret: ).*`).
		ReplaceAllString(prepared, "${1}"+testplane.KeyBytes("impostor"))
	c.must(os.WriteFile(cp3.EncryptionConfigPath, []byte(otherBytes), 0o600))
	c.must(cp3.Restart(t.Context()))
	c.refused(words("rotate"), "the copies of the config differ")
	c.write([]byte(prepared))
	c.refused(words("rotate"), "API server cp3 may hold a key that no file has: it loaded the config")
	c.refused([]string{"prepare", reload}, "cp3 may hold a key that no file has")
	equal(t, "the reloads of a server with an unknown config", len(c.takeReloads()), 0)
	c.must(cp3.Restart(t.Context()))
	newKey := c.report(0, "rotate", reload).ActiveKey

	cp3.Shutdown()
	c.refused(words("reencrypt"), "API server cp3 is")
	harness.Eventually(t, func() error {
		if got := states(c.status().Servers); got != "cp1:current cp2:current cp3:down" {
			time.Sleep(5 * time.Second)
			return fmt.Errorf("the servers are %s", got)
		}
		return nil
	})
	c.refused(words("reencrypt"), "API server cp3 is down", "may come back with the old file")

	c.publishAddresses()
	c.kubeconfig = c.Kubeconfig
	c.run("reencrypt", "--ignore-apiserver=cp3", "--wait=false").Exits(0, "Retired old")
	for _, s := range []*testplane.Server{cp1, cp2} {
		metrics, err := s.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
		c.must(err)
		share := regexp.MustCompile(
			`apiserver_request_total\{code="200".*resource="secrets".*verb="PATCH".*\} [3-5]\d\n`)
		equal(t, s.Hostname+" took about half of the patches", share.Match(metrics), true)
	}
	c.finishedWith(newKey)
}

func TestServersThatReportNoHash(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.29.4", "1.31.4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			rotateWithoutHashes(t, version)
		})
	}
}

func rotateWithoutHashes(t *testing.T, version string) {
	c := underOldKey(t, testplane.Options{Version: version, Servers: 2}, 30)
	cp2, bothCopies := c.Servers[1], c.locations
	c.throughBalancer(c.Servers...)
	reload := c.reloadFlag()

	// The user's word is for the config that was there, not for what the run writes.
	c.run("rotate-keys", "--assume-loaded", "--wait=false").
		Exits(1, "Changed the config: add", "not every API server is proven to have loaded")
	c.refused(words("rotate"), "has not started or reloaded since the config was written", "--assume-loaded")
	c.run("rotate", "--assume-loaded", "--dry-run").Exits(0, "Would change the config: write with key-")
	c.run("prepare", reload).Exits(0)
	c.locations = bothCopies[:1]
	c.refused(words("rotate"), "1 copies for 2 servers")
	c.locations = bothCopies

	newKey := c.report(0, "rotate", "--wait=false").ActiveKey
	c.must(c.Servers[0].Restart(t.Context()))
	for _, s := range c.Servers {
		c.addNode(s.Hostname, controlPlane, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: s.IP})
	}
	c.publishAddresses()
	// No word of the user's gets past the probe.
	c.refused(words("reencrypt --assume-loaded"), "API server cp2 differs: it writes with old")
	c.runWithoutConfig("reencrypt").Exits(1, "do not write alike")
	probed := c.status("--probe").Servers
	equal(t, "the probed servers",
		fmt.Sprint(probed[0].WriteKey, probed[0].Evidence, probed[1].WriteKey, probed[1].State),
		newKey+"probeolddiffers")

	rotatedConfig := c.config()
	otherBytes := regexp.MustCompile(`(name: key-.*\s+secret: ).*`).
		ReplaceAllString(rotatedConfig, "${1}"+testplane.KeyBytes("impostor"))
	c.must(os.WriteFile(cp2.EncryptionConfigPath, []byte(otherBytes), 0o600))
	c.must(cp2.Restart(t.Context()))
	c.write([]byte(rotatedConfig))
	c.refused(words("reencrypt --assume-loaded"), "cannot read what it writes")

	c.must(cp2.Restart(t.Context()))
	c.must(c.Servers[0].Restart(t.Context()))
	r := c.report(0, "reencrypt", "--wait=false")
	equal(t, "the outcome", fmt.Sprint(r.Total, r.Verified, r.Servers[0].Evidence), "30 trueprobe")
	c.finishedWith(newKey)
}

func TestEnableAndDisable(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{Servers: 2}, 20)
	c.throughBalancer(c.Servers...)
	// After each restart, both servers must be able to read what either has written.
	reload := c.reloadFlagFor(func(_, path string) error {
		for _, s := range c.Servers {
			if sameFile(s.EncryptionConfigPath, path) {
				if err := s.Restart(t.Context()); err != nil {
					return err
				}
			}
		}
		return c.crossRead(t.Context())
	})
	c.runWithoutConfig("status", "--check").Exits(1, "Encryption: off", "kubectl secrets enable")
	c.run("enable", "--dry-run").Exits(0, "Would go through 20 secrets")
	c.run("status").Exits(2, "does not exist")

	c.run("enable", "--wait=false").
		Exits(1, "--encryption-provider-config="+c.locations[0], "runs without an encryption config")
	c.allUnder(testplane.Plaintext)
	enabled := c.report(0, "enable", reload)
	equal(t, "encrypted and verified", fmt.Sprint(enabled.Rewritten, enabled.Verified), "20 true")
	c.allUnder(enabled.ActiveKey)
	c.run("enable").Exits(0, "left as it is")

	c.run("disable", "--yes", reload).Exits(0, "20 rewritten", "Retired "+enabled.ActiveKey)
	c.allUnder(testplane.Plaintext)
	c.run("disable", "--yes").Exits(0, "left as it is")
	c.refused(words("prepare"), "kubectl secrets enable")

	// Now from an identity-only config.
	again := c.report(0, "enable", "--provider=secretbox", reload)
	c.finishedWith(again.NewKey)
}
