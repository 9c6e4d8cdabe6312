//go:build system && unix

package rotation

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// sshHosts is a real sshd on loopback, which the user's ssh config calls cp1, cp2 and cp3.
type sshHosts struct{ dir string }

func startSSH(t *testing.T) sshHosts {
	t.Helper()
	h, ctx := sshHosts{t.TempDir()}, t.Context()
	sshd, err := exec.LookPath("/usr/sbin/sshd")
	if err != nil {
		sshd, err = testplane.Program(ctx, "sshd", "openssh")
	}
	harness.Must(t, err)
	ssh, err := exec.LookPath("ssh")
	harness.Must(t, err)
	port, err := testplane.FreePort(ctx)
	harness.Must(t, err)
	if os.Geteuid() == 0 {
		harness.Must(t, os.MkdirAll("/run/sshd", 0o755))
	}
	harness.Capture(t, exec.CommandContext(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", h.path("key"))).
		Exits(0)
	scripts := map[string]string{
		"sshd_config": fmt.Sprintf(
			"ListenAddress 127.0.0.1:%d\nHostKey %[2]s/key\nAuthorizedKeysFile %[2]s/key.pub\nStrictModes no\nUsePAM no\nUseDNS no\nPidFile none\n"+
				"SetEnv PATH=%[2]s/remote:/usr/bin:/bin\nForceCommand echo Welcome; eval \"$SSH_ORIGINAL_COMMAND\"\n",
			port,
			h.dir,
		),
		"ssh_config": fmt.Sprintf(
			"HostName 127.0.0.1\nPort %d\nIdentityFile %[2]s/key\nUserKnownHostsFile %[2]s/known\nStrictHostKeyChecking accept-new\nBatchMode yes\nLogLevel ERROR\n",
			port,
			h.dir,
		),
		// ssh takes no config from the environment, so a wrapper names it. It also logs, and can cut a link.
		"ssh": fmt.Sprintf("#!/bin/sh\necho \"$*\" >> %[1]s/commands\n"+
			"case \"$*\" in *' cp2 '*Replaces*) [ -e %[1]s/cut ] && { head -c 40 | %[2]s -F %[1]s/ssh_config \"$@\"; exit 255; };; esac\n"+
			"exec %[2]s -F %[1]s/ssh_config \"$@\"\n", h.dir, shell.Quote(ssh)),
	}
	if exec.CommandContext(ctx, "sudo", "-n", "true").Run() != nil {
		t.Log("sudo needs a password here, so a script stands in for it")
		scripts["remote/sudo"] = "#!/bin/sh\nshift\nexec \"$@\"\n"
	}
	harness.Must(t, os.Mkdir(h.path("remote"), 0o700))
	for name, text := range scripts {
		harness.Must(t, os.WriteFile(h.path(name), []byte(text), 0o700))
	}
	process, err := testplane.StartProcess(exec.CommandContext(ctx, sshd, "-D", "-e", "-f", h.path("sshd_config")),
		h.path("log"))
	harness.Must(t, err)
	t.Cleanup(process.Kill)
	harness.Must(t, process.WaitUntil(ctx, time.Minute, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
		if err == nil {
			err = conn.Close()
		}
		return err
	}))
	return h
}

func (h sshHosts) path(name string) string { return filepath.Join(h.dir, name) }

func (h sshHosts) run(c *cluster, args ...string) harness.Result {
	c.t.Helper()
	command := harness.Command(c.t, c.kubeconfig, c.args(args...)...)
	command.Env = append(command.Env, "PATH="+h.dir+":"+os.Getenv("PATH"))
	return harness.Capture(c.t, command)
}

// steadyTraffic writes through each server in turn and reads through all. Like a load
// balancer, it leaves out a server while that is drained.
func (c *cluster) steadyTraffic(drained []sync.RWMutex) (stop func() (requests int)) {
	through := func(i int, request func(*testplane.Server) error) int {
		if !drained[i].TryRLock() {
			return 0
		}
		defer drained[i].RUnlock()
		if err := request(c.Servers[i]); err != nil {
			c.t.Errorf("a request to %s failed: %v", c.Servers[i].Hostname, err)
		}
		return 1
	}
	running, cancel := context.WithCancel(c.t.Context())
	c.t.Cleanup(cancel)
	total := make(chan int, 1)
	go func() {
		ctx, requests := c.t.Context(), 0
		for turn := 0; running.Err() == nil; turn++ {
			namespace, name := testplane.SecretName(turn % 20)
			requests += through(turn%len(c.Servers), func(s *testplane.Server) error {
				secret := &corev1.Secret{
					ObjectMeta: metav1.ObjectMeta{Name: name},
					StringData: map[string]string{"turn": fmt.Sprint(turn)},
				}
				_, err := s.Client.CoreV1().Secrets(namespace).Update(ctx, secret, metav1.UpdateOptions{})
				return err
			})
			for i := range c.Servers {
				requests += through(i, func(s *testplane.Server) error {
					_, err := s.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
					return err
				})
			}
			time.Sleep(50 * time.Millisecond)
		}
		total <- requests
	}()
	return func() int { cancel(); return <-total }
}

func TestThreeServersOverSSH(t *testing.T) {
	t.Parallel()
	hosts := startSSH(t)
	c := underOldKey(t, testplane.Options{Servers: 3}, 200)
	c.throughBalancer(c.Servers...)
	var paths []string
	for i, s := range c.Servers {
		// The server's file is a link to a path that a careless shell would choke on.
		dir := filepath.Join(t.TempDir(), `it's "here" $(touch pwned) 100%`)
		paths = append(paths, filepath.Join(dir, "enc config?.yaml"))
		c.must(os.Mkdir(dir, 0o700))
		c.must(os.Rename(s.EncryptionConfigPath, paths[i]))
		c.must(os.Chmod(paths[i], 0o440))
		c.must(os.Symlink(paths[i], s.EncryptionConfigPath))
		c.locations[i] = "ssh://" + s.Hostname + paths[i]
	}
	c.locations[2] = "ssh://cp3" + c.Servers[2].EncryptionConfigPath
	original := c.config()

	c.locations = append(c.locations, "ssh://cp3/missing.yaml")
	hosts.run(c, "prepare").Exits(2, "ssh://cp3/missing.yaml does not exist")
	c.locations = c.locations[:3]
	equal(t, "the first copy, when the last cannot be read", c.config(), original)

	drained := make([]sync.RWMutex, 3)
	rotateKeys := []string{"rotate-keys", "--ssh-sudo", c.reloadFlagFor(func(host, _ string) error {
		i := int(host[2] - '1')
		drained[i].Lock()
		defer drained[i].Unlock()
		return c.Servers[i].Restart(t.Context())
	})}
	c.must(os.WriteFile(hosts.path("cut"), nil, 0o600))
	hosts.run(c, rotateKeys...).Exits(2, "writing ssh://cp2", "did not arrive whole", "the same command finishes")
	equal(t, "the copy whose transfer broke", readFile(t, paths[1]), original)
	hosts.run(c, "status").Exits(0, "Next: kubectl secrets prepare")
	c.must(os.Remove(hosts.path("cut")))

	stop := c.steadyTraffic(drained)
	result := hosts.run(c, append(rotateKeys, "-o", "json")...)
	requests := stop()
	r := harness.JSON[report](result.Exits(0, "Finishing an interrupted run"))
	equal(t, "there was traffic", requests > 100, true)
	equal(t, "reloads", len(c.takeReloads()), 9)

	for _, path := range paths {
		info, err := os.Lstat(path)
		c.must(err)
		equal(t, "the mode", info.Mode(), 0o440)
		beside, err := os.ReadDir(filepath.Dir(path))
		c.must(err)
		equal(t, "the file and its backups", len(beside), 4)
	}
	equal(t, "the first backup of cp2", readFile(t, strings.TrimPrefix(r.Backups[0], "cp2:")), original)
	commands := readFile(t, hosts.path("commands"))
	equal(t, "sudo is used", strings.Contains(commands, "-- cp1 sudo -n sh -c"), true)
	equal(t, "a key is on a command line",
		strings.Contains(commands, "secret: ") || strings.Contains(commands, testplane.KeyBytes("old")), false)
	c.remember()
	c.finishedWith(r.NewKey)

	joining := t.TempDir() + "/new folder/enc.yaml"
	hosts.run(c, "enable", "--ssh-sudo", "--join", "ssh://cp4"+joining).Exits(0, "Gave the config to ssh://cp4")
	equal(t, "the config of the node that joins", readFile(t, joining), c.config())
}
