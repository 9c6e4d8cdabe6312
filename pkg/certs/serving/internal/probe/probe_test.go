package probe

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func serve(t *testing.T, config *tls.Config) string {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			go func(connection net.Conn) {
				defer connection.Close()
				_ = connection.(*tls.Conn).HandshakeContext(t.Context()) // The client is the judge.
			}(connection)
		}
	}()
	return listener.Addr().String()
}

func TestSeesTheCertificateOfAServerThatDemandsOurs(t *testing.T) {
	pair := testcert.SelfSigned("a")
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		address := serve(t, &tls.Config{Certificates: []tls.Certificate{pair.TLS()}, ClientAuth: tls.RequireAnyClientCert, MaxVersion: version})
		if chain, err := New().Chain(t.Context(), Request{Address: address}); err != nil || !chain[0].Equal(pair.Cert) {
			t.Errorf("%s: %v", tls.VersionName(version), err)
		}
	}
}

func TestACertificateWithoutItsKeyIsNotServed(t *testing.T) {
	certificate := testcert.SelfSigned("a").TLS()
	certificate.PrivateKey = testcert.SelfSigned("b").Key
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		address := serve(t, &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert, MaxVersion: version})
		if _, err := New().Chain(t.Context(), Request{Address: address}); err == nil {
			t.Errorf("%s: the handshake passed", tls.VersionName(version))
		}
	}
}

func TestHostsThatHangLeaveRoomForOthers(t *testing.T) {
	pair, arrived := testcert.SelfSigned("a"), make(chan struct{}, perAddress)
	address := serve(t, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if hello.ServerName != "live.test" {
			arrived <- struct{}{}
			<-t.Context().Done()
		}
		return new(pair.TLS()), nil
	}})
	prober, ended := New(), make(chan struct{}, perAddress)
	ctx, cancel := context.WithCancel(t.Context())
	var hanging sync.WaitGroup
	defer hanging.Wait()
	defer cancel()
	for i := range perAddress {
		hanging.Go(func() {
			_, _ = prober.Chain(ctx, Request{Address: address, Host: fmt.Sprintf("dead%d.test", i)})
			ended <- struct{}{}
		})
		<-arrived
	}
	if _, err := prober.Chain(ctx, Request{Address: address, Host: "live.test"}); err != nil || len(ended) > 0 {
		t.Errorf("the live host got %v, after %d of the others had ended", err, len(ended))
	}
}

func TestResolve(t *testing.T) {
	for address, want := range map[string]string{"localhost:443": "127.0.0.1:443", "[::1]:8443": "[::1]:8443"} {
		if got, err := New().Resolve(t.Context(), address); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%s: got %q, %v", address, got, err)
		}
	}
}

func TestAsksForEachKeyType(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	ca := testcert.NewCA("ca")
	pairs := []*testcert.Pair{ca.Issue("a", testcert.Hosts("a.test")), ca.Issue("a", testcert.Hosts("a.test"), testcert.WithKey(key))}
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		address := serve(t, &tls.Config{Certificates: []tls.Certificate{pairs[0].TLS(ca), pairs[1].TLS(ca)}, MinVersion: version})
		for _, pair := range pairs {
			chain, err := New().Chain(t.Context(), Request{Address: address, Host: "a.test", KeyType: pair.Cert.PublicKeyAlgorithm})
			if err != nil || len(chain) != 2 || !chain[0].Equal(pair.Cert) {
				t.Errorf("%s from %s on: %d certificates, %v", pair.Cert.PublicKeyAlgorithm, tls.VersionName(version), len(chain), err)
			}
		}
	}
}
