package workload

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestUses(t *testing.T) {
	const volumes = `
volumes:
- {name: whole, secret: {secretName: web}}
- {name: ca, secret: {secretName: web, items: [{key: ca.crt, path: tls.crt}]}}
- {name: other, secret: {secretName: other}}
- {name: projected, projected: {sources: [{configMap: {name: web}}, {secret: {name: web, items: [{key: tls.key, path: tls/key.pem}]}}]}}
`
	for container, want := range map[string]string{
		`{}`: "[]",
		`{env: [{valueFrom: {secretKeyRef: {name: web, key: tls.key}}}]}`:   "[env]",
		`{env: [{valueFrom: {secretKeyRef: {name: web, key: ca.crt}}}]}`:    "[]",
		`{env: [{valueFrom: {secretKeyRef: {name: other, key: tls.key}}}]}`: "[]",
		`{volumeMounts: [{name: whole}, {name: whole, subPath: tls.crt}]}`:  "[subPath volume]",
		`{volumeMounts: [{name: whole, subPath: ca.crt}]}`:                  "[]",
		`{volumeMounts: [{name: whole, subPathExpr: $(FILE)}]}`:             "[subPath]",
		`{volumeMounts: [{name: ca}, {name: other}]}`:                       "[]",
		`{volumeMounts: [{name: projected, subPath: tls/}]}`:                "[subPath]",
		`{volumeMounts: [{name: projected, subPath: config.yaml}]}`:         "[]",
	} {
		for _, field := range []string{"containers", "initContainers"} {
			var pod corev1.PodSpec
			if err := yaml.UnmarshalStrict([]byte(volumes+field+": ["+container+"]"), &pod); err != nil {
				t.Fatal(err)
			}
			if got := fmt.Sprint(uses(pod, "web")); got != want {
				t.Errorf("%s %s: got %s, want %s", field, container, got, want)
			}
		}
	}
}

func TestReloaded(t *testing.T) {
	for _, c := range []struct {
		key, value, onSecret string
		want                 bool
	}{
		{"reloader.stakater.com/auto", "true", "", true},
		{"reloader.stakater.com/auto", "false", "", false},
		{"reloader.stakater.com/auto", "true", "reloader.stakater.com/ignore", false},
		{"secret.reloader.stakater.com/reload", "db, web", "", true},
		{"secret.reloader.stakater.com/reload", "web-2", "", false},
		{"reloader.stakater.com/search", "true", "", false},
		{"reloader.stakater.com/search", "true", "reloader.stakater.com/match", true},
	} {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{c.onSecret: "true"}}}
		if got := reloaded(map[string]string{c.key: c.value}, secret); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
