package synccert

import (
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestGatewayListenersAndListenerSets(t *testing.T) {
	t.Parallel()
	s, team := newSite(t), newSite(t)
	l := issue(s.host("www"), testcert.Hosts(s.host("api"), s.host("admin")))
	s.store("web", l)
	port := s.serve(l.TLS(intermediate)).Port
	s.create(`
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  allowedListeners: {namespaces: {from: All}}
  listeners:
  - {name: any, port: %[1]d, tls: {certificateRefs: [{name: web}]}}
  - {name: admin, port: %[1]d, hostname: %[2]s, tls: {certificateRefs: [{name: another}]}}
  - {name: tunnel, port: %[1]d, hostname: tunnel.test, tls: {mode: Passthrough, certificateRefs: [{name: web}]}}
  - {name: vault, port: %[1]d, hostname: vault.test, tls: {certificateRefs: [{group: example.test, kind: Cert, name: web}]}}
`, port, s.host("admin"))
	s.setStatus(
		"gateways.gateway.networking.k8s.io/edge",
		`{addresses: [{value: 127.0.0.1}, {type: NamedAddress, value: reserved}]}`,
	)
	team.create(`
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {name: team}
spec:
  parentRef: {name: edge, namespace: %[1]s}
  listeners: [{name: www, port: %[2]d, hostname: %[3]s, tls: {certificateRefs: [{namespace: %[1]s, name: web}]}}]
`, s.namespace, port, s.host("www"))

	s.grant("Gateway", team)
	s.wantStates(s.run("web", "--check", "-o", "json").Exits(0, "no ReferenceGrant"), "Gateway edge api current")
	s.grant("ListenerSet", team)
	s.wantStates(s.run("web", "--check", "-o", "json").Exits(0),
		"Gateway edge api current", "ListenerSet team www current")

	allow := func(namespaces string) {
		s.kubectl(
			"patch",
			"gateways.gateway.networking.k8s.io/edge",
			"--type=merge",
			"-p",
			"spec: {allowedListeners: {namespaces: "+namespaces+"}}",
		)
	}
	allow("{from: Same}")
	s.wantStates(
		s.run("web", "--check", "-o", "json").Exits(0, "does not allow it to attach"),
		"Gateway edge api current",
		"Gateway edge www current",
	)
	allow("{from: Selector, selector: {matchLabels: {kubernetes.io/metadata.name: " + team.namespace + "}}}")
	s.wantStates(
		s.run("web", "--check", "-o", "json").Exits(0),
		"Gateway edge api current",
		"ListenerSet team www current",
	)
}

func TestIstioReadsTheSecretBesideItsPods(t *testing.T) {
	t.Parallel()
	s, app := newSite(t), newSite(t)
	l := issue(s.host("www"))
	s.store(
		"web",
		l,
		func(secret *corev1.Secret) { secret.Data["cert"], secret.Data["key"] = l.chainPEM(), l.KeyPEM() },
	)
	app.store("web", l)
	s.create(`
apiVersion: v1
kind: Pod
metadata: {name: gateway, labels: {istio: %[1]s, app: gateway}}
spec: {containers: [{name: proxy, image: proxy}]}
---
apiVersion: v1
kind: Service
metadata: {name: gateway}
spec: {type: LoadBalancer, selector: {app: gateway}, ports: [{port: %[2]d, targetPort: 8443}]}
`, s.namespace, s.serve(l.TLS(intermediate)).Port)
	s.setStatus("service/gateway", `{loadBalancer: {ingress: [{ip: 127.0.0.1}]}}`)
	app.create(`
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: mesh}
spec:
  selector: {istio: %s}
  servers:
  - {port: {name: https, number: 8443}, hosts: ["./%s"], tls: {mode: SIMPLE, credentialName: web}}
  - {port: {name: http, number: 80}, hosts: ["*"]}
`, s.namespace, s.host("www"))

	s.wantStates(
		s.run("web", "--check", "-o", "json").Exits(0, "Istio serves the keys cert and key"),
		"Gateway.networking.istio.io mesh www current",
	)
	app.run("web", "--check").Exits(0, "Istio reads it from namespace "+s.namespace, "no endpoints")
}

func TestOpenShiftRouteAndAWSBalancer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", renewed)
	s.create(`
apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: shop}
spec: {host: %[1]s, tls: {termination: edge, externalCertificate: {name: web}}}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: inline}
spec: {host: %[1]s, tls: {termination: edge}}
`, s.host("www"))
	s.ingress(
		metav1.ObjectMeta{
			Name:        "alb",
			Annotations: map[string]string{"alb.ingress.kubernetes.io/certificate-arn": "arn:aws:acm:x"},
		},
		"web",
		s.host("www"),
	)
	result := s.run("web", "--check", "-o", "json", "--address", s.serve(old.TLS(intermediate)).String())
	s.wantStates(
		result.Exits(1, "does not read the Secret", "import the new one over arn:aws:acm:x"),
		"Ingress alb www stale",
		"Route shop www stale",
	)
}

