package testkubeadm

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// StoredKeys counts the values below an etcd path, such as /registry/secrets/, by the name of the
// key in their own bytes.
func (c *Cluster) StoredKeys(ctx context.Context, path string) (map[string]int, error) {
	etcd, err := c.etcd()
	if err != nil {
		return nil, err
	}
	defer etcd.Close()
	return (&testplane.Plane{Etcd: etcd}).StoredKeys(ctx, path)
}

// Snapshot saves etcd to a file, as `etcdctl snapshot save` does.
func (c *Cluster) Snapshot(ctx context.Context, file string) error {
	etcd, err := c.etcd()
	if err != nil {
		return err
	}
	defer etcd.Close()
	saved, err := (&testplane.Plane{Etcd: etcd, Dir: filepath.Dir(file)}).Snapshot(ctx)
	if err != nil {
		return err
	}
	return os.Rename(saved, file)
}

// StopControlPlane takes the static Pods away from each kubelet, and deletes etcd's data.
func (c *Cluster) StopControlPlane(ctx context.Context) error {
	const stop = `mkdir /run/stopped && mv /etc/kubernetes/manifests/*.yaml /run/stopped
		while grep -qsx 'etcd\|kube-apiserver' /proc/[0-9]*/comm; do sleep 0.2; done
		rm -r /var/lib/etcd`
	return testplane.Each(ctx, len(c.Nodes), func(ctx context.Context, i int) error {
		return run(c.Nodes[i].Command(ctx, "sh", "-ec", stop))
	})
}

// Restore starts a stopped control plane from a snapshot, and waits until its API servers are ready. Like
// an operator who does not know better, it leaves the revision as the snapshot has it.
func (c *Cluster) Restore(ctx context.Context, snapshot string) error {
	etcdutl, err := testplane.Etcdutl(ctx)
	if err != nil {
		return err
	}
	var members []string
	for _, node := range c.Nodes {
		members = append(members, node.Name+"=https://"+node.IP+":2380")
	}
	const restore = `"$1" snapshot restore "$2" --data-dir=/var/lib/etcd --name="${3%%=*}" \
			--initial-advertise-peer-urls="${3#*=}" --initial-cluster="$4"
		mv /run/stopped/* /etc/kubernetes/manifests && rmdir /run/stopped`
	for i, node := range c.Nodes {
		err := run(
			node.Command(ctx, "sh", "-ec", restore, "sh", etcdutl, snapshot, members[i], strings.Join(members, ",")))
		if err != nil {
			return err
		}
	}
	return poll(ctx, func() error { return c.Client.CoreV1().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() })
}

func (c *Cluster) etcd() (*clientv3.Client, error) {
	node := c.Nodes[0]
	credentials, err := transport.TLSInfo{
		TrustedCAFile: node.Path("/etc/kubernetes/pki/etcd/ca.crt"),
		CertFile:      node.Path("/etc/kubernetes/pki/apiserver-etcd-client.crt"),
		KeyFile:       node.Path("/etc/kubernetes/pki/apiserver-etcd-client.key"),
	}.ClientConfig()
	if err != nil {
		return nil, err
	}
	dial := func(ctx context.Context, address string) (net.Conn, error) { return c.Dial(ctx, "tcp", address) }
	return clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + node.IP + ":2379"}, TLS: credentials, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(dial)},
	})
}
