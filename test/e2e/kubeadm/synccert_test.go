//go:build system && linux

package kubeadm

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
)

const tlsServer = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: 2
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      containers:
      - {name: server, image: "test.invalid/tlsserver:1", args: [-reload=%[2]t], ports: [{name: https, containerPort: 8443}], volumeMounts: [{name: tls, mountPath: /tls}]}
      volumes: [{name: tls, secret: {secretName: web}}]
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {selector: {app: %[1]s}, ports: [{name: https, port: 443, targetPort: https}, {name: http, port: 8080}]}
`

func (c cluster) testSyncCertProvesEveryPod(t *testing.T) {
	t.Parallel()
	const namespace, host = "sync-cert", "shop.test"
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "build", "-o", dir, "./testdata/tlsserver")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	harness.Capture(t, build).Exits(0)
	harness.Must(
		t,
		c.Load(t.Context(),
			testkubeadm.Image{Name: "test.invalid/tlsserver:1", Program: filepath.Join(dir, "tlsserver")}),
	)

	ca := testcert.NewCA("ca")
	old, renewed := ca.Issue(host, testcert.Hosts(host)), ca.Issue(host, testcert.Hosts(host))
	syncCert := func(p *testcert.Pair, args ...string) harness.Result {
		file := filepath.Join(dir, "web.pem")
		harness.Must(t, os.WriteFile(file, slices.Concat(p.CertPEM(), p.KeyPEM(), ca.CertPEM()), 0o600))
		return c.plugin(t, append([]string{"sync-cert", "web", "-n", namespace, "--cert", file}, args...)...)
	}
	// serve asks each Pod at its own address, as a client that trusts the CA.
	serve := func(app string, want *testcert.Pair) error {
		pods, err := c.Client.CoreV1().
			Pods(namespace).
			List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		serving := 0
		for _, pod := range pods.Items {
			if pod.DeletionTimestamp != nil || pod.Status.PodIP == "" {
				continue
			}
			socket, err := c.Dial(t.Context(), "tcp", net.JoinHostPort(pod.Status.PodIP, "8443"))
			if err != nil {
				return err
			}
			connection := tls.Client(socket, &tls.Config{ServerName: host, RootCAs: ca.Pool()})
			if connection.HandshakeContext(t.Context()) == nil &&
				connection.ConnectionState().PeerCertificates[0].Equal(want.Cert) {
				serving++
			}
			connection.Close()
		}
		if serving != 2 {
			return errors.Join(err, fmt.Errorf("%d Pods of %s serve the certificate", serving, app))
		}
		return nil
	}

	c.kubectl(t, "", "create", "namespace", namespace)
	syncCert(old, "--create").Exits(0, "Not verified")
	c.kubectl(t, fmt.Sprintf(tlsServer, "reloads", true)+"---"+fmt.Sprintf(tlsServer, "keeps", false), "create", "-n",
		namespace, "-f", "-")
	eventually(t, func() error { return errors.Join(serve("reloads", old), serve("keeps", old)) })
	syncCert(old, "--strict").Exits(0, "Verified.", "4 Pods")

	syncCert(renewed, "--wait-timeout=2s").Exits(1, "stale", "--restart-stale")
	eventually(t, func() error { return serve("reloads", renewed) })
	harness.Must(t, serve("keeps", old))
	c.plugin(t, "sync-cert", "web", "-n", namespace, "--check").Exits(1, "not served for 2 of 4 Pods")

	t.Log(
		syncCert(renewed, "--restart-stale",
			"--strict").Exits(0, "keeps went on serving an old certificate", "Verified."),
	)
	harness.Must(t, serve("keeps", renewed))
	generations := c.kubectl(t, "", "get", "deployment", "keeps", "reloads", "-n", namespace, "-o",
		"jsonpath={.items[*].metadata.generation}").Stdout
	if strings.TrimSpace(generations) != "2 1" {
		t.Errorf("the generations of keeps and reloads are %s: only the first should have been rolled", generations)
	}
}
