package bootstrap_test

import (
	"crypto/x509"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

var (
	proxyCA        = testcert.NewCA("front-proxy-ca")
	kubelet        = ca.Issue("system:node:cp1", in("system:nodes"))
	apiServerHosts = testcert.Hosts(
		"kubernetes",
		"kubernetes.default",
		"kubernetes.default.svc",
		"kubernetes.default.svc.cluster.local",
		"10.96.0.1",
		"127.0.0.1",
		"cp1",
	)
	etcdHosts = testcert.Hosts("localhost", "127.0.0.1", "::1", "cp1")
)

func in(group string) testcert.Option {
	return func(p *testcert.Pair) { p.Cert.Subject.Organization = []string{group} }
}

func pairAt(name string, p *testcert.Pair) tree {
	return tree{"pki/" + name + ".crt": crt(p), "pki/" + name + ".key": key(p)}
}

// with lays changes over a tree; "" removes every file that starts with the name.
func (files tree) with(changes ...tree) tree {
	files = maps.Clone(files)
	for _, change := range changes {
		for name, content := range change {
			files[name] = content
			if content == "" {
				maps.DeleteFunc(files, func(other, _ string) bool { return strings.HasPrefix(other, name) })
			}
		}
	}
	return files
}

// controlPlaneNode is /etc/kubernetes of a node that has run.
func controlPlaneNode() tree {
	return tree{
		"pki/sa.key": key(
			etcdClient,
		),
		"pki/sa.pub":              string(etcdClient.PublicKeyPEM()),
		"kubelet.conf":            kubeconfig(ca, kubelet),
		"admin.conf":              kubeconfig(ca, ca.Issue("admin", in("kubeadm:cluster-admins"))),
		"scheduler.conf":          kubeconfig(ca, ca.Issue("system:kube-scheduler")),
		"controller-manager.conf": kubeconfig(ca, ca.Issue("system:kube-controller-manager")),
	}.with(
		pairAt(
			"ca",
			ca,
		),
		pairAt("apiserver", ca.Issue("a", apiServerHosts)),
		pairAt("apiserver-kubelet-client", ca.Issue("kube-apiserver-kubelet-client", in("kubeadm:cluster-admins"))),
		pairAt("front-proxy-ca", proxyCA),
		pairAt("front-proxy-client", proxyCA.Issue("front-proxy-client")),
		pairAt(
			"etcd/ca",
			etcdCA,
		),
		pairAt("apiserver-etcd-client", etcdClient),
		pairAt("etcd/healthcheck-client", etcdClient),
		pairAt("etcd/server", etcdCA.Issue("cp1", etcdHosts)),
		pairAt("etcd/peer", etcdCA.Issue("cp1", etcdHosts)),
	)
}

func workerNode() tree { return tree{"pki/ca.crt": crt(ca), "kubelet.conf": kubeconfig(ca, kubelet)} }

func checkNodes(t *testing.T, config string, nodes ...tree) (bootstrap.Report, error) {
	var o bootstrap.NodesOptions
	for _, node := range nodes {
		o.Dirs = append(o.Dirs, filepath.Join(node.write(t), "pki"))
	}
	if config != "" {
		o.KubeadmConfigs = []bootstrap.File{*given(config)}
	}
	return bootstrap.CheckNodes(o)
}

// pod has /etc/kubernetes mounted.
func pod(flags string) string {
	return "spec: {containers: [{command: [program, " + flags + "], volumeMounts: [{name: v, mountPath: /etc/kubernetes}]}], " +
		"volumes: [{name: v, hostPath: {path: /etc/kubernetes}}]}"
}

func TestANodeThatHasRun(t *testing.T) {
	const (
		missing      = " error:file-missing"
		clusterOnly  = "kind: ClusterConfiguration\n"
		externalEtcd = clusterOnly + "etcd: {external: {caFile: /etc/kubernetes/pki/x/ca.pem, certFile: /etc/kubernetes/pki/x/c.pem, keyFile: /etc/kubernetes/pki/x/k.pem}}"
	)
	sound, stranger := controlPlaneNode(), kubeconfig(otherCA, otherCA.Issue("admin", in("system:masters")))
	noEtcd := tree{"pki/etcd/": "", "pki/apiserver-etcd-client": ""}
	serverOnly := func(p *testcert.Pair) { p.Cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }
	aggregator := pairAt("front-proxy-client", proxyCA.Issue("aggregator"))
	groupless := sound.with(pairAt("apiserver-kubelet-client", ca.Issue("kube-apiserver-kubelet-client")))
	upgraded := tree{
		"manifests/kube-apiserver.yaml": "spec: {containers: [{image: 'registry.test:5000/kube-apiserver:v1.34.8@sha256:00'}]}",
	}
	for name, c := range map[string]struct {
		node         tree
		config, want string
	}{
		"sound":                 {sound, "", ""},
		"sound, by its config":  {sound, clusterOnly + "---\n{kind: InitConfiguration, nodeRegistration: {name: cp1}}", ""},
		"another node's config": {sound, "{kind: InitConfiguration, nodeRegistration: {name: cp2}}", "unverified:material-unchecked"},
		"so, on a worker":       {workerNode(), "kind: InitConfiguration", "unverified:material-unchecked info:node-role"},
		"CRLF":                  {sound.with(tree{"pki/ca.crt": strings.ReplaceAll(crt(ca), "\n", "\r\n")}), "", ""},

		"another's kubeconfig":  {sound.with(tree{"admin.conf": stranger}), "", "error:kubeconfig-ca-mismatch error:wrong-issuer"},
		"expired kubeconfig":    {sound.with(tree{"scheduler.conf": kubeconfig(ca, ca.Issue("system:kube-scheduler", testcert.Valid(-2*day, -day)))}), "", "error:expired"},
		"empty kubeconfig":      {sound.with(tree{"admin.conf": "\n"}), "", "error:kubeconfig-invalid"},
		"CA reissued since":     {sound.with(tree{"pki/ca.crt": crt(testcert.NewCA("kubernetes", testcert.WithKey(ca.Key)))}), "", strings.Repeat("warning:kubeconfig-ca-mismatch ", 4)},
		"scheduler as admin":    {sound.with(tree{"scheduler.conf": sound["admin.conf"]}), "", "error:wrong-subject"},
		"kubelet, no group":     {sound.with(tree{"kubelet.conf": kubeconfig(ca, ca.Issue("system:node:cp1"))}), "", "error:wrong-subject"},
		"kubelet client":        {sound.with(pairAt("apiserver-kubelet-client", ca.Issue("x"))), "", "warning:wrong-subject"},
		"so, without its group": {groupless, clusterOnly + "kubernetesVersion: v1.34.3", "warning:wrong-subject"},
		"which newer ones omit": {groupless.with(upgraded), clusterOnly + "kubernetesVersion: v1.34.3", ""},
		"in an unknown version": {groupless, "", "unverified:wrong-subject"},
		"proxy's name":          {sound.with(aggregator), "", "warning:wrong-subject"},
		"known to be refused":   {sound.with(aggregator), clusterOnly, "error:wrong-subject"},
		"known to be allowed":   {sound.with(aggregator, tree{"manifests/kube-apiserver.yaml": pod("'--requestheader-allowed-names=a,aggregator'")}), "", ""},

		"endpoint not named":     {sound.with(tree{"admin.conf": swap(sound["admin.conf"], "127.0.0.1", "lb.test")}), "", "error:name-missing"},
		"no Service address":     {sound.with(pairAt("apiserver", ca.Issue("a", testcert.Hosts("kubernetes", "kubernetes.default", "kubernetes.default.svc", "127.0.0.1", "cp1")))), "", "error:name-missing"},
		"another subnet":         {sound, clusterOnly + "networking: {serviceSubnet: '10.0.0.0/16,fd00::/108'}", "error:name-missing"},
		"certSANs":               {sound, clusterOnly + "apiServer: {certSANs: [api.test]}", "error:name-missing"},
		"from the ConfigMap":     {sound, "{kind: ConfigMap, data: {ClusterConfiguration: " + quote(clusterOnly+"etcd: {local: {peerCertSANs: [p.test]}}") + "}}", "error:name-missing"},
		"advertise address":      {sound, "{kind: JoinConfiguration, controlPlane: {localAPIEndpoint: {advertiseAddress: 192.0.2.7}}}", strings.Repeat("error:name-missing ", 3)},
		"another node's address": {sound.with(tree{"manifests/kube-apiserver.yaml": pod("--advertise-address=127.0.0.1")}), "{kind: InitConfiguration, localAPIEndpoint: {advertiseAddress: 192.0.2.7}}", "unverified:material-unchecked"},
		"another node's PKI":     {sound.with(tree{"kubelet.conf": "", "admin.conf": "", "scheduler.conf": "", "controller-manager.conf": ""}), "{kind: JoinConfiguration, nodeRegistration: {name: cp2}, controlPlane: {}}", strings.Repeat("error:name-missing ", 3) + "unverified:file-unseen"},
		"another etcd member's":  {sound.with(tree{"manifests/etcd.yaml": pod("'--advertise-client-urls=https://cp1:2379', '--initial-advertise-peer-urls=https://192.0.2.7:2380'")}), "", "error:name-missing"},
		"etcd without names":     {sound.with(pairAt("etcd/peer", etcdCA.Issue("cp1"))), "", "error:name-missing"},
		"etcd, server only":      {sound.with(pairAt("etcd/server", etcdCA.Issue("cp1", etcdHosts, serverOnly))), "", "warning:wrong-usage"},
		"issuer second":          {sound.with(tree{"pki/front-proxy-ca.key": "", "pki/front-proxy-ca.crt": crt(otherCA) + crt(proxyCA)}), "", "error:ca-bundle info:external-ca"},
		"one CA for two":         {sound.with(pairAt("front-proxy-ca", ca), pairAt("front-proxy-client", ca.Issue("front-proxy-client"))), "", "warning:ca-shared"},
		"a file of one's own":    {sound.with(tree{"pki/oidc.crt": crt(ca)}), "", "unverified:material-unchecked"},
		"an encryption config":   {sound.with(tree{"pki/enc.yaml": encryptionConfig(32)}), "", "unverified:material-unchecked"},
		"bad certificate key":    {sound, "{kind: InitConfiguration, certificateKey: CHANGEME}", "error:join-invalid"},
		"config is not YAML":     {sound.with(tree{"pki/sa.": ""}), "a: [", "error:input-unreadable" + missing},
		"bad token in config":    {sound, "{kind: InitConfiguration, bootstrapTokens: [{token: CHANGEME}]}", "error:join-invalid"},

		"sa lost":           {sound.with(tree{"pki/sa.": ""}), "", missing},
		"a leaf lost":       {sound.with(tree{"pki/apiserver.": ""}), "", missing + missing},
		"a CA lost":         {sound.with(tree{"pki/front-proxy": ""}), "", missing + missing + missing},
		"a kubeconfig lost": {sound.with(tree{"scheduler.conf": ""}), "", missing},
		"signing key lost":  {sound.with(tree{"pki/ca.key": "", "manifests/kube-controller-manager.yaml": pod("--cluster-signing-key-file=/etc/kubernetes/pki/ca.key")}), "", missing},
		"etcd, who knows":   {sound.with(noEtcd), "", "unverified:file-unseen"},
		"etcd lost":         {sound.with(noEtcd, tree{"manifests/etcd.yaml": pod("--name=cp1")}), "", strings.Repeat(missing, 9)},
		"etcd is external":  {sound.with(noEtcd, tree{"pki/x/ca.pem": crt(otherCA), "pki/x/c.pem": crt(etcdClient), "pki/x/k.pem": key(etcdClient)}), externalEtcd, "error:wrong-issuer"},

		"a worker":         {workerNode(), "", "info:node-role"},
		"joining another":  {workerNode().with(tree{"bootstrap-kubelet.conf": stranger}), "", "info:node-role error:kubeconfig-ca-mismatch error:wrong-issuer"},
		"another's worker": {workerNode().with(tree{"pki/ca.crt": crt(otherCA)}), "", "info:node-role error:kubeconfig-ca-mismatch error:wrong-issuer"},
		"an etcd host":     {tree{"pki/etcd/ca.crt": crt(etcdCA)}.with(pairAt("etcd/healthcheck-client", etcdClient), pairAt("etcd/server", etcdCA.Issue("e", etcdHosts)), pairAt("etcd/peer", etcdCA.Issue("e", etcdHosts))), "", "info:node-role info:external-ca"},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := checkNodes(t, c.config, c.node)
			expect(t, report, err, c.want)
		})
	}
}

