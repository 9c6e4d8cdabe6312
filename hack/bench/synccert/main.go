// Command synccert measures 'sync-cert --check -A' on 1,000 hosts, each with its own TLS
// Secret and Ingress on a real API server.
//
// The hosts are spread over ten TLS servers on loopback, which run in this process and
// take 50 ms to answer, as over a network. One row puts them all behind one address. A dead
// host accepts the connection and then says nothing, so it costs the probe's whole timeout
// of 5 s. Dead hosts share their addresses with live ones, which is the harder case.
// "Last live host" is the time from the first handshake until the servers have finished the
// last live one. Each run's report is checked against what the servers were set to do.
//
// A last row is the audit of 100 Secrets of 1 MiB each, in a namespace of their own.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os/exec"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const (
	servers = 10
	latency = 50 * time.Millisecond
)

var (
	hosts = flag.Int("hosts", 1000, "how many hosts to audit")
	large = flag.Int("large-secrets", 100, "how many Secrets of 1 MiB to audit")
)

// tlsServers also keep what they have seen in one run.
type tlsServers struct {
	index map[string]int
	pairs []*testcert.Pair
	ports [servers]int32

	mu              sync.Mutex
	deadPercent     int
	first, lastLive time.Time
}

func main() {
	binary := flag.String("binary", "bin/kubectl-secrets", "the plugin to measure")
	flag.Parse()
	if err := run(context.Background(), *binary); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary string) (err error) {
	plane, err := testplane.Start(ctx, testplane.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	f := &tlsServers{index: map[string]int{}}
	if err := f.seed(ctx, plane); err != nil {
		return err
	}
	fmt.Println("| sync-cert --check | total | last live host | CPU | peak memory | target |")
	fmt.Println("|---|---|---|---|---|---|")
	for _, c := range []struct {
		name        string
		deadPercent int
		args        []string
		target      string
	}{
		{"all alive", 0, nil, ""},
		{"half dead", 50, nil, "10 s"},
		{"half dead, at one address", 50, []string{fmt.Sprint("--address=127.0.0.1:", f.ports[0])}, "10 s"},
	} {
		args := append(
			[]string{"sync-cert", "--check", "-A", "-o", "json", "--kubeconfig", plane.Kubeconfig},
			c.args...)
		usage, err := f.measure(exec.CommandContext(ctx, binary, args...), c.deadPercent)
		if err != nil {
			return err
		}
		f.mu.Lock()
		fmt.Printf(
			"| %d hosts, %s | %.1f s | %.1f s | %.1f s | %.0f MiB | %s |\n",
			*hosts,
			c.name,
			usage.Elapsed.Seconds(),
			f.lastLive.Sub(f.first).Seconds(),
			usage.CPU.Seconds(),
			usage.PeakMiB,
			c.target,
		)
		f.mu.Unlock()
	}
	return measureLarge(ctx, plane, binary)
}

func measureLarge(ctx context.Context, plane *testplane.Plane, binary string) error {
	const namespace = "large"
	if err := plane.CreateNamespaces(ctx, namespace); err != nil {
		return err
	}
	for i := range *large {
		pair, padding := plane.CA.Issue("large", testcert.Hosts("large.test")), make([]byte, corev1.MaxSecretSize-4096)
		rand.Read(padding)
		if _, err := plane.Client.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("large-", i)}, Type: corev1.SecretTypeTLS,
			Data: map[string][]byte{"tls.crt": pair.CertPEM(), "tls.key": pair.KeyPEM(), "padding": padding},
		}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	var stdout bytes.Buffer
	command := exec.CommandContext(
		ctx,
		binary,
		"sync-cert",
		"--check",
		"-n",
		namespace,
		"--kubeconfig",
		plane.Kubeconfig,
	)
	command.Stdout = &stdout
	usage, err := testplane.Measure(command)
	if rows := bytes.Count(stdout.Bytes(), []byte("large-")); err != nil || rows != *large {
		return errors.Join(err, fmt.Errorf("the audit has %d Secrets", rows))
	}
	fmt.Printf(
		"| %d Secrets of 1 MiB, no hosts | %.1f s | | %.1f s | %.0f MiB | 100 MiB |\n",
		*large,
		usage.Elapsed.Seconds(),
		usage.CPU.Seconds(),
		usage.PeakMiB,
	)
	return nil
}

