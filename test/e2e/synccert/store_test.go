package synccert

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/youmark/pkcs8"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestEveryInputFormStoresTheSameBytes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l := issue(s.host("www"))
	s.store("source", l, func(secret *corev1.Secret) { secret.Data["ca.crt"] = root.CertPEM() })
	pfx, err := pkcs12.Modern.Encode(l.Key, l.Cert, []*x509.Certificate{root.Cert, intermediate.Cert}, "open sesame")
	harness.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(l.Key)
	harness.Must(t, err)
	encrypted, err := pkcs8.MarshalPrivateKey(l.Key, []byte("open sesame"), nil)
	harness.Must(t, err)
	ca, key, passphrase := s.file(root.CertPEM()), s.file(l.KeyPEM()), s.file([]byte("\ufeffopen sesame\r\n"))
	windows := bytes.ReplaceAll(l.chainPEM(), []byte("\n"), []byte("\r\n"))

	for name, args := range map[string][]string{
		"plain":     {"--cert", s.file(l.chainPEM()), "--key", key, "--ca-file", ca},
		"reversed":  {"--cert", s.file(root.CertPEM(), intermediate.CertPEM(), l.CertPEM()), "--key", key},
		"combined":  {"--cert", s.file(intermediate.CertPEM(), l.KeyPEM(), l.CertPEM()), "--ca-file", ca},
		"windows":   {"--cert", s.file([]byte("\ufeffYour certificate:\r\n"), windows, []byte("Regards")), "--key", key, "--ca-file", ca},
		"der":       {"--cert", s.file(l.Cert.Raw), "--cert", s.file(intermediate.Cert.Raw), "--key", s.file(keyDER), "--ca-file", s.file(root.Cert.Raw)},
		"pkcs12":    {"--cert", s.file(pfx), "--passphrase-file", passphrase},
		"encrypted": {"--cert", s.file(l.chainPEM()), "--key", s.file(encrypted), "--passphrase-file", passphrase, "--ca-file", ca},
		"stdin":     {"--cert", "-", "--key", "-", "--ca-file", ca},
		"from":      {"--from", s.namespace + "/source"},
	} {
		command := harness.Command(t, s.plane.Kubeconfig, s.args(append(args, name, "--create")...)...)
		command.Stdin = bytes.NewReader(append(l.KeyPEM(), l.chainPEM()...))
		harness.Capture(t, command).Exits(0, "created", "no endpoints to probe")
		s.wantStored(name, l)
		if s.secret(name).Type != corev1.SecretTypeTLS {
			t.Errorf("%s is not a TLS Secret", name)
		}
	}
}

func TestUpdateKeepsTheRestAndPrintsNoKey(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	before := s.store("web", old, func(secret *corev1.Secret) {
		secret.Type, secret.Data["dhparam"] = corev1.SecretTypeOpaque, []byte("kept")
		secret.Labels, secret.Annotations = map[string]string{
			"team": "shop",
		}, map[string]string{
			"meta.helm.sh/release-name": "shop",
		}
	})
	result := s.run(s.renew(renewed, "-v=10")...).
		Exits(0, "applied by Helm", "- expires   "+old.expiry(), "+ expires   "+renewed.expiry())
	for _, key := range [][]byte{old.KeyPEM(), renewed.KeyPEM()} {
		result.Lacks(
			"PRIVATE KEY",
			strings.Split(string(key), "\n")[2],
			base64.StdEncoding.EncodeToString(key)[100:160],
		)
	}
	s.wantStored("web", renewed)
	after := s.secret("web")
	if after.Type != before.Type || string(after.Data["dhparam"]) != "kept" ||
		!maps.Equal(after.Labels, before.Labels) ||
		!maps.Equal(after.Annotations, before.Annotations) {
		t.Errorf("type, other keys or metadata changed: %v", after.ObjectMeta)
	}

	sameKey := issue(s.host("www"), testcert.WithKey(renewed.Key))
	s.run("web", "--cert", s.file(sameKey.chainPEM(), root.CertPEM())).Exits(0, "updated")
	s.wantStored("web", sameKey)
}

