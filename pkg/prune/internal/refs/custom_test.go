package refs

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// In each case there is a Secret db-key, labelled tier=db, in the namespaces a, b and c.
func TestWhereANameResolves(t *testing.T) {
	widget := func(spec string) string {
		return `{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: a, name: w}, spec: ` + spec + `}`
	}
	admission := func(paramKind string) string {
		return `{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, spec: {policyName: p, paramRef: {namespace: b, selector: {}}}}
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: p}, spec: {paramKind: {kind: ` + paramKind + `}}}`
	}
	const store = "\n{apiVersion: x/v1, kind: Store, metadata: {name: s}, spec: {remoteNamespace: c}}"
	for objects, want := range map[string]string{
		widget(`{x: db-key}`): "a",
		widget(`{x: db-key-2, z: my-db-key, w: "see db-key"}`):                                                           "",
		widget(`{x: "one, db-key"}`):                                                                                     "a",
		widget(`{x: $(POD_NAMESPACE)/db-key}`):                                                                           "a",
		widget(`{extraArgs: ["--default-ssl-certificate=$(POD_NAMESPACE)/db-key"]}`):                                     "a",
		widget(`{x: "{{ .Namespace }}/db-key"}`):                                                                         "a",
		widget(`{x: /etc/db-key}`):                                                                                       "",
		widget(`{x: b/db-key}`):                                                                                          "b",
		widget(`{x: "k8s://b/db-key/password"}`):                                                                         "b",
		widget(`{x: /api/v1/namespaces/b/secrets/db-key}`):                                                               "ab",
		widget(`{targetNamespace: c, values: {auth: db-key}}`):                                                           "ac",
		widget(`{ref: {namespace: "", name: db-key}}`):                                                                   "a",
		widget(`{extraArgs: [-n, b, --from=db-key]}`):                                                                    "ab",
		widget(`{values: "existingSecret: db-key\r\nport: 1"}`):                                                          "a",
		widget(`{secrets: {db-key: {}}}`):                                                                                "a",
		widget(`{credentialNames: [db-key]}`):                                                                            "abc",
		widget(`{secret: {selector: {matchLabels: {tier: db}}}}`):                                                        "a",
		widget(`{secret: {selector: {matchLabels: {tier: web}}}}`):                                                       "",
		widget(`{apiKey: {matchLabels: {tier: db}}}`):                                                                    "a",
		widget(`{secret: {selector: {matchLabels: {}}}}`):                                                                "",
		widget(`{exclude: {matchExpressions: [{key: x, operator: DoesNotExist}]}}`):                                      "",
		widget(`{namespaceSelector: {matchLabels: {tier: db}}}`):                                                         "",
		widget(`{namespace: c, selector: {matchLabels: {tier: "*"}}}`):                                                   "ac",
		widget(`{allNamespaces: true, labelSelector: "tier in (db)"}`):                                                   "abc",
		widget(`{selector: {tier: db}}`):                                                                                 "a",
		widget(`{namespace: db-key, secretNamespace: db-key, serviceAccountName: db-key, configMapRef: {name: db-key}}`): "",
		widget(`{ref: {kind: Service, name: db-key}}`):                                                                   "",
		widget(`{ref: {kind: Token, name: db-key}}`):                                                                     "a",
		widget(`{serviceAccount: db-key}`):                                                                               "a",
		widget(`{pullSecretInEachNamespace: db-key}`):                                                                    "a",
		widget(`{script: "kubectl get secret -n $NAMESPACE db-key"}`):                                                    "a",
		widget(`{file: "ldap:\n  password: $db-key:pw"}`):                                                                "a",
		widget(`{storeRef: {name: s}, key: db-key}`) + store:                                                             "ac",
		widget(`{storeRef: {name: s}, find: {tags: {tier: db}}}`) + store:                                                "ac",
		widget(`{storeRef: {name: s}, find: {name: {regexp: "^db-"}}}`) + store:                                          "ac",
		widget(`{relabelings: [{regex: ".*"}], tags: {tier: db}}`):                                                       "",
		widget(`{storeRef: {name: other}, key: db-key}`) + store:                                                         "a",
		widget(`{key: db-key}`) + "\n" + `{apiVersion: x/v1, kind: Run, metadata: {namespace: b}, spec: {templateRef: {namespace: a, name: w}}}`: "ab",
		`{apiVersion: x/v1, kind: OperatorConfig, metadata: {namespace: a}, spec: {imagePullSecrets: [{name: db-key}]}}`:                         "abc",
		`{apiVersion: x/v1, kind: OperatorConfig, metadata: {namespace: a}, spec: {secretName: db-key}}`:                                         "a",
		`{apiVersion: x/v1, kind: OperatorConfig, metadata: {namespace: z}, spec: {secretName: db-key}}`:                                         "abc",
		`{apiVersion: x/v1, kind: ScanReport, metadata: {namespace: a, name: db-key}, report: {name: db-key}}`:                                   "",
		`{apiVersion: x/v1, kind: SalesReport, metadata: {namespace: a}, spec: {smtp: db-key}}`:                                                  "a",
		`{apiVersion: x/v1, kind: Constraint, status: {violations: [{kind: Secret, name: db-key}]}}`:                                             "",
		`{apiVersion: x/v1, kind: App, status: {sync: {resources: [{kind: Secret, name: db-key}]}}}`:                                             "",
		`{apiVersion: x/v1, kind: App, metadata: {namespace: a}, status: {resources: {password: db-key}}}`:                                       "a",
		`{apiVersion: example.com/v1, kind: Global, spec: {x: db-key}}`:                                                                          "abc",
		admission("Secret"):    "b",
		admission("ConfigMap"): "",
		`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, parameters: {x/snapshotter-secret-name: "${volumesnapshot.name}-key", x/snapshotter-secret-namespace: "${volumesnapshot.namespace}"}}
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {namespace: c, name: db}}`: "c",
	} {
		var secrets []*inventory.Secret
		for _, namespace := range []string{"a", "b", "c"} {
			secrets = append(
				secrets,
				&inventory.Secret{
					Metadata: inventory.Metadata{
						Namespace: namespace,
						Name:      "db-key",
						Labels:    map[string]string{"tier": "db"},
					},
				},
			)
		}
		finder := NewFinder(inventory.NewSet(secrets), "")
		for line := range strings.Lines(objects) {
			object := new(unstructured.Unstructured)
			if err := yaml.Unmarshal([]byte(line), object); err != nil {
				t.Fatal(err)
			}
			finder.Read(object.GroupVersionKind().GroupKind(), object)
		}
		finder.ApplySettings(nil)
		finder.Finish()
		got := ""
		for _, s := range secrets {
			if s.InUse() {
				got += s.Namespace
			}
		}
		if got != want {
			t.Errorf("%s\nuses it in %q, want %q", objects, got, want)
		}
	}
}
