//go:build system && linux

package kubeadm

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
)

func (c cluster) testCheckBootstrap(t *testing.T) {
	node := c.Nodes[0]
	c.applyRoles(t)
	leastRights := c.as(t, "check-bootstrap-nodes", "node-access")
	throughPods := func(args ...string) harness.Result {
		args = append([]string{"check-bootstrap", "--nodes", "--yes"}, args...)
		return harness.Capture(t, c.Enter(harness.Command(t, leastRights, args...)))
	}
	onTheNode := func() harness.Result {
		return harness.Capture(
			t,
			node.Command(t.Context(), harness.Binary, "check-bootstrap", "--pki-dir=/etc/kubernetes/pki", "--strict"),
		)
	}
	c.plugin(t, "check-bootstrap", "--nodes").Exits(2, "--yes")
	onTheNode().Exits(0)
	key, err := os.ReadFile(node.Path("/etc/kubernetes/pki/ca.key"))
	harness.Must(t, err)
	sound := throughPods(
		"--fail-on=unverified",
		"-o",
		"json",
		"-v=10",
	).Exits(0).
		Lacks(strings.Split(string(key), "\n")[2])
	type certificate struct {
		Object   string
		NotAfter time.Time
	}
	expiry := map[string]time.Time{}
	for _, listed := range harness.JSON[struct{ Certificates []certificate }](sound).Certificates {
		expiry[listed.Object] = listed.NotAfter
	}
	for _, n := range c.Nodes {
		for _, file := range []string{"/etc/kubernetes/pki/etcd/peer.crt", "/var/lib/kubelet/pki/kubelet-client-current.pem"} {
			if days := time.Until(expiry[n.Name+":"+file]).Hours() / 24; days < 360 || days > 366 {
				t.Errorf("%s of %s is not listed as valid for a year: %s", file, n.Name, sound)
			}
		}
	}

	// The running API server notices none of this.
	for _, file := range []string{node.Path(testkubeadm.ConfigPath), node.Path("/etc/kubernetes/pki/etcd/healthcheck-client.key")} {
		harness.Must(t, os.Rename(file, file+".away"))
		defer func() { harness.Must(t, os.Rename(file+".away", file)) }()
	}
	harness.Must(t, os.Chmod(node.Path("/etc/kubernetes/pki/sa.key"), 0o644))
	defer func() { harness.Must(t, os.Chmod(node.Path("/etc/kubernetes/pki/sa.key"), 0o600)) }()
	for _, result := range []harness.Result{onTheNode(), throughPods()} {
		result.Exits(1, "names "+testkubeadm.ConfigPath+", which is missing", "healthcheck-client.key is lost",
			"chmod 600 -- /etc/kubernetes/pki/sa.key", "2 errors, 1 warning")
	}
	c.noPodLeft(t, "")
}
