package lock

import (
	"reflect"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/yaml"
)

// This Lease is the stored format. It must stay readable, so do not edit it.
const storedLease = `
metadata:
  annotations:
    kubectl-secrets.io/progress: '{"command":"reencrypt","activity":"Rewriting","rewriting":true,"done":2,"total":5}'
    kubectl-secrets.io/journal: '{"from":"sha256:a","to":"sha256:b","stage":"rotate","edited":"2026-01-01T00:00:00Z",
      "lastLoad":"2025-12-31T00:00:00Z","reloaded":["cp1"],"chosen":"sha256:c","rewritten":"sha256:d"}'
spec: {holderIdentity: laptop, leaseDurationSeconds: 5, renewTime: "2026-01-01T00:00:00.000000Z"}
`

func TestReadsTheStoredFormat(t *testing.T) {
	var lease coordinationv1.Lease
	if err := yaml.UnmarshalStrict([]byte(storedLease), &lease); err != nil {
		t.Fatal(err)
	}
	renewed := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	journal := Journal{
		From: "sha256:a", To: "sha256:b", Stage: "rotate", Edited: renewed, LastLoad: renewed.AddDate(0, 0, -1),
		Reloaded: []string{"cp1"},
		Phases:   []PhaseRecord{{Phase: Rewritten, Config: "sha256:d"}, {Phase: Promoted, Config: "sha256:c"}},
	}
	for age, want := range map[time.Duration]Record{
		4 * time.Second: {Holder: "laptop", Progress: Progress{"reencrypt", "Rewriting", true, 2, 5}, Journal: journal},
		6 * time.Second: {Journal: journal},
	} {
		if got := recordOf(&lease, renewed.Add(age)); !reflect.DeepEqual(got, want) {
			t.Errorf("after %s: got %+v, want %+v", age, got, want)
		}
	}
}

func TestThePhasesOfFormat2AreMigrated(t *testing.T) {
	journal := DecodeJournal(`{"to":"sha256:b","stage":"rotate","owed":"sha256:b","demoted":["old"],"command":"rotate",
		"added":{"name":"new","at":"2026-01-01T00:00:00Z","config":"sha256:a"},"copies":["cp1 2026-01-01T00:00:00Z"]}`)
	want := []PhaseRecord{{Phase: Promoted, Config: "sha256:b"}, {Phase: Prepared, Config: "sha256:a", Prepared: "new"}}
	if !reflect.DeepEqual(journal.Phases, want) || journal.Added.Name != "new" || journal.Added.At.IsZero() {
		t.Errorf("got %+v, want the phases %+v", journal, want)
	}
}
