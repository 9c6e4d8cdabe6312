package yamledit

import (
	"testing"

	"sigs.k8s.io/yaml"
)

func TestAStringStaysAStringForTheAPIServer(t *testing.T) {
	for _, name := range []string{"key1", "n", "No", "on", "true", "null", "2026", "1e3", "0x1f", "2026-12-31", "1_000"} {
		var got map[string]any
		if err := yaml.Unmarshal([]byte(YAML(Object{{"name", String(name)}}, true)), &got); err != nil ||
			got["name"] != name {
			t.Errorf("%s is read as %#v, %v", name, got["name"], err)
		}
	}
}
