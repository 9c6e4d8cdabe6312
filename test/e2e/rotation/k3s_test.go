//go:build system

package rotation

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestK3sWithTwoServersAndAReplyThatNeverComes(t *testing.T) {
	t.Parallel()
	c := newCluster(t,
		testplane.Options{Version: "1.31.4", Servers: 2, EncryptionConfig: supervisorConfig([]string{"old"})}, 200)
	k3s := c.underSupervisor("k3s", "etcd1", "cp2", "cp1")
	c.publishAddresses()
	c.as("kubectl-secrets-rotate", "kubectl-secrets-probe")
	token, reload := "--supervisor-token-file="+k3s.tokenFile(), c.reloadFlagFor(k3s.restart)

	c.refused([]string{"rotate", token}, "stage start", "kubectl secrets prepare")
	c.refused([]string{"prepare", "--ignore-apiserver=cp2", token}, "delete node cp2")
	c.run("prepare", token).Exits(0, "restart these servers, one at a time: etcd1, cp2")
	c.refused([]string{"rotate", token}, "restart, one at a time: etcd1, then cp2")
	s := harness.JSON[status](c.runWithoutConfig("status", "-o", "json").Exits(0))
	equal(t, "with only a kubeconfig", fmt.Sprint(s.Stage, s.RestartOrder, *s.ServersAgree), "prepare[etcd1 cp2] false")

	k3s.slowReply.Store(true)
	r := c.report(0, "rotate-keys", token, reload)
	equal(t, "the outcome", fmt.Sprint(r.Rewritten, r.Verified, r.RetiredKeys, r.Backups, r.Stage),
		"200 true [old] []reencrypt_finished")
	var restarted []string
	for _, call := range c.takeReloads() {
		restarted = append(restarted, strings.Fields(call)[0])
	}
	equal(t, "the restarts", strings.Join(restarted, " "), "etcd1 cp2 cp1 etcd1 cp2 cp1 etcd1 cp2 cp1")
	c.run("rotate-keys", token).Exits(0, "no new rotation starts")
	c.run("status", "--check", token).Exits(0)
	c.finishedWith(r.ActiveKey)

	c.must(k3s.annotate("cp2", "encryption-config-hash", "reencrypt_finished-0123"))
	c.refused([]string{"prepare", token, reload}, "on all of them", "etcd1, then cp2, then cp1")
}

func TestAnEtcdOnlyNodeIsRestartedBesideALoneServer(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{EncryptionConfig: supervisorConfig([]string{"old"})}, 5)
	k3s := c.underSupervisor("k3s", "etcd1", "cp1")
	// Both the supervisor and its token are found.
	c.runWithoutConfig("prepare", "--yes", c.reloadFlagFor(k3s.restart)).Exits(0, c.locations[0])
	equal(t, "the first restart", strings.Fields(c.takeReloads()[0])[0], "etcd1")
	c.run("rotate", "--wait=false").Exits(0, "restart k3s on etcd1")
}

func TestRKE2Guards(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{EncryptionConfig: supervisorConfig([]string{"old"})}, 150)
	rke2 := c.underSupervisor("rke2", "cp1")
	token := "--supervisor-token-file=" + rke2.tokenFile()
	withToken := func(value string, args ...string) harness.Result {
		command := harness.Command(t, c.kubeconfig, c.args(args...)...)
		command.Env = append(command.Env, "RKE2_TOKEN="+value)
		return harness.Capture(t, command).Lacks(supervisorPassword)
	}

	// This machine has the nodes' data folder, as a server node would.
	c.run("status").Exits(0, "Current Rotation Stage: start")
	rke2.sawToken.Store(0)
	c.must(os.Rename(rke2.tokenFile(), rke2.tokenFile()+".moved"))
	c.run("status").Exits(2, "RKE2_TOKEN")
	c.must(os.Rename(rke2.tokenFile()+".moved", rke2.tokenFile()))
	withToken("K10"+strings.Repeat("0", 64)+"::server:"+supervisorPassword,
		"prepare").Exits(2, "does not match the hash in the token")
	withToken(supervisorPassword, "prepare", "--insecure-skip-tls-verify").Exits(2, "names a CA")
	equal(t, "tokens sent before the CA was verified", rke2.sawToken.Load(), 0)
	withToken("wrong", "status").Exits(2, "rejected the token")
	withToken(supervisorPassword, "status", "-v=10").Exits(0, "Current Rotation Stage: start")
	c.refused([]string{"disable", "--yes", token}, "rke2 secrets-encrypt disable")
	c.refused([]string{"prepare", "--provider=secretbox", token}, "rke2 secrets-encrypt rotate-keys")
	c.run("rotate-keys", "--dry-run", token).Exits(0, "add aescbckey-", "retire old")

	c.run("prepare", token, c.reloadFlagFor(rke2.restart)).Exits(0)
	newKey := c.report(0, "rotate", "--wait=false", token).ActiveKey
	// The supervisor itself would now find nothing to rewrite, and drop the key that everything is under.
	c.refused([]string{"reencrypt", token}, "it writes with old")
	c.must(rke2.restart("cp1", ""))

	rke2.failPass.Store(true)
	c.refused([]string{"reencrypt", token}, "rke2 on cp1 failed in its own rewrite", "permission denied")
	rke2.failPass.Store(false)
	c.must(rke2.restart("cp1", ""))
	rke2.setUnready(0)
	rke2.stallPass.Store(true)
	c.refused([]string{"reencrypt", "--wait-timeout=3s", token}, "has stalled", "stage reencrypt_active")
	rke2.stallPass.Store(false)
	c.must(rke2.restart("cp1", ""))
	rke2.setUnready(0)
	// This rewrite outlasts the timeout, and sends no Event.
	rke2.pause.Store(int64(100 * time.Millisecond))
	c.run("reencrypt", "--wait=false", "--wait-timeout=10s", token).
		Exits(0, "Retired old", "rke2 on cp1").
		Lacks("backups")
	c.finishedWith(newKey)
	c.readsBackAfterRestart()

	rke2.setUnready(1000)
	c.run("prepare", "--wait-timeout=2s", token).Exits(2, "etcd-only", "agentless")
	rke2.setUnready(2)
	c.run("status", token).Exits(0)

	c.must(rke2.beginOwnRotation())
	reload := c.reloadFlagFor(rke2.restart)
	c.takeReloads()
	for _, command := range []string{"prepare", "rotate", "reencrypt", "reencrypt --keep-old-keys", "rotate-keys"} {
		c.refused(append(words(command), token, reload), "do not restart",
			rke2.dataDir+"/server/cred/encryption-config.json")
	}
	c.run("status", "--check", token).Exits(1, "do not restart")
	c.runWithoutConfig("status", "--check").Exits(1, "do not restart")
	equal(t, "the restarts during the supervisor's own rotation", len(c.takeReloads()), 0)
}

func TestALoneK3sServerNeedsOnlyItsKubeconfig(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{AutomaticReload: true, EncryptionConfig: supervisorConfig([]string{"old"})},
		20)
	c.underSupervisor("k3s", "cp1")
	t.Log(c.runWithoutConfig("rotate-keys", "--yes").Exits(0, "Verified", "Retired old").Lacks("backups"))
	c.finishedWith(c.status().ActiveKey)
}
