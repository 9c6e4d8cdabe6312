package testkubeadm

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/hex"
	"errors"
	"path"
	"text/template"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

//go:embed kubeadm.yaml
var kubeadmTemplate string

type kubeadmValues struct {
	First, Encrypted, AutomaticReload, Elections bool
	Version, IP, Endpoint, Token, CertificateKey string
	ConfigPath, ConfigDir                        string
}

func (c *Cluster) runKubeadm(ctx context.Context) error {
	values := kubeadmValues{
		Encrypted:       c.options.EncryptionConfig != nil,
		AutomaticReload: c.options.AutomaticReload,
		Elections:       len(c.Nodes) > 1,
		Version:         testplane.DefaultVersion,
		Endpoint:        apiAddress(c.Nodes[0].IP),
		Token:           "tester." + randomHex(8),
		CertificateKey:  randomHex(32),
		ConfigPath:      ConfigPath,
		ConfigDir:       path.Dir(ConfigPath),
	}
	if len(c.Nodes) > 1 {
		values.Endpoint = apiAddress(gatewayIP)
		if err := c.startBalancer(ctx); err != nil {
			return err
		}
	}
	for i, node := range c.Nodes {
		values.First, values.IP = i == 0, node.IP
		if err := node.runKubeadm(ctx, values); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) runKubeadm(ctx context.Context, values kubeadmValues) error {
	var config bytes.Buffer
	err := errors.Join(template.Must(template.New("").Parse(kubeadmTemplate)).Execute(&config, values),
		n.WriteFile("/run/kubeadm.yaml", config.Bytes()),
		n.WriteFile("/run/patches/kube-apiserver.yaml", []byte(n.cluster.options.APIServerPatch)))
	if values.Encrypted {
		err = errors.Join(err, n.WriteFile(ConfigPath, n.cluster.options.EncryptionConfig))
	}
	if err != nil {
		return err
	}
	if values.First {
		return run(n.Command(ctx, "kubeadm", "init", "--config=/run/kubeadm.yaml", "--upload-certs"))
	}
	return run(n.Command(ctx, "kubeadm", "join", "--config=/run/kubeadm.yaml"))
}

func randomHex(length int) string {
	data := make([]byte, length)
	rand.Read(data)
	return hex.EncodeToString(data)
}
