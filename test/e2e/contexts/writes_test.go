package contexts

import (
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// expiredToken gives the plane a Secret that prune-orphans deletes.
func (c clusters) expiredToken(plane *testplane.Plane, id string) {
	_, err := plane.Client.CoreV1().Secrets("kube-system").Create(c.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id}, Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": id, "expiration": "2020-01-01T00:00:00Z"},
	}, metav1.CreateOptions{})
	if err != nil {
		c.t.Error(err)
	}
}

func (c clusters) oneTokenEach() {
	for id, plane := range map[string]*testplane.Plane{"aaaaaa": c.a, "bbbbbb": c.b} {
		harness.Must(
			c.t,
			plane.Client.CoreV1().
				Secrets("kube-system").
				DeleteCollection(c.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}),
		)
		c.expiredToken(plane, id)
	}
}

func (c clusters) wantTokens(want ...string) {
	c.t.Helper()
	var got []string
	for _, plane := range []*testplane.Plane{c.a, c.b} {
		list, err := plane.Client.CoreV1().Secrets("kube-system").List(c.t.Context(), metav1.ListOptions{})
		harness.Must(c.t, err)
		for _, secret := range list.Items {
			got = append(got, strings.TrimPrefix(secret.Name, "bootstrap-token-"))
		}
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the clusters hold the tokens %v, want %v", got, want)
	}
}

func (c clusters) prune(more map[string]string, args ...string) harness.Result {
	c.t.Helper()
	return c.run(more, append([]string{"prune-orphans", "-n=kube-system", "--min-age=0"}, args...)...)
}

func (c clusters) testConsent() {
	c.oneTokenEach()
	c.prune(nil, "--contexts=prod-*", "--dry-run", "--yes").Exits(0, "aaaaaa", "bbbbbb")
	c.prune(nil, "--contexts=prod-*").Exits(2, "aaaaaa", "bbbbbb", "pass --yes", "not started")
	c.prune(nil, "--contexts=prod-*,dead", "--yes").Exits(2, "nothing was changed, because the plan failed in dead")
	c.wantTokens("aaaaaa", "bbbbbb")
}

func (c clusters) testCanary() {
	c.oneTokenEach()
	refusing := map[string]string{"canary": c.beforeDeletes(c.a, func() bool { return false })}
	list := entries[struct{}](c.t, c.prune(refusing, "--contexts=canary,prod-b", "--yes", "-o=json").Exits(1, "bbbbbb"),
		"canary=1", "prod-b=1")
	if !strings.Contains(list[1].Error, "not started") {
		c.t.Errorf("prod-b ended with %q", list[1].Error)
	}
	c.wantTokens("aaaaaa", "bbbbbb")
	c.prune(refusing, "--contexts=prod-b,canary", "--yes").
		Exits(1, "prod-b: On https://", "prune-orphans --contexts canary --namespace kube-system")
	c.wantTokens("aaaaaa")
}

func (c clusters) testPlanIsBinding() {
	c.oneTokenEach()
	late := sync.OnceFunc(func() { c.expiredToken(c.b, "cccccc") })
	first := map[string]string{"first": c.beforeDeletes(c.a, func() bool { late(); return true })}
	list := entries[struct{}](c.t, c.prune(first, "--contexts=first,prod-*", "--yes", "-o=json").Exits(0), "first=0",
		"prod-b=0")
	if !slices.Equal(list[0].Aliases, []string{"prod-a"}) {
		c.t.Errorf("the aliases of the first are %v, want prod-a, which is the same cluster", list[0].Aliases)
	}
	c.wantTokens("cccccc")
}

func (c clusters) testReencrypt() {
	type report struct {
		DryRun, Verified bool
		Total            int
	}
	harness.Must(c.t, c.a.SeedSecrets(c.t.Context(), 1, 3))
	const everyVersion = "-o=jsonpath={.items[*].metadata.resourceVersion}"
	versions := func() string {
		return harness.Kubectl(c.t, c.a, "", "get", "secrets", "-A", everyVersion).Stdout
	}
	both, before := map[string]string{"prod-b": c.a.Kubeconfig}, versions()
	c.run(both, "reencrypt", "--contexts=prod-*", "--rewrite-all").Exits(2, "Would go through", "pass --yes").
		Lacks("dry run")
	if versions() != before {
		c.t.Fatal("Secrets were written without consent")
	}
	result := c.run(both, "reencrypt", "--contexts=prod-*", "--rewrite-all", "--strict", "--yes", "-o=json").Exits(0)
	if r := entries[report](c.t, result, "prod-a=0")[0].Result; r.DryRun || !r.Verified || r.Total < 2 ||
		versions() == before {
		c.t.Errorf("want one verified rewrite for the two contexts of one cluster: %s", result)
	}
	c.run(nil, "reencrypt", "--context=prod-a", "--read-back=false").Exits(0)
	c.run(nil, "reencrypt", "--context=prod-a", "--read-back=false", "--strict").Exits(1, "not verified")
}

// The kubeconfig has no current context, so a command that lost --context would reach no cluster.
func (c clusters) testPastedAdvice() {
	config := c.a.Servers[0].EncryptionConfigPath
	advised := c.run(nil, "reencrypt", "--context=prod-a", "-n=default", "--qps=50").Exits(0, "To see what is left")
	_, line, _ := strings.Cut(advised.Stdout, ": kubectl secrets ")
	c.run(nil, strings.Fields(line)...).Exits(0, "key-a")

	advised = c.run(nil, "status", "--context=prod-a", "--encryption-config", config).
		Exits(0, "Next: to rotate the key")
	_, line, _ = strings.Cut(advised.Stdout, ": kubectl secrets ")
	c.run(nil, append(strings.Fields(line), "--dry-run")...).
		Exits(0, "1. Would change the config: add", "3. Would go through", "4. Would change the config: retire key-a")
}
