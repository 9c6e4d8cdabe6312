package rotation

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

// interceptor sees each request on its way to the real server, and reports whether it answered it itself.
type interceptor func(w http.ResponseWriter, r *http.Request) (answered bool)

type proxy struct{ intercept atomic.Pointer[interceptor] }

func (p *proxy) set(intercept interceptor) { p.intercept.Store(&intercept) }
func (p *proxy) clear()                    { p.set(func(http.ResponseWriter, *http.Request) bool { return false }) }

// throughProxy sends the test's commands through a proxy that can inject faults.
func (c *cluster) throughProxy() *proxy {
	c.t.Helper()
	target, err := url.Parse(c.Config.Host)
	c.must(err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: c.CA.Pool()}, ForceAttemptHTTP2: true}
	forward.ErrorLog = log.New(io.Discard, "", 0)
	p := &proxy{}
	p.clear()
	front := c.serveTLS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !(*p.intercept.Load())(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	c.kubeconfig, err = c.WriteKubeconfig(front.URL, c.Config.BearerToken)
	c.must(err)
	return p
}

// serveTLS serves on loopback with a certificate from the cluster's CA.
func (c *cluster) serveTLS(handler http.Handler) *httptest.Server {
	s := httptest.NewUnstartedServer(handler)
	s.TLS = &tls.Config{Certificates: []tls.Certificate{c.CA.Issue("front", testcert.Hosts("127.0.0.1")).TLS()}}
	s.EnableHTTP2, s.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	s.StartTLS()
	c.t.Cleanup(func() { s.CloseClientConnections(); s.Close() })
	return s
}

func isSecretPatch(r *http.Request) bool {
	return r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/secrets/")
}

// atPatch calls do once, before the nth patch of a Secret goes on.
func atPatch(n int64, do func()) interceptor {
	var patches atomic.Int64
	return func(_ http.ResponseWriter, r *http.Request) bool {
		if isSecretPatch(r) && patches.Add(1) == n {
			do()
		}
		return false
	}
}
