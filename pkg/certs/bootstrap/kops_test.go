package bootstrap_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/problem"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

const (
	caKeyset   = "pki/private/kubernetes-ca/keyset.yaml"
	kopsConfig = "{kind: Cluster, metadata: {name: prod.example.com}, spec: {configBase: 's3://b/prod', keyStore: 's3://b/prod/pki'}}"
	// As text, or in 64 bits, these sort the other way.
	olderID, newerID = "9982820025135291416230495506", "10982820025135291416230495506"
)

func entry(id string, p *testcert.Pair, more string) string {
	return fmt.Sprintf("{id: %q, publicMaterial: %s, privateMaterial: %s, %s}", id, b64(crt(p)), b64(key(p)), more)
}

func keyset(primary string, entries ...string) string {
	return fmt.Sprintf(
		"{kind: Keyset, spec: {type: Keypair, primaryId: %q, keys: [%s]}}",
		primary,
		strings.Join(entries, ", "),
	)
}

// store is a sound one with changes; "" removes a file.
func store(changes tree) tree {
	files := tree{"config": kopsConfig, caKeyset: keyset(olderID, entry(olderID, ca, ""))}
	maps.Copy(files, changes)
	maps.DeleteFunc(files, func(_, content string) bool { return content == "" })
	return files
}

