// Package doctor shows that doctor finds each kind of trouble, under its own role.
package doctor

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/bootstrap/clusterapi"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

const day = 24 * time.Hour

// writeKey has a name as the plugin generates it, 30 days ago.
var writeKey = "key-" + time.Now().Add(-30*day).UTC().Format("20060102T150405Z") + "-abcd"

type check struct{ ID, State, Summary, Next string }

type report struct {
	Time                       time.Time
	Cluster, ClusterUID, Error string
	Checks                     []check
	Stored                     []struct {
		Key   string
		Count int
	}
	History []struct{ Command string }
	Leaked  map[string]int
}

type cluster struct {
	*testing.T
	plane *testplane.Plane
	// kubeconfig has only the role for doctor.
	kubeconfig string
}

func newCluster(t *testing.T, options testplane.Options) cluster {
	plane := harness.Plane(t, options)
	harness.Kubectl(t, plane, "", "apply", "-f", filepath.Join(harness.Root, "deploy/rbac"))
	return cluster{t, plane, harness.As(t, plane, "kubectl-secrets-doctor")}
}

func (c cluster) doctor(args ...string) harness.Result {
	c.Helper()
	return harness.Run(c, c.kubeconfig, append([]string{"doctor"}, args...)...)
}

// finds demands the exit code, and a check's state and words. It returns the whole report.
func (c cluster) finds(code int, want check, args ...string) report {
	c.Helper()
	result := c.doctor(append(args, "-o=json")...).Exits(code)
	r, found := harness.JSON[report](result), false
	for _, got := range r.Checks {
		if (got.State == "ok") != (got.Next == "") {
			c.Errorf("trouble, and only trouble, has a next command: %+v", got)
		}
		found = found || got.ID == want.ID && got.State == want.State &&
			strings.Contains(got.Summary, want.Summary) && strings.Contains(got.Next, want.Next)
	}
	if !found {
		c.Fatalf("want %+v: %s", want, result)
	}
	return r
}

// with creates objects that last until the test ends.
func (c cluster) with(format string, args ...any) {
	c.Helper()
	objects := "---\n" + fmt.Sprintf(format, args...)
	harness.Kubectl(c, c.plane, objects, "create", "--validate=false", "-f", "-")
	c.Cleanup(func() { harness.Kubectl(c, c.plane, objects, "delete", "-f", "-") })
}

