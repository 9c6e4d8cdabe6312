package bootstrap_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestMaterial(t *testing.T) {
	withCA := func(cert, key string) string { return stacked("") + secret("prod-ca", "tls.crt", cert, "tls.key", key) }
	newCA := func(options ...testcert.Option) string {
		return stacked("") + pairSecret("prod-ca", testcert.NewCA("ca", options...))
	}
	withClient := func(p *testcert.Pair, chain string) string {
		return external(
			"",
		) + secret(
			"prod-etcd",
			"tls.crt",
			crt(etcdCA),
		) + secret(
			"prod-apiserver-etcd-client",
			"tls.crt",
			crt(p)+chain,
			"tls.key",
			key(p),
		)
	}
	withSA := func(public, key string) string {
		return stacked("") + secret("prod-sa", "tls.crt", public, "tls.key", key)
	}
	_, edKey, _ := ed25519.GenerateKey(rand.Reader)
	parameters := labelled("EC PARAMETERS", []byte{6, 0}) + labelled("EC PRIVATE KEY", sec1(ca))
	intermediate, lapsed := etcdCA.Issue(
		"intermediate",
		testcert.AsCA,
	), testcert.NewCA(
		"old",
		testcert.Valid(-2*day, -day),
	)
	sha1 := func(p *testcert.Pair) { p.Cert.SignatureAlgorithm = x509.ECDSAWithSHA1 }
	serverOnly := func(p *testcert.Pair) { p.Cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }
	manifestCases{
		"sound":                 {withCA(crt(ca), key(ca)), ""},
		"CRLF and text around":  {withCA("subject=x\r\n"+strings.ReplaceAll(crt(ca), "\n", "\r\n"), key(ca)), ""},
		"byte-order mark":       {withCA("\ufeff"+crt(ca), "\ufeff"+key(ca)), "error:pem-form error:pem-form"},
		"base64 twice":          {withCA(b64(crt(ca)), key(ca)), "error:base64-twice"},
		"swapped":               {withCA(key(ca), crt(ca)), "error:swapped error:swapped"},
		"encrypted":             {withCA(crt(ca), labelled("ENCRYPTED PRIVATE KEY", sec1(ca))), "error:key-encrypted"},
		"placeholder and empty": {withCA("<your CA>", ""), "error:placeholder error:empty"},
		"folded by YAML":        {withCA(crt(ca), strings.ReplaceAll(key(ca), "\n", " ")), "error:unparsable"},
		"another key":           {withCA(crt(ca), key(otherCA)), "error:key-mismatch"},
		"a leaf as CA":          {withCA(crt(etcdClient), key(etcdClient)), "error:not-a-ca"},
		"a chain as CA":         {withCA(crt(ca)+crt(otherCA), key(ca)), "warning:ca-bundle"},
		"chain with own signer": {
			swap(
				withCA(crt(ca)+crt(otherCA), key(ca)),
				"kubeadmConfigSpec:",
				"kubeadmConfigSpec: {clusterConfiguration: {controllerManager: {extraArgs: [{name: cluster-signing-cert-file}]}}}",
			),
			"",
		},
		"EC parameters first":    {withCA(crt(ca), parameters), "error:pem-form"},
		"the same for the proxy": {stacked("") + secret("prod-proxy", "tls.crt", crt(ca), "tls.key", parameters), ""},
		"mislabelled":            {withCA(crt(ca), labelled("RSA PRIVATE KEY", sec1(ca))), "error:pem-form"},
		"Ed25519 CA":             {newCA(testcert.WithKey(edKey)), "error:key-type"},
		"short RSA": {
			newCA(testcert.WithKey(must(rsa.GenerateKey(rand.Reader, 1024)))),
			"warning:key-weak",
		},
		"expired":       {newCA(testcert.Valid(-2*day, -day)), "error:expired"},
		"not yet valid": {newCA(testcert.Valid(day, 99*day)), "error:not-yet-valid"},
		"expires soon":  {newCA(testcert.Valid(-day, 29*day)), "warning:expires-soon"},
		"expires later": {newCA(testcert.Valid(-day, 31*day)), ""},

		"Ed25519 client":       {withClient(etcdCA.Issue("c", testcert.WithKey(edKey)), ""), ""},
		"another issuer":       {withClient(testcert.NewCA("etcd-ca").Issue("c"), ""), "error:wrong-issuer"},
		"SHA-1":                {withClient(etcdCA.Issue("c", sha1), ""), "error:key-weak"},
		"SHA-1, another's":     {withClient(testcert.NewCA("etcd-ca").Issue("c", sha1), ""), "error:wrong-issuer"},
		"through intermediate": {withClient(intermediate.Issue("c"), crt(intermediate)), ""},
		"intermediate missing": {withClient(intermediate.Issue("c"), ""), "error:wrong-issuer"},
		"server usage only":    {withClient(etcdCA.Issue("c", serverOnly), ""), "error:wrong-usage"},
		"expired client":       {withClient(etcdCA.Issue("c", testcert.Valid(-2*day, -day)), ""), "error:expired"},
		"leftover in a bundle": {
			swap(withClient(etcdClient, ""), b64(crt(etcdCA)), b64(crt(lapsed)+crt(etcdCA))),
			"warning:expired",
		},

		"service account":       {withSA(string(ca.PublicKeyPEM()), key(ca)), ""},
		"with a certificate":    {withSA(crt(ca), key(ca)), ""},
		"with another's public": {withSA(string(otherCA.PublicKeyPEM()), key(ca)), "error:key-mismatch"},
	}.run(t, bootstrap.ClusterAPIOptions{})
}
