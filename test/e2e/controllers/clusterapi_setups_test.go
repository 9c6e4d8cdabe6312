//go:build controllers && linux

package controllers

import (
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// parts are what a user writes for a cluster named c.
type parts struct {
	secrets string
	// files is the list in kubeadmConfigSpec, more has further fields of that, and cluster of its clusterConfiguration.
	files, more, cluster string
}

// setup does not say whether it is sound: the controllers and kubeadm decide that.
type setup struct {
	parts
	// mended is what the user makes of it by following a fix that is a sentence. It is nil if commands are enough.
	mended *parts
}

const ownLabel = "cluster.x-k8s.io/cluster-name: c"

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// clusterSecret takes keys and values in turn.
func clusterSecret(name string, data ...string) string {
	var fields []string
	for i := 0; i < len(data); i += 2 {
		fields = append(fields, fmt.Sprintf("%s: %q", data[i], inBase64(data[i+1])))
	}
	return fmt.Sprintf(
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: %s, labels: {%s}}, type: Opaque, data: {%s}}\n",
		name,
		ownLabel,
		strings.Join(fields, ", "),
	)
}

func pemOf(p *testcert.Pair) (certificate, key string) {
	return string(p.CertPEM()), string(p.KeyPEM())
}

func pairSecret(name string, p *testcert.Pair) string {
	certificate, key := pemOf(p)
	return clusterSecret(name, "tls.crt", certificate, "tls.key", key)
}

func kubeconfigSecret(ca *testcert.Pair, entry, user string) string {
	return managed(clusterSecret("c-kubeconfig", "value", fmt.Sprintf(
		`{apiVersion: v1, kind: Config, current-context: x, contexts: [{name: x, context: {cluster: %s, user: u}}],
		clusters: [{name: %[1]s, cluster: {server: "https://127.0.0.1:1", certificate-authority-data: %s}}],
		users: [{name: u, user: {%s}}]}`, entry, inBase64(string(ca.CertPEM())), user)))
}

func managed(secret string) string {
	return strings.Replace(secret, "Opaque", "cluster.x-k8s.io/secret", 1)
}

func inlineFile(path, content string) string {
	quoted, _ := json.Marshal(content) // A string always has a form in JSON.
	return fmt.Sprintf("{path: %s, content: %s}, ", path, quoted)
}

