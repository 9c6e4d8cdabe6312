package inventory

import (
	"bytes"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// Write is an entry of metadata.managedFields.
type Write struct {
	Manager   string                            `json:"manager"`
	Operation metav1.ManagedFieldsOperationType `json:"operation"`
	Time      time.Time                         `json:"time"`
	Fields    struct {
		Data share `json:"f:data"`
		// StringData is where a server-side apply of stringData is recorded. The keys' old owner stays in Data.
		StringData share `json:"f:stringData"`
	} `json:"fieldsV1"`
}

// share is how much of a map a field manager owns.
type share uint8

const (
	nothing share = iota
	// onlyTheMap remains to whoever created the Secret, once others have replaced every value.
	onlyTheMap
	someKeys
)

func (s *share) UnmarshalJSON(fields []byte) error {
	*s = onlyTheMap
	if bytes.Contains(fields, []byte(`"f:`)) {
		*s = someKeys
	}
	return nil
}

// WroteValues reports whether the manager wrote values at some time.
func (w Write) WroteValues() bool { return max(w.Fields.Data, w.Fields.StringData) != nothing }

// OwnsValues reports whether some of the Secret's present values are the manager's.
func (w Write) OwnsValues() bool { return max(w.Fields.Data, w.Fields.StringData) == someKeys }

// ByProgram tells a controller or a script from the tools that people type into.
func (w Write) ByProgram() bool {
	// Our renewals count, and our marks do not.
	if w.Manager == kube.FieldManager {
		return w.WroteValues()
	}
	byHand := strings.HasPrefix(w.Manager, "kubectl") ||
		slices.Contains([]string{"oc", "k9s", "before-first-apply"}, w.Manager)
	return !byHand
}

// WrittenBy names who last wrote the values or, failing that, anything but a mark.
func (m *Metadata) WrittenBy() string {
	var last Write
	for _, w := range m.Writes {
		switch {
		case w.Manager == kube.FieldManager && !w.WroteValues():
		case w.WroteValues() && !last.WroteValues(), w.WroteValues() == last.WroteValues() && !w.Time.Before(last.Time):
			last = w
		}
	}
	return last.Manager
}
