package bootstrap_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

const (
	notMounted = "error:file-not-mounted"
	unseen     = "unverified:file-unseen"
	kmsConfig  = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources: [{resources: [secrets], " +
		"providers: [{kms: {apiVersion: v2, name: k, endpoint: 'unix:///run/kms/s.sock'}}]}]"
)

var lapsed = testcert.Valid(-2*day, -day)

func TestFlagsInClusterAPI(t *testing.T) {
	const (
		flag   = "encryption-provider-config: /etc/enc/a.yaml"
		volume = "{name: enc, hostPath: /etc/enc, mountPath: /etc/enc}"
	)
	with := func(files, flags, volumes string) string {
		return stacked(
			files + "\n    clusterConfiguration: {apiServer: {extraArgs: {" + flags + "}, extraVolumes: [" + volumes + "]}}",
		)
	}
	config, leaf := inFiles("/etc/enc/a.yaml", encryptionConfig(32)), ca.Issue("a")
	misplaced := with(inFiles("/etc/enc/b.yaml", encryptionConfig(32)), flag, volume)
	other := func(component, flags string) string {
		return stacked("clusterConfiguration: " + swap(component, "FLAGS", "extraArgs: ["+flags+"]"))
	}
	manifestCases{
		"mounted":           {with(config, flag, volume), ""},
		"not mounted":       {with(config, flag, ""), notMounted},
		"a sibling's mount": {with(config, flag, "{hostPath: /etc/en, mountPath: /etc/en}"), notMounted},
		"under another name": {
			with(config, "encryption-provider-config: /in/a.yaml", "{hostPath: /etc/enc, mountPath: /in/}"),
			"",
		},
		"by the node's name": {with(config, flag, "{hostPath: /etc/enc, mountPath: /in}"), notMounted},
		"a relative path":    {with(config, "encryption-provider-config: a.yaml", volume), notMounted},
		"a file as a folder": {
			with(config, flag, "{hostPath: /etc/enc/a.yaml, mountPath: /etc/enc/a.yaml, pathType: DirectoryOrCreate}"),
			notMounted,
		},
		"a folder as a file": {with(config, flag, swap(volume, "}", ", pathType: File}")), notMounted},
		"in the PKI folder": {
			with(swap(config, "/etc/enc", "/etc/kubernetes/pki"), swap(flag, "/etc/enc", "/etc/kubernetes/pki"), ""),
			"",
		},
		"shipped elsewhere": {misplaced, "error:file-missing"},
		"and then moved":    {misplaced + "    preKubeadmCommands: [mv /etc/enc/b.yaml /etc/enc/a.yaml]", unseen},
		"from the image":    {with("", flag, volume), unseen},
		"patches may mount": {
			with(config, flag, "") + "    initConfiguration: {patches: {directory: /p}}",
			"unverified:file-not-mounted",
		},
		"a variable":   {with("", "audit-policy-file: '${POLICY}'", ""), "unverified:value-unknown"},
		"a KMS socket": {with(inFiles("/etc/enc/a.yaml", kmsConfig), flag, volume), notMounted},
		"so, mounted": {
			with(
				inFiles("/etc/enc/a.yaml", kmsConfig),
				flag,
				volume+", {name: kms, hostPath: /run/kms, mountPath: /run/kms}",
			),
			"",
		},
		"no files to read": {
			with("", "audit-log-path: /var/log/a.log, runtime-config: api/all=true, profiling: 'false'", ""),
			"",
		},
		"a broken policy": {
			with(inFiles("/etc/enc/p.yaml", "a: ["), "audit-policy-file: /etc/enc/p.yaml", volume),
			"error:unparsable",
		},
		"a CA that is needed": {
			with(inFiles("/etc/enc/oidc.crt", "TODO"), "oidc-ca-file: /etc/enc/oidc.crt", volume),
			"error:placeholder",
		},
		"a pair by its flags": {
			with(
				inFiles("/etc/enc/c", crt(leaf), "/etc/enc/k", key(ca)),
				"tls-sni-cert-key: '/etc/enc/c,/etc/enc/k:a.test'",
				volume,
			),
			"error:key-mismatch",
		},
		"the PKI mount taken": {
			with("", "", "{name: k8s-certs, hostPath: /x, mountPath: /x}"),
			strings.Repeat(notMounted+" ", 13),
		},

		"the scheduler's": {
			other("{scheduler: {FLAGS}}", "{name: config, value: /etc/kubernetes/pki/s.yaml}"),
			notMounted,
		},
		"etcd's": {
			other("{etcd: {local: {FLAGS}}}", "{name: trusted-ca-file, value: /etc/kubernetes/pki/ca.crt}"),
			notMounted,
		},
		"the kubelet's": {
			stacked("joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {cloud-config: /etc/cloud.conf}}}"),
			unseen,
		},
		"a kubeconfig that kubeadm finds": {
			stacked(
				inFiles("/etc/kubernetes/admin.conf", kubeconfig(otherCA, otherCA.Issue("a"))),
			) + pairSecret(
				"prod-ca",
				ca,
			),
			"error:kubeconfig-ca-mismatch error:wrong-issuer",
		},
	}.run(t, bootstrap.ClusterAPIOptions{})
}

func TestFlagsOnANode(t *testing.T) {
	const (
		flag    = "--encryption-provider-config=/etc/kubernetes/enc.yaml"
		cluster = "kind: ClusterConfiguration\napiServer: {extraArgs: [{name: encryption-provider-config, value: /etc/kubernetes/enc.yaml}], "
		pki     = "/etc/kubernetes/pki/"
	)
	sound, config := controlPlaneNode(), tree{"enc.yaml": encryptionConfig(32)}
	server := func(manifest string) tree { return sound.with(tree{"manifests/kube-apiserver.yaml": manifest}) }
	const named = "metadata: {name: kube-apiserver}\n"
	for name, c := range map[string]struct {
		node         tree
		config, want string
	}{
		"there":            {server(pod(flag)).with(config), "", ""},
		"gone":             {server(pod(flag)), "", "error:file-missing"},
		"in two words":     {server(pod(swap(flag, "=", ", "))), "", "error:file-missing"},
		"a folder":         {server(pod(flag)).with(tree{"enc.yaml/x": "x"}), "", "error:file-missing"},
		"invalid":          {server(pod(flag)).with(tree{"enc.yaml": encryptionConfig(5)}), "", "error:encryption-config-invalid"},
		"not mounted":      {server(swap(pod(flag), "mountPath: /etc/kubernetes", "mountPath: /x")).with(config), "", notMounted},
		"another's mount":  {server(swap(pod(flag), "path: /etc/kubernetes", "path: /etc/kubernetes/pki")).with(config), "", "error:file-missing"},
		"not a host path":  {server(swap(pod(flag), "hostPath: {path: /etc/kubernetes}", "emptyDir: {}")), "", unseen},
		"folder not taken": {server(pod(swap(flag, "enc.yaml", "enc/enc.yaml"))), "", unseen},
		"crossed pair":     {server(pod("--tls-cert-file=" + pki + "apiserver.crt, --tls-private-key-file=" + pki + "sa.key")), "", "error:key-mismatch"},
		"crossed CA":       {server(pod("--proxy-client-cert-file=" + pki + "front-proxy-client.crt, --requestheader-client-ca-file=" + pki + "ca.crt")), "", "error:wrong-issuer"},
		"crossed signer":   {server(pod("--service-account-key-file=" + pki + "sa.pub, --service-account-signing-key-file=" + pki + "ca.key")), "", "error:key-mismatch"},
		"said once":        {server(pod("--tls-cert-file=" + pki + "apiserver.crt")).with(pairAt("apiserver", ca.Issue("a", apiServerHosts, lapsed))), "", "error:expired"},
		"a backup":         {server(pod("--v=1")).with(tree{"manifests/kube-apiserver.yaml.bak": named}), "", "warning:object-clash"},
		"a hidden one":     {server(pod("--v=1")).with(tree{"manifests/.kube-apiserver.yaml": named}), "", ""},

		"config, not mounted": {sound.with(config), cluster + "}", notMounted},
		"config, mounted":     {sound.with(config), cluster + "extraVolumes: [{hostPath: /etc/kubernetes, mountPath: /etc/kubernetes}]}", ""},
		"config, gone":        {sound, cluster + "extraVolumes: [{hostPath: /etc/kubernetes, mountPath: /etc/kubernetes}]}", "error:file-missing"},
		"a token":             {tree{"pki/ca.crt": crt(ca)}, "{kind: JoinConfiguration, discovery: {bootstrapToken: {token: abcdef.0123456789abcdef}}}", "unverified:join-unverified info:node-role " + unseen},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := checkNodes(t, c.config, c.node)
			expect(t, report, err, c.want)
		})
	}
}

