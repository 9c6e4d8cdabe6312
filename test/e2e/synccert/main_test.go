// Package synccert tests sync-cert against a real API server, real Traefik and a stand-in
// for ingress-gce. Every address that it is made to dial is a listener of these tests.
package synccert

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

// customResources have no schema, so tests spell out what the real ones would default.
var customResources = []struct{ group, version, kind, plural, scope string }{
	{"gateway.networking.k8s.io", "v1", "GatewayClass", "gatewayclasses", "Cluster"},
	{"gateway.networking.k8s.io", "v1", "Gateway", "gateways", "Namespaced"},
	{"gateway.networking.k8s.io", "v1", "ListenerSet", "listenersets", "Namespaced"},
	{"gateway.networking.k8s.io", "v1", "HTTPRoute", "httproutes", "Namespaced"},
	{"gateway.networking.k8s.io", "v1", "GRPCRoute", "grpcroutes", "Namespaced"},
	{"gateway.networking.k8s.io", "v1", "TLSRoute", "tlsroutes", "Namespaced"},
	{"gateway.networking.k8s.io", "v1", "BackendTLSPolicy", "backendtlspolicies", "Namespaced"},
	{"gateway.networking.k8s.io", "v1beta1", "ReferenceGrant", "referencegrants", "Namespaced"},
	{"networking.istio.io", "v1", "Gateway", "gateways", "Namespaced"},
	{"route.openshift.io", "v1", "Route", "routes", "Namespaced"},
	{"gateway.networking.x-k8s.io", "v1alpha1", "XListenerSet", "xlistenersets", "Namespaced"},
	{"projectcontour.io", "v1", "HTTPProxy", "httpproxies", "Namespaced"},
	{"traefik.io", "v1alpha1", "IngressRoute", "ingressroutes", "Namespaced"},
	{"traefik.io", "v1alpha1", "TLSStore", "tlsstores", "Namespaced"},
	{"cert-manager.io", "v1", "Certificate", "certificates", "Namespaced"},
	{"cert-manager.io", "v1", "CertificateRequest", "certificaterequests", "Namespaced"},
}

var install sync.Once

// site is a namespace on the shared control plane, with a domain of its own. A test runs in
// parallel unless it makes what every run sees, such as a webhook or a controller's Service.
type site struct {
	*testing.T
	plane     *testplane.Plane
	namespace string
}

func newSite(t *testing.T) site {
	t.Helper()
	plane := harness.SharedPlane(t)
	install.Do(func() {
		var manifests strings.Builder
		for _, r := range customResources {
			fmt.Fprintf(&manifests, `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[4]s.%[1]s, annotations: {api-approved.kubernetes.io: "unapproved, for tests"}}
spec:
  group: %[1]s
  scope: %[5]s
  names: {kind: %[3]s, plural: %[4]s}
  versions:
  - {name: %[2]s, served: true, storage: true, subresources: {status: {}},
     schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, r.group, r.version, r.kind, r.plural, r.scope)
		}
		harness.Kubectl(
			t,
			plane,
			manifests.String(),
			"create",
			"-f",
			"-",
			"-f",
			"testdata/first-release-roles.yaml",
			"-f",
			filepath.Join(harness.Root, "deploy/rbac/sync-cert.yaml"),
		)
		harness.Must(t, plane.AwaitCRDs(t.Context()))
	})
	return site{T: t, plane: plane, namespace: harness.Namespace(t, plane)}
}

func (s site) host(label string) string { return label + "." + s.namespace + ".test" }

func (s site) args(args ...string) []string {
	return append([]string{"sync-cert", "-n", s.namespace}, args...)
}

func (s site) run(args ...string) harness.Result {
	s.Helper()
	return harness.Run(s, s.plane.Kubeconfig, s.args(args...)...)
}

func (s site) kubectl(args ...string) string {
	s.Helper()
	return harness.Kubectl(s, s.plane, "", append([]string{"-n", s.namespace}, args...)...).Stdout
}

func (s site) create(format string, args ...any) {
	s.Helper()
	harness.Kubectl(
		s,
		s.plane,
		fmt.Sprintf(format, args...),
		"-n",
		s.namespace,
		"create",
		"--validate=false",
		"-f",
		"-",
	)
}

func (s site) setStatus(object, format string, args ...any) {
	s.Helper()
	s.kubectl("patch", object, "--subresource=status", "--type=merge", "-p", "status: "+fmt.Sprintf(format, args...))
}

func (s site) file(data ...[]byte) string {
	s.Helper()
	file, err := os.CreateTemp(s.TempDir(), "input")
	harness.Must(s, err)
	defer file.Close()
	for _, part := range data {
		_, err = file.Write(part)
		harness.Must(s, err)
	}
	return file.Name()
}

func (s site) store(name string, l leaf, edits ...func(*corev1.Secret)) *corev1.Secret {
	s.Helper()
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{"tls.crt": l.chainPEM(), "tls.key": l.KeyPEM()},
	}
	for _, edit := range edits {
		edit(secret)
	}
	secret, err := s.plane.Client.CoreV1().Secrets(s.namespace).Create(s.Context(), secret, metav1.CreateOptions{})
	harness.Must(s, err)
	return secret
}

func (s site) secret(name string) *corev1.Secret {
	s.Helper()
	secret, err := s.plane.Client.CoreV1().Secrets(s.namespace).Get(s.Context(), name, metav1.GetOptions{})
	harness.Must(s, err)
	return secret
}

func (s site) wantUntouched(secret *corev1.Secret) {
	s.Helper()
	if s.secret(secret.Name).ResourceVersion != secret.ResourceVersion {
		s.Fatalf("Secret %s was written", secret.Name)
	}
}

func (s site) wantStored(name string, l leaf) {
	s.Helper()
	if data := s.secret(
		name,
	).Data; string(data["tls.crt"]) != string(l.chainPEM()) ||
		string(data["tls.key"]) != string(l.KeyPEM()) {
		s.Fatalf(
			"Secret %s does not hold the certificate for %s and its key:\n%s",
			name,
			l.Cert.DNSNames,
			data["tls.crt"],
		)
	}
}

type report struct {
	DryRun   bool     `json:"dryRun"`
	Warnings []string `json:"warnings"`
	Verified bool     `json:"verified"`
	Secrets  []struct {
		Namespace string    `json:"namespace"`
		Name      string    `json:"name"`
		Changed   bool      `json:"changed"`
		WrittenAt time.Time `json:"writtenAt"`
		Problems  []string  `json:"problems"`
		Consumers []struct {
			Kind      string `json:"kind"`
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
			Host      string `json:"host"`
			State     string `json:"state"`
			Endpoints []struct {
				Address      string `json:"address"`
				StaleSeconds int    `json:"staleSeconds"`
			} `json:"endpoints"`
		} `json:"consumers"`
		Workloads []struct {
			Name   string `json:"name"`
			Action string `json:"action"`
		} `json:"workloads"`
	} `json:"secrets"`
}

// wantStates takes a line of "KIND NAME LABEL STATE" for each consumer, with the first label of its host.
// The name of an Address is "*".
func (s site) wantStates(result harness.Result, want ...string) {
	s.Helper()
	var got []string
	for _, secret := range harness.JSON[report](result).Secrets {
		for _, c := range secret.Consumers {
			label, _, _ := strings.Cut(c.Host, ".")
			if c.Kind == "Address" {
				c.Name = "*"
			}
			got = append(got, strings.Join([]string{c.Kind, c.Name, label, c.State}, " "))
		}
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		s.Fatalf("consumers are %q, want %q: %s", got, want, result)
	}
}
