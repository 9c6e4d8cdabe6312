package kube

import (
	"strings"
	"testing"
)

func TestOnlyAWholePageIsAccepted(t *testing.T) {
	const page = `{"kind":"List","items":[{"a":[1]},{"b":"}"}],"metadata":{"continue":"next"}}`
	for length := range len(page) + 1 {
		items := 0
		next, err := decodePage(strings.NewReader(page[:length]), "items", func(map[string]any) error {
			items++
			return nil
		}, func(string) {})
		if whole := length == len(page); whole != (err == nil) || whole && (items != 2 || next != "next") {
			t.Errorf("%s: %d items, token %q, error %v", page[:length], items, next, err)
		}
	}
}