// inRoot lays a node's /etc/kubernetes out as a copy of the whole node.
func inRoot(node tree) tree {
	all := tree{}
	for name, content := range node {
		all["etc/kubernetes/"+name] = content
	}
	return all
}

func checkRoot(root, config string) (bootstrap.Report, error) {
	o := bootstrap.NodesOptions{Dirs: []string{filepath.Join(root, "etc/kubernetes/pki")}}
	if config != "" {
		o.KubeadmConfigs = []bootstrap.File{*given(config)}
	}
	return bootstrap.CheckNodes(o)
}

func TestWhatTheKubeletLoadsByDefault(t *testing.T) {
	const dir = "var/lib/kubelet/"
	old := testcert.SelfSigned("cp1", lapsed)
	pair := tree{
		dir + "config.yaml":     "kind: KubeletConfiguration",
		dir + "pki/kubelet.crt": crt(old),
		dir + "pki/kubelet.key": key(old),
	}
	for name, c := range map[string]struct {
		files tree
		want  string
	}{
		"expired, which nothing verifies": {pair, ""},
		"mismatched":                      {pair.with(tree{dir + "pki/kubelet.key": key(ca)}), "error:key-mismatch"},
		"half":                            {pair.with(tree{dir + "pki/kubelet.key": ""}), "error:file-missing"},
		"half, and not in use":            {pair.with(tree{dir + "pki/kubelet.key": "", dir + "config.yaml": "serverTLSBootstrap: true"}), ""},
		"another cluster's client":        {tree{dir + "pki/kubelet-client-current.pem": crt(etcdClient) + key(etcdClient)}, "error:wrong-issuer"},
		"named by its config":             {pair.with(tree{dir + "config.yaml": "authentication: {x509: {clientCAFile: /etc/kubernetes/pki/gone.crt}}"}), "error:file-missing"},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := checkRoot(inRoot(workerNode()).with(c.files).write(t), "")
			expect(t, report, err, c.want+" info:node-role")
		})
	}
}

