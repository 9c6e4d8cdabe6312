//go:build system && linux

package kubeadm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
)

func (c cluster) testDoctor(t *testing.T) {
	c.applyRoles(t)
	// wantOK demands exit code 0, and that the checks with these IDs are ok.
	wantOK := func(result harness.Result, ids string) {
		t.Helper()
		states := map[string]string{}
		for _, check := range harness.JSON[struct{ Checks []struct{ ID, State string } }](result.Exits(0)).Checks {
			states[check.ID] = check.State
		}
		for id := range strings.FieldsSeq(ids) {
			if states[id] != "ok" {
				t.Fatalf("want %s to be ok: %s", id, result)
			}
		}
	}
	c.seed(t, 1)
	account := c.as(t, "doctor")
	wantOK(
		c.pluginAs(t, account, "doctor", "-o=json"),
		"encryption plaintext api-servers readable restart cert-expiry cert-served cert-renewal api-server-certs leaked-secrets",
	)
	c.noPodLeft(t, "")
	t.Log(c.pluginAs(t, account, "doctor", "--nodes", "--yes").Exits(0, "missing permission"))

	wantOK(c.plugin(t, "doctor", "--nodes", "--yes", "-o=json"), "rotation restart node-configs node-pki")
	c.noPodLeft(t, "")

	jobs := filepath.Join(harness.Root, "deploy/cronjobs")
	c.kubectl(t, "", "apply", "-f", jobs+"/namespace.yaml", "-f", jobs+"/doctor.yaml")
	image := c.kubectl(t, "", "get", "cronjob", "doctor", "-n", jobNamespace, "-o", "jsonpath={..image}").Stdout
	harness.Must(t, c.Load(t.Context(), testkubeadm.Image{Name: image, Program: harness.Binary}))
	// The Job limits the key's age, and this cluster's key was made by hand.
	t.Log(c.kubectl(t, "", "logs", "-n", jobNamespace, c.runJob(t, "doctor", 1)).
		Exits(0, "key1 may be over the limit", "1 problem,").Stdout)
	c.kubectl(t, "", "delete", "secrets", "--all", "-n", "team-0")
}

// The server may complain of its missing config for a while afterwards, so no test of a sound status may follow.
func (c cluster) testDoctorOnABrokenNode(t *testing.T) {
	node := c.Nodes[len(c.Nodes)-1]
	for _, file := range []string{testkubeadm.ConfigPath, "/etc/kubernetes/pki/etcd/healthcheck-client.key"} {
		path := node.Path(file)
		harness.Must(t, os.Rename(path, path+".away"))
		defer func() { harness.Must(t, os.Rename(path+".away", path)) }()
	}
	c.plugin(t, "doctor", "--nodes", "--yes").
		Exits(1, "problem    node-pki", "check-bootstrap --nodes", "problem    restart", "unchecked  node-configs").
		Lacks("doctor --nodes", "rotate-keys")
}
