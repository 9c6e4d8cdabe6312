package synccert

import (
	"crypto/ed25519"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

var gkeV2 = metav1.ObjectMeta{Finalizers: []string{finalizerV2}}

func TestGCEServesARenewalThatAddsAName(t *testing.T) {
	t.Parallel()
	for name, finalizer := range map[string]string{"v1 names": finalizerV1, "v2 names": finalizerV2} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			old, renewed := issue(s.host("www"), ageing), issue(s.host("www"), testcert.Hosts(s.host("api")))
			before := s.store("web", old)
			b := s.startBalancer(metav1.ObjectMeta{Finalizers: []string{finalizer}}, s.host("www"), s.host("api"))
			version := s.getIngress("gke").ResourceVersion

			s.run(s.renew(renewed, "--dry-run")...).
				Exits(0, "updated (dry run)", "asked to sync (dry run)", old.serial(), renewed.serial())
			s.wantUntouched(before)
			if s.getIngress("gke").ResourceVersion != version {
				t.Fatal("a dry run touched the Ingress")
			}

			s.wantStates(
				s.run(s.renew(renewed, "-o", "json")...).Exits(0),
				"Ingress gke api current",
				"Ingress gke www current",
			)
			harness.Must(t, serves(t.Context(), b.address.String(), s.host("api"), renewed))

			after, version := s.secret("web"), s.getIngress("gke").ResourceVersion
			s.run(s.renew(renewed)...).Exits(0, "unchanged", "has programmed this certificate", "Every endpoint serves")
			s.wantUntouched(after)
			if s.getIngress("gke").ResourceVersion != version {
				t.Fatal("an Ingress that was programmed was nudged")
			}
		})
	}
}

func TestGCEIsNudgedForASecretThatSomeoneElseRenewed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	secret := s.store("web", old)
	b := s.startBalancer(gkeV2, s.host("www"))
	// The controller hashes the bytes as they are, not as we would write them.
	secret.Data = map[string][]byte{"tls.crt": append(renewed.chainPEM(), "\n\n"...), "tls.key": renewed.KeyPEM()}
	secret, err := s.plane.Client.CoreV1().Secrets(s.namespace).Update(t.Context(), secret, metav1.UpdateOptions{})
	harness.Must(t, err)
	version := s.getIngress("gke").ResourceVersion

	s.run("web", "--check").Exits(1, "stale", "has not programmed", old.serial(), "sync-cert web -n "+s.namespace)
	if s.getIngress("gke").ResourceVersion != version {
		t.Fatal("--check touched the Ingress")
	}
	s.wantStates(s.run("web", "--wait=false", "-o", "json").Exits(0), "Ingress gke www unchecked")
	harness.Eventually(t, func() error { return serves(t.Context(), b.address.String(), s.host("www"), renewed) })
	s.run("web", "--check").Exits(0, "has programmed this certificate")
	s.wantUntouched(secret)
}

func TestGCEThatNeverUpdates(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", old)
	b := s.startBalancer(gkeV2, s.host("www"))
	b.overQuota.Store(true)
	harness.Must(t, b.warn(t.Context(), s.getIngress("gke"), time.Now().Add(-time.Hour), "an old failure"))

	s.run(s.renew(renewed, "--wait=false")...).Exits(0)
	harness.Eventually(t, func() error {
		if !strings.Contains(s.kubectl("get", "events"), "QUOTA_EXCEEDED") {
			return errNotYet
		}
		return nil
	})
	s.run(s.renew(renewed, "--wait-timeout=3s")...).Exits(1, "stale", "QUOTA_EXCEEDED",
		"serves serial "+old.serial()+
			", expires "+old.expiry(),
		"stored serial "+renewed.serial()+", expires "+renewed.expiry(),
	).
		Lacks("an old failure")

	// A second nudge must be a real update too.
	b.overQuota.Store(false)
	s.run(s.renew(renewed)...).Exits(0, "asked to sync")
	harness.Must(t, serves(t.Context(), b.address.String(), s.host("www"), renewed))
}

func TestGCEPreSharedCertificateMayShadow(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.store("web", issue(s.host("www")))
	meta := *gkeV2.DeepCopy()
	meta.Annotations = map[string]string{"ingress.gcp.kubernetes.io/pre-shared-cert": "from-2023"}
	s.startBalancer(meta, s.host("www"))
	s.run("web", "--check").Exits(0, "pre-shared certificate from-2023 may shadow", "has programmed this certificate")
}

func TestGCERefusesAKeyThatGoogleRejects(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	before := s.store("web", issue(s.host("www")))
	s.startBalancer(gkeV2, s.host("www"))
	_, key, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	s.run(s.renew(issue(s.host("www"), testcert.WithKey(key)))...).Exits(1, "rejects an Ed25519 key")
	s.wantUntouched(before)
}
