package bootstrap_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

const (
	clusterYAML = `---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: prod}
spec:
  controlPlaneRef: {kind: KubeadmControlPlane, name: prod-cp}
`
	externalYAML = `
    clusterConfiguration:
      etcd:
        external:
          endpoints: ["https://127.0.0.1:2379"]
          caFile: /pki/etcd-ca.crt
          certFile: /pki/client.crt
          keyFile: /pki/client.key`
)

// controlPlane takes lines of kubeadmConfigSpec, indented by four.
func controlPlane(config string) string {
	return `---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: prod-cp}
spec:
  kubeadmConfigSpec:` + config + "\n"
}

func stacked(config string) string  { return clusterYAML + controlPlane("\n    "+config) }
func external(config string) string { return clusterYAML + controlPlane(externalYAML+"\n    "+config) }

// secret takes keys and values in turn.
func secret(name string, data ...string) string {
	text := "---\napiVersion: v1\nkind: Secret\nmetadata: {name: " + name + ", labels: {cluster.x-k8s.io/cluster-name: prod}}\ndata:\n"
	for i := 0; i < len(data); i += 2 {
		text += fmt.Sprintf("  %s: %q\n", data[i], b64(data[i+1]))
	}
	return text
}

func pairSecret(name string, p *testcert.Pair) string {
	return secret(name, "tls.crt", crt(p), "tls.key", key(p))
}

func unlabelled(manifest string) string {
	return swap(manifest, "cluster.x-k8s.io/cluster-name", "team")
}

// swap replaces texts, each of which must be there.
func swap(text string, pairs ...string) string {
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			panic("no " + pairs[i] + " in the fixture")
		}
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	return text
}

func etcdSecrets() string {
	return secret("prod-etcd", "tls.crt", crt(etcdCA)) + pairSecret("prod-apiserver-etcd-client", etcdClient)
}

// clientFiles is the client pair in files, where Cluster API does not look.
func clientFiles(cert, key string) string {
	return fmt.Sprintf(
		"files: [{path: /pki/client.crt, encoding: base64, content: %s}, {path: /pki/client.key, content: %s}]",
		b64(cert),
		quote(key),
	)
}

func kubeconfig(server, client *testcert.Pair) string {
	return fmt.Sprintf(
		`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: prod, user: u}}],
 clusters: [{name: prod, cluster: {server: "https://127.0.0.1:6443", certificate-authority-data: %s}}],
 users: [{name: u, user: {client-certificate-data: %s, client-key-data: %s}}]}`,
		b64(crt(server)),
		b64(crt(client)),
		b64(key(client)),
	)
}

func kubeconfigSecret(config string) string {
	return secret("prod-kubeconfig", "value", config) + "type: cluster.x-k8s.io/secret\n"
}

func checkLocal(t testing.TB, manifest string, o bootstrap.ClusterAPIOptions) (bootstrap.Report, error) {
	o.Manifests, o.ExpiresWithin = []bootstrap.File{{Name: "cluster.yaml", Data: []byte(manifest)}}, margin
	return bootstrap.CheckClusterAPI(t.Context(), nil, o)
}

type manifestCases map[string]struct{ manifest, want string }

// run ignores the note on what will be generated, which nearly every case has.
func (cases manifestCases) run(t *testing.T, o bootstrap.ClusterAPIOptions) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			report, err := checkLocal(t, c.manifest, o)
			report.Findings = slices.DeleteFunc(
				report.Findings,
				func(f bootstrap.Finding) bool { return f.ID == "will-be-generated" },
			)
			expect(t, report, err, c.want)
		})
	}
}