func (s site) workload(kind, metadata, spec, container, volumes string) {
	s.Helper()
	s.create(`
apiVersion: apps/v1
kind: %s
metadata: {%s}
spec:
  %s
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: c, image: i, %s}], volumes: [%s]}
`, kind, metadata, spec, container, volumes)
}

const envFromWeb = `envFrom: [{secretRef: {name: web}}]`

func TestRestartRollsOnceForEachCertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.store("web", issue(s.host("www"), ageing))
	const volume = `{name: v, secret: {secretName: web}}`
	s.workload("Deployment", "name: env", "", envFromWeb, "")
	s.workload("StatefulSet", "name: subpath", "", `volumeMounts: [{name: v, mountPath: /c, subPath: tls.crt}]`, volume)
	s.workload("DaemonSet", "name: volume", "", `volumeMounts: [{name: v, mountPath: /c}]`, volume)
	s.workload("Deployment", `name: reloaded, annotations: {reloader.stakater.com/auto: "true"}`, "", envFromWeb, "")
	s.workload("DaemonSet", "name: manual", "updateStrategy: {type: OnDelete}", envFromWeb, "")
	s.workload("Deployment", "name: unrelated", "", `envFrom: [{secretRef: {name: another}}]`, "")
	s.create(
		`{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: c, image: i, %s}]}}`,
		envFromWeb,
	)
	wantRolls := func(n int) {
		t.Helper()
		got := s.kubectl(
			"get",
			"deployments,statefulsets,daemonsets",
			"-o",
			"jsonpath={range .items[*]}{.metadata.name}={.metadata.generation} {end}",
		)
		if want := fmt.Sprintf("env=%d reloaded=1 unrelated=1 subpath=%[1]d manual=1 volume=1 ", n+1); got != want {
			t.Fatalf("generations are %q, want %q", got, want)
		}
	}

	renewed := issue(s.host("www"))
	s.run(s.renew(renewed)...).Exits(0, "/env (env): not restarted", "--restart")
	// A later run cannot see what was replaced, but it sees a Pod that is older than the certificate.
	s.setStatus("pod/bare", "{phase: Running}")
	time.Sleep(time.Second)
	s.renewWeb(issue(s.host("www")))
	s.renewWeb(renewed)
	s.run("web").Exits(0, "/bare may hold the old certificate")
	s.run("web", "--restart", "--dry-run").Exits(0, "restarted (dry run)")
	wantRolls(0)

	// There are no controllers here, so no rollout ends.
	actions := map[string]string{}
	for _, w := range harness.JSON[report](s.run("web", "--restart", "--wait-timeout=1s", "-o", "json").Exits(1, "the rollout of Deployment")).Secrets[0].Workloads {
		actions[w.Name] = w.Action
	}
	want := map[string]string{
		"env":      "restarted",
		"subpath":  "restarted",
		"volume":   "none",
		"reloaded": "none",
		"manual":   "needs-restart",
		"bare":     "needs-restart",
	}
	if !maps.Equal(actions, want) {
		t.Errorf("actions are %v, want %v", actions, want)
	}
	s.setStatus(
		"deployment/env",
		"{observedGeneration: 2, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}",
	)
	s.setStatus("statefulset/subpath", "{observedGeneration: 2, replicas: 1, updatedReplicas: 1, readyReplicas: 1}")
	s.run(s.renew(renewed, "--restart")...).Exits(0, "already restarted")
	wantRolls(1)
	// Pods may have started with the old one since.
	s.run(s.renew(issue(s.host("www"), ageing), "--wait=false")...).Exits(0)
	s.run(s.renew(renewed, "--restart", "--wait=false")...).Exits(0)
	wantRolls(2)
	s.run(s.renew(issue(s.host("www")), "--restart", "--wait=false")...).Exits(0)
	wantRolls(3)
}

func (s site) grant(kind string, to site) {
	s.Helper()
	s.create(`
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata: {generateName: grant-}
spec:
  from: [{group: gateway.networking.k8s.io, kind: %s, namespace: %s}]
  to: [{group: "", kind: Secret, name: web}]
`, kind, to.namespace)
}