func clusterSetups(plane *testplane.Plane) map[string]setup {
	const day = 24 * time.Hour
	ca, other, client := testcert.NewCA("kubernetes"), testcert.NewCA("kubernetes"), plane.CA.Issue("client")
	crt, key := pemOf(ca)
	otherCrt, otherKey := pemOf(other)
	withCA := parts{secrets: pairSecret("c-ca", ca)}
	caOf := func(certificate, key string) setup {
		return setup{parts{secrets: clusterSecret("c-ca", "tls.crt", certificate, "tls.key", key)}, &withCA}
	}
	unlabelled := func(secrets string) string { return strings.ReplaceAll(secrets, ownLabel, "") }
	sec1, _ := x509.MarshalECPrivateKey(ca.Key.(*ecdsa.PrivateKey)) // It is a P-256 key.
	block := func(label string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
	}
	edKey := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	login := func(ca *testcert.Pair, validFor time.Duration) string {
		certificate, key := pemOf(ca.Issue("admin", testcert.Valid(-day, validFor)))
		return "client-certificate-data: " + inBase64(certificate) + ", client-key-data: " + inBase64(key)
	}
	withKubeconfig := func(secret string) setup { return setup{parts: parts{secrets: withCA.secrets + secret}} }
	signer := func(public *testcert.Pair) *parts {
		return &parts{secrets: clusterSecret("c-sa", "tls.crt", string(public.PublicKeyPEM()), "tls.key", key)}
	}
	inFiles := func(name string, p *testcert.Pair) string {
		certificate, key := pemOf(p)
		return inlineFile(pki+"/"+name+".crt", certificate) + inlineFile(pki+"/"+name+".key", key)
	}

	external := func(secrets, files string) *parts {
		return &parts{secrets: secrets, files: files, cluster: fmt.Sprintf("etcd: {external: {endpoints: [%q], "+
			"caFile: %s/etcd/ca.crt, certFile: %[2]s/client.crt, keyFile: %[2]s/client.key}}", plane.EtcdURL, pki)}
	}
	etcdCA := clusterSecret("c-etcd", "tls.crt", string(plane.CA.CertPEM()))
	etcdClient := func(p *testcert.Pair) string { return pairSecret("c-apiserver-etcd-client", p) }
	soundEtcd := external(etcdCA+etcdClient(client), "")

	fromSecret := func(encoding, content string) *parts {
		return &parts{
			secrets: clusterSecret("x", "k", content),
			files:   "{path: /etc/x, " + encoding + " contentFrom: {secret: {name: x, key: k}}}",
		}
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write([]byte(crt)) // A buffer takes all.
	_ = zipper.Close()
	soundZip := fromSecret("encoding: gzip+base64,", inBase64(zipped.String()))
	encrypting := func(flag, volume string) *parts {
		return &parts{
			files: inlineFile("/etc/enc/a.yaml", string(testplane.EncryptionConfig("key1"))),
			cluster: "apiServer: {extraArgs: [{name: encryption-provider-config, value: " + flag + "}]" +
				strings.Replace(volume, "/", ", extraVolumes: [{name: enc, mountPath: /in, hostPath: /", 1) + "}",
		}
	}
	soundEncryption := encrypting("/in/a.yaml", "/etc/enc}]")
	owned := func(owner string) *parts {
		return &parts{files: fmt.Sprintf("{path: /etc/x, content: x, owner: %q}", owner)}
	}
	sshKeys := func(keys string) *parts { return &parts{more: "users: [{name: u, sshAuthorizedKeys: [" + keys + "]}]"} }
	sudo := func(rule string) *parts { return &parts{more: fmt.Sprintf("users: [{name: u, sudo: %q}]", rule)} }

	return map[string]setup{
		"nothing supplied": {},
		"own CA":           {parts: withCA},
		"all CAs and the signer": {
			parts: parts{secrets: withCA.secrets + pairSecret("c-proxy", other) + signer(ca).secrets},
		},
		"CA with CRLF and text": caOf("subject=kubernetes\r\n"+strings.ReplaceAll(crt, "\n", "\r\n"), key),
		"CA with a SEC1 key":    caOf(crt, block("EC PRIVATE KEY", sec1)),
		"misnamed proxy CA":     {parts: parts{secrets: pairSecret("c-front-proxy", other)}},
		"unlabelled proxy CA":   {parts: parts{secrets: unlabelled(pairSecret("c-proxy", other))}},
		"unlabelled CA":         {parts: parts{secrets: unlabelled(withCA.secrets)}},
		"CA without its key":    {parts{secrets: clusterSecret("c-ca", "tls.crt", crt)}, &withCA},
		"CA under other names":  {parts{secrets: clusterSecret("c-ca", "ca.crt", crt, "ca.key", key)}, &withCA},
		"CA with another's key": caOf(crt, otherKey),
		"CA in base64 twice":    caOf(inBase64(crt), inBase64(key)),
		"CA swapped":            caOf(key, crt),
		"a leaf as CA":          caOf(pemOf(client)),
		"expired CA":            caOf(pemOf(testcert.NewCA("old", testcert.Valid(-2*day, -day)))),
		"Ed25519 CA":            caOf(pemOf(testcert.NewCA("ed", testcert.WithKey(edKey)))),
		"EC parameters first":   caOf(crt, block("EC PARAMETERS", []byte{6, 0})+block("EC PRIVATE KEY", sec1)),
		"mislabelled key":       caOf(crt, block("RSA PRIVATE KEY", sec1)),
		"Latin-1 before the CA": caOf("friendlyName: M\xfcller\n"+crt, key),
		"indented first line":   caOf("  # the CA\n"+crt, key),
		"NUL after the CA":      caOf(crt+"\x00", key),
		"signer mismatched":     {*signer(other), signer(ca)},

		"own kubeconfig":            withKubeconfig(kubeconfigSecret(ca, "c", login(ca, 365*day))),
		"kubeconfig due":            withKubeconfig(kubeconfigSecret(ca, "c", login(ca, 100*day))),
		"kubeconfig misnamed":       withKubeconfig(kubeconfigSecret(ca, "kubernetes", login(ca, 365*day))),
		"kubeconfig misnamed, due":  withKubeconfig(kubeconfigSecret(ca, "kubernetes", login(ca, 100*day))),
		"kubeconfig with a token":   withKubeconfig(kubeconfigSecret(ca, "c", "token: abc")),
		"kubeconfig unlabelled":     withKubeconfig(unlabelled(kubeconfigSecret(ca, "c", login(ca, 365*day)))),
		"kubeconfig of another CA":  withKubeconfig(kubeconfigSecret(other, "c", login(other, 365*day))),
		"kubeconfig without its CA": {parts: parts{secrets: kubeconfigSecret(ca, "c", login(ca, 365*day))}},

		"CA only in files":        {parts{files: inFiles("ca", ca)}, &parts{}},
		"CA in files and Secret":  {parts: parts{secrets: withCA.secrets, files: inFiles("ca", ca)}},
		"another CA in files":     {parts{secrets: withCA.secrets, files: inFiles("ca", other)}, &withCA},
		"etcd's CA only in files": {parts{files: inFiles("etcd/ca", other)}, &parts{}},
		"a stranger's leaf": {
			parts{secrets: withCA.secrets, files: inFiles("apiserver", other.Issue("a"))},
			&withCA,
		},

		"external etcd":            {parts: *soundEtcd},
		"so, unlabelled":           {parts: *external(unlabelled(soundEtcd.secrets), "")},
		"so, without Secrets":      {parts: *external("", "")},
		"so, with the pair inline": {parts: *external(etcdCA, inFiles("client", client))},
		"so, a stranger's client":  {*external(etcdCA+etcdClient(other.Issue("c")), ""), soundEtcd},
		"so, an expired client": {
			*external(etcdCA+etcdClient(plane.CA.Issue("c", testcert.Valid(-2*day, -day))), ""),
			soundEtcd,
		},

		"file from a Secret":    {parts: *fromSecret("", otherCrt)},
		"its Secret is missing": {parts: parts{files: fromSecret("", "").files}},
		"its key is missing": {
			parts{secrets: clusterSecret("x", "other", "v"), files: fromSecret("", "").files},
			fromSecret("", "v"),
		},
		"gzip in base64":     {parts: *soundZip},
		"bare gzip":          {*fromSecret("encoding: gzip,", zipped.String()), soundZip},
		"binary file":        {*fromSecret("", "\x80\x81"), fromSecret("encoding: base64,", inBase64("\x80\x81"))},
		"text called base64": {*fromSecret("encoding: base64,", crt), fromSecret("", crt)},
		"file at the limit":  {parts: parts{files: inlineFile("/etc/x", strings.Repeat("a", 10240))}},
		"file over the limit": {
			parts{files: inlineFile("/etc/x", strings.Repeat("a", 10241))},
			fromSecret("", strings.Repeat("a", 10241)),
		},
		"a space in an owner":  {*owned("root: root"), owned("root:root")},
		"two SSH keys in one":  {*sshKeys(`"ssh-rsa A\nssh-rsa B"`), sshKeys("ssh-rsa A, ssh-rsa B")},
		"a key with a newline": {parts: *sshKeys(`"ssh-rsa A\n"`)},
		"a colon in sudo":      {*sudo("ALL=(ALL) NOPASSWD: ALL"), sudo("'ALL=(ALL) NOPASSWD: ALL'")},

		"encryption":              {parts: *soundEncryption},
		"so, not mounted":         {*encrypting("/etc/enc/a.yaml", ""), soundEncryption},
		"so, by the node's path":  {*encrypting("/etc/enc/a.yaml", "/etc/enc}]"), soundEncryption},
		"so, naming another file": {*encrypting("/in/b.yaml", "/etc/enc}]"), soundEncryption},
	}
}
