package serving

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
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

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/webhook"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

const day = 24 * time.Hour

var (
	testRoot       = testcert.NewCA("root", testcert.Valid(-400*day, 400*day))
	aged           = testcert.Valid(-60*day, 30*day)
	anotherKeyType = testcert.WithKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
)

func issued(options ...testcert.Option) *testcert.Pair {
	return testRoot.Issue("web", append([]testcert.Option{testcert.Hosts("web.test")}, options...)...)
}

func stored(name string, pair *testcert.Pair, more map[string][]byte) store.Secret {
	data := map[string][]byte{"tls.crt": pair.CertPEM(), "tls.key": pair.KeyPEM()}
	for key, value := range more {
		data[key] = value
	}
	return store.Parse(
		&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, ResourceVersion: "1"},
			Type:       corev1.SecretTypeTLS,
			Data:       data,
		},
	)
}

func renewing(pair *testcert.Pair) (in input) {
	in.Certificates, in.Keys, in.roots = chain{pair.Cert}, []crypto.Signer{pair.Key}, chain{testRoot.Cert}
	return in
}

// planOf plans to store renewed in the first Secret of the inventory.
func planOf(t *testing.T, o Options, renewed input, inv inventory) plan {
	t.Helper()
	o.Secret, o.Files, inv.now = inv.secrets[0].Ref(), []File{{}}, time.Now()
	p, err := newPlan(o, renewed, inv)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func holding(secrets ...store.Secret) inventory { return inventory{secrets: secrets} }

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
		p := planOf(
			t,
			Options{},
			renewing(renewed),
			holding(stored("web", c.before, map[string][]byte{c.key: c.value})),
		)
		if got := fmt.Sprint(verdict(begin(p)).Unverified); strings.Contains(got, c.key) != c.named {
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
		{"renewed already", renewed, renewed, nil, "done exact? ancient?", "ns/forged, ns/near has an older"},
		{"a rollback", renewed, old, []types.NamespacedName{web, {Namespace: "ns", Name: "exact"}}, "exact", "ns/done is not in the backup"},
	} {
		in := renewing(c.after)
		in.restores = c.restores
		p := planOf(
			t,
			Options{UpdateCopies: true},
			in,
			holding(append([]store.Secret{stored("web", c.before, nil)}, all...)...),
		)
		got := collect(p.targets[1:], func(t target) string { return t.after.Name + unless(!t.isOlderCopy, "?") })
		if warnings := verdict(
			begin(p),
		).Warnings; strings.Join(got, " ") != c.want ||
			!strings.Contains(fmt.Sprint(warnings), c.warns) {
			t.Errorf("%s: got %q, want %q; warnings %q", c.name, got, c.want, warnings)
		}
	}
}

func TestAnExpiredCertificateIsStillItsWebhooks(t *testing.T) {
	inv := holding(stored("web", issued(testcert.Valid(-9*day, -day)), nil))
	inv.hooks = []*webhook.Hook{{Host: "web.test", Address: "web.test:443", Bundle: testRoot.CertPEM()}}
	in := renewing(testcert.SelfSigned("web", testcert.Hosts("web.test")))
	in.roots = nil
	err := guard(begin(planOf(t, Options{}, in, inv)))
	if !problem.IsRefusal(err) || !strings.Contains(fmt.Sprint(problem.Hints(err)), "--update-ca-bundles") {
		t.Errorf("got %v", err)
	}
}

func TestAURLThatPresentsTheCertificateIsLinkedWithoutItsHost(t *testing.T) {
	pair, h := issued(), &webhook.Hook{Host: "hook.test", Address: "hook.test:443", Bundle: testRoot.CertPEM()}
	secret := stored("web", pair, nil)
	if !mayServeURL(secret, h, time.Now()) || mayServeURL(stored("web", testcert.SelfSigned("a"), nil), h, time.Now()) {
		t.Error("exactly the Secret that the bundle trusts is worth a handshake")
	}
	for _, shown := range []*x509.Certificate{pair.Cert, issued().Cert, nil} {
		inv := inventory{now: time.Now(), atURL: map[string]*x509.Certificate{h.Address: shown}}
		if got, _ := linkOf(target{before: secret, after: secret}, h, inv); got != (shown == pair.Cert) {
			t.Errorf("linked is %t", got)
		}
	}
}

