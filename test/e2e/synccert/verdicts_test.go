package synccert

import (
	"crypto/tls"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestTheAuditSeesWhatCertManagerCannotRenew(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.store("web", issue(s.host("www")))
	s.create(`
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: shop}, spec: {secretName: web}}
---
{apiVersion: cert-manager.io/v1, kind: CertificateRequest, metadata: {name: shop-1, annotations: {cert-manager.io/certificate-name: shop}}}`)
	s.setStatus(
		"certificaterequest/shop-1",
		`{conditions: [{type: Ready, status: "False", message: the issuer is not ready}]}`,
	)
	reader := harness.As(t, s.plane, "kubectl-secrets-sync-cert-check")
	both := func(conditions string, code int, texts ...string) {
		t.Helper()
		s.setStatus("certificate/shop", `{conditions: [%s]}`, conditions)
		harness.Run(t, reader, s.args("--check")...).Exits(code, texts...)
		harness.Run(t, reader, s.args("--check", "web")...).Exits(code, texts...)
	}
	const failed = `{type: Issuing, status: "False", reason: Failed, message: rate limited, observedGeneration: 1}`
	both(failed, 1, "rate limited", "cmctl status certificate -n "+s.namespace+" shop", "cmctl renew")
	both(`{type: Issuing, status: "True"}`, 0, "cert-manager is issuing", "the issuer is not ready")
	both(
		`{type: Issuing, status: "True", lastTransitionTime: "2020-01-01T00:00:00Z"}`,
		1,
		"over an hour",
		"the issuer is not ready",
	)
	s.run("web", "--wait-timeout=1s").Exits(1, "CertificateRequest shop-1 says: the issuer is not ready")
	s.kubectl("patch", "certificate/shop", "--type=merge", "-p", "spec: {revisionHistoryLimit: 2}")
	both(failed+`, {type: Ready, status: "True", observedGeneration: 2}`, 0)
}

func TestIstioTakesAGrantedSecretFromAnotherNamespace(t *testing.T) {
	t.Parallel()
	s, edge := newSite(t), newSite(t)
	old := issue(s.host("www"), ageing)
	s.store("web", issue(s.host("www")))
	port := s.serve(old.TLS(intermediate)).Port
	edge.create(`
{apiVersion: v1, kind: Pod, metadata: {name: gateway, labels: {istio: %[1]s}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: gateway}, spec: {type: LoadBalancer, selector: {istio: %[1]s}, ports: [{port: %[2]d}]}}
`, s.namespace, port)
	edge.setStatus("service/gateway", `{loadBalancer: {ingress: [{ip: 127.0.0.1}]}}`)
	s.create(
		`{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: mesh}, spec: {selector: {istio: %[1]s},
servers: [{port: {number: %[2]d}, hosts: [%[3]s], tls: {credentialName: "kubernetes-gateway://%[1]s/web"}}]}}`,
		s.namespace,
		port,
		s.host("www"),
	)

	s.run("web", "--check").Exits(0, "no ReferenceGrant in namespace "+s.namespace)
	s.grant("Gateway", edge)
	s.wantStates(s.run("web", "--check", "-o", "json").Exits(1), "Gateway.networking.istio.io mesh www stale")
	s.run(s.renew(issue(s.host("other")))...).Exits(1, "does not cover "+s.host("www"))
}

func TestWhatIsNotUnderstoodIsUnchecked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l := issue(s.host("www"))
	// The name is this test's own, since an unclear reference may be to any namespace.
	s.store(s.namespace, l)
	s.expose("shop", s.namespace, s.host("www"), s.serve(l.TLS(intermediate)))
	s.create(`{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: mesh},
spec: {servers: [{port: {number: 443}, tls: {credentialName: "vault://certs/%s"}}]}}`, s.namespace)
	s.workload("Deployment", "name: nginx", "", `args: ["--default-ssl-certificate=$(WHERE)/`+s.namespace+`"]`, "")
	s.run("--check", "--strict").Exits(1, "Not verified", "/mesh, which was not probed: it names vault://",
		"/nginx, which was not probed").Lacks("does not serve it")
}

