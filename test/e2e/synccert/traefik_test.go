//go:build system

package synccert

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// startTraefik returns its port once it serves l for host. It watches only the given
// sites, and publishes an address for Gateways but none for Ingresses, which has no port.
func (s site) startTraefik(port int, host string, l leaf, others ...site) string {
	s.Helper()
	program, err := testplane.Program(s.Context(), "traefik", "traefik=3.7.1")
	harness.Must(s, err)
	address, namespaces := fmt.Sprintf("127.0.0.1:%d", port), []string{s.namespace}
	for _, other := range others {
		namespaces = append(namespaces, other.namespace)
	}
	command := exec.CommandContext(s.Context(), program,
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=INFO",
		"--entrypoints.websecure.address="+address, "--entrypoints.websecure.http.tls=true",
		"--providers.providersthrottleduration=1s",
		"--providers.kubernetesingress.namespaces="+strings.Join(namespaces, ","),
		"--providers.kubernetesgateway.namespaces="+strings.Join(namespaces, ","),
		"--providers.kubernetesgateway.statusaddress.ip=127.0.0.1")
	command.Dir = s.TempDir()
	command.Env = []string{"KUBECONFIG=" + s.plane.Kubeconfig, "HOME=" + command.Dir}
	process, err := testplane.StartProcess(command, filepath.Join(command.Dir, "traefik.log"))
	harness.Must(s, err)
	s.Cleanup(process.Kill)
	harness.Must(
		s,
		process.WaitUntil(
			s.Context(),
			2*time.Minute,
			func(ctx context.Context) error { return serves(ctx, address, host, l) },
		),
	)
	return address
}

func (s site) freePort() int {
	s.Helper()
	port, err := testplane.FreePort(s.Context())
	harness.Must(s, err)
	return port
}

func TestTraefikIngress(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"), testcert.Hosts(s.host("api")))
	s.store("web", old)
	s.ingress(metav1.ObjectMeta{Name: "shop"}, "web", s.host("www"), s.host("api"))
	address := s.startTraefik(s.freePort(), s.host("www"), old)

	// Waiting cannot help a host that the certificate lacks, so this ends long before its 20 minutes.
	s.wantStates(s.run("web", "--address", address, "-o", "json").Exits(1, "does not cover its host "+s.host("api")),
		"Ingress shop api default", "Ingress shop www current")

	s.wantStates(
		s.run(s.renew(renewed, "--address", address, "-o", "json")...).Exits(0),
		"Ingress shop api current",
		"Ingress shop www current",
	)
	harness.Must(t, serves(t.Context(), address, s.host("api"), renewed))
	harness.Must(t, serves(t.Context(), address, s.host("www"), renewed))

	s.run(s.renew(old, "--address", address, "--allow-host-loss")...).
		Exits(0, "expires before the one that it replaces")
	harness.Must(t, serves(t.Context(), address, s.host("www"), old))
}

func TestTraefikGatewayInAnotherNamespace(t *testing.T) {
	t.Parallel()
	s, edge := newSite(t), newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"), testcert.Hosts(s.host("api")))
	s.store("web", old)
	port := s.freePort()
	edge.create(`
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: %[1]s}
spec: {controllerName: traefik.io/gateway-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: %[1]s
  listeners:
  - name: https
    protocol: HTTPS
    port: %[2]d
    hostname: "*.%[1]s.test"
    allowedRoutes: {namespaces: {from: Same}}
    tls:
      mode: Terminate
      certificateRefs: [{group: "", kind: Secret, namespace: %[1]s, name: web}]
`, s.namespace, port)
	s.run("web", "--check").Exits(0, "no ReferenceGrant in namespace "+s.namespace, "no endpoints to probe")

	s.grant("Gateway", edge)
	address := s.startTraefik(port, s.host("www"), old, edge)
	s.wantStates(
		s.run(s.renew(renewed, "-o", "json")...).Exits(0),
		"Gateway edge api current",
		"Gateway edge www current",
	)
	harness.Must(t, serves(t.Context(), address, s.host("api"), renewed))
}

// Of Secrets for the same names, Traefik serves the one whose namespace sorts first.
func TestTraefikServesAStaleCopyInsteadOfTheRenewal(t *testing.T) {
	t.Parallel()
	first, s := newSite(t), newSite(t)
	if s.namespace < first.namespace {
		first, s = s, first
	}
	host := s.host("www")
	old, renewed, next := issue(host, ageing), issue(host), issue(host, testcert.Valid(-time.Minute, 400*day))
	for _, each := range []site{first, s} {
		each.store("web", old)
		each.ingress(metav1.ObjectMeta{Name: "shop"}, "web", host)
	}
	address := s.startTraefik(s.freePort(), host, old, first)

	s.run(s.renew(renewed, "--address", address, "--wait-timeout=3s")...).Exits(1, "stale",
		"the served certificate is in Secret "+first.namespace+"/web",
		"sync-cert web -n "+first.namespace+" --from "+s.namespace+"/web")
	first.run("web", "--from", s.namespace+"/web", "--ca-file", s.file(root.CertPEM()), "--address", address).Exits(0)
	harness.Must(t, serves(t.Context(), address, host, renewed))

	s.wantStates(s.run(s.renew(next, "--address", address, "--update-copies", "-o", "json")...).Exits(0),
		"Ingress shop www current", "Ingress shop www current")
	harness.Must(t, serves(t.Context(), address, host, next))
}