func TestAnExpiredCertificateIsReplaced(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	renewed := issue(s.host("www"))
	s.store("web", issue(s.host("www"), testcert.Valid(-9*day, -day)))
	s.run(s.renew(renewed, "-o", "json")...).Exits(0, `"changed": true`).Lacks("newRoot")
	s.wantStored("web", renewed)
}

func TestTheSameCertificatesCauseNoWrite(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l := issue(s.host("www"))
	before := s.store("web", l, func(secret *corev1.Secret) {
		secret.Immutable = new(true)
		secret.Data["tls.crt"] = bytes.ReplaceAll(append(l.chainPEM(), root.CertPEM()...), []byte("\n"), []byte("\r\n"))
	})
	result := s.run(s.renew(l, "-o", "json")...).Exits(0, `"changed": false`, `"consumers": []`).Lacks("null")
	if got := harness.JSON[report](result).Secrets[0]; got.Namespace != s.namespace || got.Name != "web" {
		t.Errorf("reported %+v", got)
	}
	s.wantUntouched(before)
}

func TestAKeyInTLSCrtIsTakenOut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l := issue(s.host("www"))
	s.store("web", l, func(secret *corev1.Secret) {
		secret.Data["tls.crt"], secret.Data["ca.crt"] = append(l.chainPEM(), l.KeyPEM()...), root.CertPEM()
	})
	s.run("web", "--check").Exits(0, "holds a private key", "--from "+s.namespace+"/web")
	s.run("web", "--from", s.namespace+"/web").Exits(0, "updated")
	s.wantStored("web", l)
}

func TestRefusesBadInputBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host := s.host("www")
	before := s.store("web", issue(host, ageing, testcert.Hosts(s.host("api"), s.host("unused"))))
	s.ingress(metav1.ObjectMeta{Name: "shop"}, "web", host, s.host("api"))
	good := issue(host, testcert.Hosts(s.host("api")))
	chain, key, ca := s.file(good.chainPEM()), s.file(good.KeyPEM()), s.file(root.CertPEM())
	pfx, err := pkcs12.Modern.Encode(good.Key, good.Cert, nil, "open sesame")
	harness.Must(t, err)
	huge := s.file()
	harness.Must(t, os.Truncate(huge, 65<<20))

	for _, c := range []struct {
		code int
		text string
		args []string
	}{
		{1, "does not match", []string{"web", "--cert", chain, "--key", s.file(issue(host).KeyPEM())}},
		{1, "holds no private key", []string{"web", "--cert", chain}},
		{1, "expired at", s.renew(issue(host, testcert.Valid(-2*day, -day)))},
		{1, "not yet valid", s.renew(issue(host, testcert.Valid(day, 2*day)))},
		{1, "does not cover " + s.host("api") + " (Ingress " + s.namespace + "/shop),", s.renew(issue(host))},
		{1, `issued by "Test Issuing CA"`, []string{"web", "--cert", s.file(good.CertPEM()), "--key", key, "--ca-file", ca}},
		{1, `if "Test Root" is a private root`, []string{"web", "--cert", chain, "--key", key}},
		{2, "--passphrase-file", []string{"web", "--cert", s.file(pfx)}},
		{2, "passphrase is wrong", []string{"web", "--cert", s.file(pfx), "--passphrase-file", s.file([]byte("guess"))}},
		{2, "white space", []string{"web", "--cert", s.file(pfx), "--passphrase-file", s.file([]byte("open sesame \n"))}},
		{2, "is empty", []string{"web", "--cert", s.file()}},
		{2, "limit of 64 MiB", []string{"web", "--cert", huge}},
		{2, "--create", []string{"wbe", "--cert", chain, "--key", key, "--ca-file", ca}},
		{2, "was not found", []string{"wbe"}},
		{2, "not found", []string{"web", "--from", s.namespace + "/nothing"}},
	} {
		s.run(c.args...).Exits(c.code, c.text)
	}
	s.wantUntouched(before)
	if names := s.kubectl("get", "secrets", "-o", "name"); names != "secret/web\n" {
		t.Errorf("Secrets are now %q", names)
	}
	// No consumer serves the name that this one lacks.
	s.run(s.renew(good, "--wait=false")...).Exits(0, "updated", "not checked")
}

