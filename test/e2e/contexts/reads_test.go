package contexts

import (
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/bootstrap/clusterapi"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func (c clusters) testStatus() {
	harness.Must(c.t, c.a.SeedSecrets(c.t.Context(), 0, 1))
	harness.Must(c.t, c.b.SeedSecrets(c.t.Context(), 0, 1))
	type status struct{ ActiveKey string }
	list := entries[status](c.t, c.run(nil, "status", "--all-contexts", "-o", "json").Exits(2), "dead=2", "prod-a=0",
		"prod-b=0")
	if !strings.Contains(list[0].Error, "refused") || list[0].Result != nil || list[1].Result.ActiveKey != "key-a" ||
		list[2].Result.ActiveKey == "key-a" {
		c.t.Errorf("the entries are not each their own cluster's: %+v", list)
	}

	result := c.run(nil, "status", "--contexts", "prod-a,dead").Exits(2, "1 of 2 clusters").Lacks("prod-b", "== prod-a")
	if !regexp.MustCompile(`^CONTEXT .*\nprod-a +ok .*key-a.*\ndead +could not run .*\n\n== dead\nerror: `).
		MatchString(result.Stdout) {
		c.t.Errorf("want a row for each, then the detail for the dead one: %s", result)
	}
	c.run(nil, "status", "--check", "--contexts", "*-b").
		Exits(1, "enable --encryption-config PATH --context prod-b").
		Lacks("--contexts")
	c.run(nil, "status", "--context=prod-a", "-o=json").Exits(0).Lacks(`"clusters"`)
}

func (c clusters) testChecks() {
	ctx, expired := c.t.Context(), testcert.SelfSigned("web", testcert.Hosts("web.test"),
		testcert.Valid(-48*time.Hour, -time.Hour))
	_, err := c.b.Client.CoreV1().Secrets("default").Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "web"}, Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{"tls.crt": expired.CertPEM(), "tls.key": expired.KeyPEM()},
	}, metav1.CreateOptions{})
	harness.Must(c.t, err)
	entries[struct{}](c.t, c.run(nil, "sync-cert", "--check", "-A", "--contexts=prod-*", "-o=json").Exits(1),
		"prod-a=0", "prod-b=1")
	c.run(nil, "sync-cert", "--contexts=prod-*", "web", "--check").Exits(2, "== prod-a", "== prod-b", "expired")

	harness.Must(c.t, clusterapi.Install(ctx, c.b))
	harness.Must(c.t, clusterapi.Seed(ctx, c.b, "default", 1))
	c.run(nil, "check-bootstrap", "-A", "--contexts=prod-b").Exits(0, "1 checked, 0 errors")
	harness.Kubectl(c.t, c.b, "", "delete", "secret", "c0-ca")
	c.run(nil, "check-bootstrap", "c0", "--contexts=prod-b").Exits(1, "default/c0-ca")
}

func (c clusters) testRefusals() {
	for args, want := range map[string]string{
		"status --contexts=prod-a,nonesuch":                        `matches "nonesuch"`,
		"status --contexts=":                                       "--contexts is empty",
		"status --all-contexts --contexts=prod-a":                  "none of the others",
		"status --all-contexts --context=prod-a":                   "--context can be used with one cluster only",
		"status --all-contexts --insecure-skip-tls-verify":         "--insecure-skip-tls-verify can be used with one cluster only",
		"status --all-contexts --token=hunter2":                    "--token can be used with one cluster only",
		"status --all-contexts --watch":                            "--watch",
		"rotate-keys --all-contexts --encryption-config=/enc.yaml": "the location /enc.yaml",
		"rotate-keys --all-contexts --etcd-endpoints=127.0.0.1:1":  "--etcd-endpoints",
		"prune-orphans --all-contexts --backup=pruned.age":         "--backup",
		"check-bootstrap --all-contexts -f cluster.yaml":           "--filename",
		"sync-cert web --all-contexts":                             "only with --check",
	} {
		c.run(nil, strings.Fields(args)...).Exits(2, want).Lacks("CONTEXT ", "hunter2")
	}
}
