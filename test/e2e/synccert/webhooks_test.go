package synccert

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func encoded(data ...[]byte) string { return base64.StdEncoding.EncodeToString(slices.Concat(data...)) }

func holding(p *testcert.Pair) func(*corev1.Secret) {
	return func(secret *corev1.Secret) {
		secret.Data = map[string][]byte{"tls.crt": p.CertPEM(), "tls.key": p.KeyPEM(), "ca.crt": p.CertPEM()}
	}
}

func TestTheAPIServerStillReachesAWebhookAfterARenewal(t *testing.T) {
	s := newSite(t)
	old, renewed := testcert.SelfSigned(
		"hook",
		testcert.Hosts("127.0.0.1"),
		ageing,
	), testcert.SelfSigned(
		"hook",
		testcert.Hosts("127.0.0.1"),
	)
	before := s.store("web", leaf{old}, holding(old))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			review.Response = &admissionv1.AdmissionResponse{
				UID:       review.Request.UID,
				Allowed:   true,
				Patch:     []byte(`[{"op":"add","path":"/data","value":{"seen":"yes"}}]`),
				PatchType: new(admissionv1.PatchTypeJSONPatch),
			}
			_ = json.NewEncoder(w).Encode(review) // The API server is the judge.
		}
	}))
	server.Config.SetKeepAlivesEnabled(false)
	server.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		secret, err := s.plane.Client.CoreV1().Secrets(s.namespace).Get(hello.Context(), "web", metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		certificate, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
		return &tls.Config{Certificates: []tls.Certificate{certificate}}, err
	}}
	server.StartTLS()
	defer server.Close()
	s.create(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: hook.example.test
  admissionReviewVersions: [v1]
  sideEffects: None
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  clientConfig: {url: %[2]q, caBundle: %[3]s}
`, s.namespace, server.URL, encoded(old.CertPEM()))
	defer s.kubectl("delete", "mutatingwebhookconfiguration", s.namespace)
	called := func() error {
		created, err := s.plane.Client.CoreV1().
			ConfigMaps(s.namespace).
			Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "c"}}, metav1.CreateOptions{})
		if err == nil && created.Data["seen"] == "" {
			return errNotYet
		}
		return err
	}
	harness.Eventually(t, called)

	renew := s.args("web", "--cert", s.file(renewed.CertPEM(), renewed.KeyPEM()))
	harness.Run(t, s.plane.Kubeconfig, renew...).
		Exits(1, "the caBundle of MutatingWebhookConfiguration "+s.namespace+" does not trust", "--update-ca-bundles")
	renew = append(renew, "--update-ca-bundles")
	harness.Run(t, harness.As(t, s.plane, "kubectl-secrets-sync-cert"), renew...).
		Exits(2, "missing permission to patch mutatingwebhookconfigurations")
	s.wantUntouched(before)
	harness.Run(t, harness.As(t, s.plane, "kubectl-secrets-sync-cert", "kubectl-secrets-sync-cert-ca-bundles"), renew...).
		Exits(0, "the new root was added", "Verified.")
	harness.Eventually(t, called)
	if encoded(s.secret("web").Data["ca.crt"]) != encoded(old.CertPEM(), renewed.CertPEM()) {
		t.Error("ca.crt, which held the old certificate, does not have both")
	}

	s.kubectl("patch", "mutatingwebhookconfiguration", s.namespace, "--type=json", "-p",
		fmt.Sprintf(`[{"op":"replace","path":"/webhooks/0/clientConfig/caBundle","value":%q}]`, encoded(old.CertPEM())))
	s.run("--check").Exits(1, "does not trust the certificate")

	elsewhere := testcert.SelfSigned("hook", testcert.Hosts("other.test"))
	s.kubectl(
		"patch",
		"mutatingwebhookconfiguration",
		s.namespace,
		"--type=json",
		"-p",
		fmt.Sprintf(
			`[{"op":"replace","path":"/webhooks/0/clientConfig/caBundle","value":%q}]`,
			encoded(renewed.CertPEM(), elsewhere.CertPEM()),
		),
	)
	s.run("web", "--cert", s.file(elsewhere.CertPEM(), elsewhere.KeyPEM()), "--allow-host-loss").
		Exits(1, "at 127.0.0.1, which the certificate does not cover")
	// The host is lost by now, and only a handshake with the URL ties the webhook to the Secret.
	s.run("web", "--check").Exits(1, "at 127.0.0.1, which the certificate does not cover")
}

func TestEveryKindOfCABundleGetsTheRoot(t *testing.T) {
	s := newSite(t)
	host := "hook." + s.namespace + ".svc"
	old, renewed := testcert.SelfSigned("hook", testcert.Hosts(host), ageing), issue(host)
	s.store("web", leaf{old}, holding(old))
	objects := []string{
		"validatingwebhookconfiguration/" + s.namespace,
		"apiservice/v1." + s.namespace + ".test",
		"crd/things." + s.namespace + ".example",
	}
	s.create(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s, annotations: {cert-manager.io/inject-ca-from-secret: %[1]s/web}}
webhooks:
- {name: other.example.test, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: %[1]s, name: other}}}
- {name: hook.example.test, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {%[2]s}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.%[1]s.test}
spec: {group: %[1]s.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1, %[2]s}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%[1]s.example}
spec:
  group: %[1]s.example
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {%[2]s}}}
`, s.namespace, fmt.Sprintf("service: {namespace: %s, name: hook}, caBundle: %s", s.namespace, encoded(old.CertPEM())))
	defer s.kubectl(append([]string{"delete"}, objects...)...)

	s.run(s.renew(issue(s.host("www")), "--update-ca-bundles")...).Exits(1, "does not cover "+host)
	s.run(s.renew(renewed)...).Exits(1, "ValidatingWebhookConfiguration", "APIService", "CustomResourceDefinition")
	s.run(s.renew(renewed, "--update-ca-bundles")...).Exits(0, "no Pod was seen to serve")
	want := encoded(old.CertPEM(), root.CertPEM())
	for _, object := range objects {
		if got := s.kubectl(
			"get",
			object,
			"-o",
			"jsonpath={.webhooks[1].clientConfig.caBundle}{.spec.caBundle}{.spec.conversion..caBundle}",
		); got != want {
			t.Errorf("%s does not have the old root and then the new", object)
		}
	}
	if encoded(s.secret("web").Data["ca.crt"]) != want {
		t.Error("ca.crt, from which the bundle is injected, does not have both roots")
	}
}

