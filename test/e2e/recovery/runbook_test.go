package recovery

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// paste runs blocks of the manual in dir, with this cluster's paths for kubeadm's. It stands
// in for the operator, who answers the questions and restarts the server.
func (c *cluster) paste(dir string, blocks ...string) harness.Result {
	c.t.Helper()
	operator := `kubectl() { case $2 in
	  rotate-keys|recover) set -- "$@" --yes ` + shell.Quote(c.reload()) + ` ;;
	  prune-backups) set -- "$@" --yes ;;
	esac; command kubectl "$@"; }
	`
	script := strings.NewReplacer("/etc/kubernetes/enc/enc.yaml", c.path, "https://127.0.0.1:2379", c.EtcdURL,
		"$pki/etcd/ca.crt", c.Credentials.CA, "$pki/apiserver-etcd-client.crt", c.Credentials.Cert,
		"$pki/apiserver-etcd-client.key", c.Credentials.Key).Replace(strings.Join(blocks, "\n"))
	return c.logged(harness.Paste(c.t, c.Plane, dir, operator+script))
}

func TestTheRunbooksAsPasted(t *testing.T) {
	t.Parallel()
	c, dir := underOldKey(t), t.TempDir()
	block := func(page, text string) string { return harness.Runbook(t, page, text) }
	config, snapshot := block("rotation", "config=("), c.snapshot()
	c.must(os.Symlink(snapshot, filepath.Join(dir, "oldest.db")))

	c.paste(dir, config, block("rotation", "--dry-run"), block("rotation", "--etcd-endpoints")).Exits(0, "Retired old")
	c.paste(dir, config, block("backups", "status --encryption-config"), block("backups", "--history"), block("backups", "prune-backups")).
		Exits(0, ".backup-")

	c.Servers[0].Kill()
	c.must(c.Restore(t.Context(), snapshot))
	c.restartIntoOutage(c.Servers[0])
	c.paste(dir, block("recovery", "kubectl secrets recover")).Exits(0, "decrypted")
	c.readsBack()
}
