package testkubeadm

import (
	"context"
	"net"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// StoredKeys counts the values below an etcd path, such as /registry/secrets/, by the name of the
// key in their own bytes.
func (c *Cluster) StoredKeys(ctx context.Context, path string) (map[string]int, error) {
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
	etcd, err := clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + node.IP + ":2379"}, TLS: credentials, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(dial)},
	})
	if err != nil {
		return nil, err
	}
	defer etcd.Close()
	return (&testplane.Plane{Etcd: etcd}).StoredKeys(ctx, path)
}
