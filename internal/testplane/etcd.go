package testplane

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const startTimeout = 3 * time.Minute

func (p *Plane) startEtcd(ctx context.Context) error {
	port, err := FreePort(ctx)
	if err != nil {
		return err
	}
	peerPort, err := FreePort(ctx)
	if err != nil {
		return err
	}
	p.EtcdURL = fmt.Sprintf("https://127.0.0.1:%d", port)
	peerURL := fmt.Sprintf("http://127.0.0.1:%d", peerPort)
	command := exec.CommandContext(context.WithoutCancel(ctx), filepath.Join(p.Assets, "etcd"), append([]string{
		"--data-dir=" + p.path("etcd"),
		"--listen-client-urls=" + p.EtcdURL, "--advertise-client-urls=" + p.EtcdURL,
		"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL, "--initial-cluster=default=" + peerURL,
		"--cert-file=" + p.Credentials.Cert, "--key-file=" + p.Credentials.Key,
		"--client-cert-auth", "--trusted-ca-file=" + p.Credentials.CA,
	}, p.options.EtcdFlags...)...)
	command.Env = append(os.Environ(), "ETCD_UNSUPPORTED_ARCH=arm64")
	if p.etcd, err = StartProcess(command, p.path("etcd.log")); err != nil {
		return err
	}
	p.Etcd, err = clientv3.New(clientv3.Config{
		Endpoints: []string{p.EtcdURL},
		TLS:       &tls.Config{RootCAs: p.CA.Pool(), Certificates: []tls.Certificate{p.CA.Issue("reader").TLS()}},
		Logger:    zap.NewNop(),
	})
	if err != nil {
		return err
	}
	return p.etcd.WaitUntil(ctx, startTimeout, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_, err := p.Etcd.Get(ctx, "ready")
		return err
	})
}

// Plaintext is the key name under which StoredKeys counts unencrypted values.
const Plaintext = "plaintext"

var storedPrefix = regexp.MustCompile(`^k8s:enc:(?:kms:v[12]|\w+:v1):([\w-]+T\d\d:\d\d:\d\dZ|[\w.-]+):`)

// StoredKeys counts the values below an etcd path, such as /registry/secrets/, by the
// name of the key in their own bytes. It shares no code with the product.
func (p *Plane) StoredKeys(ctx context.Context, path string) (map[string]int, error) {
	response, err := p.Etcd.Get(ctx, path, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, kv := range response.Kvs {
		if match := storedPrefix.FindSubmatch(kv.Value); match != nil {
			counts[string(match[1])]++
		} else {
			counts[Plaintext]++
		}
	}
	return counts, nil
}
