package supervisor

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Token is a server token: K10<CA hash>::server:<password>, or the bare password.
type Token struct{ caHash, password string }

// LoadToken reads the file or, without one, K3S_TOKEN or RKE2_TOKEN.
func LoadToken(program Program, file string) (Token, error) {
	variable := strings.ToUpper(string(program)) + "_TOKEN"
	text := []byte(os.Getenv(variable))
	if file != "" {
		data, err := files.Read(file)
		if err == nil {
			text, err = files.Text(data)
		}
		if err != nil {
			return Token{}, fmt.Errorf("reading the supervisor token: %w", err)
		}
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return Token{}, problem.Failf("there is no token for the %s supervisor", program).
			Hintf("pass --supervisor-token-file /var/lib/rancher/%s/server/token, or set %s", program, variable)
	}
	return parseToken(string(bytes.TrimSpace(text)))
}

func parseToken(text string) (Token, error) {
	if strings.ContainsAny(text, "\r\n") {
		return Token{}, errors.New("the supervisor token has more than one line")
	}
	rest, full := strings.CutPrefix(text, "K10")
	if !full {
		return Token{password: text}, nil
	}
	hash, credentials, _ := strings.Cut(rest, "::")
	_, password, _ := strings.Cut(credentials, ":")
	if password == "" || hash != "" && len(hash) != 64 {
		return Token{}, errors.New("the supervisor token is not of the form K10<CA hash>::server:<password>")
	}
	return Token{caHash: hash, password: password}, nil
}

// trusted returns what the token vouches for in a CA bundle, or nil. The hash is of the
// file if it has one certificate, and otherwise of the root. Only what chains to that root
// is kept, or anyone could add a CA of their own to the real one.
func (t Token) trusted(bundle []byte) []byte {
	if config.HashOf(bundle).Hex() == t.caHash {
		return bundle
	}
	certificates, err := cert.ParseCertsPEM(bundle)
	root := slices.IndexFunc(certificates, func(c *x509.Certificate) bool { return config.HashOf(c.Raw).Hex() == t.caHash })
	if err != nil || root < 0 {
		return nil
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AddCert(certificates[root])
	options.Intermediates.AppendCertsFromPEM(bundle)
	trusted, _ := cert.EncodeCertificates(slices.DeleteFunc(certificates, func(c *x509.Certificate) bool {
		_, err := c.Verify(options)
		return err != nil
	})...)
	return trusted
}
