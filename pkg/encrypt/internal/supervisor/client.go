// Package supervisor speaks to the supervisor of k3s or RKE2, which alone may change
// their config, and reads what it publishes in the cluster.
package supervisor

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

var (
	// errNoReply means that a request may or may not have been carried out.
	errNoReply = errors.New("the supervisor did not reply")
	// errNotReady is an answer of 500 or more.
	errNotReady = errors.New("it is not ready")

	secretsOnly = []schema.GroupResource{config.Secrets}
)

// client is a connection to a supervisor whose CA has been verified.
type client struct {
	Address
	token serverToken
	http  *http.Client
}

// connect establishes trust, by the CA hash in the token or else by the kubeconfig's CA.
// It does not send the token.
func connect(
	ctx context.Context, address Address, token serverToken, kubeconfigCA []byte, timeout time.Duration,
) (*client, error) {
	c := &client{Address: address, token: token}
	authority := kubeconfigCA
	if token.caHash != "" {
		// This request is unverified, and so carries nothing: the hash vouches for its reply.
		c.http = httpClient(&tls.Config{InsecureSkipVerify: true}, timeout)
		served, err := c.do(ctx, http.MethodGet, "/cacerts", nil, false)
		if err != nil {
			return nil, err
		}
		authority = token.trusted(served)
		if authority == nil {
			return nil, problem.Failf("the CA of %s does not match the hash in the token, "+
				"so the token was not sent", address).
				Hintf("check that the address and the token belong to the same cluster")
		}
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, problem.Failf("neither the token nor the kubeconfig names a CA to verify %s with", address).
			Hintf("use the whole token, starting with K10, from /var/lib/rancher/%s/server/token", address.Program)
	}
	c.http = httpClient(&tls.Config{RootCAs: roots}, timeout)
	return c, nil
}

func httpClient(settings *tls.Config, timeout time.Duration) *http.Client {
	return &http.Client{
		Timeout: timeout,
		Transport: &http.Transport{
			TLSClientConfig:   settings,
			Proxy:             http.ProxyFromEnvironment,
			DisableKeepAlives: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// starting reports whether err may be that of a server which is still starting: it tells
// systemd that it is ready before it can answer, and older releases hang up instead.
func starting(err error) bool {
	failure, failed := errors.AsType[*net.OpError](err)
	neverConnected := failed && failure.Op != "read" && failure.Op != "write"
	return errors.Is(err, errNotReady) ||
		errors.Is(err, errNoReply) && !neverConnected && !errors.Is(err, context.DeadlineExceeded)
}

// status asks for the stage and the keys' names. Both are empty if the server has never had a config.
func (c *client) status(ctx context.Context) (config.Stage, config.Layout, error) {
	body, err := c.do(ctx, http.MethodGet, "/v1-"+string(c.Program)+"/encrypt/status", nil, true)
	if err != nil {
		return "", nil, err
	}
	var reply struct {
		Stage        string   `json:"stage"`
		ActiveKey    string   `json:"activekey"`
		InactiveKeys []string `json:"inactivekeys"`
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return "", nil, fmt.Errorf("%s did not answer as a supervisor does: %w", c, err)
	}
	if reply.Stage == "" {
		return "", nil, nil
	}
	entry := config.Entry{Resources: secretsOnly, Keys: []config.Key{keyOf(reply.ActiveKey)}}
	for _, name := range reply.InactiveKeys {
		entry.Keys = append(entry.Keys, keyOf(name))
	}
	if reply.ActiveKey != "" {
		entry.Keys = append(entry.Keys, config.Plaintext)
	}
	return stageOf(reply.Stage), config.Layout{entry}, nil
}

// keyOf reads "AES-CBC name". Releases before secretbox give the bare name.
func keyOf(text string) config.Key {
	if name, ok := strings.CutPrefix(text, "XSalsa20-POLY1305 "); ok {
		return config.Key{Provider: config.Secretbox, Name: name}
	}
	if text == "" {
		return config.Plaintext
	}
	return config.Key{Provider: config.AESCBC, Name: strings.TrimPrefix(text, "AES-CBC ")}
}

// begin asks for a stage. It never forces one, so the supervisor's own checks apply too.
func (c *client) begin(ctx context.Context, stage config.Stage) error {
	_, err := c.do(ctx, http.MethodPut, "/v1-"+string(c.Program)+"/encrypt/config",
		fmt.Appendf(nil, `{"stage":%q,"force":false,"skip":false}`, stage), true)
	return err
}

func (c *client) do(ctx context.Context, method, path string, body []byte, withToken bool) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+c.hostPort+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if withToken {
		request.SetBasicAuth("server", c.token.password)
	}
	response, err := c.http.Do(request)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return nil, fmt.Errorf("%s could not be verified, so the token was not sent: %w", c, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoReply, err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoReply, err)
	}
	var status metav1.Status
	_ = json.Unmarshal(reply, &status) // Only failures have one, and not all of them.
	switch response.StatusCode {
	case http.StatusOK:
		return reply, nil
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, problem.Failf("%s rejected the token", c).
			Hintf("it takes the server token, in /var/lib/rancher/%s/server/token, not an agent's", c.Program)
	case http.StatusBadRequest:
		return nil, problem.Refusef("%s refused: %s", c, status.Message).
			Hintf("the reason is in that server's log, under the same error ID")
	}
	if response.StatusCode >= http.StatusInternalServerError {
		return nil, problem.Failf("%s answered %s (%s): %w", c, response.Status, status.Message, errNotReady).
			Hintf("a server that is starting does this for a while, "+
				"but an etcd-only one (--disable-apiserver) or an agentless one (--disable-agent) always does").
			Then("name a server that has the role control-plane in this list", problem.Kubectl("get", "nodes"))
	}
	return nil, fmt.Errorf("%s answered %s %s", c, response.Status, status.Message)
}
