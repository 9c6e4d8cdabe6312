//go:build controllers && linux

package controllers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// TestCertManager runs the controller with its CA and self-signed issuers. CERT_MANAGER is a folder with
// controller, cmctl and cert-manager.crds.yaml.
func TestCertManager(t *testing.T) {
	release, plane := given(t, "CERT_MANAGER"), harness.Plane(t, testplane.Options{})
	harness.Kubectl(t, plane, "", "create", "-f", filepath.Join(release, "cert-manager.crds.yaml"))
	harness.Must(t, plane.AwaitCRDs(t.Context()))
	startController(t, plane, nil, filepath.Join(release, "controller"), "--kubeconfig", plane.Kubeconfig,
		"--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=200",
		"--controllers=issuers,certificates-trigger,certificates-key-manager,certificates-request-manager,"+
			"certificates-issuing,certificates-readiness,certificates-revision-manager,"+
			"certificaterequests-approver,certificaterequests-issuer-ca,certificaterequests-issuer-selfsigned")
	manager, err := testplane.Program(t.Context(), "kube-controller-manager",
		"kubernetes-server="+testplane.DefaultVersion)
	harness.Must(t, err)
	// The garbage collector removes a deleted Certificate's requests.
	startController(t, plane, nil, manager, "--kubeconfig", plane.Kubeconfig,
		"--secure-port=0", "--leader-elect=false", "--controllers=garbagecollector")

	run := func(name string, test func(issuing)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := issuing{t, plane, harness.Namespace(t, plane), release}
			c.store("root", testcert.NewCA("root"))
			c.apply(caIssuer("root"))
			test(c)
		})
	}
	for name, setup := range pruningSetups {
		run("prune-orphans/"+name, setup.test)
	}
	for name, test := range renewalSetups {
		run("sync-cert/"+name, test)
	}
}

// issuing is one setup's namespace. It starts with the Issuer root, and its CA in the Secret root.
type issuing struct {
	*testing.T
	plane              *testplane.Plane
	namespace, release string
}

func (c issuing) kubectl(stdin string, args ...string) {
	c.Helper()
	harness.Kubectl(c, c.plane, stdin, append([]string{"-n", c.namespace}, args...)...)
}

func (c issuing) apply(manifest string) { c.Helper(); c.kubectl(manifest, "apply", "-f", "-") }

func (c issuing) plugin(args ...string) harness.Result {
	c.Helper()
	return harness.Run(c, c.plane.Kubeconfig, append(args, "-n", c.namespace)...)
}

func (c issuing) file(content []byte) string {
	path := filepath.Join(c.TempDir(), "file")
	harness.Must(c, os.WriteFile(path, content, 0o600))
	return path
}

