package supervisor

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// serverToken is a server token: K10<CA hash>::server:<password>, or the bare password.
type serverToken struct{ caHash, password string }

// loadToken reads the file or, without one, K3S_TOKEN or RKE2_TOKEN. Failing those it takes
// this machine for a server, and looks in the data folders that the nodes use.
func loadToken(program Program, file string, nodes Nodes) (serverToken, error) {
	variable := program.variable("TOKEN")
	if file != "" {
		return readToken(file)
	}
	if text := strings.TrimSpace(os.Getenv(variable)); text != "" {
		return parseToken(text)
	}
	paths := tokenPaths(program, os.Getenv(program.variable("DATA_DIR")), nodes)
	for _, found := range paths {
		switch token, err := readToken(found); {
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, fs.ErrPermission):
			return serverToken{}, problem.Failf("%w", err).
				Hintf("run this command as root, or pass a copy of that file with --supervisor-token-file")
		case err == nil && token.caHash == "":
			// The user did not name this file, so only its own CA's servers may be shown it.
			return serverToken{}, problem.Failf("%s is not a token as %s writes it", found, program).
				Hintf("if it is the server token, pass it with --supervisor-token-file")
		default:
			return token, err
		}
	}
	return serverToken{}, problem.Failf("there is no token for the %s supervisor on this machine", program).
		Hintf("run this command on a server node, or copy %s from one and pass it with "+
			"--supervisor-token-file, or set %s", paths[0], variable)
}

func tokenPaths(program Program, dataDir string, nodes Nodes) []string {
	folders := []string{dataDir}
	for _, node := range nodes {
		folders = append(folders, node.args.value("--data-dir", "-d"))
	}
	var paths []string
	for _, folder := range append(folders, program.dataDir()) {
		if file := path.Join(folder, "server/token"); folder != "" && !slices.Contains(paths, file) {
			paths = append(paths, file)
		}
	}
	return paths
}

func readToken(file string) (serverToken, error) {
	data, err := files.Read(file)
	if err == nil {
		data, err = files.Text(data)
	}
	if err != nil {
		return serverToken{}, fmt.Errorf("reading the supervisor token: %w", err)
	}
	data = bytes.TrimSpace(data)
	if len(data) == 0 {
		return serverToken{}, fmt.Errorf("the supervisor token file %s is empty", file)
	}
	return parseToken(string(data))
}

func parseToken(text string) (serverToken, error) {
	if strings.ContainsAny(text, "\r\n") {
		return serverToken{}, errors.New("the supervisor token has more than one line")
	}
	rest, full := strings.CutPrefix(text, "K10")
	if !full {
		return serverToken{password: text}, nil
	}
	hash, credentials, _ := strings.Cut(rest, "::")
	_, password, _ := strings.Cut(credentials, ":")
	if password == "" || hash != "" && len(hash) != 64 {
		return serverToken{}, errors.New("the supervisor token is not of the form K10<CA hash>::server:<password>")
	}
	return serverToken{caHash: hash, password: password}, nil
}

// trusted returns what the token vouches for in a CA bundle, or nil. The hash is of the
// file if it has one certificate, and otherwise of the root. Only what chains to that root
// is kept, or anyone could add a CA of their own to the real one.
func (t serverToken) trusted(bundle []byte) []byte {
	if config.HashOf(bundle).Hex() == t.caHash {
		return bundle
	}
	certificates, err := cert.ParseCertsPEM(bundle)
	root := slices.IndexFunc(certificates,
		func(c *x509.Certificate) bool { return config.HashOf(c.Raw).Hex() == t.caHash })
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
