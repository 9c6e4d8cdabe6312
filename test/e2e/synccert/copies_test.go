package synccert

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestUpdateCopiesRenewsOnlyTrueCopies(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newSite(t)
	host := s.host("www")
	old, renewed := issue(host, ageing), issue(host)
	s.store("web", old)
	other.store("copy", old)
	other.store("opaque", old, func(secret *corev1.Secret) { secret.Type = corev1.SecretTypeOpaque })
	unrelated := other.store("unrelated", issue(host))
	withoutKey := other.store(
		"pinned",
		old,
		func(secret *corev1.Secret) { secret.Data["tls.key"] = issue(host).KeyPEM() },
	)

	s.run(s.renew(renewed, "--dry-run")...).
		Exits(0, "also in Secret "+other.namespace+"/copy, "+other.namespace+"/opaque, which")
	s.run(s.renew(renewed, "--update-copies")...).Exits(0)
	s.wantStored("web", renewed)
	other.wantStored("copy", renewed)
	other.wantStored("opaque", renewed)
	other.wantUntouched(unrelated)
	other.wantUntouched(withoutKey)
}

func TestUpdateCopiesGuardsEveryCopyFirst(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newSite(t)
	old := issue(s.host("www"), ageing, testcert.Hosts(s.host("api")))
	named, copied := s.store("web", old), other.store("copy", old)
	other.ingress(metav1.ObjectMeta{Name: "api"}, "copy", s.host("api"))
	s.run(s.renew(issue(s.host("www")), "--update-copies")...).Exits(1, "does not cover "+s.host("api"))

	other.store("frozen", old, immutable)
	s.run(s.renew(issue(s.host("www"), testcert.Hosts(s.host("api"))), "--update-copies")...).
		Exits(1, "frozen is immutable")
	s.wantUntouched(named)
	other.wantUntouched(copied)
}

func TestARerunFinishesTheCopies(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	named := s.store("web", old)
	other.store("web", old)
	blocked := other.store("z-blocked", old)
	b := other.startBalancer(gkeV2, s.host("www"))
	other.create(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets], resourceNames: [z-blocked]}]}
  validations: [{expression: "false", message: change freeze}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, other.namespace)
	tryUpdate := func() error {
		_, err := s.plane.Client.CoreV1().
			Secrets(other.namespace).
			Update(t.Context(), blocked, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	harness.Eventually(t, func() error {
		if tryUpdate() == nil {
			return errNotYet
		}
		return nil
	})

	got := harness.JSON[report](
		s.run(s.renew(renewed, "--update-copies", "-o", "json")...).Exits(2, "change freeze"),
	).Secrets
	if len(got) != 3 || got[0].Changed || !got[1].Changed || got[2].Changed {
		t.Errorf("the report does not tell how far it got: %+v", got)
	}
	s.wantUntouched(named)

	other.kubectl("delete", "validatingadmissionpolicybinding", other.namespace)
	harness.Eventually(t, tryUpdate)
	s.wantStates(s.run(s.renew(renewed, "--update-copies", "-o", "json")...).Exits(0), "Ingress gke www current")
	s.wantStored("web", renewed)
	other.wantStored("z-blocked", renewed)
	harness.Must(t, serves(t.Context(), b.address.String(), s.host("www"), renewed))
}

func TestAMirroredCopyIsLeftToItsController(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	source := s.store("web", old)
	mirror := other.store("web", old, annotated("reflector.v1.k8s.emberstack.com/reflects", s.namespace+"/web"))
	b := other.startBalancer(gkeV2, s.host("www"))

	wait := harness.Background(
		t,
		harness.Command(t, s.plane.Kubeconfig, s.args(s.renew(renewed, "--update-copies")...)...),
	)
	harness.Eventually(t, func() error {
		if s.secret("web").ResourceVersion == source.ResourceVersion {
			return errNotYet
		}
		return nil
	})
	// This update conflicts if the command wrote the copy itself.
	mirror.Data = s.secret("web").Data
	_, err := s.plane.Client.CoreV1().Secrets(other.namespace).Update(t.Context(), mirror, metav1.UpdateOptions{})
	harness.Must(t, err)
	wait().Exits(0, "is left to reflector")
	harness.Must(t, serves(t.Context(), b.address.String(), s.host("www"), renewed))
}