func (c issuing) store(name string, pair *testcert.Pair) {
	c.Helper()
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: %s},
  stringData: {tls.crt: %q, tls.key: %q}}`, name, pair.CertPEM(), pair.KeyPEM()))
}

// secret returns nil for one that does not exist.
func (c issuing) secret(name string) *corev1.Secret {
	c.Helper()
	secret, err := c.plane.Client.CoreV1().Secrets(c.namespace).Get(c.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	harness.Must(c, err)
	return secret
}

func caIssuer(name string) string {
	return fmt.Sprintf(
		"{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: %s}, spec: {ca: {secretName: %[1]s}}}", name)
}

// host differs between setups, or each one's Secret could be a copy of another's.
func (c issuing) host() string { return c.namespace + ".localhost" }

const byRoot = "issuerRef: {name: root}"

// request applies the Certificate web, whose Secret is web-tls unless spec says otherwise.
func (c issuing) request(spec string) {
	c.Helper()
	if !strings.Contains(spec, "secretName") {
		spec += ", secretName: web-tls"
	}
	c.apply(`{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: web},
  spec: {dnsNames: [` + c.host() + `], privateKey: {algorithm: ECDSA}, ` + spec + "}}")
}

// await waits until the Certificate's conditions, which the controller wrote for its latest spec, are just these.
func (c issuing) await(conditions string) {
	c.Helper()
	harness.Eventually(c, func() error {
		var certificate struct {
			Metadata metav1.ObjectMeta
			Status   struct{ Conditions []metav1.Condition }
		}
		answer, err := c.plane.Client.CoreV1().RESTClient().Get().SetHeader("Accept", "application/json").
			AbsPath("/apis/cert-manager.io/v1/namespaces", c.namespace, "certificates/web").DoRaw(c.Context())
		harness.Must(c, err)
		harness.Must(c, json.Unmarshal(answer, &certificate))
		states := map[string]metav1.ConditionStatus{}
		for _, condition := range certificate.Status.Conditions {
			if condition.ObservedGeneration == certificate.Metadata.Generation {
				states[condition.Type] = condition.Status
			}
		}
		if fmt.Sprint(states) != "map["+conditions+"]" {
			return fmt.Errorf("want %s, got %+v", conditions, certificate.Status)
		}
		return nil
	})
}

func (c issuing) issue(spec string) { c.Helper(); c.request(spec); c.await("Ready:True") }

func (c issuing) deleteCertificate() {
	c.Helper()
	c.kubectl("", "delete", "certificate/web", "--cascade=foreground")
}

// paste runs a command line that may call cmctl.
func (c issuing) paste(line string) harness.Result {
	c.Helper()
	command := exec.CommandContext(c.Context(), "/bin/sh", "-c", line)
	command.Env = []string{"PATH=" + c.release, "HOME=" + c.TempDir(), "KUBECONFIG=" + c.plane.Kubeconfig}
	return harness.Capture(c, command).Exits(0)
}

// follow runs the cmctl command that the plugin printed.
func (c issuing) follow(printed harness.Result, verb string) harness.Result {
	c.Helper()
	line := regexp.MustCompile(`(?m)cmctl ` + verb + ` .*$`).FindString(printed.Stdout + printed.Stderr)
	if line == "" {
		c.Fatalf("no cmctl %s is advised: %s", verb, printed)
	}
	return c.paste(line)
}

func (c issuing) startRenewal() { c.Helper(); c.paste("cmctl renew web -n " + c.namespace) }

// renews demands that the controller stores a new certificate after the trigger.
func (c issuing) renews(trigger func()) {
	c.Helper()
	before := c.secret("web-tls")
	trigger()
	harness.Eventually(c, func() error {
		if now := c.secret("web-tls"); now == nil ||
			before != nil && bytes.Equal(now.Data["tls.crt"], before.Data["tls.crt"]) {
			return fmt.Errorf("%s/web-tls was not renewed", c.namespace)
		}
		return nil
	})
	c.await("Ready:True")
}

// fate is what should become of a Secret.
type fate string

const (
	// needed is kept, and the controller can still renew.
	needed fate = "needed"
	// kept is for what the controller no longer looks after, and cannot make again.
	kept fate = "kept"
	// reported is kept too, but shown with a rule that deletes it.
	reported fate = "reported"
	// pruned is deleted, and the controller can issue it again.
	pruned fate = "pruned"
)

type pruningSetup struct {
	secret string
	fate   fate
	build  func(issuing)
}

var shop = testcert.NewCA("shop")

func (c issuing) bought() *testcert.Pair { return shop.Issue("", testcert.Hosts(c.host())) }

func (c issuing) syncBought() harness.Result {
	c.Helper()
	pair := c.bought()
	return c.plugin("sync-cert", "web-tls",
		"--cert", c.file(pair.CertPEM()), "--key", c.file(pair.KeyPEM()), "--ca-file", c.file(shop.CertPEM()))
}

func abandoned(c issuing) { c.issue(byRoot); c.deleteCertificate() }

var pruningSetups = map[string]pruningSetup{
	"a live Certificate": {"web-tls", needed, func(c issuing) { c.issue(byRoot) }},
	"an Issuer's CA":     {"root", needed, func(c issuing) { c.issue(byRoot) }},
	"an Issuer's CA whose Certificate is gone": {"own-ca", needed, func(c issuing) {
		c.issue(byRoot + ", isCA: true, commonName: ca, secretName: own-ca")
		c.deleteCertificate()
		c.apply(caIssuer("own-ca"))
		c.issue("issuerRef: {name: own-ca}")
	}},
	"a keystore's password": {"unlock", needed, func(c issuing) {
		c.kubectl("", "create", "secret", "generic", "unlock", "--from-literal=password=changeit")
		c.issue(byRoot + ", keystores: {pkcs12: {create: true, passwordSecretRef: {name: unlock, key: password}}}")
	}},
	"a deleted Certificate": {"web-tls", pruned, abandoned},
	"a deleted Certificate, self-signed": {"web-tls", pruned, func(c issuing) {
		c.apply("{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self}, spec: {selfSigned: {}}}")
		c.issue("issuerRef: {name: self}")
		c.deleteCertificate()
	}},
	"a leftover that someone labelled": {"web-tls", pruned, func(c issuing) {
		abandoned(c)
		c.kubectl("", "label", "secret/web-tls", "team=shop")
	}},
	"a placeholder that the controller filled": {"web-tls", pruned, func(c issuing) {
		c.kubectl("", "create", "secret", "generic", "web-tls", "--type=kubernetes.io/tls",
			"--from-literal=tls.crt=", "--from-literal=tls.key=")
		abandoned(c)
	}},
	"a leftover that an Ingress serves": {"web-tls", kept, func(c issuing) {
		abandoned(c)
		c.kubectl("", "create", "ingress", "shop", "--rule=web.localhost/=shop:80,tls=web-tls")
	}},
	"a bought certificate, stored by sync-cert": {"web-tls", kept, func(c issuing) {
		abandoned(c)
		issued := c.secret("web-tls").Data["tls.crt"]
		c.syncBought().Exits(0)
		if bytes.Equal(c.secret("web-tls").Data["tls.crt"], issued) {
			c.Fatal("it was not stored")
		}
	}},
	"a bought certificate, stored by kubectl": {"web-tls", reported, func(c issuing) {
		abandoned(c)
		c.store("web-tls", c.bought())
	}},
	"a bought certificate that a Certificate adopted": {"web-tls", reported, func(c issuing) {
		pair := c.bought()
		c.store("web-tls", pair)
		c.kubectl("", "annotate", "secret/web-tls", "cert-manager.io/issuer-name=root",
			"cert-manager.io/certificate-name=web")
		abandoned(c)
		if !bytes.Equal(c.secret("web-tls").Data["tls.crt"], pair.CertPEM()) {
			c.Fatal("it was not adopted")
		}
	}},
	"a CA whose Certificate is gone": {"own-ca", reported, func(c issuing) {
		c.issue(byRoot + ", isCA: true, commonName: ca, secretName: own-ca")
		c.deleteCertificate()
	}},
	"a changed secretName": {"old-tls", reported, func(c issuing) {
		c.issue(byRoot + ", secretName: old-tls")
		c.issue(byRoot)
	}},
}

func (s pruningSetup) test(c issuing) {
	s.build(c)
	before := c.secret(s.secret)
	everyOption := []string{
		"prune-orphans",
		"--rules=all",
		"--include-unreferenced",
		"--grace=0",
		"--min-age=0",
		"--yes",
	}
	c.plugin(everyOption...).Exits(0)
	second := c.plugin(append(everyOption, "-o=json")...).Exits(0)
	after := c.secret(s.secret)
	if (after == nil) != (s.fate == pruned) || after != nil && after.UID != before.UID {
		c.Fatalf("%s should be %s: %s", s.secret, s.fate, second)
	}
	switch s.fate {
	case needed:
		c.renews(c.startRenewal)
	case pruned:
		c.renews(func() { c.request(byRoot) })
	case reported:
		rules := harness.JSON[struct{ SuggestedRules json.RawMessage }](second).SuggestedRules
		c.plugin(append(everyOption, "--rules-file", c.file(fmt.Appendf(nil, `{"rules": %s}`, rules)))...).Exits(0)
		c.issue(byRoot + ", secretName: new-tls")
		if c.secret(s.secret) != nil {
			c.Fatalf("%s is there after the rule %s", s.secret, rules)
		}
	case kept:
	}
}

// check demands that sync-cert says the same of the Secret by name and among all, and returns the latter.
func (c issuing) check(code int, cause string) (last harness.Result) {
	c.Helper()
	for _, args := range [][]string{{"sync-cert", "--check", "web-tls"}, {"sync-cert", "--check"}} {
		got := ""
		for _, finding := range harness.JSON[struct{ Findings []struct{ Cause string } }](c.plugin(append(args, "-o=json")...)).Findings {
			if strings.HasPrefix(finding.Cause, "renewal-") {
				got = finding.Cause
			}
		}
		last = c.plugin(args...).Exits(code)
		if got != cause {
			c.Fatalf("found %q, want %q: %s", got, cause, last)
		}
	}
	return last
}

// failRenewal gives the Issuer a key that is not its CA's, which it notices only when it signs.
func (c issuing) failRenewal() {
	c.Helper()
	c.issue(byRoot)
	broken := testcert.NewCA("root")
	broken.Key = testcert.NewCA("other").Key
	c.store("root", broken)
	c.startRenewal()
	c.await("Issuing:False Ready:True")
}

var renewalSetups = map[string]func(issuing){
	"a first issuance": func(c issuing) {
		c.issue(byRoot)
		c.check(0, "")
	},
	"a renewal": func(c issuing) {
		c.issue(byRoot)
		c.renews(c.startRenewal)
		c.check(0, "")
	},
	"a deleted Secret": func(c issuing) {
		c.issue(byRoot)
		c.renews(func() { c.kubectl("", "delete", "secret/web-tls") })
		c.check(0, "")
	},
	"a write to the controller's Secret": func(c issuing) {
		c.issue(byRoot)
		refused := c.syncBought().Exits(1)
		c.renews(func() { c.follow(refused, "renew") })
		c.check(0, "")
	},
	"a failed renewal": func(c issuing) {
		c.failRenewal()
		printed := c.check(1, "renewal-failed")
		c.follow(printed, "status").Exits(0, "Failed")
		// The controller would not try again for an hour.
		c.store("root", testcert.NewCA("root"))
		c.check(1, "renewal-failed")
		c.renews(c.startRenewal)
		c.check(0, "")
	},
	"a failure of an earlier spec": func(c issuing) {
		c.failRenewal()
		c.store("next", testcert.NewCA("next"))
		c.apply(caIssuer("next"))
		c.renews(func() { c.request("issuerRef: {name: next}") })
		c.kubectl("", "delete", "secret/root") // Its key does not match, which is a finding of its own.
		c.check(0, "")
	},
	"a renewal that waits for its Issuer": func(c issuing) {
		c.issue(byRoot)
		c.kubectl("", "delete", "issuer/root")
		c.startRenewal()
		c.await("Issuing:True Ready:True")
		c.check(0, "renewal-pending")
		c.plugin("sync-cert", "--check", "--strict").Exits(1, "cert-manager is issuing")
		c.renews(func() { c.apply(caIssuer("root")) })
		c.check(0, "")
	},
}
