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
	"regexp"
	"slices"
	"strings"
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

func TestWhateverKubeadmRejectsIsReportedAndMended(t *testing.T) {
	t.Parallel()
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
		mended, mendedConfig := copyNode(t, dir)
		if verdict := runPhases(t, dir, config); verdict.Code != 0 {
			rejected++
			if ours.Code != 1 {
				t.Errorf("%q: kubeadm says %s\nand we say %s", append(done, name+" "+kind), verdict.Stderr, ours)
			}
		}
		if err := followFixes(t, mended, mendedConfig, node); err != nil {
			t.Errorf("%q: %v", append(done, name+" "+kind), err)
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
		paste(t, fix)
		check(t, "", args...).Exits(0)
	}
}

func TestEveryPKIDirIsChecked(t *testing.T) {
	node, foreign := initNode(t, "ECDSA-P256"), initNode(t, "ECDSA-P256")
	twin, config := copyNode(t, node)
	check(
		t,
		"",
		"--pki-dir",
		node+"/pki",
		"--pki-dir",
		twin+"/pki",
		"--kubeadm-config",
		config,
		"--fail-on",
		"unverified",
	).Exits(0)
	const mismatch = "error:node-mismatch"
	expect(
		t,
		check(t, "", "--pki-dir", node+"/pki", "--pki-dir", foreign+"/pki", "-o", "json"),
		mismatch,
		mismatch,
		mismatch,
		mismatch,
	)
}

func paste(t *testing.T, line string) {
	t.Helper()
	assets, err := testplane.Assets(t.Context(), testplane.DefaultVersion)
	harness.Must(t, err)
	command := exec.CommandContext(t.Context(), "sh", "-c", line)
	command.Env = []string{
		"PATH=" + filepath.Dir(kubeadmPath(t)) + ":" + assets + ":" + os.Getenv("PATH"),
		"HOME=" + t.TempDir(),
	}
	harness.Capture(t, command).Exits(0)
}

// readyCommand matches a fix that leaves nothing to decide, except that the config is right.
var readyCommand = regexp.MustCompile(`^(?:(?:first see|make sure) .*Then, )?((?:mv|kubeadm|kubectl|openssl|sed) .*)`)

// followFixes pastes each command. Where the fix is to restore a file, or to have an external CA
// issue it, it takes the backup's. It fails unless that ends in a node that we and kubeadm accept.
func followFixes(t *testing.T, dir, config, backup string) error {
	t.Helper()
	var result harness.Result
	for range 3 {
		result = check(
			t,
			"",
			"--pki-dir",
			dir+"/pki",
			"--kubeadm-config",
			config,
			"--strict",
			"--ignore",
			"key-exposed",
			"-o",
			"json",
		)
		if result.Code == 0 {
			if verdict := runPhases(t, dir, config); verdict.Code != 0 {
				return fmt.Errorf("the check is clean, and kubeadm says %s", verdict.Stderr)
			}
			return nil
		}
		var pasted []string
		for _, f := range harness.JSON[report](result).Findings {
			ca, _, suspected := strings.Cut(f.Fix, " may be the wrong file")
			switch command := readyCommand.FindStringSubmatch(f.Fix); {
			case f.Severity != "error" && f.Severity != "warning":
			case suspected && !bytes.Equal(read(t, dir+"/pki/"+ca), read(t, backup+"/pki/"+ca)):
				restore(t, dir, backup, "/pki/"+ca)
			case command == nil:
				restore(t, dir, backup, strings.TrimPrefix(f.File, dir))
			case !slices.Contains(pasted, command[1]):
				pasted = append(pasted, command[1])
				paste(t, command[1])
			}
		}
	}
	return fmt.Errorf("three rounds of fixes left %s", result)
}

// restore puts back a file, and its other half unless that is kept off the node.
func restore(t *testing.T, dir, backup, name string) {
	for _, extension := range []string{".crt", ".pub", ".key", ".conf"} {
		half := strings.TrimSuffix(name, filepath.Ext(name)) + extension
		if _, err := os.Stat(dir + half); err == nil || half == name {
			write(t, dir+half, read(t, backup+half))
		}
	}
}

func TestFixesEndAfterAnAddressHasChanged(t *testing.T) {
	t.Parallel()
	for name, changes := range map[string][]string{
		"the node's":       {"192.0.2.1", "192.0.2.67"},
		"the endpoint's":   {"127.0.0.1:6443", "api.test:6443"},
		"both, with a VIP": {"192.0.2.1", "192.0.2.67", "127.0.0.1:6443", "192.0.2.100:443"},
	} {
		dir := t.TempDir()
		moved := fmt.Sprintf(kubeadmConfig, dir, testplane.DefaultVersion, "ECDSA-P256")
		const endpoint = "127.0.0.1:6443"
		runPhases(t, dir, tempFile(t, []byte(strings.Replace(moved, endpoint, "old.test:6443", 1)))).Exits(0)
		moved = strings.Replace(strings.NewReplacer(changes...).Replace(moved), endpoint, "old.test:6443", 1)
		config := tempFile(t, []byte(moved))
		check(t, "", "--pki-dir", dir+"/pki", "--kubeadm-config", config).Exits(1, "[old-address]")
		if err := followFixes(t, dir, config, ""); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
