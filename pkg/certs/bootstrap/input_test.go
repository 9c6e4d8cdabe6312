package bootstrap_test

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
)

// faulty has one fault, which shows only if all four of its documents are read.
func faulty() string {
	return external(
		"",
	) + secret(
		"prod-etcd",
		"tls.crt",
		crt(otherCA),
	) + pairSecret(
		"prod-apiserver-etcd-client",
		etcdClient,
	)
}

func documents(manifest string) []string { return strings.Split(manifest, "---\n")[1:] }

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	var objects []string
	for _, document := range documents(faulty()) {
		objects = append(objects, string(must(yaml.YAMLToJSON([]byte(document)))))
	}
	list := `{"kind": "List", "items": [` + strings.Join(objects, ",") + "]}"
	const want = "error:wrong-issuer"
	manifestCases{
		"CRLF and a mark": {"\ufeff" + strings.ReplaceAll(faulty(), "\n", "\r\n"), want},
		"UTF-16": {
			must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(faulty())),
			want,
		},
		"empty documents":   {strings.ReplaceAll(faulty(), "---\n", "---\n# nothing\n--- # more\n"), want},
		"JSON List in tabs": {string(must(json.MarshalIndent(json.RawMessage(list), "", "\t"))), want},
		"JSON stream":       {strings.Join(objects, "\n"), want},
		"anchors": {
			swap(faulty(), "metadata: {name: prod}", "x: &x {name: prod, <<: *x}\nmetadata: {<<: [*x]}"),
			want,
		},
		"the last key wins": {swap(faulty(), "{name: prod}", "{name: old, name: prod}"), want},
		"others' Clusters": {
			faulty() + "---\n{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: prod}}",
			want,
		},
	}.run(t, bootstrap.ClusterAPIOptions{})
}

func TestTheOrderOfDocumentsDoesNotMatter(t *testing.T) {
	random, parts := rand.New(rand.NewPCG(1, 2)), documents(faulty()+pairSecret("prod-front-proxy", ca))
	for range 30 {
		random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
		report, err := checkLocal(t, strings.Join(parts, "---\n"), bootstrap.ClusterAPIOptions{})
		expect(t, report, err, "error:wrong-issuer warning:secret-near-miss info:will-be-generated")
	}
}

func TestUnreadableManifests(t *testing.T) {
	for manifest, want := range map[string]string{
		"a: b\n\tc: d":       "cluster.yaml: yaml: line 2",
		"password: *hunter2": "unknown anchor referenced",
		swap(stacked(""), "kind: Cluster", "kind: cluster"): `cluster.yaml:2: Cluster API has no kind "cluster"`,
		"kind: Deployment": "no Cluster API",
		"":                 "no Cluster API",
	} {
		if _, err := checkLocal(
			t,
			manifest,
			bootstrap.ClusterAPIOptions{},
		); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", manifest, err, want)
		}
	}
}

func TestTheDocsListEveryFindingID(t *testing.T) {
	ids := func(path, pattern string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(must(os.ReadFile(path)), -1) {
			found = append(found, string(match[1]))
		}
		return slices.Sorted(slices.Values(found))
	}
	defined, listed := ids(
		"internal/finding/ids.go",
		`define\("(.+)"\)`,
	), ids(
		"../../../docs/bootstrap-findings.md",
		"(?m)^- `([a-z0-9-]+)` ",
	)
	if len(defined) == 0 || !slices.Equal(defined, listed) {
		t.Errorf("defined: %v\nlisted:  %v", defined, listed)
	}
}

func FuzzManifests(f *testing.F) {
	f.Add(faulty())
	f.Add(external(clientFiles(crt(etcdClient), key(etcdClient))))
	f.Add(stacked("users: [{passwdFrom: {secret: {name: x}}}]") + kubeconfigSecret(kubeconfig(ca, etcdClient)))
	f.Add(
		"{kind: Cluster, metadata: &a {name: a, <<: *a}, spec: {topology: {class: c}}}\n---\n{kind: ClusterClass, metadata: {name: c}, spec: {patches: [{external: {a: b}}]}}",
	)
	f.Fuzz(func(t *testing.T, manifest string) {
		report, _ := checkLocal(t, manifest, bootstrap.ClusterAPIOptions{EmitSecrets: true})
		if len(report.Secrets) > 0 &&
			slices.ContainsFunc(
				report.Findings,
				func(f bootstrap.Finding) bool { return f.ID == "secret-not-emitted" },
			) {
			t.Errorf("some Secrets were emitted, and some not: %+v", report.Findings)
		}
	})
}