func TestACertificateThatHasLostItsWebhooksHost(t *testing.T) {
	s := newSite(t)
	n := s.startNode()
	renewed := issue(s.host("www"))
	s.store("web", renewed)
	s.service(`{port: 443, targetPort: 8443}`)
	n.runPod("app", "app-1", ports{8443: s.serve(renewed.TLS(intermediate))})
	s.create(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- {name: hook.example.test, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: %[1]s, name: app}, caBundle: %[2]s}}
`, s.namespace, encoded(root.CertPEM()))
	defer s.kubectl("delete", "validatingwebhookconfiguration", s.namespace)

	host, former := "app."+s.namespace+".svc", testcert.NewCA("former root")
	s.run("web").Exits(1, host+", which the certificate does not cover")
	s.run("web", "--check").Exits(1, host+", which the certificate does not cover")
	s.kubectl("patch", "validatingwebhookconfiguration", s.namespace, "-p",
		`{"webhooks":[{"name":"hook.example.test","clientConfig":{"caBundle":"`+encoded(former.CertPEM())+`"}}]}`)
	s.run("web", "--strict").Exits(1, "Not verified: no Secret has a certificate for the host")
	s.store("hook", leaf{former.Issue(host, testcert.Hosts(host))})
	s.run("web").Exits(0, "Verified.")
}
