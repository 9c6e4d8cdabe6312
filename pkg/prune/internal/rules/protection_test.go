package rules

import (
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

func TestALabelInTheDomainOfAServedAPIIsASignOfUse(t *testing.T) {
	facts := NewFacts(time.Now(), inventory.NewSet(nil))
	for _, group := range []string{"", "apps", "networking.k8s.io", "configuration.konghq.com", "kargo.akuity.io", "argoproj.io"} {
		facts.ObserveGroup(group)
	}
	for label, want := range map[string]bool{
		"kargo.akuity.io/cred-type": true, "konghq.com/ca-cert": true, "workflows.argoproj.io/x": true,
		"app.kubernetes.io/name": false, "k8s.io/x": false, "apps/x": false, "argoproj.io": false, "notkonghq.com/x": false, "team": false,
	} {
		s := &inventory.Secret{Metadata: inventory.Metadata{Labels: map[string]string{label: "x"}}}
		if got := SignOfUse(s, facts); (got != "") != want {
			t.Errorf("%s: got %q", label, got)
		}
	}
}
