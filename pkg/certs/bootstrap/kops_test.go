package bootstrap_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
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
	return fmt.Sprintf("{kind: Keyset, spec: {type: Keypair, primaryId: %q, keys: [%s]}}", primary, strings.Join(entries, ", "))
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
	encrypting := swap(kopsConfig, "spec: {", "spec: {encryptionConfig: true, ")
	for name, c := range map[string]struct {
		changes tree
		want    string
	}{
		"sound":              {nil, ""},
		"before any update":  {tree{caKeyset: ""}, "info:will-be-generated"},
		"keys elsewhere":     {tree{caKeyset: "", "config": swap(kopsConfig, "prod/pki", "other")}, "unverified:kops-store-elsewhere"},
		"CA lost":            {tree{caKeyset: "", "pki/private/etcd-peers-ca-main/keyset.yaml": keyset("1", entry("1", ca, ""))}, "error:kops-keyset"},
		"staged":             {tree{caKeyset: keyset(olderID, entry(olderID, ca, ""), entry(newerID, otherCA, ""))}, "info:kops-rotating"},
		"highest id wins":    {tree{caKeyset: keyset("", entry(newerID, ca, ""), entry(olderID, expired, ""))}, "info:kops-rotating warning:expired"},
		"v1alpha3 spelling":  {tree{caKeyset: swap(keyset(olderID, entry(newerID, ca, ""), entry(olderID, expired, "")), "primaryId", "primaryID")}, "info:kops-rotating error:expired"},
		"distrusted is past": {tree{caKeyset: keyset(newerID, entry(olderID, expired, distrusted), entry(newerID, ca, ""))}, ""},
		"dangling primary":   {tree{caKeyset: keyset("7", entry(olderID, ca, ""))}, "warning:kops-keyset"},
		"empty file":         {tree{caKeyset: "\n"}, "error:kops-keyset"},
		"none trusted":       {tree{caKeyset: keyset(olderID, entry(olderID, ca, distrusted))}, "error:kops-keyset"},
		"not base64":         {tree{caKeyset: swap(store(nil)[caKeyset], b64(crt(ca)), quote(crt(ca)))}, "error:kops-keyset"},
		"another key":        {tree{caKeyset: swap(store(nil)[caKeyset], b64(key(ca)), b64(key(otherCA)))}, "error:key-mismatch"},
		"will be reissued":   {tree{caKeyset: keyset("1", entry("1", testcert.NewCA("own", func(p *testcert.Pair) { p.Cert.KeyUsage = 0 }), ""))}, "warning:kops-ca-usages"},
		"leftovers":          {tree{"pki/private/ca/keyset.yaml": keyset("1", entry("1", expired, "")), "pki/private/kubelet/keyset.yaml": keyset("1", entry("1", expired, ""))}, ""},
		"old token signer":   {tree{"pki/private/service-account/keyset.yaml": keyset("1", entry("1", expired, ""))}, ""},
		"stale issued":       {tree{"pki/issued/kubernetes-ca/" + newerID + ".crt": crt(expired)}, ""},
		"old layout":         {tree{caKeyset: "", "pki/private/ca/5.key": key(ca), "pki/issued/ca/5.crt": crt(ca)}, ""},
		"old and mismatched": {tree{caKeyset: "", "pki/private/ca/5.key": key(otherCA), "pki/issued/ca/5.crt": crt(ca)}, "error:key-mismatch"},
		"update pending":     {tree{"igconfig/control-plane/a/nodeupconfig.yaml": "KeypairIDs: {kubernetes-ca: '5'}"}, "warning:kops-update-pending"},
		"update done":        {tree{"igconfig/control-plane/a/nodeupconfig.yaml": "KeypairIDs: {kubernetes-ca: '" + olderID + "'}"}, ""},
		"encrypting":         {tree{"config": encrypting, "secrets/encryptionconfig": stored("kind: EncryptionConfiguration")}, ""},
		"without its config": {tree{"config": encrypting}, "error:kops-secret"},
		"config unused":      {tree{"secrets/encryptionconfig": stored("kind: EncryptionConfiguration")}, "warning:kops-secret"},
		"bad dockerconfig":   {tree{"secrets/dockerconfig": stored("user:password")}, "error:kops-secret"},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := bootstrap.CheckKops(t.Context(), nil, bootstrap.KopsOptions{StateDir: store(c.changes).write(t)})
			expect(t, report, err, c.want)
		})
	}
}

func block(cert, key string) string {
	return fmt.Sprintf(`[{"cluster_ca_cert": %s, "cluster_ca_key": %s, "docker_config": ""}]`, quote(cert), quote(key))
}

func blockOf(p *testcert.Pair) string { return block(crt(p), key(p)) }

const (
	omitted  = `{}`
	empty    = `{"secrets": [{}]}`
	declared = `{"secrets": [{"cluster_ca_cert": {"references": ["var.cert"]}, "cluster_ca_key": {"references": ["var.key"]}}]}`
)

// plan has the resource in a module with a for_each key, beside a data source of the same type.
func plan(action, before, after, expressions string) string {
	return fmt.Sprintf(`{"format_version": "1.2", "resource_changes": [
  {"mode": "data", "type": "kops_cluster", "name": "c", "change": {"actions": ["read"]}},
  {"address": "module.m[\"module.x\"].kops_cluster.c", "module_address": "module.m[\"module.x\"]", "mode": "managed", "type": "kops_cluster", "name": "c",
   "change": {"actions": [%q], "before": {"name": "prod.example.com", "secrets": %s}, "after": {"name": "prod.example.com", "secrets": %s}, "after_unknown": {}}}],
 "configuration": {"root_module": {"module_calls": {"m": {"module": {"resources": [{"mode": "managed", "type": "kops_cluster", "name": "c", "expressions": %s}]}}}}}}`,
		action, before, after, expressions)
}

