package history

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

const (
	// Name is the ConfigMap in kube-system. It has one entry for each record, named by its time.
	Name = "kubectl-secrets-history"
	// Kept is the number of records that are kept.
	Kept = 50

	entryName    = "20060102T150405.000000000Z.json"
	longestError = 2000
)

// Log is the record of past rotations that a cluster keeps.
type Log struct {
	Time    time.Time `json:"time"`
	Cluster string    `json:"cluster"`
	// Runs are the last 50, oldest first.
	Runs  []Record `json:"history"`
	Error string   `json:"error,omitempty"`
}

// Read returns the records, oldest first, and warns of any entry that is not one.
func Read(
	ctx context.Context, core typedcorev1.ConfigMapsGetter, warnf func(format string, args ...any),
) ([]Record, error) {
	stored, err := get(ctx, core)
	if err != nil {
		return nil, fmt.Errorf("reading the history: %w", err)
	}
	records, damaged := parse(stored.Data)
	for _, name := range damaged {
		warnf("the entry %s of the ConfigMap kube-system/%s is not a record, and was left out", name, Name)
	}
	return records, nil
}

// Append adds a record, and drops those before the last Kept.
func Append(ctx context.Context, core typedcorev1.ConfigMapsGetter, r Record) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, err := get(ctx, core)
		if err != nil {
			return err
		}
		data, err := with(stored.Data, r)
		if err != nil {
			return err
		}
		// Unlike a plain create, an apply can be permitted for this one name.
		next := applycorev1.ConfigMap(Name, metav1.NamespaceSystem).
			WithResourceVersion(stored.ResourceVersion).
			WithData(data)
		_, err = core.ConfigMaps(metav1.NamespaceSystem).
			Apply(ctx, next, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true})
		return err
	})
}

func get(ctx context.Context, core typedcorev1.ConfigMapsGetter) (*corev1.ConfigMap, error) {
	stored, err := core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{}, nil
	}
	return stored, err
}

func parse(data map[string]string) (records []Record, damaged []string) {
	for _, name := range slices.Sorted(maps.Keys(data)) {
		var r Record
		if json.Unmarshal([]byte(data[name]), &r) != nil || r.Command == "" {
			damaged = append(damaged, name)
		} else {
			records = append(records, r)
		}
	}
	return records[max(0, len(records)-Kept):], damaged
}

// with leaves the other entries' bytes alone: a later version may have written more fields.
func with(data map[string]string, r Record) (map[string]string, error) {
	earlier, damaged := parse(data)
	r.Error = r.Error[:min(len(r.Error), longestError)]
	encoded, err := json.Marshal(r.inherit(earlier))
	if err != nil {
		return nil, fmt.Errorf("encoding the record: %w", err)
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(data)),
		func(name string) bool { return slices.Contains(damaged, name) })
	next := map[string]string{}
	for _, name := range slices.Concat(damaged, names[max(0, len(names)-Kept+1):]) {
		next[name] = data[name]
	}
	at := r.FinishedAt.UTC()
	for next[at.Format(entryName)] != "" {
		at = at.Add(1)
	}
	next[at.Format(entryName)] = string(encoded)
	return next, nil
}

// Annotation returns one of the ConfigMap's annotations, or nothing if that cannot be read.
func Annotation(ctx context.Context, core typedcorev1.ConfigMapsGetter, name string) string {
	stored, err := get(ctx, core)
	if err != nil {
		return ""
	}
	return stored.Annotations[name]
}

// Annotate has a field manager of its own, so that it and Append leave each other's fields alone.
func Annotate(ctx context.Context, core typedcorev1.ConfigMapsGetter, name, value string) error {
	next := applycorev1.ConfigMap(Name, metav1.NamespaceSystem).WithAnnotations(map[string]string{name: value})
	options := metav1.ApplyOptions{FieldManager: kube.FieldManager + "-journal", Force: true}
	_, err := core.ConfigMaps(metav1.NamespaceSystem).Apply(ctx, next, options)
	return err
}
