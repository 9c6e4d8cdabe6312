package offline

import (
	"bytes"
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

func TestARemnantIsJudgedByItsEnd(t *testing.T) {
	data := map[string][]byte{"keystore": bytes.Repeat([]byte{0x81, 0xfe}, 500)}
	tail := func(object runtime.Object) []byte {
		encoded, err := runtime.Encode(protobuf.NewSerializer(nil, nil), object)
		if err != nil {
			t.Fatal(err)
		}
		return bytes.TrimRight(encoded[500:], "\x00")
	}
	asJSON, _ := json.Marshal(corev1.Secret{Data: data, Type: corev1.SecretTypeTLS})
	for name, c := range map[string]struct {
		rest []byte
		ends bool
		want remnant
	}{
		"Opaque":          {tail(&corev1.Secret{Data: data, Type: "Opaque"}), true, plainSecret},
		"Helm, immutable": {tail(&corev1.Secret{Data: data, Type: "helm.sh/release.v1", Immutable: new(true)}), true, plainSecret},
		"JSON":            {append(asJSON[500:], '\n'), true, plainSecret},
		"a type of any":   {tail(&corev1.Secret{Data: data, Type: "mine"}), true, unknown},
		"a ConfigMap":     {tail(&corev1.ConfigMap{BinaryData: data}), true, plainOther},
		"ciphertext":      {data["keystore"], true, ciphertext},
		"a middle":        {data["keystore"], false, unknown},
	} {
		if got := judgeRemnant(c.rest, c.ends); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
