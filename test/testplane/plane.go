// Package testplane runs a throwaway control plane on loopback: a real etcd and one or
// more real kube-apiservers, with no controllers. Tests, the demo and the benchmarks use it.
package testplane

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

// Options describe a control plane. The zero value is one server without encryption.
type Options struct {
	Version string
	// Servers is the number of API servers. More than one needs Linux.
	Servers int
	// EncryptionConfig is written to each server's own EncryptionConfigPath.
	EncryptionConfig []byte
	// AutomaticReload makes the servers poll that file, once a minute.
	AutomaticReload bool
	ServerFlags     []string
	EtcdFlags       []string
	// Quick halves the work of a start, for tests. etcd does not wait for the disk, the API servers reach it
	// through a socket and not by over a hundred TLS handshakes, and both collect garbage less often.
	Quick bool
	// Stopped starts only etcd, so that a test can fill it before the first Restart.
	Stopped bool
}

// Plane is a running control plane. Its clients are cluster-admin, on the first server.
type Plane struct {
	Dir        string
	Assets     string
	CA         *testcert.Pair
	Servers    []*Server
	Config     *rest.Config
	Kubeconfig string
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface
	Etcd       *clientv3.Client
	// EtcdURL demands the client certificate in the files named by Credentials.
	EtcdURL     string
	Credentials Credentials

	options     Options
	token       string
	etcd        *Process
	etcdPeerURL string
	// listeners are those of proxies and reload commands.
	listeners []io.Closer
}

// Credentials are the paths of the plane's CA and of a pair that it signed, which is
// good for servers on loopback and for clients.
type Credentials struct{ CA, Cert, Key string }

// Start returns a ready control plane, which the caller must Stop.
func Start(ctx context.Context, options Options) (*Plane, error) {
	assets, err := Assets(ctx, cmp.Or(options.Version, DefaultVersion))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "kubectl-secrets-plane-")
	if err != nil {
		return nil, err
	}
	p := &Plane{Dir: dir, Assets: assets, CA: testcert.NewCA("test-ca"), options: options, token: rand.Text()}
	for _, step := range []func(context.Context) error{p.writeCredentials, p.startEtcd, p.startServers, p.connect} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, p.Stop())
		}
	}
	return p, nil
}

// Stop ends every process and removes every file.
func (p *Plane) Stop() error {
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
	for _, server := range p.Servers {
		server.Kill()
	}
	if p.Etcd != nil {
		_ = p.Etcd.Close() // It only reports its own cancellation.
	}
	p.etcd.Kill()
	return os.RemoveAll(p.Dir)
}

func (p *Plane) path(name string) string { return filepath.Join(p.Dir, name) }

func (p *Plane) serverCommand(ctx context.Context, argv ...string) *exec.Cmd {
	command := exec.CommandContext(context.WithoutCancel(ctx), argv[0], argv[1:]...)
	if p.options.Quick {
		command.Env = append(os.Environ(), "GOGC=400")
	}
	return command
}

func (p *Plane) writeCredentials(context.Context) error {
	hosts := []string{"localhost", "kubernetes.default.svc", "127.0.0.1"}
	for i := range p.options.Servers {
		hosts = append(hosts, serverIP(i+1))
	}
	pair := p.CA.Issue("test-plane", testcert.Hosts(hosts...))
	p.Credentials = Credentials{CA: p.path("ca.crt"), Cert: p.path("tls.crt"), Key: p.path("tls.key")}
	return errors.Join(
		os.WriteFile(p.Credentials.CA, p.CA.CertPEM(), 0o600),
		os.WriteFile(p.Credentials.Cert, pair.CertPEM(), 0o600),
		os.WriteFile(p.Credentials.Key, pair.KeyPEM(), 0o600),
		os.WriteFile(p.path("tokens.csv"), fmt.Appendf(nil, "%s,admin,admin,system:masters\n", p.token), 0o600),
	)
}

func (p *Plane) connect(context.Context) (err error) {
	p.Config = p.Servers[0].Config
	p.Client = p.Servers[0].Client
	p.Dynamic, err = dynamic.NewForConfig(p.Config)
	if err != nil {
		return err
	}
	p.Kubeconfig, err = p.WriteKubeconfig(p.Config.Host, p.token)
	return err
}

// WriteKubeconfig writes a kubeconfig, with the context "test", that reaches the plane
// through url (a proxy, say) with a bearer token, and returns its path.
func (p *Plane) WriteKubeconfig(url, token string) (string, error) {
	path := p.path("kubeconfig-" + rand.Text()[:8])
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"test": {Server: url,
			CertificateAuthorityData: p.CA.CertPEM()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path)
}

// Kubectl returns the path of kubectl.
func (p *Plane) Kubectl() string { return filepath.Join(p.Assets, "kubectl") }
