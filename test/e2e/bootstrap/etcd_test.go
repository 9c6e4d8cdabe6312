package bootstrap

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// externalEtcd is a cluster whose client pair is in files, where Cluster API does not look.
func externalEtcd(client *testcert.Pair, endpoints ...string) string {
	return fmt.Sprintf(`apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: prod}
spec:
  controlPlaneRef: {kind: KubeadmControlPlane, name: prod-control-plane}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: prod-control-plane}
spec:
  kubeadmConfigSpec:
    clusterConfiguration:
      etcd:
        external:
          endpoints: ["%s"]
          caFile: /etc/kubernetes/pki/etcd/ca.crt
          certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
          keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
    files:
      - {path: /etc/kubernetes/pki/apiserver-etcd-client.crt, encoding: base64, content: %s}
      - {path: /etc/kubernetes/pki/apiserver-etcd-client.key, encoding: base64, content: %s}
`, strings.Join(endpoints, `", "`), b64(client.CertPEM()), b64(client.KeyPEM()))
}

func TestEmittedSecretsCureMaterialInFiles(t *testing.T) {
	plane := management(t)
	client, account := plane.CA.Issue(
		"kube-apiserver-etcd-client",
	), harness.As(
		t,
		plane,
		"kubectl-secrets-check-bootstrap",
	)
	manifest := tempFile(t, []byte(externalEtcd(client, plane.EtcdURL)))
	for _, format := range []string{"yaml", "json"} {
		namespace := harness.Namespace(t, plane)
		run := func(args ...string) harness.Result {
			return check(t, account, append(args, "-n", namespace, "-v=10")...)
		}

		run(
			"-f",
			manifest,
		).Exits(1, "error [secret-missing] Secret "+namespace+"/prod-etcd ("+manifest+":15)", "prod-apiserver-etcd-client", "does not consult").
			Lacks(traces(client)...)
		if half := run("-f", manifest, "--emit-secrets").Exits(1, "pass --etcd-cacert"); half.Stdout != "" {
			t.Fatalf("emitted without the CA: %s", half)
		}
		refused := tempFile(t, []byte(externalEtcd(client, plane.Config.Host)))
		if probed := run(
			"-f",
			refused,
			"--emit-secrets",
			"--probe-etcd",
			"--etcd-cacert",
			plane.Credentials.CA,
		).Exits(1, "probe of etcd failed"); probed.Stdout != "" {
			t.Fatalf("emitted after a failed probe: %s", probed)
		}
		emitted := run("-f", manifest, "--emit-secrets", "--etcd-cacert", plane.Credentials.CA, "-o", format).Exits(0)
		harness.Kubectl(t, plane, emitted.Stdout, "create", "-f", "-")

		stored, err := plane.Client.CoreV1().
			Secrets(namespace).
			Get(t.Context(), "prod-apiserver-etcd-client", metav1.GetOptions{})
		harness.Must(t, err)
		if string(stored.Data["tls.key"]) != string(client.KeyPEM()) {
			t.Fatal("the stored key is not the one from files")
		}
		expect(
			t,
			run("-f", manifest, "--strict", "--probe-etcd", "-o", "json").Lacks(traces(client)...),
			"info:etcd-reachable",
		)
		harness.Kubectl(t, plane, "", "create", "-n", namespace, "-f", manifest)
		expect(t, run("prod", "--probe-etcd", "-o", "json").Lacks(traces(client)...), "info:etcd-reachable")
	}
}

func TestThePrintedFixesWork(t *testing.T) {
	plane := management(t)
	client, namespace, dir := plane.CA.Issue("client"), harness.Namespace(t, plane), t.TempDir()
	write(t, filepath.Join(dir, "etcd-ca.crt"), plane.CA.CertPEM())
	write(t, filepath.Join(dir, "apiserver-etcd-client.crt"), client.CertPEM())
	write(t, filepath.Join(dir, "apiserver-etcd-client.key"), client.KeyPEM())
	run := func() harness.Result {
		return checkStdin(
			t,
			plane.Kubeconfig,
			externalEtcd(client, plane.EtcdURL),
			"-f",
			"-",
			"-n",
			namespace,
			"-o",
			"json",
		)
	}
	found := expect(
		t,
		run(),
		"error:secret-missing",
		"error:secret-missing",
		"info:file-not-consulted",
		"info:file-not-consulted",
	)
	for _, f := range found.Findings[:2] {
		fix := exec.CommandContext(t.Context(), "sh", "-c", f.Fix)
		fix.Dir, fix.Env = dir, []string{
			"PATH=" + plane.Assets + ":" + os.Getenv("PATH"),
			"KUBECONFIG=" + plane.Kubeconfig,
			"HOME=" + dir,
		}
		harness.Capture(t, fix).Exits(0)
	}
	expect(t, run())
	// Without their Cluster, other tests would take these for their own, misplaced.
	harness.Kubectl(t, plane, "", "delete", "secrets", "--all", "-n", namespace)
}

func TestTheProbeSaysWhichSideRefused(t *testing.T) {
	plane := harness.SharedPlane(t)
	stranger := testcert.NewCA("stranger")
	port, err := testplane.FreePort(t.Context())
	harness.Must(t, err)
	plain := httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	unnamed := httptest.NewUnstartedServer(http.NotFoundHandler())
	unnamed.TLS = &tls.Config{
		Certificates: []tls.Certificate{plane.CA.Issue("other", testcert.Hosts("other.test")).TLS()},
	}
	unnamed.StartTLS()
	defer unnamed.Close()
	for name, c := range map[string]struct {
		trusted  []byte
		issuer   *testcert.Pair
		endpoint string
		want     string
	}{
		"accepted":         {plane.CA.CertPEM(), plane.CA, plane.EtcdURL, "info [etcd-reachable]"},
		"untrusted server": {stranger.CertPEM(), stranger, plane.EtcdURL, "error [etcd-server-untrusted]"},
		"rejected client":  {append(plane.CA.CertPEM(), stranger.CertPEM()...), stranger, plane.EtcdURL, "error [etcd-client-rejected]"},
		"closed port":      {plane.CA.CertPEM(), plane.CA, fmt.Sprint("https://127.0.0.1:", port), "error [etcd-unreachable]"},
		"another name":     {plane.CA.CertPEM(), plane.CA, unnamed.URL, "a certificate for other names"},
		"no TLS":           {plane.CA.CertPEM(), plane.CA, strings.Replace(plain.URL, "http", "https", 1), "error [etcd-unexpected-reply]"},
		"not etcd":         {plane.CA.CertPEM(), plane.CA, plane.Config.Host, "error [etcd-unexpected-reply]"},
		"no CA":            {nil, plane.CA, plane.EtcdURL, "unverified [etcd-not-probed]"},
	} {
		t.Run(name, func(t *testing.T) {
			// The Secrets are missing as well, hence exit code 1 throughout.
			checkStdin(
				t,
				"",
				externalEtcd(c.issuer.Issue("client"), c.endpoint),
				"-f",
				"-",
				"--local",
				"--probe-etcd",
				"--etcd-cacert",
				tempFile(t, c.trusted),
			).
				Exits(1, c.want)
		})
	}
}
