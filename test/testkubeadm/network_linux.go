package testkubeadm

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

const (
	// gatewayIP is the address of the tests themselves, and of the load balancer.
	gatewayIP = "198.18.0.1"
	apiPort   = "6443"
)

//go:embed network.sh
var networkScript string

func (c *Cluster) startNetwork(ctx context.Context) (err error) {
	c.network, err = c.unshare(ctx, unix.CLONE_NEWNET, filepath.Join(c.Dir, "network.log"), networkScript, c.Dir,
		gatewayIP)
	if err != nil {
		return err
	}
	return poll(ctx, func() error {
		_, err := os.Stat(filepath.Join(c.Dir, "network.ready"))
		return err
	})
}

// Enter changes a command to run on the cluster's network, from where it reaches every node and
// every Pod. It keeps its process, so a signal reaches the program itself.
func (c *Cluster) Enter(command *exec.Cmd) *exec.Cmd {
	command.Args = append([]string{"nsenter", "--target", c.network.pid(), "--net", command.Path}, command.Args[1:]...)
	command.Path, command.Err = exec.LookPath("nsenter")
	return command
}

// Dial connects to an IP address and port on the cluster's network.
func (c *Cluster) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = c.onNetwork(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a port of the tests on the cluster's network: for "0", a free one.
func (c *Cluster) Listen(ctx context.Context, port string) (listener net.Listener, err error) {
	err = c.onNetwork(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(gatewayIP, port))
		return err
	})
	return listener, err
}

// onNetwork calls open on a thread in the cluster's network. A socket stays where it was made.
func (c *Cluster) onNetwork(open func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	cluster, err := os.Open("/proc/" + c.network.pid() + "/ns/net")
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := unix.Setns(int(cluster.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	return errors.Join(open(), unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
}

// balancer gives each connection to the next API server that takes it.
type balancer struct{ listener net.Listener }

func (c *Cluster) startBalancer(ctx context.Context) error {
	listener, err := c.Listen(ctx, apiPort)
	if err != nil {
		return err
	}
	c.balancer = &balancer{listener}
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go c.forward(context.WithoutCancel(ctx), client, turn)
		}
	}()
	return nil
}

func (c *Cluster) forward(ctx context.Context, client net.Conn, turn int) {
	defer client.Close()
	for i := range c.Nodes {
		server, err := c.Dial(ctx, "tcp", apiAddress(c.Nodes[(turn+i)%len(c.Nodes)].IP))
		if err != nil {
			continue
		}
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client)
		}()
		_, _ = io.Copy(client, server)
		return
	}
}

func (b *balancer) close() {
	if b != nil {
		_ = b.listener.Close()
	}
}

func apiAddress(ip string) string { return net.JoinHostPort(ip, apiPort) }
