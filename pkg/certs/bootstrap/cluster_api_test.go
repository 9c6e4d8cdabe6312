package bootstrap_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
)

func TestSecrets(t *testing.T) {
	admin, withCA := ca.Issue("admin"), stacked("")+pairSecret("prod-ca", ca)
	client := pairSecret("prod-apiserver-etcd-client", etcdClient)
	pinned := func(pin string) string {
		return stacked(
			"joinConfiguration: {discovery: {bootstrapToken: {caCertHashes: ["+pin+"]}}}",
		) + pairSecret(
			"prod-ca",
			ca,
		)
	}
	manifestCases{
		"stacked needs none":        {stacked(""), ""},
		"empty external is stacked": {stacked("clusterConfiguration: {etcd: {external: {}}}"), ""},
		"external needs two":        {external(""), "error:secret-missing error:secret-missing"},
		"external with both":        {external("") + etcdSecrets(), ""},
		"only the CA": {
			external("") + secret("prod-etcd", "tls.crt", crt(etcdCA)),
			"error:secret-missing",
		},
		"unlabelled etcd Secrets": {external("") + unlabelled(etcdSecrets()), "info:secret-label info:secret-label"},
		"etcd CA with an empty key": {
			external("") + client + secret("prod-etcd", "tls.crt", crt(etcdCA), "tls.key", ""),
			"error:etcd-ca-key",
		},
		"etcd CA with its key": {external("") + client + pairSecret("prod-etcd", etcdCA), "warning:etcd-ca-key"},
		"type tls without a key": {
			external("") + client + secret("prod-etcd", "tls.crt", crt(etcdCA)) + "type: kubernetes.io/tls\n",
			"error:secret-invalid",
		},
		"wrong data key": {
			external("") + client + secret("prod-etcd", "ca.crt", crt(etcdCA)),
			"error:secret-key-missing",
		},
		"PEM under data": {swap(withCA, `"`+b64(crt(ca))+`"`, quote(crt(ca))), "error:secret-invalid"},
		"stringData wins": {
			stacked(
				"",
			) + secret(
				"prod-ca",
				"tls.crt",
				"old",
				"tls.key",
				key(ca),
			) + "stringData: {tls.crt: " + quote(
				crt(ca),
			) + "}\n",
			"",
		},
		"keyless CA": {stacked("") + secret("prod-ca", "tls.crt", crt(ca)), "error:secret-key-missing"},
		"SOPS": {
			swap(withCA, b64(key(ca)), "ENC[AES256_GCM,data:abc]"),
			"unverified:value-unknown",
		},
		"variable as data": {swap(withCA, b64(key(ca)), "${CA_KEY}"), "unverified:value-unknown"},
		"a dump without Secrets": {
			stacked("") + "status: {initialized: true}\n",
			strings.Repeat("unverified:secret-unseen ", 5),
		},

		"managed etcd": {
			swap(external(""), "  controlPlaneRef", "  managedExternalEtcdRef: {name: e}\n  controlPlaneRef"),
			"unverified:secret-unseen unverified:secret-unseen",
		},
		"made by operators": {
			external(
				"",
			) + "---\n{kind: SealedSecret, metadata: {name: prod-etcd}}\n---\n{kind: Certificate, spec: {secretName: prod-apiserver-etcd-client}}",
			"unverified:secret-unseen unverified:secret-unseen",
		},
		"made by kustomize": {
			external("") + client + "---\nsecretGenerator: [{name: prod-etcd}]",
			"unverified:secret-unseen",
		},

		"http endpoint": {swap(external(""), "https:", "http:") + etcdSecrets(), "error:etcd-config"},
		"no endpoints":  {swap(external(""), `"https://127.0.0.1:2379"`, "") + etcdSecrets(), "error:etcd-config"},
		"as a variable": {swap(external(""), `["https://127.0.0.1:2379"]`, "${ENDPOINTS}") + etcdSecrets(), ""},
		"relative paths": {
			swap(external(""), "/pki/client", "client") + etcdSecrets(),
			"error:etcd-config error:etcd-config",
		},

		"kubeadm's name":       {stacked("") + pairSecret("prod-front-proxy-ca", ca), "warning:secret-near-miss"},
		"control plane's name": {stacked("") + pairSecret("prod-cp-ca", ca), "warning:secret-near-miss"},
		"typo":                 {stacked("") + pairSecret("prod-ectd", ca), "warning:secret-near-miss"},
		"labelled, misnamed":   {stacked("") + pairSecret("prd-ca", ca), "warning:secret-near-miss"},
		"another namespace":    {stacked("") + pairSecret("prod-ca, namespace: other", ca), "warning:secret-near-miss"},
		"unrelated":            {stacked("") + pairSecret("prod-registry-ca", ca), "unverified:material-unchecked"},
		"another cluster's":    {stacked("") + swap(stacked("")+pairSecret("prod-ca", ca), "prod", "prod-etcd"), ""},

		"unlabelled CA":         {stacked("") + unlabelled(pairSecret("prod-ca", ca)), "error:secret-label"},
		"but with a kubeconfig": {unlabelled(withCA) + kubeconfigSecret(kubeconfig(ca, admin)), "warning:secret-label"},
		"another's label":       {swap(withCA, "cluster-name: prod", "cluster-name: test"), "warning:secret-label"},

		"kubeconfig":            {withCA + kubeconfigSecret(kubeconfig(ca, admin)), ""},
		"unlabelled kubeconfig": {withCA + unlabelled(kubeconfigSecret(kubeconfig(ca, admin))), "error:secret-label"},
		"of another CA": {
			withCA + kubeconfigSecret(kubeconfig(otherCA, otherCA.Issue("admin"))),
			"warning:kubeconfig-ca-mismatch error:wrong-issuer",
		},
		"without its CA": {
			stacked("") + kubeconfigSecret(kubeconfig(ca, admin)),
			"warning:kubeconfig-ca-mismatch",
		},
		"encoded twice": {withCA + kubeconfigSecret(b64(kubeconfig(ca, admin))), "error:kubeconfig-invalid"},
		"the user's own": {
			withCA + secret("prod-kubeconfig", "value", kubeconfig(ca, admin)),
			"info:kubeconfig-not-renewed",
		},
		"cannot be renewed": {
			withCA + kubeconfigSecret(swap(kubeconfig(ca, admin), ": prod,", ": kubernetes,")),
			"warning:kubeconfig-not-renewed",
		},

		"right pin": {pinned(fmt.Sprintf("'sha256:%x'", sha256.Sum256(ca.Cert.RawSubjectPublicKeyInfo))), ""},
		"wrong pin": {pinned("'sha256:00'"), "error:ca-hash-mismatch"},
	}.run(t, bootstrap.ClusterAPIOptions{})
}

