//go:build linux

package kubeadm

import (
	"bytes"
	"encoding/base64"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestOnlyPublicPartsLeaveANode(t *testing.T) {
	pair, dir := testcert.NewCA("ca"), t.TempDir()
	crt, key, withheld := string(pair.CertPEM()), string(pair.KeyPEM()), keycheck.WithheldKey+"\n"
	keyBody := strings.Join(strings.Split(key, "\n")[1:3], "\n") + "\n"
	kubeconfig := func(certificate, key, token string) string {
		text, err := clientcmd.Write(clientcmdapi.Config{
			Clusters: map[string]*clientcmdapi.Cluster{
				"c": {Server: "https://[::1]:6443", CertificateAuthorityData: []byte(crt)},
			},
			AuthInfos: map[string]*clientcmdapi.AuthInfo{
				"system:node:a@b": {
					ClientCertificateData: []byte(certificate),
					ClientKeyData:         []byte(key),
					Token:                 token,
				},
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	encoded := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	const opaque, unseen = "This file is not empty", "unseen"
	cases := map[string]struct{ content, want string }{
		"a b\n.crt":      {crt, crt},
		"crlf.crt":       {strings.ReplaceAll(crt, "\n", "\r\n"), crt},
		"sa.pub":         {string(pair.PublicKeyPEM()), string(pair.PublicKeyPEM())},
		"ca.key":         {key, withheld},
		"both.pem":       {key + crt, withheld + crt},
		"cut.crt":        {strings.Split(crt, "-----END")[0] + key, withheld},
		"cut-twice.crt":  {"-----BEGIN CERTIFICATE-----\n" + keyBody + "-----END PRIVATE KEY-----\n", opaque},
		"bare.key":       {keyBody, opaque},
		"encoded.key":    {encoded(key), opaque},
		"enc.yaml":       {"secret: " + keyBody, opaque},
		"empty.crt":      {"", ""},
		"admin.conf":     {kubeconfig(crt, key, "hunter2"), kubeconfig(crt, withheld, encoded(withheld))},
		"combined.conf":  {kubeconfig(crt+key, key, ""), kubeconfig(crt+withheld, withheld, "")},
		"json.conf":      {`{"users": [{"user": {"client-key-data": "` + encoded(key) + `"}}]}`, unseen},
		"flow.conf":      {"user: {client-key-data: " + encoded(key) + "}", unseen},
		"next-line.conf": {"client-key-data:\n  " + encoded(key), unseen},
	}
	for name, c := range cases {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	d := &remoteDisk{pki: dir, files: map[string]remoteFile{}, run: func(_ string, paths ...string) ([]byte, error) {
		args := append([]string{"-c", publicScript, "sh", keycheck.WithheldKey}, paths...)
		return exec.CommandContext(t.Context(), "sh", args...).Output()
	}}
	if err := d.fetch(dir + "/"); err != nil {
		t.Fatal(err)
	}
	for name, c := range cases {
		got, err := d.read(dir + "/" + name)
		text := string(bytes.ReplaceAll(got.data, []byte(`"`), nil))
		switch {
		case err != nil || got.mode != 0o600 || !got.redacted:
			t.Errorf("%s: got %+v, %v", name, got, err)
		case c.want == unseen && got.unseen != "" && text == "", c.want == opaque && strings.HasPrefix(text, opaque):
		case text != strings.ReplaceAll(c.want, `"`, ""):
			t.Errorf("%s: got %q, want %q", name, text, c.want)
		}
	}
	if _, err := d.read(dir + "/absent"); !os.IsNotExist(err) {
		t.Errorf("got %v for an absent file", err)
	}
}