func (c cluster) withCertificate(name string, pair *testcert.Pair) {
	c.with(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: kubernetes.io/tls,
  stringData: {tls.crt: %q, tls.key: %q}}`, name, pair.CertPEM(), pair.KeyPEM())
}

// withStored puts a Secret straight into etcd.
func (c cluster) withStored(key string, secret *corev1.Secret) {
	harness.Must(c, c.plane.StoreSecret(c.Context(), key, secret))
	path := "/registry/secrets/" + secret.Namespace + "/" + secret.Name
	c.Cleanup(func() {
		_, err := c.plane.Etcd.Delete(context.WithoutCancel(c.Context()), path)
		harness.Must(c, err)
	})
}

// through returns the cluster behind a proxy with its own certificate, which forwards what allow lets pass.
func (c cluster) through(validity time.Duration, allow func(*http.Request) bool) cluster {
	server, err := url.Parse(c.plane.Config.Host)
	harness.Must(c, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, err = rest.TransportFor(c.plane.Config)
	harness.Must(c, err)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Del("Authorization"); allow(r) {
			proxy.ServeHTTP(w, r)
		} else {
			http.Error(w, "not here", http.StatusForbidden)
		}
	}))
	pair := c.plane.CA.Issue("proxy", testcert.Hosts("127.0.0.1"), testcert.Valid(-2*day, validity))
	front.TLS, front.Config.ErrorLog = &tls.Config{
		Certificates: []tls.Certificate{pair.TLS()},
	}, log.New(io.Discard, "", 0)
	front.StartTLS()
	c.Cleanup(front.Close)
	c.kubeconfig, err = c.plane.WriteKubeconfig(front.URL, "unused")
	harness.Must(c, err)
	return c
}

func anything(*http.Request) bool { return true }

func TestAnEncryptedCluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t,
		testplane.Options{EncryptionConfig: testplane.EncryptionConfig(writeKey, "old"), AutomaticReload: true})
	harness.Must(t, c.plane.SeedSecrets(t.Context(), 0, 20))
	for _, test := range []struct {
		name string
		run  func(cluster)
	}{
		{"sound", cluster.testSound},
		{"it only reads", cluster.testOnlyReads},
		{"unchecked", cluster.testUnchecked},
		{"metrics and contexts", cluster.testMetricsAndContexts},
		{"what is stored", cluster.testStored},
		{"certificates", cluster.testCertificates},
		{"the API server's certificate", cluster.testServerCertificate},
		{"an upgrade would lose the config", cluster.testUpgrade},
		{"a managed cluster", cluster.testManaged},
		{"leaks", cluster.testLeaks},
		{"Cluster API", cluster.testClusterAPI},
		{"a rotation", cluster.testRotation},
		{"a lost key", cluster.testLostKey},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(cluster{t, c.plane, c.kubeconfig}) })
	}
}

func (c cluster) testSound() {
	r := c.finds(0, check{"encryption", "ok", writeKey, ""})
	states := map[string]string{}
	for _, got := range r.Checks {
		states[got.ID] = got.State
	}
	want := map[string]string{
		"encryption":       "ok",
		"plaintext":        "ok",
		"key-age":          "ok",
		"rotation":         "unchecked",
		"api-servers":      "ok",
		"restart":          "ok",
		"readable":         "ok",
		"snapshots":        "warning",
		"cert-expiry":      "ok",
		"cert-served":      "ok",
		"cert-renewal":     "ok",
		"api-server-certs": "ok",
		"leaked-secrets":   "ok",
	}
	if !maps.Equal(states, want) {
		c.Errorf("got %+v", r.Checks)
	}
	inEtcd, err := c.plane.StoredKeys(c.Context(), "/registry/secrets/")
	harness.Must(c, err)
	if len(r.Stored) != 1 || r.Stored[0].Count != inEtcd[r.Stored[0].Key] || r.Time.IsZero() || r.ClusterUID == "" {
		c.Errorf("etcd holds %v, and the evidence is %+v", inEtcd, r)
	}
	screen, rows := c.doctor().Exits(0, "0 problems").Stdout, 0
	for line := range strings.Lines(screen) {
		rows += (len(line)-2)/80 + 1
	}
	if c.Log("\n" + screen); rows > 23 {
		c.Errorf("it takes %d rows of 80 columns", rows)
	}
	c.finds(1, check{"key-age", "problem", "30d old", "kubectl secrets"}, "--max-key-age=29d")
}

func (c cluster) testOnlyReads() {
	admin := c.through(365*day, func(r *http.Request) bool {
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews") {
			c.Errorf("it sent %s %s", r.Method, r.URL)
		}
		return true
	})
	admin.doctor().Exits(0)
	admin.doctor("--nodes").Exits(2, "doctor --yes")
	admin.finds(0, check{"node-pki", "unchecked", "kubeadm", ""}, "--nodes", "--yes")
}

func (c cluster) testUnchecked() {
	c.doctor("--strict").Exits(1, "not all was checked in rotation")

	weak := cluster{c.T, c.plane, harness.As(c, c.plane, "kubectl-secrets-status")}
	weak.finds(0, check{"encryption", "ok", "", ""})
	weak.finds(0, check{"plaintext", "unchecked", "missing permission", "help rbac"})
	if r := weak.finds(1, check{"leaked-secrets", "unchecked", "", ""}, "--strict"); r.Stored != nil ||
		r.Leaked != nil {
		c.Errorf("what was not read must be null: %+v", r)
	}

	noMetrics := c.through(365*day, func(r *http.Request) bool { return r.URL.Path != "/metrics" })
	noMetrics.finds(0, check{"encryption", "unchecked", "metrics", ""})
	noMetrics.finds(0, check{"leaked-secrets", "ok", "20 Secrets", ""})

	stranger, err := c.plane.WriteKubeconfig(c.plane.Config.Host, "wrong")
	harness.Must(c, err)
	cluster{c.T, c.plane, stranger}.finds(2, check{"encryption", "unchecked", "could not be asked", ""})
}

// withAStranger returns two contexts: this cluster, and the same with a wrong token.
func (c cluster) withAStranger() cluster {
	stranger, err := c.plane.WriteKubeconfig(c.plane.Config.Host, "wrong")
	harness.Must(c, err)
	contexts := map[string]string{"prod": c.kubeconfig, `odd"\`: stranger}
	c.kubeconfig = filepath.Join(c.TempDir(), "kubeconfig")
	harness.Must(c, testplane.MergeKubeconfigs(c.kubeconfig, contexts))
	return c
}

