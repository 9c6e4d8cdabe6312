//go:build controllers && linux

package controllers

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"
)

// The in-memory backend ignores the bootstrap data, so this file does with it what a node would.

const pki = "/etc/kubernetes/pki"

// node is a folder that stands for a machine's root.
type node struct {
	ctx  context.Context
	root string
}

// boot returns why the control plane would not work from that data.
func (w workload) boot(data []byte) error {
	n := node{w.t.Context(), w.t.TempDir()}
	if err := n.writeFiles(data); err != nil {
		return fmt.Errorf("cloud-init: %w", err)
	}
	flags, err := n.runKubeadm()
	if err != nil {
		return err
	}
	return errors.Join(
		n.checkTokens(flags),
		w.checkControllersLogin(n, flags),
		w.checkEtcd(n, flags),
		handshake(
			n.ctx,
			n.server(flags["tls-cert-file"], flags["tls-private-key-file"], flags["requestheader-client-ca-file"]),
			n.client(
				flags["proxy-client-cert-file"],
				flags["proxy-client-key-file"],
				flags["client-ca-file"],
				"kubernetes",
			),
		),
	)
}

func (n node) read(file string) []byte {
	data, _ := os.ReadFile(filepath.Join(n.root, file)) // Whatever needs it fails without it.
	return data
}

func (n node) writeFiles(data []byte) error {
	var config struct {
		Files []struct{ Path, Encoding, Content string } `json:"write_files"`
	}
	if err := yaml.Unmarshal(data, &config); err != nil {
		return err
	}
	for _, file := range config.Files {
		var content io.Reader = strings.NewReader(file.Content)
		if strings.HasSuffix(file.Encoding, "base64") {
			content = base64.NewDecoder(base64.StdEncoding, content)
		}
		if strings.HasPrefix(file.Encoding, "gzip") {
			unzipped, err := gzip.NewReader(content)
			if err != nil {
				return err
			}
			content = unzipped
		}
		decoded, err := io.ReadAll(content)
		path := filepath.Join(n.root, file.Path)
		if err := errors.Join(
			err,
			os.MkdirAll(filepath.Dir(path), 0o700),
			os.WriteFile(path, decoded, 0o600),
		); err != nil {
			return err
		}
	}
	return nil
}

// runKubeadm has the real kubeadm complete the PKI and write the API server's Pod. It returns that Pod's flags,
// with each file as the node has it.
func (n node) runKubeadm() (flags map[string]string, err error) {
	config := bytes.Replace(n.read("/run/kubeadm/kubeadm.yaml"), []byte("\nkind: ClusterConfiguration\n"),
		[]byte("\nkind: ClusterConfiguration\ncertificatesDir: "+n.root+pki+"\n"), 1)
	file, dryRun := filepath.Join(n.root, "kubeadm.yaml"), filepath.Join(n.root, "dry-run")
	kubeadm, err := kubeadmPath(n.ctx)
	if err := errors.Join(err, os.WriteFile(file, config, 0o600), os.Mkdir(dryRun, 0o700)); err != nil {
		return nil, err
	}
	for _, phase := range [][]string{
		{"certs", "all"}, {"kubeconfig", "all", "--kubeconfig-dir", n.root + "/etc/kubernetes"},
		{"control-plane", "apiserver", "--dry-run", "--config", n.root + "/run/kubeadm/kubeadm.yaml"},
	} {
		command := exec.CommandContext(n.ctx, kubeadm, append([]string{"init", "phase", "--config", file}, phase...)...)
		command.Env = []string{"KUBEADM_INIT_DRYRUN_DIR=" + dryRun}
		if out, err := command.CombinedOutput(); err != nil {
			lines := strings.Split(strings.TrimSpace(string(out)), "\n")
			return nil, fmt.Errorf("kubeadm: %s", lines[max(0, len(lines)-2)])
		}
	}
	var pod corev1.Pod
	if err := yaml.Unmarshal(n.read("dry-run/kube-apiserver.yaml"), &pod); err != nil || pod.Name == "" {
		return nil, errors.Join(err, errors.New("kubeadm wrote no Pod"))
	}
	flags = map[string]string{}
	for _, word := range pod.Spec.Containers[0].Command[1:] {
		name, value, _ := strings.Cut(strings.TrimPrefix(word, "--"), "=")
		if flags[name] = value; strings.HasPrefix(value, "/") {
			if flags[name] = onNode(pod, value); len(n.read(flags[name])) == 0 {
				return nil, fmt.Errorf("the API server cannot open its --%s", name)
			}
		}
	}
	return flags, nil
}

