package store

import (
	"encoding/base64"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestParseSavedFindsTheSecretAmongOtherObjects(t *testing.T) {
	web, other := testcert.SelfSigned("web"), testcert.SelfSigned("other")
	secret := func(name string, p *testcert.Pair) string {
		return fmt.Sprintf(
			"{kind: Secret, metadata: {name: %s}, data: {tls.crt: %s}}",
			name,
			base64.StdEncoding.EncodeToString(p.CertPEM()),
		)
	}
	const configMap = "{kind: ConfigMap, data: {a: not base64}}"
	for _, text := range []string{
		"---\n# empty\n---\n" + configMap + "\n---\n" + secret("other", other) + "\n---\n" + secret("web", web),
		fmt.Sprintf("kind: List\nitems: [%s, %s, %s]", configMap, secret("web", web), secret("other", other)),
	} {
		saved, err := ParseSaved([]byte(text), types.NamespacedName{Namespace: "shop", Name: "web"})
		if err != nil || !web.Cert.Equal(saved.Leaf()) || saved.BackedUp != nil {
			t.Errorf("got %v for:\n%s", err, text)
		}
	}
}
