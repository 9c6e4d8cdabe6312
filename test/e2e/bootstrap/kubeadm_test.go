//go:build system

package bootstrap

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// With a fixed version, these phases only write files. kubeadm takes no loopback address to
// advertise, so that one, which is only written into them, is from the range for documentation.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: node, criSocket: "unix://%[1]s/none.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%[2]s
controlPlaneEndpoint: 127.0.0.1:6443
certificatesDir: %[1]s/pki
encryptionAlgorithm: %[3]s
`

func kubeadmPath(t *testing.T) string {
	t.Helper()
	kubeadm, err := testplane.Program(t.Context(), "kubeadm", "kubernetes-server="+testplane.DefaultVersion)
	harness.Must(t, err)
	return kubeadm
}

// runPhases has kubeadm write what a node lacks and verify the rest. It stops at the first refusal.
// kubeadm gets a root of its own, since under an external CA it reads /etc/kubernetes whatever it is told.
func runPhases(t *testing.T, dir, config string) (result harness.Result) {
	t.Helper()
	const onNode = "/etc/kubernetes"
	root := t.TempDir()
	write(t, root+"/kubeadm.yaml", bytes.ReplaceAll(read(t, config), []byte(dir), []byte(onNode)))
	harness.Must(t, os.Mkdir(root+"/etc", 0o700))
	harness.Must(t, os.Rename(dir, root+onNode))
	defer func() { harness.Must(t, os.Rename(root+onNode, dir)) }()
	for _, phase := range []string{"certs", "kubeconfig"} {
		args := []string{"init", "phase", phase, "all", "--rootfs", root, "--config", "/kubeadm.yaml"}
		if result = harness.Capture(t, exec.CommandContext(t.Context(), kubeadmPath(t), args...)); result.Code != 0 {
			break
		}
	}
	return result
}

// initNode returns a node's /etc/kubernetes as the real kubeadm writes it.
func initNode(t *testing.T, algorithm string) string {
	t.Helper()
	dir := t.TempDir()
	runPhases(t, dir, tempFile(t, fmt.Appendf(nil, kubeadmConfig, dir, testplane.DefaultVersion, algorithm))).Exits(0)
	return dir
}

func TestWhatKubeadmWrites(t *testing.T) {
	for _, algorithm := range []string{"RSA-2048", "ECDSA-P256"} {
		node, foreign := initNode(t, algorithm), initNode(t, "ECDSA-P256")
		const external = "info:external-ca"
		for name, c := range map[string]struct {
			remove []string
			// copies has the source of each file to overwrite.
			copies map[string]string
			want   []string
		}{
			"as written":       {},
			"external CAs":     {remove: []string{"ca.key", "front-proxy-ca.key", "etcd/ca.key"}, want: []string{external, external, external}},
			"a leaf to come":   {remove: []string{"apiserver.crt", "apiserver.key", "../admin.conf", "../kubelet.conf", "../scheduler.conf", "../controller-manager.conf"}},
			"a leaf lost":      {remove: []string{"apiserver.crt", "apiserver.key"}, want: []string{"error:file-missing", "error:file-missing"}},
			"one that cannot":  {remove: []string{"ca.key", "apiserver.crt", "../scheduler.conf"}, want: []string{"error:file-missing", "error:file-missing", external}},
			"a foreign CA":     {copies: map[string]string{"front-proxy-ca.crt": foreign + "/pki/front-proxy-ca.crt"}, want: []string{"error:key-mismatch", "error:wrong-issuer"}},
			"a foreign sa.pub": {copies: map[string]string{"sa.pub": foreign + "/pki/sa.pub"}, want: []string{"error:key-mismatch"}},
			"a client as peer": {
				copies: map[string]string{"etcd/peer.crt": node + "/pki/apiserver-etcd-client.crt", "etcd/peer.key": node + "/pki/apiserver-etcd-client.key"},
				want:   []string{"error:wrong-usage", "error:name-missing"},
			},
		} {
			t.Run(algorithm+"/"+name, func(t *testing.T) {
				pki := filepath.Join(t.TempDir(), "pki")
				harness.Must(t, os.CopyFS(filepath.Dir(pki), os.DirFS(node)))
				for _, file := range c.remove {
					harness.Must(t, os.Remove(filepath.Join(pki, file)))
				}
				for file, source := range c.copies {
					data, err := os.ReadFile(source)
					harness.Must(t, err)
					write(t, filepath.Join(pki, file), data)
				}
				expect(t, check(t, "", "--pki-dir", pki, "-o", "json", "--ignore", "key-exposed"), c.want...)
			})
		}
		// Its seven leaves and five kubeconfigs last a year, and its CAs ten.
		check(
			t,
			"",
			"--pki-dir",
			node+"/pki",
			"--expires-within",
			"9000h",
			"--strict",
		).Exits(1, "0 errors, 12 warnings")
	}
}
