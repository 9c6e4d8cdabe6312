package refs

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

var (
	// A string is suspect below any field or type with such a name.
	suspect = regexp.MustCompile(`(?i)secret|^Typed(Local)?ObjectReference$|ParametersReference$`)
	// notAName are the suspects that were checked, and hold something else.
	notAName = regexp.MustCompile(
		`\.(key|path|namespace|secretNamespace|secretFile|kind|apiGroup|apiVersion|scope|uid|resourceVersion|fieldPath)$`,
	)
)

// A new release of k8s.io/api fails this test until each new field is read, or is added to notAName.
func TestEveryFieldOfTheAPIThatNamesASecretIsRead(t *testing.T) {
	checked := 0
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		listable := scheme.Scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if !listable || kind.Group == "" && kind.Kind == "Secret" {
			continue
		}
		for _, path := range suspects(goType, nil, false, map[reflect.Type]bool{}) {
			name := strings.Join(path, ".")
			if notAName.MatchString(name) {
				continue
			}
			checked++
			if !finds(t, kind, nest(path)) {
				t.Errorf("%s: %s is not read", kind, name)
			}
		}
	}
	if checked < 200 {
		t.Errorf("only %d fields were checked", checked)
	}
}

// suspects returns JSON paths, with [] for an item of a list.
func suspects(t reflect.Type, path []string, below bool, within map[reflect.Type]bool) (paths [][]string) {
	below = below || suspect.MatchString(t.Name())
	switch t.Kind() {
	case reflect.String:
		if below {
			return [][]string{slices.Clone(path)}
		}
	case reflect.Pointer:
		return suspects(t.Elem(), path, below, within)
	case reflect.Slice, reflect.Map:
		return suspects(t.Elem(), append(path, "[]"), below, within)
	case reflect.Struct:
		if within[t] { // Some types hold themselves.
			return nil
		}
		within[t] = true
		defer delete(within, t)
		for f := range t.Fields() {
			if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
				paths = append(
					paths,
					suspects(f.Type, append(path, name), below || suspect.MatchString(name), within)...)
			} else if f.Anonymous {
				paths = append(paths, suspects(f.Type, path, below, within)...)
			}
		}
	}
	return paths
}

func nest(path []string) any {
	switch {
	case len(path) == 0:
		return "wanted"
	case path[0] == "[]":
		return []any{nest(path[1:])}
	}
	return map[string]any{path[0]: nest(path[1:]), "kind": "Secret"}
}

// finds hands the object over in the form in which it would be fetched.
func finds(t *testing.T, kind schema.GroupVersionKind, content any) bool {
	t.Helper()
	raw := &unstructured.Unstructured{Object: content.(map[string]any)}
	var object metav1.Object = raw
	if form := FormOf(kind); form == Typed {
		typed, err := scheme.Scheme.New(kind)
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, typed)
		}
		if err != nil {
			t.Fatal(err)
		}
		object = typed.(metav1.Object)
	} else if form != Unstructured {
		return false
	}
	object.SetNamespace("here")
	secret := &inventory.Secret{Metadata: inventory.Metadata{Namespace: "here", Name: "wanted"}}
	NewFinder(inventory.NewSet([]*inventory.Secret{secret}), "").Read(kind.GroupKind(), object)
	return secret.InUse()
}
