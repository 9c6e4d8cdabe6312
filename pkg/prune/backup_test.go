package prune

import (
	"bytes"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestValuesThatLookLikeOtherYAMLSurviveABackup(t *testing.T) {
	// In base64 these are 1234, true and null.
	values := map[string][]byte{
		"1.10":  {0xd7, 0x6d, 0xf8},
		"on":    {0xb6, 0xbb, 0x9e},
		"-":     {0x9e, 0xe9, 0x65},
		"empty": {},
	}
	var written bytes.Buffer
	if err := writeRestorable(&written, &corev1.Secret{Data: values}); err != nil {
		t.Fatal(err)
	}
	var restored corev1.Secret
	if err := yaml.UnmarshalStrict(written.Bytes(), &restored); err != nil ||
		!reflect.DeepEqual(restored.Data, values) {
		t.Errorf("%v from\n%s", err, &written)
	}
}
