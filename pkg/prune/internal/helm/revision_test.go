package helm

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestNoWordIsLostBetweenDocuments(t *testing.T) {
	parts := rapid.SampledFrom([]string{"word", "\n---", `\n---`, `\`, `"`, "\n", " ", "<", "é"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(parts).Draw(t, "parts"), "")
		quoted, _ := json.Marshal(text)
		var manifest Manifest
		err := json.Unmarshal(quoted, &manifest)
		got := strings.Join(slices.Collect(manifest.Documents()), " ")
		if err != nil || strings.Count(got, "word") != strings.Count(text, "word") {
			t.Fatalf("%q came out as %q (%v)", text, got, err)
		}
	})
}