func TestFiles(t *testing.T) {
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	must(writer.Write(etcdClient.CertPEM()))
	writer.Close()
	file := func(fields string) string {
		return external("files: [{path: /pki/client.crt, "+fields+"}]") + etcdSecrets()
	}
	const fromSecret = "files: [{path: /etc/x, contentFrom: {secret: {name: x, key: k}}}]"
	manifestCases{
		"instead of Secrets": {
			external(clientFiles(crt(etcdClient), key(etcdClient))),
			"error:secret-missing error:secret-missing info:file-not-consulted info:file-not-consulted",
		},
		"and bad besides": {
			external(clientFiles(crt(etcdClient), "REDACTED")),
			"error:secret-missing error:secret-missing error:placeholder info:file-not-consulted info:file-not-consulted",
		},
		"a CA": {
			stacked("files: [{path: /etc/kubernetes/pki/ca.crt, content: " + quote(crt(ca)) + "}]"),
			"warning:secret-missing info:file-not-consulted",
		},
		"same as the Secret": {external(clientFiles(crt(etcdClient), key(etcdClient))) + etcdSecrets(), ""},
		"over the Secret": {
			file("content: " + quote(crt(etcdCA.Issue("c")))),
			"warning:file-overrides-secret error:key-mismatch",
		},
		"gzip+base64": {file("encoding: gzip+base64, content: " + b64(zipped.String())), ""},
		"not gzip": {
			file("encoding: gzip+base64, content: " + b64(crt(etcdClient))),
			"error:file-encoding",
		},
		"PEM called base64":    {file("encoding: base64, content: " + quote(crt(etcdClient))), "error:file-encoding"},
		"base64 not called so": {file("content: " + b64(crt(etcdClient))), "error:file-encoding"},
		"unknown encoding":     {file("encoding: b64, content: x"), "error:file-encoding"},
		"template":             {file("contentFormat: Template, content: x"), "unverified:value-unknown"},
		"gzip in Ignition": {
			stacked(
				"format: ignition\n    files: [{path: /x, encoding: gzip+base64, content: " + b64(
					zipped.String(),
				) + "}]",
			),
			"error:file-encoding",
		},
		"other PEM, lenient": {
			stacked("files: [{path: /etc/ssl/own.crt, content: " + b64(crt(ca)) + "}]"),
			"warning:file-encoding",
		},
		"a script": {
			stacked(`files: [{path: /x.sh, content: "echo ${HOME} {{ ds.meta_data.hostname }}"}]`),
			"",
		},
		"twice": {stacked("files: [{path: /x}, {path: /x}]"), "error:field-conflict"},
		"long in v1beta1": {
			stacked("files: [{path: /x, content: " + strings.Repeat("a", 10241) + "}]"),
			"error:file-too-large",
		},
		"long in v1alpha4": {
			swap(stacked("files: [{path: /x, content: "+strings.Repeat("a", 10241)+"}]"), "v1beta1", "v1alpha4"),
			"",
		},
		"at the limit": {stacked("files: [{path: /x, content: " + strings.Repeat("é", 10240) + "}]"), ""},
		"long in v1beta2": {
			swap(stacked("files: [{path: /x, content: "+strings.Repeat("a", 10241)+"}]"), "v1beta1", "v1beta2"),
			"error:file-too-large",
		},
		"from a Secret":      {stacked(fromSecret) + secret("x", "k", ""), ""},
		"from an unseen one": {stacked(fromSecret), "unverified:secret-unseen"},
		"from a missing key": {stacked(fromSecret) + secret("x", "other", "v"), "error:secret-key-missing"},
		"decoded twice": {
			file("encoding: base64, contentFrom: {secret: {name: x, key: k}}") + secret("x", "k", crt(etcdClient)),
			"error:file-encoding",
		},
		"password": {
			stacked(
				"users: [{name: u, passwd: p, passwdFrom: {secret: {name: x, key: k}}}]",
			) + secret(
				"x",
				"other",
				"v",
			),
			"error:field-conflict error:secret-key-missing",
		},
	}.run(t, bootstrap.ClusterAPIOptions{})
}

