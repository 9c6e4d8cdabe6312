package bootstrap_test

import (
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

const (
	day    = 24 * time.Hour
	margin = 30 * day
)

var (
	ca, otherCA, etcdCA = testcert.NewCA("kubernetes"), testcert.NewCA("kubernetes"), testcert.NewCA("etcd-ca")
	etcdClient          = etcdCA.Issue("kube-apiserver-etcd-client")
)

func crt(p *testcert.Pair) string { return string(p.CertPEM()) }
func key(p *testcert.Pair) string { return string(p.KeyPEM()) }
func b64(text string) string      { return base64.StdEncoding.EncodeToString([]byte(text)) }

func quote(text string) string { return string(must(json.Marshal(text))) }

func labelled(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func sec1(p *testcert.Pair) []byte { return must(x509.MarshalECPrivateKey(p.Key.(*ecdsa.PrivateKey))) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// tree is a folder's files by path.
type tree map[string]string

func (files tree) write(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// expect demands exactly the findings in want, each as severity:id, in any order. It
// also holds every finding to what they all promise.
func expect(t *testing.T, report bootstrap.Report, err error, want string) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	text := string(must(json.MarshalIndent(report, "", " ")))
	var got []string
	for _, f := range report.Findings {
		got = append(got, string(f.Severity)+":"+string(f.ID))
		if f.Object == "" ||
			f.Fix.IsZero() && (f.Severity == bootstrap.SeverityError || f.Severity == bootstrap.SeverityWarning) {
			t.Errorf("no object, or no fix: %+v", f)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(strings.FieldsSeq(want))) {
		t.Errorf("got %v, want %s\n%s", got, want, text)
	}
	for _, pair := range []*testcert.Pair{ca, otherCA, etcdCA, etcdClient} {
		if strings.Contains(text, strings.Split(key(pair), "\n")[2][:16]) {
			t.Errorf("a finding quotes a key: %s", text)
		}
	}
}

// expectFix demands a text in the fix of every finding of that id, of which there must be one.
func expectFix(t *testing.T, report bootstrap.Report, id bootstrap.ID, want string) {
	t.Helper()
	found := slices.DeleteFunc(slices.Clone(report.Findings), func(f bootstrap.Finding) bool { return f.ID != id })
	if len(found) == 0 ||
		slices.ContainsFunc(
			found,
			func(f bootstrap.Finding) bool { return !strings.Contains(f.Fix.String()+"\n"+f.Then.String(), want) },
		) {
		t.Errorf("want %q in the fix of %s: %+v", want, id, report.Findings)
	}
}

func encryptionConfig(keyBytes int) string {
	return "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n" +
		"resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: k, secret: " + b64(strings.Repeat("k", keyBytes)) + "}]}}]}]\n"
}
