package synccert

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

const day = 24 * time.Hour

var (
	root         = testcert.NewCA("Test Root", testcert.Valid(-400*day, 4000*day))
	intermediate = root.Issue("Test Issuing CA", testcert.AsCA, testcert.Valid(-400*day, 2000*day))
	ageing       = testcert.Valid(-60*day, 30*day)
)

// leaf is issued by the intermediate.
type leaf struct{ *testcert.Pair }

func issue(host string, options ...testcert.Option) leaf {
	return leaf{intermediate.Issue(host, append([]testcert.Option{testcert.Hosts(host)}, options...)...)}
}

func (l leaf) chainPEM() []byte { return slices.Concat(l.CertPEM(), intermediate.CertPEM()) }
func (l leaf) serial() string   { return fmt.Sprintf("%x", l.Cert.SerialNumber.Bytes()) }
func (l leaf) expiry() string   { return l.Cert.NotAfter.Format(time.RFC3339) }

// renew returns the arguments that store l in the Secret "web".
func (s site) renew(l leaf, more ...string) []string {
	return append(
		[]string{
			"web",
			"--cert",
			s.file(l.chainPEM()),
			"--key",
			s.file(l.KeyPEM()),
			"--ca-file",
			s.file(root.CertPEM()),
		},
		more...)
}

// listen hands each connection to handle, and then closes it.
func (s site) listen(handle func(net.Conn)) *net.TCPAddr {
	s.Helper()
	listener, err := new(net.ListenConfig).Listen(s.Context(), "tcp", "127.0.0.1:0")
	harness.Must(s, err)
	s.Cleanup(func() { listener.Close() })
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			go func() {
				defer connection.Close()
				handle(connection)
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr)
}

func (s site) serveTLS(config *tls.Config) *net.TCPAddr {
	return s.listen(func(connection net.Conn) {
		_ = tls.Server(connection, config).HandshakeContext(context.Background()) // The client is the judge.
	})
}

func (s site) serve(certificates ...tls.Certificate) *net.TCPAddr {
	return s.serveTLS(&tls.Config{Certificates: certificates})
}

func (s site) serveEach(pick func() tls.Certificate) *net.TCPAddr {
	return s.serveTLS(
		&tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return new(pick()), nil }},
	)
}

// serves checks, as a browser that trusts the root would, that address presents l for host.
func serves(ctx context.Context, address, host string, l leaf) error {
	dialer := tls.Dialer{Config: &tls.Config{ServerName: host, RootCAs: root.Pool()}}
	connection, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer connection.Close()
	if served := connection.(*tls.Conn).ConnectionState().PeerCertificates[0]; !served.Equal(l.Cert) {
		return fmt.Errorf("%s serves serial %x for %s, want %s", address, served.SerialNumber, host, l.serial())
	}
	return nil
}

// ingress creates one that names a Secret for the hosts.
func (s site) ingress(meta metav1.ObjectMeta, secret string, hosts ...string) {
	s.Helper()
	ingress := &networkingv1.Ingress{ObjectMeta: meta}
	ingress.Spec.TLS = []networkingv1.IngressTLS{{SecretName: secret, Hosts: hosts}}
	for _, host := range hosts {
		ingress.Spec.Rules = append(ingress.Spec.Rules, networkingv1.IngressRule{Host: host})
	}
	_, err := s.plane.Client.NetworkingV1().Ingresses(s.namespace).Create(s.Context(), ingress, metav1.CreateOptions{})
	harness.Must(s, err)
}

func (s site) getIngress(name string) *networkingv1.Ingress {
	s.Helper()
	ingress, err := s.plane.Client.NetworkingV1().Ingresses(s.namespace).Get(s.Context(), name, metav1.GetOptions{})
	harness.Must(s, err)
	return ingress
}

// publish sets an Ingress's addresses, with their ports.
func (s site) publish(name string, addresses ...*net.TCPAddr) {
	s.Helper()
	ingress := s.getIngress(name)
	for _, address := range addresses {
		ingress.Status.LoadBalancer.Ingress = append(
			ingress.Status.LoadBalancer.Ingress,
			networkingv1.IngressLoadBalancerIngress{
				IP:    address.IP.String(),
				Ports: []networkingv1.IngressPortStatus{{Port: int32(address.Port), Protocol: "TCP"}},
			},
		)
	}
	_, err := s.plane.Client.NetworkingV1().
		Ingresses(s.namespace).
		UpdateStatus(s.Context(), ingress, metav1.UpdateOptions{})
	harness.Must(s, err)
}

// expose creates an Ingress for one host, published at the addresses.
func (s site) expose(name, secret, host string, addresses ...*net.TCPAddr) {
	s.Helper()
	s.ingress(metav1.ObjectMeta{Name: name}, secret, host)
	s.publish(name, addresses...)
}
