//go:build k3s && linux

package k3s

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
)

const (
	password   = "token-for-tests"
	serverDir  = "/var/lib/rancher/k3s/server"
	configPath = serverDir + "/cred/encryption-config.json"
	// patience only ends a test that is failing.
	patience = 10 * time.Minute
)

// No Pod runs, and the machine's cgroups, disk and firewall are not the kubelet's to manage.
const commonSettings = `
token: ` + password + `
secrets-encryption: true
container-runtime-endpoint: unix:///run/containerd/containerd.sock
disable: [coredns, local-storage, metrics-server, servicelb, traefik]
disable-helm-controller: true
disable-kube-proxy: true
disable-network-policy: true
disable-scheduler: true
flannel-backend: none
etcd-arg: [heartbeat-interval=500, election-timeout=10000]
kubelet-arg:
  - cgroup-driver=cgroupfs
  - cgroups-per-qos=false
  - enforce-node-allocatable=none
  - eviction-hard=nodefs.available<0%
  - fail-cgroupv1=false
  - make-iptables-util-chains=false
`

// The settings that give a server its part.
const (
	first    = "cluster-init: true\n"
	etcdOnly = "disable-apiserver: true\ndisable-controller-manager: true\n"
	apiOnly  = "disable-etcd: true\n"
)

func joining(s *server) string { return "server: https://" + s.IP + ":6443\n" }

// server runs k3s as its systemd unit does: it is started again whenever it ends, and has
// started once it says so.
type server struct {
	*testkubeadm.Node
	notices *net.UnixConn
	ended   chan struct{}
}

func (c *cluster) start(s *server, settings string) {
	c.t.Helper()
	c.must(s.WriteFile("/etc/rancher/k3s/config.yaml", []byte(commonSettings+settings+"node-ip: "+s.IP+"\n")))
	var err error
	s.notices, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: s.Path("/run/notify")})
	c.must(err)
	c.t.Cleanup(func() { harness.Must(c.t, s.notices.Close()) })
	c.must(s.run(c.t.Context()))
}

func (s *server) run(ctx context.Context) error {
	const unit = `touch /run/k3s.wanted
		while [ -e /run/k3s.wanted ]; do
			NOTIFY_SOCKET=/run/notify k3s server >>/var/log/k3s.log 2>&1 &
			echo $! >/run/k3s.pid
			wait
			sleep 1
		done`
	// Notices of earlier starts must not pass for this one's.
	for s.awaitNotice(10*time.Millisecond) == nil {
		continue
	}
	command := s.Command(ctx, "sh", "-c", unit)
	if err := command.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	s.ended = ended
	go func() {
		_ = command.Wait() // The log says why.
		close(ended)
	}()
	return s.awaitNotice(patience)
}

func (s *server) awaitNotice(timeout time.Duration) error {
	notice := make([]byte, 256)
	err := s.notices.SetReadDeadline(time.Now().Add(timeout))
	for err == nil && !strings.Contains(string(notice), "READY=1") {
		_, err = s.notices.Read(notice)
	}
	if err != nil {
		return fmt.Errorf("k3s on %s has not started: %w", s.Name, err)
	}
	return nil
}

func (s *server) stop(ctx context.Context) error {
	// k3s waits without end for some of its parts, so systemd too kills it in time.
	const stop = `rm /run/k3s.wanted; pid=$(cat /run/k3s.pid); kill "$pid"
		for _ in $(seq 300); do kill -0 "$pid" || exit 0; sleep 0.1; done; kill -9 "$pid"`
	err := s.Command(ctx, "sh", "-c", stop).Run()
	<-s.ended
	return err
}

func (s *server) restart(ctx context.Context) error {
	if err := s.stop(ctx); err != nil {
		return err
	}
	return s.run(ctx)
}

// read returns a file of the node, or nothing.
func (s *server) read(path string) string {
	data, _ := os.ReadFile(s.Path(path))
	return string(data)
}

func (s *server) location() string { return "--encryption-config=k3s://" + s.IP }
