package synccert

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestEveryKindShowsAStaleServer(t *testing.T) {
	s, team := newSite(t), newSite(t)
	wildcard := "*." + s.namespace + ".test"
	old, renewed := issue(wildcard, ageing), issue(wildcard)
	s.store("web", renewed)
	port := s.serve(old.TLS(intermediate)).Port
	s.create(`
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge}, spec: {allowedListeners: {namespaces: {from: Same}}}}
---
apiVersion: gateway.networking.x-k8s.io/v1alpha1
kind: XListenerSet
metadata: {name: x}
spec: {parentRef: {name: edge}, listeners: [{name: x, port: %[2]d, hostname: x.%[1]s.test, tls: {certificateRefs: [{name: web}]}}]}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: mesh}
spec: {selector: {app: %[1]s}, servers: [{port: {number: %[2]d}, hosts: [istio.%[1]s.test], tls: {credentialName: "kubernetes://web"}}]}
---
apiVersion: traefik.io/v1alpha1
kind: IngressRoute
metadata: {name: route}
spec: {entryPoints: [https], routes: [{match: 'Host("route.%[1]s.test")'}], tls: {secretName: web}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nginx}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: c, image: i, args: [--default-ssl-certificate=%[1]s/web]}]}}
---
apiVersion: v1
kind: Service
metadata: {name: edge, labels: {app.kubernetes.io/name: traefik}}
spec: {type: LoadBalancer, selector: {app: %[1]s}, ports: [{name: https, port: %[2]d}]}
`, s.namespace, port)
	t.Cleanup(func() { s.kubectl("delete", "service/edge") })
	s.setStatus("service/edge", `{loadBalancer: {ingress: [{ip: 127.0.0.1}]}}`)
	s.setStatus("gateways.gateway.networking.k8s.io/edge", `{addresses: [{value: 127.0.0.1}]}`)
	team.create(`{apiVersion: projectcontour.io/v1, kind: HTTPProxy, metadata: {name: proxy},
spec: {virtualhost: {fqdn: proxy.%[1]s.test, tls: {secretName: %[1]s/web}}}}`, s.namespace)
	team.setStatus("httpproxy/proxy", `{loadBalancer: {ingress: [{ip: 127.0.0.1, ports: [{port: %d}]}]}}`, port)
	team.ingress(metav1.ObjectMeta{Name: "bare"}, "", s.host("bare"))
	t.Cleanup(func() { team.kubectl("delete", "ingress/bare") })

	s.wantStates(
		s.run("web", "--check", "-o", "json").Exits(1),
		"XListenerSet x x stale",
		"Gateway.networking.istio.io mesh istio stale",
		"HTTPProxy proxy proxy stale",
		"IngressRoute route route stale",
		"Deployment nginx bare stale",
	)
}

func TestADefaultCertificateWithoutAnAddressIsNotVerified(t *testing.T) {
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", renewed)
	s.create(
		`{apiVersion: traefik.io/v1alpha1, kind: TLSStore, metadata: {name: default}, spec: {defaultCertificate: {secretName: web}}}`,
	)
	s.run("web").Exits(0, "Not verified", "TLSStore "+s.namespace+"/default; pass --address")
	s.wantStates(
		s.run("web", "--check", "-o", "json", "--address", s.serve(old.TLS(intermediate)).String()).Exits(1),
		"TLSStore default www stale",
	)
}

func TestIstiosOwnKeysAreRenewed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", old, func(secret *corev1.Secret) {
		secret.Type, secret.Data = corev1.SecretTypeOpaque, map[string][]byte{
			"cert": old.chainPEM(),
			"key":  old.KeyPEM(),
		}
	})
	s.create(`{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: mesh},
spec: {servers: [{port: {number: 443}, hosts: [%s], tls: {credentialName: web}}]}}`, s.host("www"))
	s.run("--check", "--address", s.serve(old.TLS(intermediate)).String()).Exits(0, "1 current")
	s.run(s.renew(renewed, "--address", s.serve(renewed.TLS(intermediate)).String())...).Exits(0, "Verified.")
	if data := s.secret(
		"web",
	).Data; len(data) != 2 || string(data["cert"]) != string(renewed.chainPEM()) ||
		string(data["key"]) != string(renewed.KeyPEM()) {
		t.Errorf("cert and key were not renewed in place: %d keys", len(data))
	}
}

func TestAnIngressThatLeftGKEIsNotNudged(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l := issue(s.host("www"))
	s.store("web", l)
	s.ingress(
		metav1.ObjectMeta{
			Name:        "shop",
			Annotations: map[string]string{"kubernetes.io/ingress.class": "nginx", sslCert: "old"},
		},
		"web",
		s.host("www"),
	)
	s.publish("shop", s.serve(l.TLS(intermediate)))
	s.run("web").Exits(0, "Verified.").Lacks("ingress-gce")
}

func TestManyCopiesFitAScreen(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	address := s.serve(renewed.TLS(intermediate))
	s.store("web", old)
	for i := range 30 {
		name := fmt.Sprint("copy-", i)
		s.store(name, old, annotated("meta.helm.sh/release-name", name))
		s.expose(name, name, s.host("www"), address)
	}
	result := s.run(s.renew(renewed, "--update-copies")...).
		Exits(0, "and 29 more updated, a copy", "30 endpoints", "Verified.")
	if lines := result.String(); strings.Count(lines, "\n") > 30 {
		t.Error(lines)
	}
	s.wantStored("copy-29", renewed)
}