func annotated(key, value string) func(*corev1.Secret) {
	return func(secret *corev1.Secret) { secret.Annotations = map[string]string{key: value} }
}

func immutable(secret *corev1.Secret) { secret.Immutable = new(true) }

func TestRefusesSecretsThatAreNotOursToWrite(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.create(`{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: shop}, spec: {secretName: issued}}`)
	input := s.renew(renewed)[1:]
	for _, c := range []struct {
		name, text string
		edit       func(*corev1.Secret)
	}{
		{"frozen", "is immutable", immutable},
		{"issued", "cmctl renew -n " + s.namespace + " shop", annotated("cert-manager.io/certificate-name", "shop")},
		{"external", "External Secrets", annotated("reconcile.external-secrets.io/data-hash", "1")},
		{"reflected", "copied from, certs/web", annotated("reflector.v1.k8s.emberstack.com/reflects", "certs/web")},
		{"synced", "copied from, certs/web", annotated("kubed.appscode.com/origin", `{"namespace":"certs","name":"web"}`)},
		{"sealed", "SealedSecret shop", func(secret *corev1.Secret) {
			secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: "bitnami.com/v1alpha1", Kind: "SealedSecret", Name: "shop", UID: "1", Controller: new(true)}}
		}},
		{"login", "holds no certificate", func(secret *corev1.Secret) {
			secret.Type, secret.Data = corev1.SecretTypeBasicAuth, map[string][]byte{"password": []byte("x")}
		}},
	} {
		before := s.store(c.name, old, c.edit)
		s.run(append(input, c.name)...).Exits(1, c.text)
		s.wantUntouched(before)
	}
	s.run("issued").Exits(0, "unchanged")

	// The annotation has outlived its Certificate.
	kept := map[string]string{"cert-manager.io/allow-direct-injection": "true", "team": "shop"}
	s.store("web", old, func(secret *corev1.Secret) {
		secret.Labels, secret.Annotations = map[string]string{
			"controller.cert-manager.io/fao": "true",
		}, maps.Clone(
			kept,
		)
		for _, mark := range []string{"certificate-name", "issuer-name", "issuer-kind", "alt-names", "ip-sans", "subject-countries"} {
			secret.Annotations["cert-manager.io/"+mark] = "gone"
		}
	})
	s.run(s.renew(renewed)...).Exits(0, "updated")
	if after := s.secret("web"); len(after.Labels) > 0 || !maps.Equal(after.Annotations, kept) {
		t.Errorf("the Secret has the labels %v and the annotations %v", after.Labels, after.Annotations)
	}
}

func TestUsageErrors(t *testing.T) {
	t.Parallel()
	for args, text := range map[string]string{
		"":                                 "name a Secret",
		"a b":                              "one Secret's name",
		"web -A":                           "--all-namespaces",
		"web --check --restart":            "cannot be used with --restart",
		"web --key k":                      "--key needs --cert",
		"web --create":                     "needs --cert or --from",
		"web --from a/b --cert c":          "--from cannot be used",
		"web --from b":                     "NAMESPACE/NAME",
		"web --address 127.0.0.1":          "HOST:PORT",
		"web --wait-timeout=-1s":           "negative",
		"web --min-validity=1h":            "needs --check",
		"web --probe=false":                "needs --check",
		"web --check -l a=b":               "cannot be used with --selector",
		"web --restart-stale --wait=false": "cannot be used with --wait=false",
		"web --rollback --wait=false":      "cannot be used with --wait=false",
		"web --cert - --ca-file -":         "only one file can come from stdin",
	} {
		harness.Run(t, "", append([]string{"sync-cert"}, strings.Fields(args)...)...).Exits(2, text)
	}
}