func TestKopsStore(t *testing.T) {
	const distrusted = "distrustTimestamp: '2030-01-01T00:00:00Z'"
	expired := testcert.NewCA("old", testcert.Valid(-2*day, -day))
	stored := func(text string) string { return `{"Data":"` + b64(text) + `"}` }
	const nodeup = "igconfig/control-plane/a/nodeupconfig.yaml"
	beside := func(other string) string { return keyset(olderID, entry(olderID, ca, ""), other) }
	withEtcd := swap(kopsConfig, "spec: {", "spec: {etcdClusters: [{name: main}], ")
	encrypting := swap(kopsConfig, "spec: {", "spec: {encryptionConfig: true, ")
	for name, c := range map[string]struct {
		changes tree
		want    string
	}{
		"sound":                {nil, ""},
		"before any update":    {tree{caKeyset: ""}, "info:will-be-generated error:nothing-checked"},
		"keys elsewhere":       {tree{caKeyset: "", "config": swap(kopsConfig, "prod/pki", "other")}, "unverified:kops-store-elsewhere error:nothing-checked"},
		"CA lost":              {tree{caKeyset: "", "pki/private/etcd-peers-ca-main/keyset.yaml": keyset("1", entry("1", ca, ""))}, "error:kops-keyset"},
		"staged":               {tree{caKeyset: keyset(olderID, entry(olderID, ca, ""), entry(newerID, otherCA, ""))}, "info:kops-rotating"},
		"highest id wins":      {tree{caKeyset: keyset("", entry(newerID, ca, ""), entry(olderID, expired, ""))}, "info:kops-rotating warning:expired"},
		"v1alpha3 spelling":    {tree{caKeyset: swap(keyset(olderID, entry(newerID, ca, ""), entry(olderID, expired, "")), "primaryId", "primaryID")}, "info:kops-rotating error:expired"},
		"distrusted is past":   {tree{caKeyset: keyset(newerID, entry(olderID, expired, distrusted), entry(newerID, ca, ""))}, ""},
		"dangling primary":     {tree{caKeyset: keyset("7", entry(olderID, ca, ""))}, "warning:kops-keyset"},
		"empty file":           {tree{caKeyset: "\n"}, "error:kops-keyset"},
		"none trusted":         {tree{caKeyset: keyset(olderID, entry(olderID, ca, distrusted))}, "error:kops-keyset"},
		"not base64":           {tree{caKeyset: swap(store(nil)[caKeyset], b64(crt(ca)), quote(crt(ca)))}, "error:kops-keyset"},
		"another key":          {tree{caKeyset: swap(store(nil)[caKeyset], b64(key(ca)), b64(key(otherCA)))}, "error:key-mismatch"},
		"will be reissued":     {tree{caKeyset: keyset("1", entry("1", testcert.NewCA("own", func(p *testcert.Pair) { p.Cert.KeyUsage = 0 }), ""))}, "warning:kops-ca-usages"},
		"leftovers":            {tree{"pki/private/ca/keyset.yaml": keyset("1", entry("1", expired, "")), "pki/private/kubelet/keyset.yaml": keyset("1", entry("1", expired, ""))}, "unverified:material-unchecked"},
		"old token signer":     {tree{"pki/private/service-account/keyset.yaml": keyset("1", entry("1", expired, ""))}, ""},
		"stale issued":         {tree{"pki/issued/kubernetes-ca/" + newerID + ".crt": crt(expired)}, ""},
		"old layout":           {tree{caKeyset: "", "pki/private/ca/5.key": key(ca), "pki/issued/ca/5.crt": crt(ca)}, "error:kops-keyset"},
		"old and mismatched":   {tree{caKeyset: "", "pki/private/ca/keyset.yaml": swap(store(nil)[caKeyset], b64(key(ca)), b64(key(otherCA)))}, "error:key-mismatch"},
		"update pending":       {tree{caKeyset: beside(entry("5", otherCA, "")), nodeup: "KeypairIDs: {kubernetes-ca: '5'}"}, "warning:kops-update-pending info:kops-rotating"},
		"nodes' key dropped":   {tree{nodeup: "KeypairIDs: {kubernetes-ca: '5'}"}, "error:kops-keyset"},
		"named keysets lost":   {tree{nodeup: "{KeypairIDs: {service-account: '1'}, CAs: {etcd-clients-ca: x}}"}, "error:kops-keyset error:kops-keyset"},
		"all of pki lost":      {tree{caKeyset: "", nodeup: "KeypairIDs: {kubernetes-ca: '1'}"}, "error:kops-keyset"},
		"so, and igconfig too": {tree{caKeyset: "", "cluster-completed.spec": kopsConfig}, "error:kops-keyset"},
		"nodes trust the CA":   {tree{nodeup: "CAs: {kubernetes-ca: " + quote(crt(otherCA)+crt(ca)) + "}"}, ""},
		"nodes trust another":  {tree{nodeup: "CAs: {kubernetes-ca: " + quote(crt(otherCA)) + "}"}, "error:kops-keyset"},
		"or only the old one":  {tree{caKeyset: beside(entry("5", otherCA, "")), nodeup: "CAs: {kubernetes-ca: " + quote(crt(otherCA)) + "}"}, "warning:kops-update-pending info:kops-rotating"},
		"secret as plain YAML": {tree{"config": encrypting, "secrets/encryptionconfig": encryptionConfig(32)}, "error:kops-secret"},
		"a named leaf":         {tree{nodeup: "KeypairIDs: {kube-proxy: '1'}", "pki/private/kube-proxy/keyset.yaml": keyset("1", entry("1", expired, ""))}, "error:expired"},
		"distrusted and cut":   {tree{caKeyset: beside(swap(entry("5", otherCA, distrusted), b64(crt(otherCA)), b64(crt(otherCA)[:200])))}, "error:kops-keyset"},
		"secondary's key cut":  {tree{caKeyset: beside(swap(entry("5", otherCA, ""), b64(key(otherCA)), b64(key(otherCA)[:90])))}, "error:kops-keyset info:kops-rotating"},
		"secondary, key only":  {tree{caKeyset: beside("{id: '5', privateMaterial: " + b64(key(otherCA)) + "}")}, "warning:kops-keyset"},
		"signer, key only":     {tree{"pki/private/service-account/keyset.yaml": keyset("1", "{id: '1', privateMaterial: "+b64(key(otherCA))+"}")}, "error:kops-keyset"},
		"id without quotes":    {tree{caKeyset: swap(keyset("1", entry("1", ca, "")), `id: "1"`, "id: 1")}, "error:kops-keyset"},
		"one is not YAML":      {tree{"pki/private/etcd-clients-ca/keyset.yaml": "a: [", caKeyset: keyset("1", entry("1", expired, ""))}, "error:input-unreadable error:expired"},
		"config is not YAML":   {tree{"config": "a: ["}, "error:input-unreadable"},
		"config is empty":      {tree{"config": "\n"}, "error:input-unreadable"},
		"config not copied":    {tree{"config": ""}, "error:file-missing"},
		"config cut short":     {tree{"config": "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata:\n  name: pro"}, "error:input-unreadable"},
		"nodeup cut short":     {tree{nodeup: "Assets: {amd64: [a]}"}, "error:input-unreadable"},
		"keyset cut short":     {tree{caKeyset: "spec: {keys: [" + entry(olderID, ca, "") + "]}", "pki/private/etcd-clients-ca/keyset.yaml": store(nil)[caKeyset]}, "error:input-unreadable"},
		"igconfig not copied":  {tree{"kops-version.txt": "1.34.0", "instancegroup/nodes": "{}"}, "error:file-missing"},
		"keysets not copied":   {tree{"kops-version.txt": "1.34.0", "config": withEtcd}, strings.Repeat("error:kops-keyset ", 5)},
		"own CA, before init":  {tree{"config": withEtcd}, ""},
		"nodeup is empty":      {tree{nodeup: "\n"}, "error:input-unreadable"},
		"a five-byte key":      {tree{"config": encrypting, "secrets/encryptionconfig": stored(encryptionConfig(5))}, "error:kops-secret"},
		"update done":          {tree{"igconfig/control-plane/a/nodeupconfig.yaml": "KeypairIDs: {kubernetes-ca: '" + olderID + "'}"}, ""},
		"encrypting":           {tree{"config": encrypting, "secrets/encryptionconfig": stored(encryptionConfig(32))}, ""},
		"without its config":   {tree{"config": encrypting}, "error:kops-secret"},
		"config unused":        {tree{"secrets/encryptionconfig": stored(encryptionConfig(32))}, "warning:kops-secret"},
		"bad dockerconfig":     {tree{"secrets/dockerconfig": stored("user:password")}, "error:kops-secret"},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := bootstrap.CheckKops(
				t.Context(),
				nil,
				bootstrap.KopsOptions{StateDir: store(c.changes).write(t)},
			)
			expect(t, report, err, c.want)
		})
	}
}

