package testplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// startTimeout only ends a start that is failing, so it allows for a very busy machine.
const startTimeout = 10 * time.Minute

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
	p.etcdPeerURL = fmt.Sprintf("http://127.0.0.1:%d", peerPort)
	p.Etcd, err = clientv3.New(clientv3.Config{
		Endpoints: []string{p.EtcdURL},
		TLS:       &tls.Config{RootCAs: p.CA.Pool(), Certificates: []tls.Certificate{p.CA.Issue("reader").TLS()}},
		Logger:    zap.NewNop(),
		// gRPC would wait a second or more before it tries a starting etcd again.
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second},
			MinConnectTimeout: time.Minute,
		})},
	})
	if err != nil {
		return err
	}
	return p.runEtcd(ctx)
}

// EtcdSocket reaches the etcd of a Quick plane without a certificate.
func (p *Plane) EtcdSocket() string { return "unix://" + p.path("etcd.sock") }

// WithEtcd adds the plugin's flags for this etcd to the arguments.
func (p *Plane) WithEtcd(args ...string) []string {
	return append(args, "--etcd-endpoints", p.EtcdURL,
		"--etcd-cacert", p.Credentials.CA, "--etcd-cert", p.Credentials.Cert, "--etcd-key", p.Credentials.Key)
}

// etcdMemberFlags are taken by both etcd and etcdutl.
func (p *Plane) etcdMemberFlags() []string {
	return []string{"--data-dir=" + p.path("etcd"), "--initial-advertise-peer-urls=" + p.etcdPeerURL,
		"--initial-cluster=default=" + p.etcdPeerURL}
}

func (p *Plane) runEtcd(ctx context.Context) error {
	program, err := Etcd(ctx)
	if err != nil {
		return err
	}
	listen := p.EtcdURL
	if p.options.Quick {
		listen += "," + p.EtcdSocket()
	}
	command := p.serverCommand(ctx, slices.Concat([]string{
		program, "--listen-client-urls=" + listen, "--advertise-client-urls=" + p.EtcdURL,
		"--listen-peer-urls=" + p.etcdPeerURL, "--unsafe-no-fsync=" + strconv.FormatBool(p.options.Quick),
		"--cert-file=" + p.Credentials.Cert, "--key-file=" + p.Credentials.Key,
		"--client-cert-auth", "--trusted-ca-file=" + p.Credentials.CA,
	}, p.etcdMemberFlags(), p.options.EtcdFlags)...)
	p.etcd, err = StartProcess(command, p.path("etcd.log"))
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

// Snapshot saves etcd as `etcdctl snapshot save` does, and returns the file's path.
func (p *Plane) Snapshot(ctx context.Context) (string, error) {
	stream, err := p.Etcd.SnapshotWithVersion(ctx)
	if err != nil {
		return "", err
	}
	defer stream.Snapshot.Close()
	file, err := os.CreateTemp(p.Dir, "snapshot-*.db")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, stream.Snapshot)
	return file.Name(), errors.Join(err, file.Close())
}

// Restore replaces etcd with a snapshot by `etcdutl snapshot restore`, which also gets the
// flags, such as --bump-revision. The API servers keep running, with their caches.
func (p *Plane) Restore(ctx context.Context, snapshot string, flags ...string) error {
	program, err := Etcdutl(ctx)
	if err != nil {
		return err
	}
	p.etcd.Kill()
	if err := os.RemoveAll(p.path("etcd")); err != nil {
		return err
	}
	args := slices.Concat([]string{"snapshot", "restore", snapshot}, p.etcdMemberFlags(), flags)
	if _, err := output(exec.CommandContext(ctx, program, args...)); err != nil {
		return err
	}
	return p.runEtcd(ctx)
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