func onNode(pod corev1.Pod, file string) string {
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		if rest, below := strings.CutPrefix(file+"/", mount.MountPath+"/"); below {
			i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
			return filepath.Join(pod.Spec.Volumes[i].HostPath.Path, rest)
		}
	}
	return ""
}

func (n node) checkTokens(flags map[string]string) error {
	key, keyErr := keyutil.ParsePrivateKeyPEM(n.read(flags["service-account-signing-key-file"]))
	verifiers, err := keyutil.ParsePublicKeysPEM(n.read(flags["service-account-key-file"]))
	if err := errors.Join(keyErr, err); err != nil {
		return err
	}
	public := key.(crypto.Signer).Public().(interface{ Equal(crypto.PublicKey) bool })
	if !slices.ContainsFunc(verifiers, func(verifier any) bool { return public.Equal(verifier) }) {
		return errors.New("the API server rejects its own tokens")
	}
	return nil
}

func (n node) server(certificate, key, clientCA string) *tls.Config {
	config := n.client(certificate, key, clientCA, "")
	config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
	return config
}

func (n node) client(certificate, key, ca, serverName string) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: serverName}
	config.RootCAs.AppendCertsFromPEM(n.read(ca))
	if pair, err := tls.X509KeyPair(n.read(certificate), n.read(key)); err == nil {
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

func handshake(ctx context.Context, server, client *tls.Config) error {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		return err
	}
	defer listener.Close()
	go func() {
		if accepted, err := listener.Accept(); err == nil {
			_, _ = accepted.Write([]byte("ok")) // The client tells of a failure.
			_ = accepted.Close()
		}
	}()
	connection, err := (&tls.Dialer{NetDialer: new(net.Dialer), Config: client}).DialContext(
		ctx,
		"tcp",
		listener.Addr().String(),
	)
	if err != nil {
		return err
	}
	defer connection.Close()
	_, err = connection.Read(make([]byte, 2))
	return err
}

func (w workload) secret(suffix string) map[string][]byte {
	secret, err := w.plane.Client.CoreV1().Secrets(w.namespace).Get(w.t.Context(), "c-"+suffix, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return secret.Data
}

// checkControllersLogin shakes hands between the controllers' kubeconfig and the node's API server.
func (w workload) checkControllersLogin(n node, flags map[string]string) error {
	config, err := clientcmd.RESTConfigFromKubeConfig(w.secret("kubeconfig")["value"])
	if err != nil {
		return err
	}
	config.ServerName = "kubernetes"
	client, err := rest.TLSConfigFor(config)
	if err == nil {
		err = handshake(
			n.ctx,
			n.server(flags["tls-cert-file"], flags["tls-private-key-file"], flags["client-ca-file"]),
			client,
		)
	}
	if err != nil {
		return fmt.Errorf("the controllers cannot log in: %w", err)
	}
	return nil
}

// checkEtcd asks the real external etcd. For a stacked one, the controllers must trust what kubeadm issued.
func (w workload) checkEtcd(n node, flags map[string]string) error {
	client := n.client(flags["etcd-certfile"], flags["etcd-keyfile"], flags["etcd-cafile"], "localhost")
	if flags["etcd-servers"] != w.plane.EtcdURL {
		client.RootCAs = x509.NewCertPool()
		client.RootCAs.AppendCertsFromPEM(w.secret("etcd")["tls.crt"])
		return handshake(n.ctx, n.server(pki+"/etcd/server.crt", pki+"/etcd/server.key", pki+"/etcd/ca.crt"), client)
	}
	request, err := http.NewRequestWithContext(n.ctx, http.MethodGet, w.plane.EtcdURL+"/version", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{TLSClientConfig: client, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("etcd: %w", err)
	}
	return response.Body.Close()
}
