package encryptionconfig

import (
	"fmt"
	"strings"
	"testing"
)

const (
	head = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n"
	key  = "{name: a, secret: MDEyMzQ1Njc4OWFiY2RlZg==}"
)

func TestAConfigPastALimitIsRefused(t *testing.T) {
	longString := head + "a: &a " + strings.Repeat("x", 500_000) + "\nresources: [" + strings.Repeat(
		"*a,",
		20_000,
	) + "]\n"
	nested := head + "a0: &a0 [x]\n"
	for i := range 30 {
		nested += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	manyKeys := head + "resources: [{resources: [secrets], providers: [{aescbc: {keys: [" + strings.Repeat(key+",",
		5000) + "]}}]}]"
	for name, text := range map[string]string{
		"a long string, often": longString, "and a broken second document": longString + "---\na: [",
		"nested aliases": nested, "an alias in itself": head + "resources: &a [*a]",
		"a large file": head + "resources: [" + strings.Repeat("a,", 1<<20) + "]", "many keys": manyKeys,
	} {
		if _, err := Decode([]byte(text)); err == nil || !strings.Contains(err.Error(), "limit") {
			t.Errorf("%s: %.200v", name, err)
		}
	}
}

func TestEntriesMayShareProvidersByAnAlias(t *testing.T) {
	config, err := Decode(
		[]byte(head + "resources:\n- {resources: [secrets], providers: &p [{aescbc: {keys: [" + key + "]}}]}\n" +
			"- {resources: [configmaps], providers: *p}\n"),
	)
	if err != nil || config.Resources[1].Providers[0].AESCBC.Keys[0].Name != "a" {
		t.Errorf("got %v, %v", config, err)
	}
}

func TestASlipOfCopyingIsNamed(t *testing.T) {
	for want, text := range map[string]string{
		"line 1 has a Markdown fence": "```yaml\n" + head,
		"line 3 has a no-break space": head + "resources:\u00a0\n- a: b\n",
		"line 4 has a tab":            head + "resources:\n\t- a: b\n",
	} {
		if _, err := Decode([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
