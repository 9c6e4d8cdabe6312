package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func wantFieldsOf(t *testing.T, released, current harness.Result) {
	t.Helper()
	lost := missing(printedFields("", harness.JSON[any](released)), printedFields("", harness.JSON[any](current)))
	if len(lost) > 0 {
		t.Errorf("JSON fields are gone or changed: %s\nreleased: %s\ncurrent: %s", strings.Join(lost, ", "), released,
			current)
	}
}

// includes reports whether decoded JSON has every value of other, in its place. It may have more fields.
func includes(whole, other any) bool {
	switch other := other.(type) {
	case map[string]any:
		fields, _ := whole.(map[string]any)
		for name, field := range other {
			if !includes(fields[name], field) {
				return false
			}
		}
		return true
	case []any:
		items, _ := whole.([]any)
		return slices.EqualFunc(items, other, includes)
	}
	return whole == other
}

// printedFields lists the paths in decoded JSON, and the type of each value that is not null.
func printedFields(path string, value any) []string {
	fields := []string{path}
	if value != nil {
		fields = append(fields, fmt.Sprintf("%s (%T)", path, value))
	}
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			fields = append(fields, printedFields(path+"."+name, field)...)
		}
	case []any:
		for _, item := range value {
			fields = append(fields, printedFields(path+"[]", item)...)
		}
	}
	return fields
}

func missing(released, current []string) []string {
	lost := slices.DeleteFunc(slices.Clone(released),
		func(field string) bool { return slices.Contains(current, field) })
	slices.Sort(lost)
	return slices.Compact(lost)
}

func TestAChangedFieldIsNoticedAndANewOneIsNot(t *testing.T) {
	type object = map[string]any
	released := object{"stage": "start", "run": nil, "keys": []any{object{"name": "a", "active": true}}}
	current := object{"phase": "start", "run": object{},
		"keys": []any{object{"name": "a", "active": "yes", "age": 1.0}}}
	want := []string{".keys[].active (bool)", ".stage", ".stage (string)"}
	if got := missing(printedFields("", released), printedFields("", current)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAChangedValueIsNoticedAndANewFieldIsNot(t *testing.T) {
	type object = map[string]any
	record := func(key object) object { return object{"total": 3.0, "keys": []any{key}} }
	released := record(object{"name": "a"})
	if !includes(record(object{"name": "a", "age": 1.0}), released) || includes(record(object{"name": "b"}), released) {
		t.Error("includes is wrong")
	}
}