func TestAPodWithAnUnrelatedCertificateIsNamed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l := issue(s.host("www"))
	s.store("web", l)
	s.expose("shop", "web", s.host("www"), s.serve(l.TLS(intermediate)))
	s.service(`{port: 443, targetPort: 8443}`)
	s.startNode().runPod("app", "app-1", ports{8443: s.serve(testcert.SelfSigned("snakeoil").TLS())})
	s.run("web").Exits(0, "Not verified: Pod "+s.namespace+"/app-1 takes Secret", `"snakeoil"`)
}

func TestAServerThatReadsTheSecretThroughTheAPI(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const name = "argocd-server-tls"
	old, renewed := issue(s.host("cd"), ageing), issue(s.host("cd"))
	var serving atomic.Pointer[leaf]
	serving.Store(&old)
	address := s.serveEach(func() tls.Certificate { return serving.Load().TLS(intermediate) })
	s.create(`
{apiVersion: apps/v1, kind: Deployment, metadata: {name: argocd},
 spec: {selector: {matchLabels: %[1]s}, template: {metadata: {labels: %[1]s}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: argocd}, spec: {type: LoadBalancer, selector: %[1]s, ports: [{name: https, port: %[2]d}]}}
`, "{app.kubernetes.io/name: argocd-server}", address.Port)
	s.setStatus("service/argocd", `{loadBalancer: {ingress: [{ip: 127.0.0.1}]}}`)
	// Argo CD does without the Secret.
	s.run("--check").Exits(0, "No TLS Secrets")

	s.store(name, renewed)
	s.wantStates(s.run("--check", "-o", "json").Exits(1, "--restart-stale"), "Deployment argocd cd stale")
	s.store("unused", renewed)
	s.run("unused", "--restart-stale", "--address", address.String(), "--wait-timeout=1s").
		Exits(1, "found nothing to restart")

	s.run(name, "--restart-stale", "--wait-timeout=4s").Exits(1, "argocd (api)", "was restarted")
	s.finishRollout("argocd", 2, func() { serving.Store(&renewed) })
	s.run(name, "--restart-stale").Exits(0, "Verified.")
}

func TestAHostThatGetsADefaultCertificateMustBeCovered(t *testing.T) {
	s := newSite(t)
	l, own := issue(s.host("www")), issue(s.host("bare"))
	s.store("web", l)
	s.workload("Deployment", "name: nginx", "", "args: [--default-ssl-certificate="+s.namespace+"/web]", "")
	s.ingress(metav1.ObjectMeta{Name: "bare"}, "", s.host("bare"))
	defer s.kubectl("delete", "ingress/bare")
	s.run("web", "--check", "--address", s.serve(l.TLS(intermediate)).String()).
		Exits(1, "serves it as the default for "+s.host("bare"))
	s.run("web", "--check", "--address", s.serve(l.TLS(intermediate), own.TLS(intermediate)).String()).
		Exits(0, "Verified.")
}

func TestStaleSinceTheCertificateWasWritten(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	secret, written := s.store("web", issue(s.host("www"))), time.Now().Add(-5*time.Hour).UTC().Truncate(time.Second)
	secret.ManagedFields[0].Time, secret.Labels = new(metav1.NewTime(written)), map[string]string{"labelled": "later"}
	_, err := s.plane.Client.CoreV1().
		Secrets(s.namespace).
		Update(t.Context(), secret, metav1.UpdateOptions{FieldManager: "another"})
	harness.Must(t, err)
	s.expose("shop", "web", s.host("www"), s.serve(issue(s.host("www"), ageing).TLS(intermediate)))

	s.run("web", "--check").Exits(1, "written   "+written.Format(time.RFC3339))
	s.run("--check").Exits(1, "stale for at least ", "in the Secret by "+written.Format(time.RFC3339))
	got := harness.JSON[report](s.run("--check", "-o", "json")).Secrets[0]
	if stale := got.Consumers[0].Endpoints[0].StaleSeconds; !got.WrittenAt.Equal(written) || stale < 5*3600-2 ||
		stale > 6*3600 {
		t.Errorf("written at %s, and stale for %d s", got.WrittenAt, stale)
	}
}
