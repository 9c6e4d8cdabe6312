package rotation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func (c *cluster) installWidgets() {
	c.t.Helper()
	c.kubectl(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: widgets, kind: Widget}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, "create", "-f", "-")
	harness.Eventually(c.t, func() error {
		return c.Client.CoreV1().RESTClient().Get().AbsPath("/apis/example.com/v1/widgets").Do(c.t.Context()).Error()
	})
}

func (c *cluster) createWidget() {
	c.t.Helper()
	c.kubectl(`{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "password": "hunter2"}`,
		"create", "--raw=/apis/example.com/v1/widgets", "-f", "-")
}

// forceRemoveWidgets takes the CRD away and leaves its objects in etcd.
func (c *cluster) forceRemoveWidgets() {
	c.t.Helper()
	_, err := c.Etcd.Delete(c.t.Context(),
		"/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.example.com")
	c.must(err)
}

func (c *cluster) widgetReadsBack() {
	c.t.Helper()
	c.readsBackAfterRestart()
	c.kubectl("", "get", "--raw=/apis/example.com/v1/widgets/w").Exits(0, "hunter2")
}

func TestAWildcardNeedsTheCountInEtcd(t *testing.T) {
	t.Parallel()
	everything := func(names ...string) []byte {
		exempt := "resources:\n  - resources: [events]\n    providers: [{identity: {}}]\n  - resources:\n      - '*.*'\n"
		return []byte(
			strings.Replace(string(testplane.EncryptionConfig(names...)),
				"resources:\n  - resources:\n      - secrets\n", exempt, 1),
		)
	}
	c := newCluster(t, testplane.Options{EncryptionConfig: everything("old")}, 10)
	c.installWidgets()
	c.createWidget()
	c.kubectl("", "create", "ingress", "web", "--rule=example.com/=web:80")
	c.kubectl("", "create", "deployment", "web", "--image=web")
	c.forceRemoveWidgets()
	c.load(everything("new", "old"))
	withEtcd := slices.Concat(words("reencrypt --wait=false"), c.WithEtcd())

	c.refused(words("reencrypt"), "the wildcard *.*", "--allow-unserved-resources")
	c.refused(withEtcd, "1 widgets.example.com under old (aescbc)", "/registry/example.com/widgets/w")
	stored := c.status(c.WithEtcd()...).Stored
	if text := fmt.Sprint(stored); !strings.Contains(text, "{secrets new 10}") ||
		!strings.Contains(text, "{widgets.example.com old 1}") {
		t.Fatalf("status counts %s", text)
	}

	c.installWidgets()
	c.run(withEtcd...).Exits(0, "nothing under an old one", "Retired old")
	all, err := c.StoredKeys(t.Context(), "/registry/")
	c.must(err)
	equal(t, "the keys in all of etcd", fmt.Sprint(slices.Sorted(maps.Keys(all))), "[new plaintext]")
	c.finishedWith("new")
	c.widgetReadsBack()
}

func TestEveryNamedResourceMustBeListed(t *testing.T) {
	t.Parallel()
	config := fmt.Sprintf(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aescbc: {keys: [{name: old, secret: %q}]}
- resources: [configmaps, widgets.example.com, gadgets.broken.example.com]
  providers:
  - secretbox: {keys: [{name: other, secret: %q}]}
`, testplane.KeyBytes("old"), testplane.KeyBytes("other"))
	c := newCluster(t, testplane.Options{EncryptionConfig: []byte(config)}, 10)
	c.installWidgets()
	c.createWidget()
	reload := c.reloadFlag()

	c.as("kubectl-secrets-rotate")
	c.run("rotate-keys", reload).Exits(2, "missing permission to list configmaps")
	equal(t, "the config", c.config(), config)
	c.kubeconfig = c.Kubeconfig

	// Its Service does not exist, so discovery of the group fails.
	c.kubectl(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.broken.example.com}
spec: {group: broken.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: none}}
`, "create", "-f", "-")
	r := c.report(1, "rotate-keys", "--allow-unserved-resources", reload)
	equal(t, "the failure", fmt.Sprint(r.Failed[0].Resource, r.RetiredKeys), "*.broken.example.com[]")

	c.kubectl("", "delete", "apiservice", "v1.broken.example.com")
	c.must(c.Restart(t.Context()))
	c.refused(words("reencrypt"), "gadgets.broken.example.com is in the config but is not served")

	// Another cluster's etcd holds nothing under an old key either.
	elsewhere := &cluster{Plane: harness.Plane(t, testplane.Options{EncryptionConfig: []byte(c.config())})}
	c.refused(append(words("reencrypt"), elsewhere.WithEtcd()...), "is not the one that these API servers write to")
	c.run(slices.Concat(words("reencrypt --etcd-prefix=/wrong"), c.WithEtcd())...).Exits(2, "no cluster under /wrong/")

	c.run("reencrypt", "--allow-unserved-resources", "--wait=false").Exits(0, "Retired old, other")
	for _, folder := range []string{"configmaps", "example.com/widgets"} {
		equal(t, "the keys of "+folder, fmt.Sprint(slices.Collect(maps.Keys(c.storedKeys(folder)))), "["+r.NewKey+"]")
	}
	c.finishedWith(r.NewKey)
	c.widgetReadsBack()
}
