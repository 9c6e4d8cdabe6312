package lock

import (
	"context"
	"encoding/json"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// The Lease and its annotations. Later releases must read what this one writes: add
// fields, and never change them.
const (
	Namespace = metav1.NamespaceSystem
	Name      = "kubectl-secrets-rotation"

	progressAnnotation = "kubectl-secrets.io/progress"
	// JournalAnnotation is also on the history, which keeps the journal if the Lease is deleted.
	JournalAnnotation = "kubectl-secrets.io/journal"
)

// Progress is what the holder is doing.
type Progress struct {
	Command   string `json:"command"`
	Activity  string `json:"activity"`
	Rewriting bool   `json:"rewriting"`
	Done      int    `json:"done"`
	Total     int    `json:"total"`
}

// Record is what the Lease says.
type Record struct {
	// Holder is empty unless a run is going on.
	Holder   string
	Progress Progress
	Journal  Journal
}

// Peek reads the Lease without taking it. now is the API server's time.
func Peek(ctx context.Context, clients *kube.Clients, now time.Time) (Record, error) {
	lease, err := clients.Coordination.Leases(Namespace).Get(ctx, Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Record{}, nil
	}
	if err != nil {
		return Record{}, err
	}
	return recordOf(lease, now), nil
}

func recordOf(lease *coordinationv1.Lease, now time.Time) Record {
	record := Record{Journal: DecodeJournal(lease.Annotations[JournalAnnotation])}
	if lease.Spec.RenewTime != nil && now.Before(lease.Spec.RenewTime.Add(validity(lease))) {
		record.Holder = ptr.Deref(lease.Spec.HolderIdentity, "")
		_ = json.Unmarshal([]byte(lease.Annotations[progressAnnotation]), &record.Progress)
	}
	return record
}

func validity(lease *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
}

func annotate[T Progress | Journal](lease *coordinationv1.Lease, name string, value T) {
	text, _ := json.Marshal(value) // Both are plain data.
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, name, string(text))
}
