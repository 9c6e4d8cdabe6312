package prune

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

// through returns a world whose runs reach the API server through a proxy. intercept sees one
// request at a time, and reports whether it has answered in the server's place.
func (w world) through(intercept func(http.ResponseWriter, *http.Request) bool) world {
	w.Helper()
	target, err := url.Parse(w.plane.Config.Host)
	harness.Must(w, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(w.plane.Config))
	harness.Must(w, err)
	var one sync.Mutex
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		one.Lock()
		answered := intercept(response, request)
		one.Unlock()
		if !answered {
			forward.ServeHTTP(response, request)
		}
	}))
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{w.plane.CA.Issue("proxy", testcert.Hosts("127.0.0.1")).TLS()},
	}
	server.EnableHTTP2 = true
	server.StartTLS()
	w.Cleanup(server.Close)
	w.kubeconfig, err = w.plane.WriteKubeconfig(server.URL, w.plane.Config.BearerToken)
	harness.Must(w, err)
	return w
}

// before runs change once, just before the nth request that matches.
func (w world) before(nth int, matches func(*http.Request) bool, change func()) world {
	w.Helper()
	return w.through(func(_ http.ResponseWriter, request *http.Request) bool {
		if matches(request) {
			nth--
			if nth == 0 {
				change()
			}
		}
		return false
	})
}

// afterPlanning runs change while the user would be reading the plan.
func (w world) afterPlanning(change func()) world { return w.before(2, startsLook, change) }

// Each look at the cluster starts by reading its clock.
func startsLook(request *http.Request) bool { return request.URL.Path == "/version" }

func writes(request *http.Request) bool {
	return request.Method == http.MethodDelete || request.Method == http.MethodPatch
}

func listsWidgets(request *http.Request) bool { return strings.HasSuffix(request.URL.Path, "/widgets") }