func (f *tlsServers) measure(command *exec.Cmd, deadPercent int) (testplane.Usage, error) {
	f.mu.Lock()
	f.deadPercent, f.first = deadPercent, time.Time{}
	f.mu.Unlock()
	var stdout bytes.Buffer
	command.Stdout = &stdout
	usage, err := testplane.Measure(command)
	if err != nil && (deadPercent == 0 || command.ProcessState.ExitCode() != 1) {
		return usage, err
	}
	var report serving.Report
	if err := json.Unmarshal(stdout.Bytes(), &report); err != nil || len(report.Secrets) != *hosts {
		return usage, errors.Join(err, fmt.Errorf("the report has %d Secrets", len(report.Secrets)))
	}
	for _, secret := range report.Secrets {
		got, want := secret.Consumers[0], serving.Current
		if isDead(f.index[got.Host], deadPercent) {
			want = serving.Unreachable
		}
		if got.State != want {
			return usage, fmt.Errorf("%s is %s, want %s", got.Host, got.State, want)
		}
	}
	return usage, nil
}

func isDead(host, percent int) bool { return host/servers%10 < percent/10 }

func (f *tlsServers) seed(ctx context.Context, plane *testplane.Plane) error {
	for i := range *hosts {
		host := fmt.Sprintf("host%d.test", i)
		f.index[host], f.pairs = i, append(f.pairs, plane.CA.Issue(host, testcert.Hosts(host)))
	}
	for i := range f.ports {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		f.ports[i] = int32(listener.Addr().(*net.TCPAddr).Port)
		go func() {
			for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
				go f.answer(ctx, connection)
			}
		}()
	}
	return testplane.Each(ctx, *hosts, func(ctx context.Context, i int) error {
		pair, ingresses := f.pairs[i], plane.Client.NetworkingV1().Ingresses("default")
		meta := metav1.ObjectMeta{Name: pair.Cert.DNSNames[0]}
		secret := &corev1.Secret{
			ObjectMeta: meta,
			Type:       corev1.SecretTypeTLS,
			Data:       map[string][]byte{"tls.crt": pair.CertPEM(), "tls.key": pair.KeyPEM()},
		}
		if _, err := plane.Client.CoreV1().Secrets("default").Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return err
		}
		ingress, err := ingresses.Create(ctx, &networkingv1.Ingress{ObjectMeta: meta, Spec: networkingv1.IngressSpec{
			TLS:   []networkingv1.IngressTLS{{SecretName: meta.Name, Hosts: pair.Cert.DNSNames}},
			Rules: []networkingv1.IngressRule{{Host: meta.Name}},
		}}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		ingress.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{
			{
				IP:    "127.0.0.1",
				Ports: []networkingv1.IngressPortStatus{{Port: f.ports[i%servers], Protocol: corev1.ProtocolTCP}},
			},
		}
		_, err = ingresses.UpdateStatus(ctx, ingress, metav1.UpdateOptions{})
		return err
	})
}

func (f *tlsServers) answer(ctx context.Context, connection net.Conn) {
	defer connection.Close()
	f.mu.Lock()
	deadPercent := f.deadPercent
	if f.first.IsZero() {
		f.first = time.Now()
	}
	f.mu.Unlock()
	err := tls.Server(connection, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		host := f.index[hello.ServerName]
		if isDead(host, deadPercent) {
			_, err := io.Copy(io.Discard, connection)
			return nil, errors.Join(err, io.EOF)
		}
		time.Sleep(latency)
		return new(f.pairs[host].TLS()), nil
	}, SessionTicketsDisabled: true}).
					HandshakeContext(ctx)
	if err == nil {
		f.mu.Lock()
		f.lastLive = time.Now()
		f.mu.Unlock()
	}
}
