//go:build system

package bootstrap

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// copyNode returns a copy of a node's folder, and a config that names the copy.
func copyNode(t *testing.T, node string) (dir, config string) {
	dir = t.TempDir()
	harness.Must(t, os.CopyFS(dir, os.DirFS(node)))
	return dir, tempFile(t, fmt.Appendf(nil, kubeadmConfig, dir, testplane.DefaultVersion, "ECDSA-P256"))
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	return data
}

func TestWhateverKubeadmRejectsIsReported(t *testing.T) {
	node, foreign := initNode(t, "ECDSA-P256"), initNode(t, "ECDSA-P256")
	var names []string
	for _, pattern := range []string{"*.conf", "pki/*.*", "pki/etcd/*"} {
		found, err := fs.Glob(os.DirFS(node), pattern)
		harness.Must(t, err)
		names = append(names, found...)
	}
	random := rand.New(rand.NewPCG(16, 1))
	own := func(name string) []byte { return read(t, filepath.Join(node, name)) }
	theirs := func(name string) []byte { return read(t, filepath.Join(foreign, name)) }
	// Each gives a file's new content, or nil to remove it.
	damages := map[string]func(name string) []byte{
		"removed":            func(string) []byte { return nil },
		"emptied":            func(string) []byte { return []byte{} },
		"cut short":          func(name string) []byte { return own(name)[:len(own(name))/2] },
		"another cluster's":  theirs,
		"another file":       func(string) []byte { return own(names[random.IntN(len(names))]) },
		"behind a stranger":  func(name string) []byte { return append(theirs(name), own(name)...) },
		"base64":             func(name string) []byte { return []byte(b64(own(name))) },
		"with a mark":        func(name string) []byte { return append([]byte("\ufeff"), own(name)...) },
		"without line break": func(name string) []byte { return bytes.ReplaceAll(own(name), []byte("\n"), []byte(" ")) },
	}
	kinds, rejected := slices.Sorted(maps.Keys(damages)), 0
	const rounds = 80
	for range rounds {
		dir, config := copyNode(t, node)
		var done []string
		// Without its key a CA is external, and kubeadm checks far more.
		for _, key := range []string{"pki/ca.key", "pki/front-proxy-ca.key", "pki/etcd/ca.key"} {
			if random.IntN(3) == 0 {
				harness.Must(t, os.Remove(filepath.Join(dir, key)))
				done = append(done, key+" removed")
			}
		}
		name, kind := names[random.IntN(len(names))], kinds[random.IntN(len(kinds))]
		if content := damages[kind](name); content == nil {
			harness.Must(t, os.RemoveAll(filepath.Join(dir, name)))
		} else {
			write(t, filepath.Join(dir, name), content)
		}
		// Ours first: kubeadm fills in what is absent.
		ours := check(t, "", "--pki-dir", dir+"/pki", "--kubeadm-config", config, "--strict")
		if verdict := runPhases(t, dir, config); verdict.Code != 0 {
			rejected++
			if ours.Code != 1 {
				t.Errorf("%q: kubeadm says %s\nand we say %s", append(done, name+" "+kind), verdict.Stderr, ours)
			}
		}
	}
	t.Logf("kubeadm rejected %d of %d", rejected, rounds)
	if rejected < rounds/2 || rejected == rounds {
		t.Errorf("that does not put the check to the test")
	}
}

func TestKubeadmsCommandsMendWhatIsFound(t *testing.T) {
	node, foreign := initNode(t, "ECDSA-P256"), initNode(t, "ECDSA-P256")
	for name, c := range map[string]struct{ source, command string }{
		"pki/apiserver.key":   {foreign + "/pki/apiserver.key", "kubeadm certs renew apiserver "},
		"pki/etcd/server.crt": {node + "/pki/etcd/healthcheck-client.crt", "kubeadm init phase certs etcd-server "},
		"scheduler.conf":      {foreign + "/scheduler.conf", "kubeadm init phase kubeconfig scheduler "},
	} {
		dir, config := copyNode(t, node)
		write(t, filepath.Join(dir, name), read(t, c.source))
		args := []string{"--pki-dir", dir + "/pki", "--kubeadm-config", config, "--fail-on", "unverified", "-o", "json"}
		fix := harness.JSON[report](check(t, "", args...).Exits(1, c.command)).Findings[0].Fix
		command := exec.CommandContext(t.Context(), "sh", "-c", fix)
		command.Env = []string{"PATH=" + filepath.Dir(kubeadmPath(t)) + ":" + os.Getenv("PATH")}
		harness.Capture(t, command).Exits(0)
		check(t, "", args...).Exits(0)
	}
}

func TestEveryPKIDirIsChecked(t *testing.T) {
	node, foreign := initNode(t, "ECDSA-P256"), initNode(t, "ECDSA-P256")
	twin, config := copyNode(t, node)
	check(t, "", "--pki-dir", node+"/pki", "--pki-dir", twin+"/pki", "--kubeadm-config", config, "--fail-on", "unverified").Exits(0)
	const mismatch = "error:node-mismatch"
	expect(t, check(t, "", "--pki-dir", node+"/pki", "--pki-dir", foreign+"/pki", "-o", "json"), mismatch, mismatch, mismatch, mismatch)
}
