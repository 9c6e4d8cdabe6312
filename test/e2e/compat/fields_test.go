package compat

import (
	"fmt"
	"slices"
	"testing"
)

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
	lost := slices.DeleteFunc(slices.Clone(released), func(field string) bool { return slices.Contains(current, field) })
	slices.Sort(lost)
	return slices.Compact(lost)
}

func TestAChangedFieldIsNoticedAndANewOneIsNot(t *testing.T) {
	type object = map[string]any
	released := object{"stage": "start", "run": nil, "keys": []any{object{"name": "a", "active": true}}}
	current := object{"phase": "start", "run": object{}, "keys": []any{object{"name": "a", "active": "yes", "age": 1.0}}}
	want := []string{".keys[].active (bool)", ".stage", ".stage (string)"}
	if got := missing(printedFields("", released), printedFields("", current)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
