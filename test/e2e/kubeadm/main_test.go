//go:build system && linux

// Package kubeadm tests the plugin on real kubeadm clusters, under real kubelets.
package kubeadm

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

type cluster struct{ *testkubeadm.Cluster }

// The tests spend their time waiting, so all the clusters run at once. This one runs any Pod, and no
// test restarts its API servers.
func TestWithAutomaticReload(t *testing.T) {
	t.Parallel()
	c := startCluster(t,
		testkubeadm.Options{EncryptionConfig: testplane.EncryptionConfig("key1"), AutomaticReload: true})
	c.kubectl(t, "", "taint", "nodes", "--all", "node-role.kubernetes.io/control-plane-")
	// doctor and the jobs look at every Secret, and status takes the config away, so these run alone.
	t.Run("doctor", c.testDoctor)
	t.Run("the example CronJobs", c.testExampleCronJobs)
	t.Run("status through Pods", c.testStatusThroughPods)
	t.Run("check-bootstrap", c.testCheckBootstrap)
	t.Run("doctor on a broken node", c.testDoctorOnABrokenNode)
	t.Run("rotate-keys under load", c.testRotateKeysUnderLoad)
	t.Run("sync-cert proves every Pod", c.testSyncCertProvesEveryPod)
}

// startCluster starts a cluster that ends with the test.
func startCluster(t *testing.T, options testkubeadm.Options) cluster {
	t.Helper()
	options.Nodes = *nodeCount
	c, err := testkubeadm.Start(t.Context(), options)
	harness.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.LogTails())
		}
		harness.Must(t, c.Stop())
	})
	return cluster{c}
}

// plugin runs the plugin as cluster-admin.
func (c cluster) plugin(t *testing.T, args ...string) harness.Result {
	t.Helper()
	return harness.Capture(t, c.Enter(harness.Command(t, c.Kubeconfig, args...)))
}

// kubectl runs the real kubectl as cluster-admin and demands success.
func (c cluster) kubectl(t *testing.T, stdin string, args ...string) harness.Result {
	t.Helper()
	args = append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", filepath.Join(c.Dir, "cache")}, args...)
	// Cleanup functions call this after the test's context has ended.
	command := exec.CommandContext(context.WithoutCancel(t.Context()), c.Kubectl(), args...)
	command.Stdin = strings.NewReader(stdin)
	return harness.Capture(t, c.Enter(command)).Exits(0)
}

// eventually polls check until it returns nil. The limit only ends a test that is failing.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(10 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}
