package testplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Server is one kube-apiserver. All share a port, each on its own loopback address.
type Server struct {
	// Hostname is set when there are several servers; it gives each its own identity Lease.
	Hostname string
	IP       string
	Port     int
	Config   *rest.Config
	Client   kubernetes.Interface
	// EncryptionConfigPath is passed to the server if the file exists when it starts.
	EncryptionConfigPath string

	plane   *Plane
	mu      sync.Mutex
	process *Process
}

var starts atomic.Int64

// Starts returns how often this process has started an API server, which is most of what tests cost.
func Starts() int64 { return starts.Load() }

func serverIP(index int) string { return "127.0.0." + strconv.Itoa(index+1) }

func (p *Plane) startServers(ctx context.Context) error {
	port, err := FreePort(ctx)
	if err != nil {
		return err
	}
	for i := range max(1, p.options.Servers) {
		name := "cp" + strconv.Itoa(i+1)
		s := &Server{IP: serverIP(i), Port: port, EncryptionConfigPath: p.path(name + "/encryption.yaml"), plane: p}
		if p.options.Servers > 1 {
			s.Hostname = name
		}
		s.Config = &rest.Config{
			Host: fmt.Sprintf("https://%s:%d", s.IP, port), BearerToken: p.token, QPS: -1,
			TLSClientConfig: rest.TLSClientConfig{CAData: p.CA.CertPEM()},
			WarningHandler:  rest.NoWarnings{},
		}
		s.Client, err = kubernetes.NewForConfig(s.Config)
		if err != nil {
			return err
		}
		if err := os.Mkdir(p.path(name), 0o700); err != nil {
			return err
		}
		if p.options.EncryptionConfig != nil {
			if err := os.WriteFile(s.EncryptionConfigPath, p.options.EncryptionConfig, 0o600); err != nil {
				return err
			}
		}
		p.Servers = append(p.Servers, s)
	}
	if p.options.Stopped {
		return nil
	}
	// The first creates what they share; the others would race it.
	if err := p.Servers[0].Restart(ctx); err != nil {
		return err
	}
	return restartTogether(ctx, p.Servers[1:])
}

// Restart restarts every server.
func (p *Plane) Restart(ctx context.Context) error { return restartTogether(ctx, p.Servers) }

func restartTogether(ctx context.Context, servers []*Server) error {
	var group errgroup.Group
	for _, s := range servers {
		group.Go(func() error { return s.Restart(ctx) })
	}
	return group.Wait()
}

// Kill stops the server at once.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.Kill()
}

// Shutdown stops the server gracefully.
func (s *Server) Shutdown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.Shutdown()
}

// Restart kills the server if it runs, starts it, and waits until it is ready.
func (s *Server) Restart(ctx context.Context) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.Kill()
	command, started := s.plane.serverCommand(ctx, s.commandLine()...), time.Now()
	starts.Add(1)
	s.process, err = StartProcess(command, filepath.Join(s.plane.Dir, "apiserver-"+s.IP+".log"))
	if err != nil {
		return err
	}
	return s.process.WaitUntil(ctx, startTimeout, func(ctx context.Context) error {
		rest := s.Client.CoreV1().RESTClient()
		if err := rest.Get().AbsPath("/readyz").Timeout(5 * time.Second).MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
		if err := rest.Get().Resource("namespaces").Name("default").Do(ctx).Error(); err != nil {
			return err
		}
		return s.checkLease(ctx, started)
	})
}

// checkLease fails until this start of the server has renewed its identity Lease.
func (s *Server) checkLease(ctx context.Context, started time.Time) error {
	selector := "apiserver.kubernetes.io/identity=kube-apiserver"
	if s.Hostname != "" {
		selector += ",kubernetes.io/hostname=" + s.Hostname
	}
	leases, err := s.Client.CoordinationV1().Leases("kube-system").
		List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err == nil && (len(leases.Items) == 0 || leases.Items[0].Spec.RenewTime.Time.Before(started)) {
		return errors.New("the server has not renewed its identity Lease")
	}
	return err
}

func (s *Server) commandLine() []string {
	p := s.plane
	var argv []string
	if s.Hostname != "" {
		argv = []string{"unshare", "--uts"}
		if os.Geteuid() != 0 {
			argv = append(argv, "--user", "--map-root-user")
		}
		argv = append(argv, "sh", "-c", `hostname "$0" && exec "$@"`, s.Hostname)
	}
	argv = append(argv, filepath.Join(p.Assets, "kube-apiserver"),
		"--bind-address="+s.IP, "--advertise-address="+s.IP, "--secure-port="+strconv.Itoa(s.Port),
		// The reconciler refuses to publish a loopback address.
		"--endpoint-reconciler-type=none",
		"--tls-cert-file="+p.Credentials.Cert, "--tls-private-key-file="+p.Credentials.Key,
		"--token-auth-file="+p.path("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+p.Credentials.Cert, "--service-account-signing-key-file="+p.Credentials.Key,
		// No controller creates the default service accounts that this plugin would demand.
		"--disable-admission-plugins=ServiceAccount",
		"--service-cluster-ip-range=10.0.0.0/16", "--allow-privileged",
	)
	if p.options.Quick {
		argv = append(argv, "--etcd-servers="+p.EtcdSocket())
	} else {
		argv = append(argv, "--etcd-servers="+p.EtcdURL, "--etcd-cafile="+p.Credentials.CA,
			"--etcd-certfile="+p.Credentials.Cert, "--etcd-keyfile="+p.Credentials.Key)
	}
	if _, err := os.Stat(s.EncryptionConfigPath); err == nil {
		argv = append(argv, "--encryption-provider-config="+s.EncryptionConfigPath,
			"--encryption-provider-config-automatic-reload="+strconv.FormatBool(p.options.AutomaticReload))
	}
	return append(argv, p.options.ServerFlags...)
}
