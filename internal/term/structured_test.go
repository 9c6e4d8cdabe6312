package term

import (
	"bytes"
	"encoding/json"
	"maps"
	"strconv"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"
)

func TestJSONAndYAMLHideNothingAndDecodeToTheSameValue(t *testing.T) {
	text := rapid.StringOf(
		rapid.SampledFrom(
			[]rune("a é<:\"\\\n\r\t\x1b\x7f\u0085\u009b\u00a0\u200b\u2028\u202e\u2066\ufeff\U000e0041\U0001f511")),
	)
	rapid.Check(t, func(t *rapid.T) {
		want := map[string]string{"name": text.Draw(t, "value"), "key " + text.Draw(t, "key"): "1.10"}
		var out bytes.Buffer
		console := Console{IOStreams: genericiooptions.IOStreams{Out: &out}}
		check := func(written error, decode func([]byte, any) error) {
			var got map[string]string
			if err := decode(out.Bytes(), &got); written != nil || err != nil || !maps.Equal(got, want) {
				t.Fatalf("%q decodes to %q (%v, %v), want %q", &out, got, written, err, want)
			}
			if bytes.ContainsFunc(out.Bytes(), func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
				t.Fatalf("%q has a character that does not print", &out)
			}
			out.Reset()
		}
		check(console.JSON(want), json.Unmarshal)
		check(console.YAML(want), func(data []byte, value any) error { return yaml.Unmarshal(data, value) })
	})
}
