package testkubeadm

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

//go:embed node.sh
var nodeScript string

// Node is a control-plane node. It has its own /etc, /run, /var/lib and /var/log, and shares the
// machine's other folders.
type Node struct {
	Name, IP string

	cluster    *Cluster
	namespaces *namespaces
}

// Command returns a command that runs on the node, with kubeadm and ctr on its PATH.
func (n *Node) Command(ctx context.Context, args ...string) *exec.Cmd {
	enter := []string{"--target", n.namespaces.pid(), "--net", "--mount", "--uts", "--ipc", "--pid", "--"}
	command := exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
	command.Env = n.cluster.environment()
	return command
}

// Path returns the name by which the tests reach a file on the node.
func (n *Node) Path(path string) string {
	return filepath.Join("/proc", n.namespaces.pid(), "root", path)
}

// WriteFile writes a file on the node, and makes its folder.
func (n *Node) WriteFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(n.Path(path)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(n.Path(path), data, 0o600)
}

// RestartKubelet does what `systemctl restart kubelet` would.
func (n *Node) RestartKubelet(ctx context.Context) error {
	return run(n.Command(ctx, "sh", "-ec", `kill "$(cat /run/kubelet.pid)"`))
}

func (c *Cluster) startNodes(ctx context.Context) error {
	for number := 1; number <= max(1, c.options.Nodes); number++ {
		node := &Node{Name: fmt.Sprintf("cp%d", number), IP: fmt.Sprintf("198.18.0.%d", 10+number), cluster: c}
		c.Nodes = append(c.Nodes, node)
		if err := node.start(ctx, fmt.Sprintf("198.19.%d.0/24", number)); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) start(ctx context.Context, podSubnet string) (err error) {
	logs := filepath.Join(n.cluster.Dir, n.Name)
	if err := os.Mkdir(logs, 0o700); err != nil {
		return err
	}
	const kinds = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWPID
	n.namespaces, err = n.cluster.unshare(ctx, kinds, logs+".log", nodeScript, n.Name, n.IP, podSubnet, logs)
	if err != nil {
		return err
	}
	// The log appears once the node has its own folders. Until then, a write would reach the machine's.
	if err := poll(ctx, func() error {
		if _, err := os.Stat(filepath.Join(logs, "containerd.log")); err != nil {
			return err
		}
		_, err := os.Stat(n.Path("/run/containerd/containerd.sock"))
		return err
	}); err != nil {
		return err
	}
	const plugIn = `ip link add "$1" master lan up type veth peer name eth0 netns "$2" && ip route add "$3" via "$4"`
	if err := run(
		n.cluster.Enter(
			exec.CommandContext(ctx, "sh", "-c", plugIn, "sh", n.Name, n.namespaces.pid(), podSubnet, n.IP)),
	); err != nil {
		return err
	}
	// The last line is all of kube-proxy that a Pod needs to reach the API.
	const configure = `ip link set lo up; ip link set eth0 up; ip address add "$1/24" dev eth0; ip route add default via "$2"
		iptables -t nat -A PREROUTING -d 10.96.0.1 -p tcp --dport 443 -j DNAT --to-destination "$1:6443"`
	return run(n.Command(ctx, "sh", "-ec", configure, "sh", n.IP, gatewayIP))
}
