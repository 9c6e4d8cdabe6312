// Package contexts tests --contexts and --all-contexts, on two real control planes.
package contexts

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

type clusters struct {
	t    *testing.T
	a, b *testplane.Plane
}

func TestManyClusters(t *testing.T) {
	a := harness.Plane(t, testplane.Options{EncryptionConfig: testplane.EncryptionConfig("key-a")})
	b := harness.Plane(t, testplane.Options{})
	for _, test := range []struct {
		name string
		run  func(clusters)
	}{
		{"status", clusters.testStatus},
		{"checks", clusters.testChecks},
		{"refusals", clusters.testRefusals},
		{"reencrypt", clusters.testReencrypt},
		{"pasted advice reaches the same cluster", clusters.testPastedAdvice},
		{"nothing changes without every plan and consent", clusters.testConsent},
		{"writes stop at the first failure", clusters.testCanary},
		{"only the plan that was shown is carried out", clusters.testPlanIsBinding},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(clusters{t, a, b}) })
	}
}

// run runs the plugin with the contexts prod-a, prod-b and dead, and with those given.
func (c clusters) run(more map[string]string, args ...string) harness.Result {
	c.t.Helper()
	port, err := testplane.FreePort(c.t.Context())
	harness.Must(c.t, err)
	dead, err := c.a.WriteKubeconfig(fmt.Sprint("https://127.0.0.1:", port), "none")
	harness.Must(c.t, err)
	contexts := map[string]string{"prod-a": c.a.Kubeconfig, "prod-b": c.b.Kubeconfig, "dead": dead}
	maps.Copy(contexts, more)
	kubeconfig := filepath.Join(c.t.TempDir(), "kubeconfig")
	harness.Must(c.t, testplane.MergeKubeconfigs(kubeconfig, contexts))
	return harness.Run(c.t, kubeconfig, args...)
}

// beforeDeletes returns a kubeconfig for the plane through a proxy, which forwards a DELETE only if allow agrees.
func (c clusters) beforeDeletes(plane *testplane.Plane, allow func() bool) string {
	c.t.Helper()
	server, err := url.Parse(plane.Config.Host)
	harness.Must(c.t, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, err = rest.TransportFor(plane.Config)
	harness.Must(c.t, err)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete && !allow() {
			http.Error(w, "no deletions here", http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	c.t.Cleanup(front.Close)
	kubeconfig, err := plane.WriteKubeconfig(front.URL, "")
	harness.Must(c.t, err)
	return kubeconfig
}

type entry[Result any] struct {
	Context, Error string
	Aliases        []string
	ExitCode       int
	Result         *Result
}

// entries demands the contexts with their exit codes, as NAME=CODE.
func entries[Result any](t *testing.T, result harness.Result, want ...string) []entry[Result] {
	t.Helper()
	list := harness.JSON[struct{ Clusters []entry[Result] }](result).Clusters
	var got []string
	for _, e := range list {
		got = append(got, fmt.Sprintf("%s=%d", e.Context, e.ExitCode))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v: %s", got, want, result)
	}
	return list
}