func TestNodesMustShareTheirCAs(t *testing.T) {
	sound := controlPlaneNode()
	rotating := tree{"pki/sa.pub": string(etcdClient.PublicKeyPEM()) + string(otherCA.PublicKeyPEM())}
	for name, c := range map[string]struct {
		nodes []tree
		want  string
	}{
		"alike":                {[]tree{sound, controlPlaneNode(), workerNode()}, "info:node-role"},
		"own proxy CA":         {[]tree{sound.with(pairAt("front-proxy-ca", otherCA), pairAt("front-proxy-client", otherCA.Issue("front-proxy-client"))), sound, sound}, "error:node-mismatch"},
		"own signer":           {[]tree{sound, sound.with(tree{"pki/sa.key": key(otherCA), "pki/sa.pub": crt(otherCA)})}, "error:node-mismatch"},
		"mid-rotation":         {[]tree{sound.with(rotating), sound.with(rotating, tree{"pki/sa.key": key(otherCA)})}, ""},
		"worker, old CA first": {[]tree{sound, workerNode().with(tree{"pki/ca.crt": crt(otherCA) + crt(ca)})}, "info:node-role"},
		"a key left out":       {[]tree{sound, sound.with(tree{"pki/etcd/ca.key": ""})}, "warning:node-mismatch info:external-ca"},
		"half prepared":        {[]tree{sound, pairAt("ca", ca)}, "error:node-mismatch error:node-mismatch error:node-mismatch info:will-be-generated"},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := checkNodes(t, "", c.nodes...)
			expect(t, report, err, c.want)
		})
	}
}

