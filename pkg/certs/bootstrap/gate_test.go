package bootstrap_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
)

func TestNothingIsDropped(t *testing.T) {
	const missing = " error:secret-missing error:secret-missing"
	const kustomization = "apiVersion: kustomize.config.k8s.io/v1beta1\n"
	patch := "{apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, metadata: {name: prod-cp}, spec: {replicas: 5}}"
	for name, c := range map[string]struct {
		files []string
		want  string
	}{
		"broken, then sound":   {[]string{external(""), stacked("")}, "error:object-clash" + missing},
		"sound, then broken":   {[]string{stacked(""), external("")}, "error:object-clash"},
		"a patch":              {[]string{external(""), patch, "patches: [{path: p.yaml}]"}, "error:object-clash unverified:kustomization-not-built" + missing},
		"a base elsewhere":     {[]string{stacked(""), kustomization + "resources: [a.yaml, ../base]"}, "unverified:kustomization-not-built"},
		"another namespace":    {[]string{stacked(""), kustomization + "namespace: team"}, "unverified:kustomization-not-built"},
		"a list of the files":  {[]string{stacked(""), kustomization + "resources: [./a.yaml]"}, ""},
		"the same twice":       {[]string{stacked(""), swap(stacked(""), "{name: prod}", "\n  name: prod # again")}, ""},
		"two CAs of one name":  {[]string{stacked("") + pairSecret("prod-ca", ca), pairSecret("prod-ca", otherCA)}, "error:object-clash"},
		"two unread Secrets":   {[]string{stacked("") + secret("x", "k", "1"), secret("x", "k", "2")}, ""},
		"a Helm template":      {[]string{"metadata:\n  {{- include \"x\" . }}\n  name: x", external("")}, "error:input-unreadable" + missing},
		"one that is YAML too": {[]string{swap(stacked("clusterConfiguration: {etcd: {{ .Values.etcd }}}"), "prod", "test"), stacked("")}, "error:input-unreadable"},
		"kubeadm's own config": {[]string{stacked(""), "{apiVersion: kubeadm.k8s.io/v1beta4, kind: InitConfiguration}"}, "unverified:material-unchecked"},
	} {
		t.Run(name, func(t *testing.T) {
			var o bootstrap.ClusterAPIOptions
			for _, text := range c.files {
				o.Manifests = append(o.Manifests, bootstrap.File{Data: []byte(text)})
			}
			report, err := bootstrap.CheckClusterAPI(t.Context(), nil, o)
			expect(t, report.Ignore("will-be-generated"), err, c.want)
		})
	}
}

func inFiles(pathsAndContents ...string) string {
	var entries []string
	for i := 0; i < len(pathsAndContents); i += 2 {
		entries = append(
			entries,
			fmt.Sprintf("{path: %s, content: %s}", pathsAndContents[i], quote(pathsAndContents[i+1])),
		)
	}
	return "files: [" + strings.Join(entries, ", ") + "]"
}

