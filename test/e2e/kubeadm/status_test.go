//go:build system && linux

package kubeadm

import (
	"os"
	"os/exec"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
)

func (c cluster) testStatusThroughPods(t *testing.T) {
	status := func(args ...string) harness.Result {
		return c.plugin(t, append([]string{"status", "--encryption-config=auto", "--yes"}, args...)...)
	}
	status("--check").Exits(0, "key1")

	busybox, err := exec.LookPath("busybox")
	harness.Must(t, err)
	harness.Must(t, c.Load(t.Context(), testkubeadm.Image{Name: "test.invalid/shell:1", Program: busybox, Shell: true}))
	status("--node-image=test.invalid/shell:1", "--node-namespace=default").Exits(0, "key1")
	status(
		"--node-image=test.invalid/pause:local",
	).Exits(2, "the Pod kube-system/kubectl-secrets-", "/bin/sh", "ssh://cp1/")

	file := c.Nodes[0].Path(testkubeadm.ConfigPath)
	harness.Must(t, os.Rename(file, file+".away"))
	defer func() { harness.Must(t, os.Rename(file+".away", file)) }()
	status("--check").Exits(1, "node://cp1"+testkubeadm.ConfigPath+" does not exist")
	c.noPodLeft(t, "")
}