func state(secrets string) string {
	return `{"format_version": "1.0", "values": {"root_module": {"child_modules": [{"resources": [
  {"address": "module.m.kops_cluster.c", "mode": "managed", "type": "kops_cluster", "values": {"name": "prod.example.com", "secrets": ` + secrets + `}}]}]}}}`
}

func TestTerraform(t *testing.T) {
	own, other := blockOf(ca), blockOf(otherCA)
	sound, rotating := store(nil), store(tree{caKeyset: keyset(olderID, entry(olderID, ca, ""), entry(newerID, otherCA, ""))})
	withDocker := swap(own, `"docker_config": ""`, `"docker_config": "{}"`)
	unknown := func(plan string) string {
		return swap(plan, `"after_unknown": {}`, `"after_unknown": {"secrets": [{"cluster_ca_cert": true, "cluster_ca_key": true}]}`)
	}
	for name, c := range map[string]struct {
		document string
		store    tree
		want     string
	}{
		"block omitted":       {plan("update", own, "[]", omitted), sound, "warning:kops-phantom-removal info:kops-ca-generated"},
		"with a dockerconfig": {plan("update", withDocker, "[]", omitted), nil, "warning:kops-phantom-removal error:kops-dockerconfig-removal info:kops-ca-generated"},
		"empty block":         {plan("no-op", own, own, empty), sound, "info:kops-ca-generated"},
		"declared as null":    {plan("no-op", own, own, strings.NewReplacer(`"references": ["var.cert"]`, `"constant_value": null`, `"references": ["var.key"]`, `"constant_value": null`).Replace(declared)), nil, "info:kops-ca-generated"},
		"declared":            {plan("update", own, own, declared), sound, "info:kops-ca-managed"},
		"dynamic block":       {plan("no-op", own, own, omitted), sound, "unverified:kops-ca-origin-unknown"},
		"replaced":            {plan("update", own, other, declared), nil, "error:kops-ca-replacement"},
		"created over one":    {plan("create", "null", other, declared), sound, "error:kops-ca-replacement"},
		"stale, written back": {plan("update", other, other, empty), sound, "warning:kops-stale-state error:kops-ca-replacement"},
		"reissued":            {plan("update", own, blockOf(testcert.NewCA("kubernetes", testcert.WithKey(ca.Key))), declared), sound, "warning:kops-ca-reissued"},
		"in other PEM":        {plan("update", block(crt(ca), labelled("EC PRIVATE KEY", sec1(ca))), own, declared), sound, "warning:kops-ca-reformatted"},
		"mismatched":          {plan("create", "null", block(crt(ca), key(otherCA)), declared), nil, "error:key-mismatch info:kops-ca-managed"},
		"half declared":       {plan("update", own, own, swap(declared, "cluster_ca_key", "docker_config")), nil, "error:kops-ca-incomplete"},
		"during a rotation":   {plan("update", own, own, empty), rotating, "error:kops-rotation-flattened info:kops-rotating"},
		"no write during one": {plan("no-op", own, own, empty), rotating, "info:kops-ca-generated info:kops-rotating"},
		"destroyed":           {plan("delete", own, "null", empty), nil, "error:kops-cluster-destroyed"},
		"new, generated":      {unknown(plan("create", "null", "[{}]", empty)), nil, "info:will-be-generated"},
		"known after apply":   {unknown(plan("update", own, "[{}]", declared)), nil, "unverified:value-unknown"},
		"state":               {"\ufeff" + state(own), sound, "unverified:kops-ca-origin-unknown"},
		"refresh only":        {`{"format_version": "1.2", "prior_state": ` + state(other) + "}", sound, "warning:kops-stale-state"},
		"stale state":         {state(other), sound, "warning:kops-stale-state"},
		"state file": {`{"lineage": "l", "resources": [{"mode": "managed", "type": "kops_cluster", "name": "c", "instances": [{"attributes": {"name": "prod.example.com", "secrets": ` + other + `}}]}]}`,
			sound, "warning:kops-stale-state"},
	} {
		t.Run(name, func(t *testing.T) {
			options := bootstrap.KopsOptions{Terraform: given(c.document)}
			if c.store != nil {
				options.StateDir = c.store.write(t)
			}
			report, err := bootstrap.CheckKops(t.Context(), nil, options)
			expect(t, report, err, c.want)
		})
	}
}

func TestUnreadableTerraform(t *testing.T) {
	dir := store(nil).write(t)
	for document, want := range map[string]string{
		"PK\x03\x04":                       "binary plan",
		"{\"@level\": 1}\n{\"@level\": 2}": "not one JSON document",
		"{}":                               "neither",
		`{"format_version": "1.0"}`:        "no kops_cluster resource",
		swap(state("[]"), "prod", "test"):  "no kops_cluster named prod.example.com",
	} {
		if _, err := bootstrap.CheckKops(t.Context(), nil, bootstrap.KopsOptions{Terraform: given(document), StateDir: dir}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", document, err, want)
		}
	}
}

func FuzzKops(f *testing.F) {
	f.Add(store(nil)[caKeyset], plan("update", blockOf(ca), blockOf(otherCA), declared))
	f.Add(keyset("x", entry(newerID, ca, "distrustTimestamp: t"), "{id: 1}"), state(blockOf(ca)))
	f.Fuzz(func(t *testing.T, keys, document string) {
		dir := store(tree{caKeyset: keys, "config": "{}"}).write(t)
		report, err := bootstrap.CheckKops(t.Context(), nil, bootstrap.KopsOptions{StateDir: dir, Terraform: given(document)})
		if err == nil && len(report.Checked) != 2 {
			t.Errorf("checked %q, want the store and one resource", report.Checked)
		}
	})
}
