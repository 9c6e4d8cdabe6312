package apiservers

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
)

const (
	dialTimeout   = 3 * time.Second
	scrapeTimeout = 20 * time.Second
)

var errLinkClosed = errors.New("the connection was closed")

// link is a single connection that is never dialled again, so that behind a load
// balancer all of its requests reach the same server.
type link struct {
	// address is the unpinned config that it was made from.
	address *rest.Config
	direct  bool
	clients *kube.Clients

	mu   sync.Mutex
	conn net.Conn
}

func newLink(address *rest.Config, direct bool) (*link, error) {
	l := &link{address: address, direct: direct}
	pinned := rest.CopyConfig(address)
	pinned.Dial, pinned.Timeout = l.dial, scrapeTimeout
	pinned.Wrap(retry.Briefly)
	var err error
	l.clients, err = kube.New(pinned)
	return l, err
}

func (l *link) dial(ctx context.Context, network, address string) (_ net.Conn, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		return nil, errLinkClosed
	}
	dial := l.address.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: dialTimeout, KeepAlive: 15 * time.Second}).DialContext
	}
	l.conn, err = dial(ctx, network, address)
	return l.conn, err
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		_ = l.conn.Close()
	}
}

func (l *link) get(ctx context.Context, path, query string) (*http.Response, error) {
	url := l.clients.Core.RESTClient().Get().AbsPath(path).URL()
	url.RawQuery = query
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url.String(), nil)
	if err != nil {
		return nil, err
	}
	return l.clients.HTTP.Do(request)
}

// scrape also returns the server's certificate.
func (l *link) scrape(ctx context.Context) (Facts, *x509.Certificate, error) {
	response, err := l.get(ctx, "/metrics", "")
	if err != nil {
		return Facts{}, nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Facts{}, nil, fmt.Errorf("/metrics answered %s", response.Status)
	}
	facts, err := parseFacts(response.Body)
	if err == nil && facts.Started.IsZero() && facts.IDHash == "" {
		err = errors.New("its metrics do not say which server it is")
	}
	certificate := &x509.Certificate{}
	if response.TLS != nil && len(response.TLS.PeerCertificates) > 0 {
		certificate = response.TLS.PeerCertificates[0]
	}
	return facts, certificate, err
}

func (l *link) readiness(ctx context.Context) (ready, reloads bool, err error) {
	response, err := l.get(retry.Once(ctx), "/readyz", "verbose")
	if err != nil {
		return false, false, err
	}
	defer response.Body.Close()
	checks, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	return response.StatusCode == http.StatusOK, strings.Contains(string(checks),
		"encryption-provider-config-automatic-reload"), err
}
