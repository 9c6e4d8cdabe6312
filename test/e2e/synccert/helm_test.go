//go:build system

package synccert

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const chartTemplate = `
apiVersion: v1
kind: Secret
metadata: {name: web}
type: kubernetes.io/tls
data: {tls.crt: {{ .Values.crt }}, tls.key: {{ .Values.key }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ .Release.Namespace }}}
webhooks:
- name: hook.example.test
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: {{ .Release.Namespace }}, name: hook}, caBundle: {{ .Values.crt }}}
`

func TestHelmUpgradesAndRollsBackAfterARenewal(t *testing.T) {
	const helm3, helm4 = "kubernetes-helm=3.19.0", "kubernetes-helm=4.2.0"
	for name, c := range map[string]struct {
		installs, upgrades string
		flags              []string
	}{
		"3":      {helm3, helm3, nil},
		"4":      {helm4, helm4, nil},
		"3 to 4": {helm3, helm4, []string{"--server-side=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, chart := newSite(t), t.TempDir()
			harness.Must(t, os.Mkdir(filepath.Join(chart, "templates"), 0o750))
			harness.Must(
				t,
				os.WriteFile(
					filepath.Join(chart, "Chart.yaml"),
					[]byte("{apiVersion: v2, name: web, version: 1.0.0}"),
					0o600,
				),
			)
			harness.Must(t, os.WriteFile(filepath.Join(chart, "templates/all.yaml"), []byte(chartTemplate), 0o600))
			helm := func(version string, args ...string) {
				t.Helper()
				program, err := testplane.Program(t.Context(), "helm", version)
				harness.Must(t, err)
				command := exec.CommandContext(t.Context(), program, append(args, "-n", s.namespace)...)
				command.Env = []string{"KUBECONFIG=" + s.plane.Kubeconfig, "HOME=" + t.TempDir()}
				harness.Capture(t, command).Exits(0)
			}
			pair := func() *testcert.Pair { return testcert.SelfSigned("hook", testcert.Hosts("hook."+s.namespace+".svc")) }
			values := func(p *testcert.Pair) string {
				return "--values=" + s.file(
					fmt.Appendf(nil, "{crt: %s, key: %s}", encoded(p.CertPEM()), encoded(p.KeyPEM())),
				)
			}
			wantHeld := func(p *testcert.Pair) {
				t.Helper()
				if !bytes.Equal(s.secret("web").Data["tls.crt"], p.CertPEM()) {
					t.Fatal("the Secret holds another certificate")
				}
			}
			renew := func() {
				t.Helper()
				p := pair()
				harness.Run(t, harness.As(t, s.plane, "kubectl-secrets-sync-cert", "kubectl-secrets-sync-cert-ca-bundles"),
					s.args("web", "--cert", s.file(p.CertPEM(), p.KeyPEM()), "--update-ca-bundles", "-o", "json")...).
					Exits(0, "applied by Helm", `"updated": true`, `"writtenAt"`)
				wantHeld(p)
			}

			first, second := pair(), pair()
			helm(c.installs, "install", "web", chart, values(first))
			renew()
			helm(c.upgrades, append([]string{"upgrade", "web", chart, values(second)}, c.flags...)...)
			wantHeld(second)
			renew()
			renew()
			helm(c.upgrades, append([]string{"rollback", "web", "1"}, c.flags...)...)
			wantHeld(first)
			helm(c.upgrades, "uninstall", "web")
		})
	}
}
