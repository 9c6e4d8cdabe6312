package supervisor

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestATokenVouchesOnlyForItsOwnCA(t *testing.T) {
	root, stranger := testcert.NewCA("root"), testcert.NewCA("stranger")
	chain := slices.Concat(root.Issue("server-ca", testcert.AsCA).CertPEM(), root.CertPEM())
	for name, c := range map[string]struct{ hashed, served, want []byte }{
		"one CA":            {root.CertPEM(), root.CertPEM(), root.CertPEM()},
		"another CA":        {root.CertPEM(), stranger.CertPEM(), nil},
		"a chain":           {root.Cert.Raw, chain, chain},
		"a chain, added to": {root.Cert.Raw, slices.Concat(stranger.CertPEM(), chain), chain},
	} {
		token, err := parseToken(fmt.Sprintf("K10%x::server:pass:word", sha256.Sum256(c.hashed)))
		if err != nil || token.password != "pass:word" || !slices.Equal(token.trusted(c.served), c.want) {
			t.Errorf("%s: trusted %d bytes, want %d (%v)", name, len(token.trusted(c.served)), len(c.want), err)
		}
	}
	for _, bad := range []string{"K10abc::server:hunter2", "K10hunter2", "hunter2\nhunter2"} {
		if _, err := parseToken(bad); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("parseToken(%q) = %v", bad, err)
		}
	}
}

func TestTheTokenIsFoundOnAServerNode(t *testing.T) {
	whole := func(password string) string { return "K10" + strings.Repeat("0", 64) + "::server:" + password }
	dataDir := func(token string) string {
		dir := t.TempDir()
		if err := errors.Join(os.Mkdir(dir+"/server", 0o700),
			os.WriteFile(dir+"/server/token", []byte(token), 0o600)); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	for name, c := range map[string]struct{ file, variable, dirVariable, dirFlag, want string }{
		"the node's data folder":     {dirFlag: dataDir(whole("found") + "\n"), want: "found"},
		"the folder in the variable": {dirVariable: dataDir(whole("mine")), dirFlag: dataDir(whole("found")), want: "mine"},
		"past another node's folder": {dirVariable: t.TempDir(), dirFlag: dataDir(whole("found")), want: "found"},
		"the variable comes first":   {variable: "given\r\n", dirFlag: dataDir(whole("found")), want: "given"},
		"the file before that":       {file: dataDir("\uFEFFnamed\r\n") + "/server/token", variable: "given", want: "named"},
		"an empty file is not used":  {file: dataDir("\n") + "/server/token", variable: "given", want: "is empty"},
		"a found one must name a CA": {dirFlag: dataDir("bare"), want: "is not a token as k3s writes it"},
	} {
		t.Setenv("K3S_TOKEN", c.variable)
		t.Setenv("K3S_DATA_DIR", c.dirVariable)
		token, err := loadToken(k3s, c.file, Nodes{{args: nodeArgs{"server", "--data-dir", c.dirFlag}}})
		if token.password != c.want && (err == nil || !strings.HasSuffix(err.Error(), c.want)) {
			t.Errorf("%s: got %q, %v; want %q", name, token.password, err, c.want)
		}
	}
	if got := tokenPaths(rke2, "", Nodes{{}, {}}); !slices.Equal(got, []string{"/var/lib/rancher/rke2/server/token"}) {
		t.Errorf("by default, the token is looked for in %q", got)
	}
}