func TestTheKubeletsRotatedFile(t *testing.T) {
	const current = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	conf := swap(
		kubeconfig(ca, kubelet),
		"client-certificate-data: "+b64(crt(kubelet)),
		"client-certificate: "+current,
		"client-key-data: "+b64(key(kubelet)),
		"client-key: "+current,
	)
	expired := ca.Issue("system:node:cp1", in("system:nodes"), testcert.Valid(-2*day, -day))
	for want, rotated := range map[string]tree{
		"":                       {"var/lib/kubelet/pki/dated.pem": crt(kubelet) + key(kubelet)},
		"error:expired":          {"var/lib/kubelet/pki/dated.pem": crt(expired) + key(expired)},
		"error:file-missing":     {"var/lib/kubelet/pki/older.pem": crt(kubelet)},
		"unverified:file-unseen": nil,
	} {
		root := tree{"etc/kubernetes/pki/ca.crt": crt(ca), "etc/kubernetes/kubelet.conf": conf}.with(rotated).write(t)
		if rotated != nil {
			if err := os.Symlink("/var/lib/kubelet/pki/dated.pem", filepath.Join(root, current)); err != nil {
				t.Fatal(err)
			}
		}
		report, err := bootstrap.CheckNodes(
			bootstrap.NodesOptions{Dirs: []string{filepath.Join(root, "etc/kubernetes/pki")}},
		)
		expect(t, report, err, want+" info:node-role")
	}
}

