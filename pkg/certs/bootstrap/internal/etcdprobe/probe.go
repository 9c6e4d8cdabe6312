// Package etcdprobe asks an etcd endpoint for its version over mutual TLS, as kubeadm's
// preflight does, and says which side refused.
package etcdprobe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

const (
	timeout      = 10 * time.Second
	longestReply = 4 << 10
)

// Outcome is how far a probe got.
type Outcome int

const (
	Unreachable Outcome = iota
	// ServerUntrusted is a server certificate that the CA did not sign, or that is out of date.
	ServerUntrusted
	// WrongName is a server certificate for other hosts.
	WrongName
	ClientRejected
	// NotEtcd is an answer without TLS, or without etcd's version.
	NotEtcd
	Accepted
)

// Result is an outcome with its cause or, if Accepted, etcd's version.
type Result struct {
	Outcome Outcome
	Detail  string
}

// Probe connects to endpoint alone: through no proxy, and following no redirect.
func Probe(ctx context.Context, endpoint *url.URL, roots *x509.CertPool, client tls.Certificate) Result {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var asked atomic.Bool
	transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{
		RootCAs: roots,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			asked.Store(true)
			return &client, nil
		},
	}}
	defer transport.CloseIdleConnections()
	request := &http.Request{URL: &url.URL{Scheme: "https", Host: endpoint.Host, Path: "/version"},
		Header: http.Header{}}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if ctx.Err() != nil && err != nil {
		return Result{Unreachable, "no answer within " + timeout.String()}
	}
	if err != nil {
		return Result{classify(err, asked.Load()), err.Error()}
	}
	defer response.Body.Close()
	var reply struct {
		Version string `json:"etcdserver"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, longestReply)).Decode(&reply) != nil || reply.Version == "" {
		return Result{NotEtcd, "it completed the handshake, but /version gave " + response.Status + " and no version"}
	}
	return Result{Accepted, reply.Version}
}

func classify(err error, askedForCertificate bool) Outcome {
	switch {
	case errors.As(err, new(x509.HostnameError)):
		return WrongName
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return ServerUntrusted
	case errors.As(err, new(tls.RecordHeaderError)):
		return NotEtcd
	case askedForCertificate:
		// In TLS 1.3 the refusal comes after the handshake, as an alert or a bare reset.
		return ClientRejected
	}
	return Unreachable
}
