package bootstrap_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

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
	sound, rotating := store(
		nil,
	), store(
		tree{caKeyset: keyset(olderID, entry(olderID, ca, ""), entry(newerID, otherCA, ""))},
	)
	withDocker := swap(own, `"docker_config": ""`, `"docker_config": "{}"`)
	unknownAs := func(plan, unknown string) string {
		return swap(plan, `"after_unknown": {}`, `"after_unknown": `+unknown)
	}
	// The module gets its cert from a field of a root variable, and its key defaults to null.
	withVariables := func(plan, cert string) string {
		return swap(
			plan,
			`"configuration":`,
			`"variables": {"ca": {"value": {"cert": `+cert+`}}}, "configuration":`,
			`{"module": {`,
			`{"expressions": {"cert": {"references": ["var.ca.cert", "var.ca"]}}, "module": {"variables": {"cert": {}, "key": {"default": null}}, `,
		)
	}
	unknown := func(plan string) string {
		return swap(
			plan,
			`"after_unknown": {}`,
			`"after_unknown": {"secrets": [{"cluster_ca_cert": true, "cluster_ca_key": true}]}`,
		)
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
		"dynamic and unknown": {unknown(plan("update", own, "[{}]", omitted)), sound, "unverified:value-unknown"},
		"so, when created":    {unknown(plan("create", "null", "[{}]", omitted)), nil, "unverified:value-unknown"},
		"so, in a rotation":   {unknown(plan("update", own, "[{}]", omitted)), rotating, "unverified:value-unknown error:kops-rotation-flattened info:kops-rotating"},
		"unknown blocks":      {unknownAs(plan("update", own, "null", omitted), `{"secrets": true}`), nil, "unverified:value-unknown"},
		"unknown key alone":   {unknownAs(plan("update", own, block(crt(otherCA), ""), declared), `{"secrets": [{"cluster_ca_key": true}]}`), nil, "unverified:value-unknown error:kops-ca-replacement"},
		"unknown docker":      {unknownAs(plan("update", withDocker, own, empty), `{"secrets": [{"docker_config": true}]}`), nil, "unverified:value-unknown info:kops-ca-generated"},
		"unknown name":        {unknownAs(swap(plan("create", "null", other, declared), `"name": "prod.example.com", `, ""), `{"name": true}`), sound, "unverified:value-unknown"},
		"null variables":      {withVariables(plan("no-op", own, own, declared), "null"), nil, "info:kops-ca-generated"},
		"null, when created":  {withVariables(unknown(plan("create", "null", "[{}]", declared)), "null"), nil, "info:will-be-generated"},
		"one null variable":   {withVariables(plan("no-op", own, own, declared), quote(crt(ca))), nil, "error:kops-ca-incomplete"},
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
	for document, want := range map[string]string{
		"PK\x03\x04":                       "binary plan",
		"{\"@level\": 1}\n{\"@level\": 2}": "not one JSON document",
		"{}":                               "neither",
		`{"format_version": "1.0"}`:        "no kops_cluster resource",
		swap(state("[]"), "prod", "test"):  "no kops_cluster named prod.example.com",
	} {
		if _, err := bootstrap.CheckKops(
			t.Context(),
			nil,
			bootstrap.KopsOptions{Terraform: given(document), ClusterName: "prod.example.com"},
		); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", document, err, want)
		}
	}
}

func TestAPlanThatDoesNotParseIsAFindingBesideTheStore(t *testing.T) {
	dir := store(tree{"secrets/dockerconfig": "{}"}).write(t)
	report, err := bootstrap.CheckKops(
		t.Context(),
		nil,
		bootstrap.KopsOptions{Terraform: &bootstrap.File{Data: []byte("PK")}, StateDir: dir},
	)
	expect(t, report, err, "error:input-unreadable error:kops-secret")
	expectFix(t, report, "input-unreadable", "terraform show -json")
}

func TestTheStoreHidesNoOtherClusterOfThePlan(t *testing.T) {
	const destroyed = `{"address": "kops_cluster.b", "mode": "managed", "type": "kops_cluster", "change": {"actions": ["delete"], "before": {"name": "b"}}},`
	document := swap(
		plan("no-op", blockOf(ca), blockOf(ca), empty),
		`"resource_changes": [`,
		`"resource_changes": [`+destroyed,
	)
	for name, want := range map[string]string{"": "error:kops-cluster-destroyed", "prod.example.com": ""} {
		report, err := bootstrap.CheckKops(
			t.Context(),
			nil,
			bootstrap.KopsOptions{Terraform: given(document), StateDir: store(nil).write(t), ClusterName: name},
		)
		expect(t, report, err, want+" info:kops-ca-generated")
	}
}
