//go:build k3s && linux

package k3s

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"regexp"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const kineSocket = serverDir + "/kine.sock"

// awaitNodes waits until every server has its role, and every API server its annotation.
func (c *cluster) awaitNodes() {
	c.t.Helper()
	c.eventually(func() error {
		for _, s := range c.servers {
			node, err := c.Client.CoreV1().Nodes().Get(c.t.Context(), s.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			want := s.read(serverDir + "/cred/encryption-state.json")
			if strings.Contains(s.read("/etc/rancher/k3s/config.yaml"), etcdOnly) {
				if node.Labels["node-role.kubernetes.io/etcd"] == "" {
					return fmt.Errorf("%s has no role", s.Name)
				}
			} else if shown := node.Annotations["k3s.io/encryption-config-hash"]; shown != want {
				return fmt.Errorf("%s shows %q, not %q", s.Name, shown, want)
			}
		}
		return nil
	})
}

func (c *cluster) readSecrets() (map[string]string, error) {
	list, err := c.Client.CoreV1().
		Secrets("").
		List(c.t.Context(), metav1.ListOptions{FieldSelector: "metadata.namespace!=kube-system"})
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, secret := range list.Items {
		values[secret.Namespace+"/"+secret.Name] = string(secret.Data["value"])
	}
	return values, nil
}

// storedKeys counts the Secrets in a server's etcd, or in SQLite through kine, by their key.
func (c *cluster) storedKeys(s *server) map[string]int {
	c.t.Helper()
	settings := clientv3.Config{Endpoints: []string{"unix://" + s.Path(kineSocket)}, Logger: zap.NewNop()}
	if _, err := os.Stat(s.Path(kineSocket)); err != nil {
		tls := s.Path(serverDir + "/tls/etcd/")
		settings.TLS, err = transport.TLSInfo{
			TrustedCAFile: tls + "/server-ca.crt",
			CertFile:      tls + "/client.crt",
			KeyFile:       tls + "/client.key",
		}.ClientConfig()
		c.must(err)
		dial := func(ctx context.Context, address string) (net.Conn, error) { return c.Dial(ctx, "tcp", address) }
		settings.Endpoints, settings.DialOptions = []string{
			"https://" + s.IP + ":2379",
		}, []grpc.DialOption{
			grpc.WithContextDialer(dial),
		}
	}
	store, err := clientv3.New(settings)
	c.must(err)
	defer store.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	counts, err := (&testplane.Plane{Etcd: store}).StoredKeys(ctx, "/registry/secrets/")
	c.must(err)
	return counts
}

var keyNames = regexp.MustCompile(`"name":"([^"]+)"`)

// rotated demands a rotation that took k3s's first key from every server, and left every Secret
// as it was, under the new key.
func (c *cluster) rotated(result harness.Result) {
	c.t.Helper()
	result.Exits(0, "Verified", "Retired aescbckey.", "Stage reencrypt_finished", "Nothing is left to do").
		Lacks("Backup", "backups")
	config := c.servers[0].read(configPath)
	for _, s := range c.servers {
		if s.read(configPath) != config || strings.Contains(config, `"aescbckey"`) {
			c.t.Fatalf("%s does not have the finished config", s.Name)
		}
	}
	c.storedUnder(c.writeKey())
	c.readsBack()
}

func (c *cluster) writeKey() string {
	return keyNames.FindStringSubmatch(c.servers[0].read(configPath))[1]
}

// storedUnder asks the last server, which has the datastore in every test.
func (c *cluster) storedUnder(key string) {
	c.t.Helper()
	if counts := c.storedKeys(c.servers[len(c.servers)-1]); len(counts) != 1 || counts[key] < len(c.values) {
		c.t.Fatalf("the datastore holds %v, want at least %d under %s alone", counts, len(c.values), key)
	}
}

// restart goes through the servers in the order given.
func (c *cluster) restart(servers ...*server) {
	c.t.Helper()
	for _, s := range servers {
		c.must(s.restart(c.t.Context()))
	}
	c.awaitNodes()
}

// readsBack demands every Secret as it was made.
func (c *cluster) readsBack() {
	c.t.Helper()
	c.eventually(func() error {
		values, err := c.readSecrets()
		if err == nil && !maps.Equal(values, c.values) {
			c.t.Fatalf("the %d Secrets are not the %d that were made", len(values), len(c.values))
		}
		return err
	})
}