func TestWarnsOfAnotherTypeOfKey(t *testing.T) {
	p384, _ := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	for want, renewed := range map[string]*testcert.Pair{
		"from ECDSA P-256 to Ed25519":     issued(anotherKeyType),
		"from ECDSA P-256 to ECDSA P-384": issued(testcert.WithKey(p384)),
		"[]":                              issued(),
	} {
		p := planOf(t, Options{}, renewing(renewed), holding(stored("web", issued(aged), nil)))
		if got := fmt.Sprint(verdict(begin(p)).Warnings); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhatTheGuardRefuses(t *testing.T) {
	old, elsewhere := issued(aged), testRoot.Issue("web", testcert.Hosts("other.test"))
	noSAN := testRoot.Issue("web.test")
	unused := func(pair *testcert.Pair) inventory { return holding(stored("web", pair, nil)) }
	for name, c := range map[string]struct {
		options Options
		inv     func(*testcert.Pair) inventory
		before  probe.Answer
		renewed *testcert.Pair
		want    string
	}{
		"a plain renewal":          {Options{}, behindIngress, shows(old), issued(), "[]"},
		"a server loses its names": {Options{}, inPod, shows(old), elsewhere, "--allow-host-loss"},
		"which is allowed":         {Options{AllowHostLoss: true}, inPod, shows(old), elsewhere, "[]"},
		"the Pod may be a server":  {Options{}, inPod, fails(probe.Forbidden), elsewhere, "--allow-host-loss"},
		"the Pod is a client":      {Options{}, inPod, fails(probe.NotTLS), elsewhere, "[]"},
		"no SAN":                   {Options{}, behindIngress, shows(old), noSAN, "--allow-unusable"},
		"no SAN, allowed":          {Options{AllowUnusable: true}, behindIngress, shows(old), noSAN, "[]"},
		"no SAN, and no server":    {Options{}, unused, shows(old), noSAN, "[]"},
	} {
		err := guard(answered(begin(planOf(t, c.options, renewing(c.renewed), c.inv(old))), c.before))
		if got := fmt.Sprint(problem.Hints(err)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %v %s, want %s", name, err, got, c.want)
		}
	}
}

func TestWhenAStaleWorkloadIsRestarted(t *testing.T) {
	old, renewed := issued(aged), issued()
	env, volume := []workload.Use{workload.Env}, []workload.Use{workload.Volume}
	early, late := waitClock{time.Second, time.Hour}, waitClock{3 * time.Minute, time.Hour}
	for name, c := range map[string]struct {
		workload.Workload
		clock  waitClock
		serves *testcert.Pair
		want   bool
	}{
		"env is never refreshed":  {workload.Workload{Uses: env}, early, old, true},
		"Reloader may act":        {workload.Workload{Uses: env, Reloader: true}, early, old, false},
		"Reloader did not":        {workload.Workload{Uses: env, Reloader: true}, late, old, true},
		"a volume may reload":     {workload.Workload{Uses: volume}, early, old, false},
		"it did not":              {workload.Workload{Uses: volume}, late, old, true},
		"half of a short wait":    {workload.Workload{Uses: volume}, waitClock{2 * time.Second, time.Second}, old, true},
		"it has reloaded":         {workload.Workload{Uses: volume}, late, renewed, false},
		"it cannot be rolled":     {workload.Workload{Uses: env, Obstacle: "paused"}, late, old, false},
		"no time for its rollout": {workload.Workload{Uses: env}, waitClock{time.Hour, 0}, old, false},
	} {
		inv := inPod(old)
		c.Ref = app
		inv.workloads[web][0] = c.Workload
		f := answered(begin(planOf(t, Options{RestartStale: true}, renewing(renewed), inv)), shows(c.serves))
		if got := nextStep(f.plan, f.outcomes[0], c.clock).restart; len(got) > 0 != c.want {
			t.Errorf("%s: restarts %v", name, got)
		}
	}
}

func TestIsIssuing(t *testing.T) {
	old, renewed, missing := stored(
		"web",
		issued(aged),
		nil,
	), stored(
		"web",
		issued(),
		nil,
	), store.New(
		types.NamespacedName{Name: "web"},
	)
	temporary := stored("web", testcert.NewCA("cert-manager.local").Issue("web"), nil)
	in := func(phase store.Phase) store.Issuance { return store.Issuance{Certificate: "c", Phase: phase} }
	idle, pending, failed := in(store.Idle), in(store.Issuing), in(store.Failed)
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
	name, file := types.NamespacedName{
		Name: "web",
	}, File{
		Name: "a.pem",
		Data: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE"}),
	}
	for want, o := range map[string]Options{
		"no Secret is named": {},
		"not both":           {Secret: name, From: name, Files: []File{file}},
		"without waiting":    {Secret: name, RestartStale: true, SkipWait: true},
		"a.pem":              {Secret: name, Files: []File{file}},
	} {
		if _, err := Sync(
			t.Context(),
			nil,
			o,
		); err == nil || problem.IsRefusal(err) ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a failure with %q", err, want)
		}
	}
}

func TestReloadersAnnotationProvesNothing(t *testing.T) {
	inv := holding(stored("web", issued(aged), nil))
	inv.workloads = map[types.NamespacedName][]workload.Workload{
		web: {{Ref: app, Uses: []workload.Use{workload.Env}, Reloader: true}},
	}
	if got := verdict(
		seen(begin(planOf(t, Options{}, renewing(issued()), inv)), time.Now()),
	).Unverified; !slices.Contains(
		got,
		"Deployment ns/app may hold the old certificate until it is restarted",
	) {
		t.Errorf("unverified: %q", got)
	}
}
