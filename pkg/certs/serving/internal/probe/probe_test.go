package probe

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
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
		address := serve(
			t,
			&tls.Config{
				Certificates: []tls.Certificate{pair.TLS()},
				ClientAuth:   tls.RequireAnyClientCert,
				MaxVersion:   version,
			},
		)
		if got := New().Ask(t.Context(), Request{Address: address}); got.Fault != "" || !got.Chain[0].Equal(pair.Cert) {
			t.Errorf("%s: %s", tls.VersionName(version), got.Reason)
		}
	}
}

func TestACertificateWithoutItsKeyIsNotServed(t *testing.T) {
	certificate := testcert.SelfSigned("a").TLS()
	certificate.PrivateKey = testcert.SelfSigned("b").Key
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		address := serve(
			t,
			&tls.Config{
				Certificates: []tls.Certificate{certificate},
				ClientAuth:   tls.RequestClientCert,
				MaxVersion:   version,
			},
		)
		if New().Ask(t.Context(), Request{Address: address}).Fault != Refused {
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
			prober.Ask(ctx, Request{Address: address, Host: fmt.Sprintf("dead%d.test", i)})
			ended <- struct{}{}
		})
		<-arrived
	}
	if got := prober.Ask(ctx, Request{Address: address, Host: "live.test"}); got.Fault != "" || len(ended) > 0 {
		t.Errorf("the live host got %v, after %d of the others had ended", got.Reason, len(ended))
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
	pairs := []*testcert.Pair{
		ca.Issue("a", testcert.Hosts("a.test")),
		ca.Issue("a", testcert.Hosts("a.test"), testcert.WithKey(key)),
	}
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		address := serve(
			t,
			&tls.Config{Certificates: []tls.Certificate{pairs[0].TLS(ca), pairs[1].TLS(ca)}, MinVersion: version},
		)
		for _, pair := range pairs {
			got := New().Ask(t.Context(), Request{Address: address, Host: "a.test", KeyType: pair.Cert.PublicKeyAlgorithm})
			if len(got.Chain) != 2 || !got.Chain[0].Equal(pair.Cert) {
				t.Errorf(
					"%s from %s on: %d certificates, %v",
					pair.Cert.PublicKeyAlgorithm,
					tls.VersionName(version),
					len(got.Chain),
					got.Reason,
				)
			}
		}
	}
}

func TestFaultsAreToldApart(t *testing.T) {
	// answering replies once to each connection. With nil, nothing listens.
	answering := func(reply func(first []byte) string) string {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		if t.Cleanup(func() { listener.Close() }); reply == nil {
			defer listener.Close()
		}
		go func() {
			for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
				first := make([]byte, 4096)
				_, _ = c.Read(first)
				_, _ = io.WriteString(c, reply(first))
				c.Close()
			}
		}()
		return listener.Addr().String()
	}
	withoutTLS := func(toHello string) func([]byte) string {
		return func(first []byte) string {
			if bytes.HasPrefix(first, []byte{0, 0, 0, 8, 4, 210, 22, 47}) {
				return "N"
			}
			return toHello
		}
	}
	noCertificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, io.EOF }
	for _, c := range []struct {
		address string
		want    Fault
		reason  string
	}{
		{serve(t, &tls.Config{GetCertificate: noCertificate}), Refused, "refused the handshake"},
		{answering(func([]byte) string { return "220 mail ESMTP\r\n" }), NotTLS, "does not start with TLS"},
		{answering(func([]byte) string { return "" }), Closed, "hung up"},
		{answering(withoutTLS("")), NotTLS, "PostgreSQL"},
		{answering(withoutTLS("E\x00\x00\x00\x20bad packet")), NotTLS, "PostgreSQL"},
		{answering(nil), NoConnection, "no connection"},
	} {
		got := New().Ask(t.Context(), Request{Address: c.address})
		if got.Fault != c.want || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("got %s (%s), want %s", got.Fault, got.Reason, c.want)
		}
	}
}
