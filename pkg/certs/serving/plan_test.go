package serving

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/webhook"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/problem"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

const day = 24 * time.Hour

var (
	testRoot = testcert.NewCA("root", testcert.Valid(-400*day, 400*day))
	aged     = testcert.Valid(-60*day, 30*day)
)

func issued(options ...testcert.Option) *testcert.Pair {
	return testRoot.Issue("web", append([]testcert.Option{testcert.Hosts("web.test")}, options...)...)
}

func stored(name string, pair *testcert.Pair, more map[string][]byte) store.Secret {
	data := map[string][]byte{"tls.crt": pair.CertPEM(), "tls.key": pair.KeyPEM()}
	for key, value := range more {
		data[key] = value
	}
	return store.Parse(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, ResourceVersion: "1"}, Type: corev1.SecretTypeTLS, Data: data})
}

func planOf(t *testing.T, named store.Secret, renewed *testcert.Pair) *plan {
	t.Helper()
	p := &plan{started: time.Now()}
	if err := p.replace(named, bundle.Bundle{Chain: []*x509.Certificate{renewed.Cert}, Key: renewed.Key}, nil); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestOtherKeysWithAnOldCertificate(t *testing.T) {
	old, renewed := issued(aged), issued()
	selfSigned := testcert.SelfSigned("web", testcert.Hosts("web.test"), aged)
	keystore := func(p *testcert.Pair) []byte {
		return slices.Concat([]byte("\xfe\xed\x30\x82\xff\xff\x30"), p.Cert.Raw, testRoot.Cert.Raw)
	}
	for _, c := range []struct {
		key    string
		value  []byte
		before *testcert.Pair
		named  bool
	}{
		{"tls.pem", slices.Concat(old.KeyPEM(), old.CertPEM()), old, true},
		{"tls.pem", slices.Concat(testRoot.CertPEM(), old.CertPEM()), renewed, true},
		{"tls.pem", renewed.CertPEM(), old, false},
		{"peers.pem", slices.Concat(old.CertPEM(), renewed.CertPEM()), old, false},
		{"tls.der", old.Cert.Raw, renewed, true},
		{"keystore.jks", keystore(old), renewed, true},
		{"keystore.jks", keystore(renewed), renewed, false},
		{"keystore.p12", []byte("encrypted"), old, true},
		{"truststore.p12", []byte("encrypted"), old, false},
		{"ca.crt", testRoot.CertPEM(), old, false},
		{"ca.crt", selfSigned.CertPEM(), selfSigned, true},
		{"ca.crt", selfSigned.CertPEM(), renewed, true},
		{"ca.crt", slices.Concat(selfSigned.CertPEM(), testRoot.CertPEM()), selfSigned, false},
	} {
		p := planOf(t, stored("web", c.before, map[string][]byte{c.key: c.value}), renewed)
		if err := p.guard(Options{}); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(p.report().Unverified); strings.Contains(got, c.key) != c.named {
			t.Errorf("%s, already renewed %t: %s", c.key, c.before == renewed, got)
		}
	}
}

func TestChooseCopies(t *testing.T) {
	old, renewed := issued(aged), issued()
	all := []store.Secret{
		stored("done", renewed, nil),
		stored("exact", old, nil),
		stored("ancient", issued(testcert.Valid(-200*day, -day)), nil),
		stored("near", issued(aged, testcert.Hosts("api.test")), nil),
		stored("keyless", old, map[string][]byte{"tls.key": renewed.KeyPEM()}),
		stored("forged", testcert.NewCA("root").Issue("web", testcert.Hosts("web.test"), aged), nil),
	}
	for _, c := range []struct {
		name          string
		before, after *testcert.Pair
		restores      []types.NamespacedName
		want, warns   string
	}{
		{"a renewal", old, renewed, nil, "done exact", "ns/ancient has a still older"},
		{"renewed already", renewed, renewed, nil, "done exact? ancient?", "ns/near, ns/forged has an older"},
		{"a rollback", renewed, old, []types.NamespacedName{{Namespace: "ns", Name: "exact"}}, "exact", "ns/done is not in the backup"},
	} {
		p := planOf(t, stored("web", c.before, nil), c.after)
		var got []string
		for _, found := range p.chooseCopies(all, Options{}, &input{roots: []*x509.Certificate{testRoot.Cert}, restores: c.restores}, c.after.Cert) {
			got = append(got, found.Name+map[kinship]string{olderCopy: "?"}[found.kinship])
		}
		if strings.Join(got, " ") != c.want || !strings.Contains(fmt.Sprint(p.warnings), c.warns) {
			t.Errorf("%s: got %q, want %q; warnings %q", c.name, got, c.want, p.warnings)
		}
	}
}

func TestAnExpiredCertificateIsStillItsWebhooks(t *testing.T) {
	p := planOf(t, stored("web", issued(testcert.Valid(-9*day, -day)), nil), testcert.SelfSigned("web", testcert.Hosts("web.test")))
	h := &webhook.Hook{Host: "web.test", Address: "web.test:443", Bundle: testRoot.CertPEM()}
	if got := p.linkOf(p.targets[0], h); got != linked {
		t.Fatalf("the link is %d", got)
	}
	p.targets[0].hooks = []*hook{{Hook: h}}
	if err := p.guard(Options{}); !problem.IsRefusal(err) || !strings.Contains(fmt.Sprint(problem.Hints(err)), "--update-ca-bundles") {
		t.Errorf("got %v", err)
	}
}

func TestIsIssuing(t *testing.T) {
	old, renewed, missing := stored("web", issued(aged), nil), stored("web", issued(), nil), store.New(types.NamespacedName{Name: "web"})
	temporary := stored("web", testcert.NewCA("cert-manager.local").Issue("web"), nil)
	idle, pending, failed := store.Issuance{Name: "c"}, store.Issuance{Name: "c", Pending: true}, store.Issuance{Name: "c", Failure: "denied"}
	for i, c := range []struct {
		issuance store.Issuance
		now      store.Secret
		want     bool
	}{
		{idle, old, false}, {pending, old, true}, {failed, old, false}, {pending, renewed, false}, {pending, temporary, true},
		{idle, missing, true}, {failed, missing, false}, {store.Issuance{}, missing, false},
	} {
		if got := isIssuing(c.issuance, old.Chain, c.now); got != c.want {
			t.Errorf("case %d: got %t", i, got)
		}
	}
}

func TestBadOptionsAreFailuresAndNotRefusals(t *testing.T) {
	name, file := types.NamespacedName{Name: "web"}, File{Name: "a.pem", Data: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE"})}
	for want, o := range map[string]Options{
		"no Secret is named": {},
		"not both":           {Secret: name, From: name, Files: []File{file}},
		"without waiting":    {Secret: name, RestartStale: true, SkipWait: true},
		"a.pem":              {Secret: name, Files: []File{file}},
	} {
		if _, err := Sync(t.Context(), nil, o); err == nil || problem.IsRefusal(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a failure with %q", err, want)
		}
	}
}

func TestReloadersAnnotationProvesNothing(t *testing.T) {
	p := planOf(t, stored("web", issued(aged), nil), issued())
	p.targets[0].workloads = []workload.Workload{{Kind: "Deployment", Object: types.NamespacedName{Namespace: "ns", Name: "app"}, Uses: []workload.Use{workload.Env}, Reloader: true}}
	p.leaveUnseen()
	if got := p.report().Unverified; !slices.Contains(got, "Deployment ns/app may hold the old certificate until it is restarted") {
		t.Errorf("unverified: %q", got)
	}
}