func TestMaterialBesideTheClustersSecrets(t *testing.T) {
	const pki, invalid, unchecked = "/etc/kubernetes/pki/", "error:encryption-config-invalid", "unverified:material-unchecked"
	leaf, stranger, withCA := ca.Issue("a"), otherCA.Issue("a"), pairSecret("prod-ca", ca)
	join := func(fields string) string {
		return stacked("joinConfiguration: {discovery: {bootstrapToken: {" + fields + "}}}")
	}
	fromSecret := func(name string) string {
		return stacked("files: [{path: /x, contentFrom: {secret: {name: " + name + ", key: k}}}]")
	}
	admin := kubeconfig(ca, leaf)
	manifestCases{
		"encryption config":    {stacked(inFiles("/enc", encryptionConfig(32))), "warning:file-unused"},
		"with a short key":     {stacked(inFiles("/enc", encryptionConfig(5))), invalid},
		"so, from a Secret":    {fromSecret("x") + secret("x", "k", encryptionConfig(5)), invalid},
		"so, in a lone Secret": {stacked("") + secret("x", "k", encryptionConfig(5)), invalid},
		"with a variable": {
			stacked(inFiles("/enc", swap(encryptionConfig(3), b64("kkk"), "\"${KEY}\""))),
			"unverified:value-unknown",
		},
		"named by the flag": {
			stacked(
				inFiles(
					"/enc",
					"TODO",
				) + "\n    clusterConfiguration: {apiServer: {extraArgs: {encryption-provider-config: /enc}, extraVolumes: [{hostPath: /enc, mountPath: /enc}]}}",
			),
			invalid,
		},
		"written by a script": {stacked(inFiles("/x.sh", "cat >/enc <<E\n"+encryptionConfig(5)+"E\n")), unchecked},
		"PEM in a command":    {stacked("preKubeadmCommands: [" + quote("echo '"+crt(ca)+"'") + "]"), unchecked},

		"a leaf pair": {
			stacked(inFiles(pki+"apiserver.crt", crt(leaf), pki+"apiserver.key", key(leaf))) + withCA,
			"",
		},
		"of another CA": {
			stacked(inFiles(pki+"apiserver.crt", crt(stranger), pki+"apiserver.key", key(stranger))) + withCA,
			"error:wrong-issuer",
		},
		"of an unseen CA": {
			stacked(inFiles(pki+"apiserver.crt", crt(leaf), pki+"apiserver.key", key(leaf))),
			unchecked,
		},
		"mismatched anywhere": {
			stacked(inFiles("/opt/a.pem", crt(leaf), "/opt/a-key.pem", key(stranger))),
			"error:key-mismatch",
		},
		"under other names":  {stacked(inFiles("/opt/cert.pem", crt(leaf), "/opt/key.pem", key(leaf))), ""},
		"so, and mismatched": {stacked(inFiles("/opt/cert.pem", crt(leaf), "/opt/key.pem", key(stranger))), unchecked},
		"placeholders": {
			stacked(inFiles(pki+"oidc.crt", "<redacted>", pki+"x.key", "<redacted>", "/opt/a.crt", "TODO")),
			"error:placeholder error:placeholder warning:placeholder",
		},
		"PEM by its content": {
			stacked(inFiles("/etc/certs/cacert", crt(ca), "/etc/certs/cut", crt(ca)[:200])),
			"warning:unparsable",
		},
		"an SSH key": {stacked(inFiles("/root/.ssh/id.pub", "ssh-ed25519 AAAA")), ""},
		"key before the CA": {
			stacked("") + secret("prod-ca", "tls.crt", key(ca)+crt(ca), "tls.key", key(ca)),
			"error:pem-form",
		},
		"one CA for three": {
			stacked("") + withCA + pairSecret("prod-proxy", ca) + pairSecret("prod-etcd", ca),
			"warning:ca-shared warning:ca-shared",
		},

		"a token": {join("token: abcdef.0123456789abcdef"), "unverified:join-unverified"},
		"malformed": {
			join("token: CHANGEME, caCertHashes: [abc123]"),
			"error:join-invalid error:join-invalid",
		},
		"a hash, and no CA":  {join("caCertHashes: ['sha256:" + strings.Repeat("0", 64) + "']"), unchecked},
		"Azure's own Secret": {fromSecret("prod-md-0-azure-json"), "info:secret-unseen"},
		"the cluster's own":  {fromSecret("prod-ca"), "info:secret-unseen"},
		"cert-manager's CA": {
			stacked("") + "---\n{kind: Certificate, spec: {secretName: prod-ca, privateKey: {algorithm: Ed25519}}}",
			"unverified:secret-unseen error:not-a-ca error:key-type warning:secret-label",
		},
		"rightly asked for": {
			stacked(
				"",
			) + "---\n{kind: Certificate, spec: {secretName: prod-ca, isCA: true, secretTemplate: {labels: {cluster.x-k8s.io/cluster-name: prod}}}}",
			"unverified:secret-unseen",
		},

		"kubeconfig, local CA": {
			stacked("") + withCA + kubeconfigSecret(swap(admin, "-data: "+b64(crt(ca)), ": /home/me/ca.crt")),
			"error:kubeconfig-invalid",
		},
		"without credentials": {
			stacked("") + withCA + secret("prod-kubeconfig", "value", swap(admin, "client-certificate-data", "x")),
			"error:kubeconfig-invalid info:kubeconfig-not-renewed",
		},
		"etcd mis-indented": {stacked("etcd: {external: {endpoints: [x]}}"), "error:etcd-config"},
		"two files, one path": {
			swap(external(""), "/pki/etcd-ca.crt", pki+"ca.crt") + etcdSecrets(),
			"error:etcd-config",
		},
	}.run(t, bootstrap.ClusterAPIOptions{})
}