func TestAStoreThatCannotBeChecked(t *testing.T) {
	for dir, want := range map[string]string{
		"s3://b/my prod":                       "aws s3 sync 's3://b/my prod' kops-store",
		"gs://b/prod":                          "gcloud storage rsync --recursive gs://b/prod kops-store",
		store(tree{caKeyset: "a: ["}).write(t): "keyset.yaml: yaml",
	} {
		if _, err := bootstrap.CheckKops(
			t.Context(),
			nil,
			bootstrap.KopsOptions{StateDir: dir},
		); err == nil || problem.IsRefusal(err) ||
			!strings.Contains(fmt.Sprint(err, problem.Hints(err)), want) {
			t.Errorf("%s: got %v, want %s", dir, err, want)
		}
	}
}

func TestTheEmptyBlockComesWithItsHazard(t *testing.T) {
	report := must(
		bootstrap.CheckKops(
			t.Context(),
			nil,
			bootstrap.KopsOptions{Terraform: given(plan("update", blockOf(ca), "[]", omitted))},
		),
	)
	expectFix(t, report, "kops-phantom-removal", "breaks a staged rotation")
}

func FuzzKops(f *testing.F) {
	f.Add(store(nil)[caKeyset], plan("update", blockOf(ca), blockOf(otherCA), declared))
	f.Add(keyset("x", entry(newerID, ca, "distrustTimestamp: t"), "{id: 1}"), state(blockOf(ca)))
	f.Fuzz(func(t *testing.T, keys, document string) {
		dir := store(tree{caKeyset: keys, "config": "{}"}).write(t)
		report, err := bootstrap.CheckKops(
			t.Context(),
			nil,
			bootstrap.KopsOptions{StateDir: dir, Terraform: given(document)},
		)
		if err == nil && len(report.Checked) != 2 {
			t.Errorf("checked %q, want the store and one resource", report.Checked)
		}
	})
}

func TestAKeyPromotedTooEarlyIsNotRolledOut(t *testing.T) {
	dir := store(tree{
		"pki/private/kubernetes-ca/keyset.yaml": keyset("7", entry("7", ca, ""), entry("5", otherCA, "")),
		"igconfig/node/nodes/nodeupconfig.yaml": "CAs: {kubernetes-ca: " + quote(crt(otherCA)) + "}",
	}).write(t)
	expectFix(
		t,
		must(bootstrap.CheckKops(t.Context(), nil, bootstrap.KopsOptions{StateDir: dir})),
		"kops-update-pending",
		"promote keypair kubernetes-ca 5",
	)
}