func TestACopyNeverLeadsToThisMachinesFiles(t *testing.T) {
	here := tree{"ca.pem": crt(etcdCA)}.write(t)
	config := "{kind: ClusterConfiguration, etcd: {external: {caFile: " + here + "/ca.pem}}}"
	node := controlPlaneNode().with(tree{"pki/etcd/": "", "pki/apiserver-etcd-client": ""})

	report, err := checkNodes(t, config, node)
	expect(t, report, err, unseen)
	report, err = checkRoot(inRoot(node).with(tree{here + "/ca.pem": "TODO"}).write(t), config)
	expect(t, report, err, "error:placeholder")

	for want, copied := range map[string]tree{unseen: nil, "error:wrong-issuer": {here + "/ca.pem": crt(otherCA)}} {
		root := inRoot(
			tree{"pki/ca.crt": crt(ca), "pki/ca.key": key(ca)}.with(pairAt("apiserver-etcd-client", etcdClient)),
		).with(copied).
			write(t)
		if err := os.Symlink(here, filepath.Join(root, "etc/kubernetes/pki/own")); err != nil {
			t.Fatal(err)
		}
		report, err := checkRoot(
			root,
			"{kind: ClusterConfiguration, etcd: {external: {caFile: /etc/kubernetes/pki/own/ca.pem, "+
				"certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt, keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key}}}",
		)
		expect(t, report, err, want+" info:will-be-generated")
	}
}