func TestRKE2(t *testing.T) {
	const tls = "/var/lib/rancher/rke2/server/tls/"
	cluster := func(spec string) string {
		return swap(
			clusterYAML,
			"KubeadmControlPlane",
			"RKE2ControlPlane",
		) + "---\n{kind: RKE2ControlPlane, metadata: {name: prod-cp}, spec: {" + spec + "}}\n"
	}
	datastore := cluster("serverConfig: {externalDatastoreSecret: {name: x, namespace: default}}")
	encrypting := cluster("serverConfig: {secretsEncryption: {provider: secretbox, encryptionKeySecret: {name: x}}}")
	const elsewhere = "files: [{path: /x, contentFrom: {secret: {name: x, namespace: other, key: k}}}]"
	manifestCases{
		"datastore": {
			datastore + secret(
				"x",
				"endpoint",
				"e",
				"ca.pem",
				crt(ca),
				"cert.pem",
				crt(etcdClient),
				"key.pem",
				key(etcdClient),
			),
			"",
		},
		"half of one": {
			datastore + secret("x", "ca.pem", "<redacted>", "cert.pem", crt(etcdClient)),
			"error:secret-key-missing error:secret-key-missing error:placeholder",
		},
		"unseen":         {datastore, "unverified:secret-unseen"},
		"encryption key": {encrypting + secret("x", "encryptionKey", strings.Repeat("k", 32)), ""},
		"too short": {
			encrypting + secret("x", "encryptionKey", strings.Repeat("k", 16)),
			"error:encryption-config-invalid",
		},
		"registry": {
			cluster(
				"privateRegistriesConfig: {configs: {r: {authSecret: {name: x}, tls: {tlsConfigSecret: {name: x}}}}}",
			) + secret(
				"x",
				"username",
				"u",
				"ca.crt",
				"TODO",
			),
			"error:secret-key-missing error:placeholder",
		},
		"CA files": {
			cluster(inFiles(tls+"server-ca.crt", crt(ca), tls+"server-ca.key", key(otherCA))),
			"error:key-mismatch warning:secret-missing info:file-not-consulted info:file-not-consulted",
		},
		"another namespace": {cluster(elsewhere) + secret("x, namespace: other", "k", "v"), ""},
		"but not for kubeadm": {
			stacked(elsewhere) + secret("x, namespace: other", "k", "v"),
			"unverified:secret-unseen",
		},
	}.run(t, bootstrap.ClusterAPIOptions{})
}

