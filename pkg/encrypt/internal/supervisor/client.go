// Package supervisor speaks to the supervisor of k3s or RKE2, which alone may change
// their config, and reads what it publishes in the cluster.
package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Program is "k3s" or "rke2".
type Program string

var defaultPorts = map[Program]string{"k3s": "6443", "rke2": "9345"}

// ErrNoReply means that a request may or may not have been carried out.
var ErrNoReply = errors.New("the supervisor did not reply")

// Address is a k3s:// or rke2:// location.
type Address struct {
	Program  Program
	hostPort string
}

func (a Address) String() string { return string(a.Program) + "://" + a.hostPort }

// ParseAddress returns false for any other kind of location.
func ParseAddress(location string) (Address, bool, error) {
	scheme, _, isURL := strings.Cut(location, "://")
	program := Program(scheme)
	if !isURL || defaultPorts[program] == "" {
		return Address{}, false, nil
	}
	parsed, err := url.Parse(location)
	if err != nil || parsed.Hostname() == "" || parsed.User != nil || strings.Trim(parsed.Path, "/")+parsed.RawQuery != "" {
		// The location is left out: it may hold the token.
		return Address{}, true, fmt.Errorf("the location is not of the form %s://host[:port]", program)
	}
	return Address{program, net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPorts[program]))}, true, nil
}

// Client is a connection to a supervisor whose CA has been verified.
type Client struct {
	Address
	token Token
	http  *http.Client
}

// Connect establishes trust, by the CA hash in the token or else by the kubeconfig's CA.
// It does not send the token.
func Connect(ctx context.Context, address Address, token Token, kubeconfigCA []byte, timeout time.Duration) (*Client, error) {
	c := &Client{Address: address, token: token}
	authority := kubeconfigCA
	if token.caHash != "" {
		// This request is unverified, and so carries nothing: the hash vouches for its reply.
		c.http = httpClient(&tls.Config{InsecureSkipVerify: true}, timeout)
		var err error
		if authority, err = c.do(ctx, http.MethodGet, "/cacerts", nil, false); err != nil {
			return nil, err
		}
		if authority = token.trusted(authority); authority == nil {
			return nil, problem.Failf("the CA of %s does not match the hash in the token, so the token was not sent", address).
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
		Timeout:       timeout,
		Transport:     &http.Transport{TLSClientConfig: settings, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Status is the config of the server that was asked.
type Status struct {
	Stage config.Stage
	// Layout is empty if the server does not encrypt and never has.
	Layout config.Layout
}

// Status asks for the stage and the keys' names.
func (c *Client) Status(ctx context.Context) (Status, error) {
	body, err := c.do(ctx, http.MethodGet, "/v1-"+string(c.Program)+"/encrypt/status", nil, true)
	if err != nil {
		return Status{}, err
	}
	var reply struct {
		Stage        config.Stage `json:"stage"`
		ActiveKey    string       `json:"activekey"`
		InactiveKeys []string     `json:"inactivekeys"`
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return Status{}, fmt.Errorf("%s did not answer as a supervisor does: %w", c, err)
	}
	if reply.Stage == "" {
		return Status{}, nil
	}
	entry := config.Entry{Resources: secretsOnly, Keys: []config.Key{keyOf(reply.ActiveKey)}}
	for _, name := range reply.InactiveKeys {
		entry.Keys = append(entry.Keys, keyOf(name))
	}
	if reply.ActiveKey != "" {
		entry.Keys = append(entry.Keys, config.Plaintext)
	}
	return Status{Stage: reply.Stage, Layout: config.Layout{entry}}, nil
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

// Begin asks for a stage. It never forces one, so the supervisor's own checks apply too.
func (c *Client) Begin(ctx context.Context, stage config.Stage) error {
	_, err := c.do(ctx, http.MethodPut, "/v1-"+string(c.Program)+"/encrypt/config", fmt.Appendf(nil, `{"stage":%q,"force":false,"skip":false}`, stage), true)
	return err
}

func (c *Client) do(ctx context.Context, method, path string, body []byte, withToken bool) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+c.hostPort+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header.Set("Content-Type", "application/json"); withToken {
		request.SetBasicAuth("server", c.token.password)
	}
	response, err := c.http.Do(request)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return nil, fmt.Errorf("%s could not be verified, so the token was not sent: %w", c, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoReply, err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoReply, err)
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
		return nil, problem.Refusef("%s refused: %s", c, status.Message).Hintf("the reason is in that server's log, under the same error ID")
	}
	return nil, fmt.Errorf("%s answered %s %s", c, response.Status, status.Message)
}
