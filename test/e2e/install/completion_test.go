package install

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func TestCompletesThroughKubectl(t *testing.T) {
	plane := harness.SharedPlane(t)
	shop := harness.Namespace(t, plane)
	for _, name := range []string{"web-tls", "web-old", "db"} {
		harness.Kubectl(t, plane, "", "create", "secret", "generic", name, "-n", shop)
	}
	harness.Kubectl(t, plane, "", "create", "secret", "generic", "web-default")

	u := newUser(t, plane)
	for _, name := range []string{"kubectl-secrets", "kubectl_complete-secrets"} {
		harness.Must(t, os.Symlink(harness.Binary, filepath.Join(u.bin, name)))
	}
	u.env = append(u.env, "KUBECONFIG="+harness.As(t, plane, "cluster-admin"))
	u.run("kubectl", "config", "set-context", "shop", "--cluster=test", "--user=test", "--namespace="+shop).Exits(0)

	for typed, want := range map[string][]string{
		"rot":                             {"rotate", "rotate-keys"},
		"reencrypt --rew":                 {"--rewrite-all"},
		"status -o j":                     {"json"},
		"status --context ":               {"shop", "test"},
		"sync-cert -n kube-s":             {"kube-system"},
		"sync-cert --namespace=kube-s":    {"kube-system"},
		"sync-cert web":                   {"web-default"},
		"sync-cert -n " + shop + " web":   {"web-old", "web-tls"},
		"sync-cert --context shop ":       {"db", "web-old", "web-tls"},
		"sync-cert web-default ":          nil,
		"prune-orphans --explain web-def": {"web-default"},
		// An error must not turn into an offer.
		"sync-cert --kubeconfig " + harness.As(t, plane) + " web": nil,
		"sync-cert --context absent web":                          nil,
	} {
		if got := u.complete(strings.Split(typed, " ")...); !slices.Equal(got, want) {
			t.Errorf("%q completes to %q, want %q", typed, got, want)
		}
	}
}