func TestResolvingClusters(t *testing.T) {
	const missing = " error:secret-missing error:secret-missing"
	template := swap(
		controlPlane(strings.ReplaceAll(externalYAML, "\n", "\n    ")),
		"Plane\n",
		"PlaneTemplate\n",
		"\n  kubeadmConfigSpec",
		"\n  template:\n    spec:\n      kubeadmConfigSpec",
	)
	class := func(patch string) string {
		return template + "---\n{kind: ClusterClass, metadata: {name: std}, spec: {controlPlane: {ref: {kind: KubeadmControlPlaneTemplate, name: prod-cp}}, patches: [" + patch + "]}}\n"
	}
	patch := func(path string) string {
		return "{name: p, definitions: [{selector: {kind: KubeadmControlPlaneTemplate}, jsonPatches: [{path: /spec/template/spec/kubeadmConfigSpec/" + path + "}]}]}"
	}
	topology := swap(
		clusterYAML,
		"controlPlaneRef: {kind: KubeadmControlPlane, name: prod-cp}",
		"topology: {class: std}",
	)
	provider := func(kind string) string { return swap(clusterYAML+controlPlane(""), "KubeadmControlPlane", kind) }
	const workers = `---
{kind: MachineDeployment, metadata: {name: md}, spec: {clusterName: prod, template: {spec: {bootstrap: {configRef: {kind: KubeadmConfigTemplate, name: w}}}}}}
---
{kind: KubeadmConfigTemplate, metadata: {name: w}, spec: {template: {spec: {files: [{path: /x, contentFrom: {secret: {name: x, key: k}}}]}}}}
`
	const machine = "---\n{kind: Machine, metadata: {name: m, labels: {cluster.x-k8s.io/control-plane: ''}}, spec: {clusterName: prod, bootstrap: {configRef: {kind: KubeadmConfig, name: c}}}}\n"
	manifestCases{
		"by label": {
			swap(
				controlPlane(externalYAML),
				"prod-cp}",
				"x, labels: {cluster.x-k8s.io/cluster-name: prod}}",
			) + etcdSecrets(),
			"",
		},
		"by owner": {
			swap(
				controlPlane(externalYAML),
				"prod-cp}",
				"x, ownerReferences: [{kind: Cluster, name: prod}]}",
			) + etcdSecrets(),
			"",
		},
		"no name": {controlPlane(externalYAML), "unverified:cluster-name-unknown" + missing},
		"no name, some Secrets": {
			controlPlane(externalYAML) + etcdSecrets(),
			"unverified:cluster-name-unknown" + strings.Repeat(
				" unverified:secret-unseen unverified:material-unchecked",
				2,
			),
		},
		"no control plane": {clusterYAML, "unverified:reference-unresolved"},
		"standalone Machine": {
			machine + "---\nkind: KubeadmConfig\nmetadata: {name: c}\nspec:" + externalYAML,
			missing,
		},
		"workers": {stacked("") + workers + secret("x", "other", "v"), "error:secret-key-missing"},
		"variable in names": {
			swap(
				external("")+etcdSecrets(),
				"name: prod",
				`name: "${CLUSTER_NAME}`,
				`${CLUSTER_NAME}}`,
				`${CLUSTER_NAME}"}`,
				"-cp}",
				`-cp"}`,
				", labels",
				`", labels`,
			),
			"",
		},

		"class": {topology + class(patch("clusterConfiguration/etcd/local/imageTag")), missing},
		"class in v1beta2": {
			swap(topology+class(""), "class: std", "classRef: {name: std}", "{ref:", "{templateRef:"),
			missing,
		},
		"class unseen": {topology, "unverified:reference-unresolved"},
		"class alone": {
			class(""),
			"unverified:cluster-name-unknown unverified:secret-unseen unverified:secret-unseen",
		},
		"patch of etcd": {
			topology + class(patch("clusterConfiguration/etcd")),
			"unverified:patch-undetermined",
		},
		"patch of endpoints": {
			topology + class(patch("clusterConfiguration/etcd/external/endpoints")),
			"unverified:patch-undetermined" + missing,
		},
		"patch of files": {topology + class(patch("files/-")) + etcdSecrets(), "unverified:patch-undetermined"},
		"patch by an extension": {
			topology + class("{name: p, external: {generateExtension: x}}"),
			"unverified:patch-undetermined unverified:patch-undetermined",
		},

		"k3s": {
			provider(
				"KThreesControlPlane",
			) + secret(
				"prod-cca",
				"tls.crt",
				crt(ca),
				"tls.key",
				key(otherCA),
			) + secret(
				"prod-proxy",
			),
			"error:key-mismatch",
		},
		"k3s's two CAs": {
			provider(
				"KThreesControlPlane",
			) + pairSecret(
				"prod-ca",
				ca,
			) + pairSecret(
				"prod-cca",
				otherCA,
			) + kubeconfigSecret(
				kubeconfig(ca, otherCA.Issue("admin")),
			),
			"",
		},
		"RKE2": {
			provider("RKE2ControlPlane") + pairSecret("prod-etcd-peer", ca) + secret("prod-token", "token", "t"),
			"warning:secret-near-miss error:secret-key-missing",
		},
		"hosted, with workers": {
			provider(
				"HostedControlPlane",
			) + workers + secret(
				"x",
				"k",
				"",
			) + secret(
				"prod-ca",
				"tls.crt",
				crt(ca),
				"tls.key",
				"unused",
			),
			"unverified:control-plane-unknown",
		},
	}.run(t, bootstrap.ClusterAPIOptions{})

	manifestCases{
		"control plane":  {controlPlane(externalYAML) + etcdSecrets(), ""},
		"without a kind": {"spec:\n  kubeadmConfigSpec:" + externalYAML, missing},
		"bare config":    {externalYAML + "\n" + etcdSecrets(), ""},
		"class":          {class(""), missing},
		"Secrets alone": {
			secret("prod-ca", "tls.crt", crt(ca), "tls.key", key(otherCA)),
			"unverified:control-plane-unknown error:key-mismatch",
		},
	}.run(t, bootstrap.ClusterAPIOptions{ClusterName: "prod"})
}

func TestAMissingSecretIsNamedAtTheLineThatNeedsIt(t *testing.T) {
	report, err := checkLocal(t, external(""), bootstrap.ClusterAPIOptions{Namespace: "my team"})
	expect(t, report, err, "error:secret-missing error:secret-missing info:will-be-generated")
	f := report.Findings[0]
	const fix = "kubectl create secret generic prod-etcd -n 'my team' --from-file=tls.crt=etcd-ca.crt && " +
		"kubectl label secret prod-etcd -n 'my team' cluster.x-k8s.io/cluster-name=prod && " +
		"kubectl annotate kubeadmcontrolplane --selector=cluster.x-k8s.io/cluster-name=prod -n 'my team' --overwrite "
	if f.Object != "Secret my team/prod-etcd" || f.File != "cluster.yaml" || f.Line != 16 ||
		!strings.HasPrefix(f.Fix.String(), fix) {
		t.Errorf("got %+v", f)
	}
}