func (c cluster) testMetricsAndContexts() {
	c.doctor("-o=prometheus").Exits(0, `key="`+writeKey+`"} 20`)
	many := c.withAStranger()
	many.doctor("--all-contexts").Exits(2, "could not run", "0 problems", "--context prod")
	many.doctor("--all-contexts", "-o=prometheus").Exits(2, `reached{context="odd\"\\",`, `reached{context="prod",`)
}

func secret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

func (c cluster) testStored() {
	c.withStored(testplane.Plaintext, secret("plain"))
	c.finds(1, check{"plaintext", "problem", "1 stored as plaintext", "kubectl secrets reencrypt"})
	c.withStored("old", secret("behind"))
	c.finds(1, check{"rotation", "problem", "under old", ""})
}

func (c cluster) testCertificates() {
	ca, host := testcert.NewCA("root"), testcert.Hosts("shop.test")
	c.withCertificate("soon", ca.Issue("shop", host, testcert.Valid(-80*day, 5*day)))
	c.finds(0, check{"cert-expiry", "warning", "default/soon", "sync-cert soon -n default --check"})
	c.withCertificate("past", ca.Issue("shop", host, testcert.Valid(-80*day, -day)))
	c.finds(1, check{"cert-expiry", "problem", "default/past", "sync-cert past -n default --check"})

	stale := httptest.NewUnstartedServer(nil)
	stale.TLS = &tls.Config{
		Certificates: []tls.Certificate{ca.Issue("shop", host, testcert.Valid(-9*day, 50*day)).TLS()},
	}
	stale.Config.ErrorLog = log.New(io.Discard, "", 0)
	stale.StartTLS()
	defer stale.Close()
	_, port, _ := strings.Cut(stale.Listener.Addr().String(), ":")
	c.withCertificate("web", ca.Issue("shop", host))
	for _, kind := range [][]any{{"gateways", "gateway.networking.k8s.io", "Gateway"}, {"certificates", "cert-manager.io", "Certificate"}} {
		c.with(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: %[1]s.%[2]s, annotations: {api-approved.kubernetes.io: unapproved}},
  spec: {group: %[2]s, scope: Namespaced, names: {kind: %[3]s, plural: %[1]s}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, kind...)
	}
	harness.Must(c, c.plane.AwaitCRDs(c.Context()))
	c.with(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: shop},
  spec: {listeners: [{name: https, protocol: HTTPS, port: %s, hostname: shop.test, tls: {certificateRefs: [{name: web}]}}]},
  status: {addresses: [{value: 127.0.0.1}]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: shop}, spec: {secretName: soon},
  status: {conditions: [{type: Issuing, status: "False", reason: Failed, message: rate limited}]}}`, port)
	c.finds(1, check{"cert-served", "problem", "", "kubectl secrets sync-cert"})
	c.finds(1, check{"cert-renewal", "problem", "rate limited", "cmctl status certificate"})
	harness.Kubectl(c, c.plane, "", "annotate", "secret", "soon", "cert-manager.io/certificate-name=shop")
	blind := c.through(365*day, func(r *http.Request) bool { return !strings.HasSuffix(r.URL.Path, "/certificates") })
	blind.finds(1, check{"cert-renewal", "unchecked", "cannot be listed", ""})
}

func (c cluster) testServerCertificate() {
	c.through(10*day, anything).finds(0, check{"api-server-certs", "warning", "expires on", "status -o yaml"})
	expired := c.through(-day, anything)
	expired.finds(2, check{"api-server-certs", "problem", "expired on", "check-bootstrap --pki-dir"})
	expired.doctor().Exits(2, "expired on")
}

func (c cluster) testUpgrade() {
	c.with(`{apiVersion: v1, kind: ConfigMap, metadata: {name: kubeadm-config, namespace: kube-system},
  data: {ClusterConfiguration: "apiVersion: kubeadm.k8s.io/v1beta4"}}
