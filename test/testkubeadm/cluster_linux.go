package testkubeadm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// ConfigPath is where each node keeps Options.EncryptionConfig.
const ConfigPath = "/etc/kubernetes/encryption/config.yaml"

// Options describe a cluster. The zero value is one node without encryption.
type Options struct {
	// Nodes all run the control plane. More than one get a load balancer.
	Nodes            int
	EncryptionConfig []byte
	// AutomaticReload makes the API servers poll that file, once a minute.
	AutomaticReload bool
	// APIServerPatch is merged into the API servers' manifests.
	APIServerPatch string
}

// Cluster is a running cluster. Its nodes keep kubeadm's control-plane taint. It has no DNS and no
// kube-proxy: the only Service that works is "kubernetes". Its clients are cluster-admin.
type Cluster struct {
	Nodes  []*Node
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig works for a command that went through Enter.
	Kubeconfig string
	// Dir holds the logs, in a folder for each node.
	Dir string

	options  Options
	programs string
	network  *namespaces
	balancer *balancer
}

// Start returns a ready cluster, which the caller must Stop. If the caller is killed, the cluster
// removes itself.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	if err := checkMachine(); err != nil {
		return nil, err
	}
	programs, err := testplane.Conda(ctx, "kubernetes-server="+testplane.DefaultVersion, "kubernetes-client")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "kubectl-secrets-kubeadm-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig"), options: options, programs: programs}
	for _, step := range []func(context.Context) error{c.startNetwork, c.startNodes, c.loadControlPlane, c.runKubeadm, c.connect, c.AwaitReady} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(fmt.Errorf("%w\n%s", err, c.LogTails()), c.Stop())
		}
	}
	return c, nil
}

func checkMachine() error {
	if os.Geteuid() != 0 {
		return errors.New("a kubeadm cluster needs root")
	}
	for _, program := range []string{"containerd", "ctr", "runc", "ip", "iptables", "nsenter", "busybox", "/usr/lib/cni/bridge"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf(
				"install containerd, runc, containernetworking-plugins, iproute2, iptables and busybox-static: %w", err)
		}
	}
	return nil
}

// Stop ends every process and removes every file.
func (c *Cluster) Stop() error {
	c.balancer.close()
	for _, node := range c.Nodes {
		node.namespaces.end()
	}
	c.network.end()
	return os.RemoveAll(c.Dir)
}

// Kubectl returns the path of kubectl.
func (c *Cluster) Kubectl() string { return filepath.Join(c.programs, "kubectl") }

// LogTails returns the end of each kubelet's and API server's log.
func (c *Cluster) LogTails() string {
	var tails strings.Builder
	for _, pattern := range []string{"*.log", "*/kubelet.log", "*/pods/*/kube-apiserver/*.log"} {
		paths, _ := filepath.Glob(filepath.Join(c.Dir, pattern))
		for _, path := range paths {
			log, _ := os.ReadFile(path)
			fmt.Fprintf(&tails, "--- %s\n%s", path, log[max(0, len(log)-2500):])
		}
	}
	return tails.String()
}

func (c *Cluster) connect(context.Context) error {
	admin, err := os.ReadFile(c.Nodes[0].Path("/etc/kubernetes/admin.conf"))
	if err != nil {
		return err
	}
	c.Config, err = clientcmd.RESTConfigFromKubeConfig(admin)
	if err != nil {
		return err
	}
	c.Config.Dial, c.Config.QPS = c.Dial, -1
	c.Client, err = kubernetes.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	return os.WriteFile(c.Kubeconfig, admin, 0o600)
}

// AwaitReady waits until each API server's mirror Pod is ready.
func (c *Cluster) AwaitReady(ctx context.Context) error {
	return poll(ctx, func() error {
		for _, node := range c.Nodes {
			pod, err := c.Client.CoreV1().
				Pods(metav1.NamespaceSystem).
				Get(ctx, "kube-apiserver-"+node.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if pod.Status.Phase != corev1.PodRunning || !pod.Status.ContainerStatuses[0].Ready {
				return fmt.Errorf("%s is not ready", pod.Name)
			}
		}
		// No Pod is admitted before the controller manager has made this.
		_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

// poll waits until check returns nil. Its limit only ends a start that is failing.
func poll(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for {
		err := check()
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(200 * time.Millisecond)
	}
}
