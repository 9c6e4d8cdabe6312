package store

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

func parsed[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func manager(
	name string,
	operation metav1.ManagedFieldsOperationType,
	hour int,
	field string,
) metav1.ManagedFieldsEntry {
	at := metav1.NewTime(noon.Add(time.Duration(hour) * time.Hour))
	return metav1.ManagedFieldsEntry{
		Manager:   name,
		Operation: operation,
		Time:      &at,
		FieldsV1:  metav1.NewFieldsV1(`{"f:` + field + `":{}}`),
	}
}

type managers = []metav1.ManagedFieldsEntry

func TestWrittenAtGoesByWhoOwnsTheCertificate(t *testing.T) {
	label := manager("kubectl-label", "Update", 5, "team")
	if got := writtenAt(
		managers{manager("b", "Apply", 2, "tls.crt"), manager("a", "Update", 0, "tls.crt"), label},
		"tls.crt",
	); !got.Equal(
		noon,
	) {
		t.Errorf("got %s", got)
	}
	if got := writtenAt(managers{label}, "tls.crt"); !got.IsZero() {
		t.Errorf("a label's time was taken: %s", got)
	}
}

func TestHandedBack(t *testing.T) {
	ours, label := manager(kube.FieldManager, "Update", 9, "tls.crt"), manager("flux", "Apply", 1, "team")
	for _, c := range []struct {
		name      string
		operation metav1.ManagedFieldsOperationType
		want      bool
	}{
		{"helm", "Apply", true}, {"helm", "Update", true}, {"kubectl", "Apply", true},
		{"kubectl-create", "Update", false}, {"cert-manager-certificates-issuing", "Apply", false},
	} {
		var want managers
		if c.want {
			want = managers{label, manager(c.name, c.operation, 9, "tls.crt")}
		}
		after := managers{manager(c.name, c.operation, 0, "type"), label, ours}
		if got := HandedBack(
			managers{manager(c.name, c.operation, 0, "tls.crt"), label},
			after,
		); fmt.Sprint(
			got,
		) != fmt.Sprint(
			want,
		) {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}

func TestIssuanceOf(t *testing.T) {
	const failed = `{type: Issuing, status: "False", reason: Failed, observedGeneration: `
	for conditions, want := range map[string]Phase{
		``:            Idle,
		failed + `3}`: Failed,
		failed + `2}, {type: Ready, status: "True", observedGeneration: 3}`:           Idle,
		failed + `2}, {type: Ready, status: "False", observedGeneration: 3}`:          Issuing,
		`{type: Ready, status: "True", observedGeneration: 2}`:                        Issuing,
		`{type: Issuing, status: "True", lastTransitionTime: "2030-01-01T11:50:00Z"}`: Issuing,
		`{type: Issuing, status: "True", lastTransitionTime: "2030-01-01T10:00:00Z"}`: Stuck,
	} {
		c := parsed[issued](t, `{metadata: {generation: 3}, status: {conditions: [`+conditions+`]}}`)
		if got := issuanceOf(c, noon).Phase; got != want {
			t.Errorf("%s: got %d, want %d", conditions, got, want)
		}
	}
}

func TestWaitingFor(t *testing.T) {
	c := parsed[issued](t, `{metadata: {name: web}, status: {revision: 1}}`)
	const approved = `{type: Approved, status: "True"}, `
	for _, r := range []struct{ revision, conditions, want string }{
		{"2", approved + `{type: Ready, status: "False", message: no issuer}`, "CertificateRequest r says: no issuer"},
		{"2", `{type: Denied, status: "True", message: policy}`, "CertificateRequest r says: policy"},
		{"2", ``, "CertificateRequest r has not been approved"},
		{"2", approved + `{type: Ready, status: "True"}`, ""},
		{"1", `{type: Ready, status: "False", message: long ago}`, ""},
	} {
		request := parsed[issued](t, fmt.Sprintf(`{status: {conditions: [%s]}, metadata: {name: r,
annotations: {cert-manager.io/certificate-name: web, cert-manager.io/certificate-revision: %q}}}`, r.conditions, r.revision))
		if got := waitingFor(c, []issued{request}); got != r.want {
			t.Errorf("got %q, want %q", got, r.want)
		}
	}
}

func TestAListedSecretKeepsItsOwnerAndNoKey(t *testing.T) {
	secret := &corev1.Secret{Data: map[string][]byte{"tls.key": []byte("key")}}
	secret.Annotations = map[string]string{
		"reconcile.external-secrets.io/data-hash": "1", corev1.LastAppliedConfigAnnotation: "key",
	}
	listed := Parse(secret).withoutData()
	if listed.Owner(Issuance{}) == nil || len(listed.Data) > 0 || len(listed.Annotations) != 1 {
		t.Errorf("got %+v", listed.Secret)
	}
}