---
{apiVersion: v1, kind: Pod, metadata: {name: kube-apiserver-cp1, namespace: kube-system,
  labels: {component: kube-apiserver}, annotations: {kubernetes.io/config.mirror: x}},
  spec: {nodeName: cp1, terminationGracePeriodSeconds: 0, volumes: [{name: v, hostPath: {path: /enc}}],
    containers: [{name: kube-apiserver, image: server, volumeMounts: [{name: v, mountPath: /enc}],
      command: [kube-apiserver, --encryption-provider-config=/enc/enc.yaml]}]}}`)
	c.finds(0, check{"restart", "warning", "an upgrade by kubeadm would drop", "kubectl secrets status"})
	c.through(10*day, anything).finds(0, check{"api-server-certs", "warning", "expires on", "check-bootstrap --nodes"})
}

func (c cluster) testManaged() {
	c.with(`{apiVersion: v1, kind: Node, metadata: {name: worker, labels: {kubernetes.azure.com/cluster: x}}}`)
	c.finds(0, check{"encryption", "ok", "the key belongs to AKS", ""})
}

func (c cluster) testLeaks() {
	token := secret("bootstrap-token-abcdef")
	token.Namespace, token.Type = "kube-system", corev1.SecretTypeBootstrapToken
	token.Data = map[string][]byte{"token-id": []byte("abcdef"), "expiration": []byte("2020-01-01T00:00:00Z")}
	token.CreationTimestamp = metav1.NewTime(time.Now().Add(-day))
	c.withStored(writeKey, token)
	r := c.finds(0, check{"leaked-secrets", "warning", "1 bootstrap-token", "prune-orphans"})
	if !maps.Equal(r.Leaked, map[string]int{"bootstrap-token": 1}) {
		c.Errorf("leaked: %v", r.Leaked)
	}
}

func (c cluster) testClusterAPI() {
	harness.Must(c, clusterapi.Install(c.Context(), c.plane))
	c.doctor().Exits(0).Lacks("cluster-api")
	harness.Must(c, clusterapi.Seed(c.Context(), c.plane, "default", 1))
	c.finds(0, check{"cluster-api", "ok", "1 Cluster", ""})
	harness.Kubectl(c, c.plane, "", "delete", "secret", "c0-ca")
	c.finds(1, check{"cluster-api", "problem", "c0-ca", "check-bootstrap -A"})
	harness.Kubectl(c, c.plane, "", "delete", "clusters.cluster.x-k8s.io", "--all")
}

// step runs a step of a rotation, and returns what doctor said while that was under way.
func (c cluster) step(command string) (meanwhile harness.Result) {
	c.Helper()
	restart, err := c.plane.ReloadCommand(c.Context(), func(string, string) error {
		meanwhile = c.doctor()
		return c.plane.Restart(c.Context())
	})
	harness.Must(c, err)
	harness.Run(c, c.plane.Kubeconfig, command, "--yes",
		"--encryption-config", c.plane.Servers[0].EncryptionConfigPath, "--reload-command", restart).Exits(0)
	return meanwhile
}

func (c cluster) testRotation() {
	c.step("reencrypt").Exits(0, "reencrypt is being run by", "status --watch")
	if r := c.finds(0, check{"rotation", "ok", "", ""}); len(r.History) != 1 || r.History[0].Command != "reencrypt" {
		c.Errorf("the history is %+v", r.History)
	}
	identity, err := age.GenerateX25519Identity()
	harness.Must(c, err)
	c.finds(0, check{"snapshots", "warning", "do not carry", "backup"})
	harness.Run(c, c.plane.Kubeconfig, "backup", "--backup-recipient", identity.Recipient().String(), "--yes",
		"--encryption-config", c.plane.Servers[0].EncryptionConfigPath).Exits(0)
	c.finds(0, check{"snapshots", "ok", "", ""})
	c.doctor("--strict").Exits(0, "0 problems, 0 warnings, 0 unchecked")

	c.step("prepare")
	c.finds(1, check{"rotation", "problem", "stage prepare", ""})
}

func (c cluster) testLostKey() {
	c.withStored("lost", secret("unreadable"))
	c.finds(1, check{"readable", "problem", "", "kubectl secrets recover"})
}

func TestWithoutEncryptionAndThenWithServersThatDiffer(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{Servers: 2})
	c.finds(1, check{"encryption", "problem", "off", ""})

	harness.Must(t, os.WriteFile(c.plane.Servers[1].EncryptionConfigPath, testplane.EncryptionConfig("key1"), 0o600))
	harness.Must(t, c.plane.Servers[1].Restart(t.Context()))
	var err error
	c.kubeconfig, err = c.plane.Balancer(t.Context(), 0, c.plane.Servers...)
	harness.Must(t, err)
	c.finds(1, check{"api-servers", "problem", "same encryption config", "kubectl secrets status"})
	// Without automatic reload, a server shows nothing of a file that it has lost.
	c.finds(1, check{"restart", "unchecked", "only the config shows", "kubectl secrets status"})
	c.with(`{apiVersion: v1, kind: Node, metadata: {name: worker, labels: {kubernetes.azure.com/cluster: x}}}`)
	harness.Run(t, c.kubeconfig, "status", "--check").Exits(1, "at its next start; AKS keeps it")
}