func TestKeysThatOthersCanReach(t *testing.T) {
	dir := filepath.Join(controlPlaneNode().write(t), "pki")
	for mode, want := range map[os.FileMode]string{0o640: "", 0o644: "info:key-exposed", 0o666: "warning:key-exposed"} {
		if err := os.Chmod(filepath.Join(dir, "ca.key"), mode); err != nil {
			t.Fatal(err)
		}
		report, err := bootstrap.CheckNodes(bootstrap.NodesOptions{Dirs: []string{dir}})
		expect(t, report, err, want)
	}
}

func TestFixesSuitTheStateOfTheNode(t *testing.T) {
	sound := controlPlaneNode()
	expired := pairAt("apiserver", ca.Issue("a", apiServerHosts, testcert.Valid(-2*day, -day)))
	expectFix(t, must(checkNodes(t, "", sound.with(expired))), "expired", "kubeadm certs renew apiserver --cert-dir ")
	expectFix(t, must(checkNodes(t, "", sound.with(pairAt("ca", otherCA)))), "wrong-issuer", "restore it if it differs")
	remade := sound.with(
		pairAt("ca", otherCA),
		pairAt("apiserver", otherCA.Issue("a", apiServerHosts)),
		pairAt("apiserver-kubelet-client", otherCA.Issue("k", in("system:masters"))),
	)
	expectFix(t, must(checkNodes(t, "", remade)), "kubeconfig-ca-mismatch", "restore it if it differs")
	expectFix(t, must(checkNodes(t, "", sound.with(tree{"pki/sa.": ""}))), "file-missing", "restore sa.key")
	expectFix(
		t,
		must(checkNodes(t, "", sound.with(expired))),
		"expired",
		"if this folder is a copy, take the new files to the node",
	)
	expectFix(
		t,
		must(checkNodes(t, "", sound.with(pairAt("apiserver", ca.Issue("a"))))),
		"name-missing",
		"kubeadm config validate --config KUBEADM_CONFIG && mv -b ",
	)

	stray := tree{
		"pki/ca.crt":   crt(otherCA),
		"kubelet.conf": kubeconfig(otherCA, otherCA.Issue("system:node:w", in("system:nodes"))),
	}
	expectFix(t, must(checkNodes(t, "", stray, stray, sound)), "node-mismatch", "a worker never needs the CA's key")
}
