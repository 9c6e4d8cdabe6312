// Package testcert issues certificates for tests. It panics on failure, which only a
// broken template can cause.
package testcert

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Pair is a certificate and its key.
type Pair struct {
	Cert *x509.Certificate
	Key  crypto.Signer
}

// Option changes a certificate or its key before it is signed.
type Option func(*Pair)

// AsCA makes the certificate a CA.
func AsCA(p *Pair) {
	p.Cert.IsCA, p.Cert.ExtKeyUsage = true, nil
	p.Cert.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
}

// Hosts sets the DNS names and IP addresses.
func Hosts(hosts ...string) Option {
	return func(p *Pair) {
		for _, host := range hosts {
			if ip := net.ParseIP(host); ip != nil {
				p.Cert.IPAddresses = append(p.Cert.IPAddresses, ip)
			} else {
				p.Cert.DNSNames = append(p.Cert.DNSNames, host)
			}
		}
	}
}

// Valid sets the validity period, relative to now.
func Valid(from, until time.Duration) Option {
	return func(p *Pair) { p.Cert.NotBefore, p.Cert.NotAfter = time.Now().Add(from), time.Now().Add(until) }
}

// WithKey uses key instead of a new P-256 one.
func WithKey(key crypto.Signer) Option { return func(p *Pair) { p.Key = key } }

// NewCA returns a self-signed CA.
func NewCA(name string, options ...Option) *Pair {
	return issue(nil, name, append([]Option{AsCA}, options...))
}

// SelfSigned returns a leaf that is its own issuer.
func SelfSigned(name string, options ...Option) *Pair { return issue(nil, name, options) }

// Issue signs a certificate: by default a server and client one, valid for a year.
func (p *Pair) Issue(name string, options ...Option) *Pair { return issue(p, name, options) }

func issue(issuer *Pair, name string, options []Option) *Pair {
	p := &Pair{
		Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		Cert: &x509.Certificate{
			Subject:               pkix.Name{CommonName: name},
			KeyUsage:              x509.KeyUsageDigitalSignature,
			ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
			BasicConstraintsValid: true,
		},
	}
	Valid(-time.Hour, 365*24*time.Hour)(p)
	for _, option := range options {
		option(p)
	}
	if issuer == nil {
		issuer = p
	}
	der := must(x509.CreateCertificate(rand.Reader, p.Cert, issuer.Cert, p.Key.Public(), issuer.Key))
	p.Cert = must(x509.ParseCertificate(der))
	return p
}

// CertPEM returns the certificate.
func (p *Pair) CertPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Cert.Raw})
}

// KeyPEM returns the key as PKCS#8.
func (p *Pair) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(p.Key))})
}

// PublicKeyPEM returns the public key as PKIX.
func (p *Pair) PublicKeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: p.Cert.RawSubjectPublicKeyInfo})
}

// TLS returns the pair for a tls.Config, followed by the given chain.
func (p *Pair) TLS(chain ...*Pair) tls.Certificate {
	certificate := tls.Certificate{Certificate: [][]byte{p.Cert.Raw}, PrivateKey: p.Key, Leaf: p.Cert}
	for _, link := range chain {
		certificate.Certificate = append(certificate.Certificate, link.Cert.Raw)
	}
	return certificate
}

// Pool returns a pool that trusts this certificate.
func (p *Pair) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(p.Cert)
	return pool
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