func TestWhatStopsAMachine(t *testing.T) {
	const invalid, halts = "error:bootstrap-data-invalid", "error:kubeconfig-not-renewed"
	withCA := func(text string) string { return stacked("") + secret("prod-ca", "tls.crt", text, "tls.key", key(ca)) }
	file := func(content string) string {
		return stacked("files: [{path: /x, contentFrom: {secret: {name: x, key: k}}}]") + secret("x", "k", content)
	}
	sound, soon := withCA(crt(ca)), ca.Issue("admin", testcert.Valid(-day, 100*day))
	inPKI := func(name string, p *testcert.Pair) string {
		return stacked(inFiles("/etc/kubernetes/pki/"+name+".crt", crt(p), "/etc/kubernetes/pki/"+name+".key", key(p)))
	}
	const overrides = "warning:file-overrides-secret"
	manifestCases{
		"binary":               {file("\x80\x81"), invalid},
		"a control character":  {file("a\x1bb"), invalid},
		"bare returns":         {file("a\rb"), invalid},
		"what YAML takes":      {file("\ufeff\ta: [\r\n---\n\n  é # x\n"), ""},
		"evenly indented":      {file("  a\n  b\n"), ""},
		"Latin-1 before a CA":  {withCA("friendlyName: M\xfcller\n" + crt(ca)), invalid},
		"indented first line":  {withCA("  # the CA\n" + crt(ca)), invalid},
		"a trailing NUL":       {withCA(crt(ca) + "\x00"), invalid},
		"a colon in sudo":      {stacked(`users: [{name: u, sudo: "ALL=(ALL) NOPASSWD: ALL"}]`), invalid},
		"without its space":    {stacked(`users: [{name: u, sudo: "ALL=(ALL) NOPASSWD:ALL", passwd: $6$a/b}]`), ""},
		"two SSH keys in one":  {stacked(`users: [{name: u, sshAuthorizedKeys: ["ssh-rsa A\nssh-rsa B"]}]`), invalid},
		"a key with a comment": {stacked(`users: [{name: u, sshAuthorizedKeys: ["ssh-rsa A for: me\n"]}]`), ""},
		"a space in an owner":  {stacked(`files: [{path: /x, content: x, owner: "root: root"}]`), invalid},
		"a password of a star": {
			stacked("users: [{name: u, passwdFrom: {secret: {name: x, key: k}}}]") + secret("x", "k", "*"),
			invalid,
		},

		"a token": {
			sound + kubeconfigSecret(
				swap(kubeconfig(ca, soon), "client-certificate-data", "token", "client-key-data", "x"),
			),
			halts + " unverified:material-unchecked",
		},
		"a second user": {
			sound + kubeconfigSecret(swap(kubeconfig(ca, soon), "users: [", "users: [{name: o, user: {token: t}}, ")),
			halts,
		},
		"misnamed, due":   {sound + kubeconfigSecret(swap(kubeconfig(ca, soon), ": prod,", ": kubernetes,")), halts},
		"well named, due": {sound + kubeconfigSecret(kubeconfig(ca, soon)), ""},

		"another CA in files": {
			inPKI("ca", otherCA) + pairSecret("prod-ca", ca),
			"error:file-overrides-secret " + overrides,
		},
		"so, for etcd": {
			inPKI("etcd/ca", otherCA) + pairSecret("prod-etcd", etcdCA),
			"error:file-overrides-secret " + overrides,
		},
		"so, for the proxy": {
			inPKI("front-proxy-ca", otherCA) + pairSecret("prod-proxy", etcdCA),
			overrides + " " + overrides,
		},
		"the same, reissued": {
			inPKI("ca", testcert.NewCA("kubernetes", testcert.WithKey(ca.Key))) + pairSecret("prod-ca", ca),
			overrides,
		},
	}.run(t, bootstrap.ClusterAPIOptions{})
}

func TestCertificatesAreListedWhenAllIsWell(t *testing.T) {
	report, err := checkNodes(t, "", controlPlaneNode())
	expect(t, report, err, "")
	i := slices.IndexFunc(report.Certificates, func(c bootstrap.Certificate) bool { return c.Name == "etcd/ca.crt" })
	// Three CAs, seven leaves, and two certificates in each of four kubeconfigs.
	if len(report.Certificates) != 18 || i < 0 || !report.Certificates[i].NotAfter.Equal(etcdCA.Cert.NotAfter) {
		t.Errorf("got %+v", report.Certificates)
	}
}

func TestAnOldAddressIsBlamedOnTheFilesThatHaveIt(t *testing.T) {
	const config = "{kind: InitConfiguration, nodeRegistration: {name: cp1}, localAPIEndpoint: {advertiseAddress: 192.0.2.7}}\n---\n" +
		"kind: ClusterConfiguration\n"
	moved := testcert.Hosts(
		"kubernetes",
		"kubernetes.default",
		"kubernetes.default.svc",
		"kubernetes.default.svc.cluster.local",
		"10.96.0.1",
		"cp1",
		"192.0.2.7",
		"localhost",
		"127.0.0.1",
		"::1",
		"lb.test",
	)
	node := controlPlaneNode().with(pairAt("apiserver", ca.Issue("a", moved)),
		pairAt("etcd/server", etcdCA.Issue("cp1", moved)), pairAt("etcd/peer", etcdCA.Issue("cp1", moved)))
	dialling := func(name, host string) tree { return node.with(tree{name: swap(node[name], "127.0.0.1", host)}) }

	report, err := checkNodes(t, config, dialling("scheduler.conf", "192.0.2.1"))
	expect(t, report, err, "error:old-address")
	expectFix(t, report, "old-address", "kubectl config set-cluster prod --server=https://192.0.2.7:6443 ")
	report, err = checkNodes(t, config, dialling("admin.conf", "lb.test"))
	expect(t, report, err, "warning:old-address")
	report, err = checkNodes(t, config+"controlPlaneEndpoint: lb.test:443", dialling("admin.conf", "lb.test"))
	expect(t, report, err, "")
	report, err = checkNodes(t, config, node.with(tree{
		"manifests/kube-apiserver.yaml": pod("--advertise-address=192.0.2.1"),
		"manifests/etcd.yaml":           pod("'--advertise-client-urls=https://192.0.2.1:2379'"),
	}))
	expect(t, report, err, "error:old-address error:old-address")
}