func TestClusterClassPatches(t *testing.T) {
	const (
		missing, unknown = "error:secret-missing error:secret-missing", "unverified:patch-undetermined"
		etcd             = "{external: {endpoints: ['https://127.0.0.1:2379'], caFile: /a, certFile: /b, keyFile: /c}}"
		root             = "/spec/template/spec/kubeadmConfigSpec"
		addEtcd          = "{op: add, path: " + root + "/clusterConfiguration/etcd, value: " + etcd + "}"
	)
	class := func(patches ...string) string {
		return `{kind: Cluster, metadata: {name: prod}, spec: {topology: {class: c, workers: {machineDeployments: [{class: gpu-large}]}}}}
---
{kind: KubeadmControlPlaneTemplate, metadata: {name: t}, spec: {template: {spec: {kubeadmConfigSpec: {files: [{path: /a.sh}]}}}}}
---
{kind: KubeadmConfigTemplate, metadata: {name: w}, spec: {template: {spec: {}}}}
---
{kind: ClusterClass, metadata: {name: c}, spec: {controlPlane: {ref: {kind: KubeadmControlPlaneTemplate, name: t}},
 workers: {machineDeployments: [{class: gpu-large, bootstrap: {templateRef: {kind: KubeadmConfigTemplate, name: w}}}]}, patches: [` + strings.Join(
			patches,
			", ",
		) + "]}}"
	}
	patch := func(operations string) string {
		return "{name: p, definitions: [{selector: {kind: KubeadmControlPlaneTemplate, matchResources: {controlPlane: true}}, jsonPatches: [" + operations + "]}]}"
	}
	forWorkers := func(names string) string {
		return "{definitions: [{selector: {kind: KubeadmConfigTemplate, matchResources: {machineDeploymentClass: {names: [" + names + "]}}}, " +
			"jsonPatches: [{op: add, path: /spec/template/spec/files/-, value: {path: /x, encoding: b64}}]}]}"
	}
	manifestCases{
		"adds external etcd": {class(patch(addEtcd)), missing},
		"by a plain template": {
			class(patch(swap(addEtcd, "value: "+etcd, "valueFrom: {template: "+quote(etcd)+"}"))),
			missing,
		},
		"and removes it again": {
			class(patch(addEtcd), patch("{op: remove, path: "+root+"/clusterConfiguration/etcd/external}")),
			"",
		},
		"replaces an endpoint": {
			class(
				patch(
					addEtcd + ", {op: replace, path: " + root + "/clusterConfiguration/etcd/external/endpoints/0, value: x}",
				),
			),
			missing + " error:etcd-config",
		},
		"from a variable":    {class(patch(swap(addEtcd, "value: "+etcd, "valueFrom: {variable: etcd}"))), unknown},
		"on a condition":     {class(swap(patch(addEtcd), "name: p", "enabledIf: '{{ .on }}'")), unknown},
		"never":              {class(swap(patch(addEtcd), "name: p", "enabledIf: 'false'")), ""},
		"for another object": {class(swap(patch(addEtcd), "controlPlane: true", "infrastructureCluster: true")), ""},
		"replaces nothing":   {class(patch(swap(addEtcd, "op: add", "op: replace"))), unknown},
		"prepends a file": {
			class(patch("{op: add, path: " + root + "/files/0, value: {path: /a.sh}}")),
			"error:field-conflict",
		},
		"for these workers": {class(forWorkers("'gpu-*'")), "error:file-encoding"},
		"for other workers": {class(forWorkers("cpu")), ""},
	}.run(t, bootstrap.ClusterAPIOptions{})
}

func TestTheCauseComesFirst(t *testing.T) {
	report := must(
		checkLocal(t, external(clientFiles(crt(etcdClient), key(etcdClient))), bootstrap.ClusterAPIOptions{}),
	)
	if first := report.Findings[0]; !strings.HasPrefix(first.Message, "Cluster API does not consult files") {
		t.Errorf("got %+v", first)
	}
}

func TestARunningClusterKeepsItsKubeconfig(t *testing.T) {
	secrets := pairSecret("prod-ca", otherCA) + kubeconfigSecret(kubeconfig(ca, ca.Issue("admin")))
	for _, id := range []bootstrap.ID{"wrong-issuer", "kubeconfig-ca-mismatch"} {
		expectFix(
			t,
			must(checkLocal(t, stacked("")+"status: {initialized: true}\n"+secrets, bootstrap.ClusterAPIOptions{})),
			id,
			"restore prod-ca",
		)
	}
	// Manifests in Git have no status, though their cluster runs.
	expectFix(
		t,
		must(checkLocal(t, stacked("")+secrets, bootstrap.ClusterAPIOptions{})),
		"kubeconfig-ca-mismatch",
		"keep it, and restore prod-ca",
	)
}
