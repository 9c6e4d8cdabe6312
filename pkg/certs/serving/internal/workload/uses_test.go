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
			if got := fmt.Sprint(uses(references(nil, pod), "web", []string{"tls.crt", "tls.key"})); got != want {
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
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{c.onSecret: "true"}},
		}
		if got := reloaded(map[string]string{c.key: c.value}, nil, secret); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestReloadersExclusions(t *testing.T) {
	type annotations = map[string]string
	const auto, exclude = "reloader.stakater.com/auto", "secrets.exclude.reloader.stakater.com/reload"
	for i, c := range []struct {
		own, template annotations
		want          bool
	}{
		{annotations{auto: "true", exclude: "db, web"}, nil, false},
		{annotations{auto: "True", exclude: "web-2"}, nil, true},
		{annotations{exclude: "web"}, annotations{auto: "true"}, false},
		{nil, annotations{auto: "true", exclude: "web"}, true},
		{annotations{auto: "false"}, annotations{auto: "true"}, false},
	} {
		if got := reloaded(
			c.own,
			c.template,
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "web"}},
		); got != c.want {
			t.Errorf("case %d: got %t", i, got)
		}
	}
}

func TestRolloutOf(t *testing.T) {
	for _, c := range []struct {
		kind, spec, status string
		want               Rollout
	}{
		{"Deployment", "", "replicas: 2, updatedReplicas: 2, availableReplicas: 2", Complete},
		{"Deployment", "", "replicas: 3, updatedReplicas: 2, availableReplicas: 3", UnderWay},
		{"Deployment", "", "replicas: 2, updatedReplicas: 2, availableReplicas: 1", UnderWay},
		{"Deployment", "", "replicas: 3, updatedReplicas: 1, conditions: [{reason: ProgressDeadlineExceeded}]", Stuck},
		{"StatefulSet", "", "readyReplicas: 2, updatedReplicas: 1", UnderWay},
		{"StatefulSet", "updateStrategy: {rollingUpdate: {partition: 1}}", "readyReplicas: 2, updatedReplicas: 1", Complete},
		{"DaemonSet", "", "desiredNumberScheduled: 3, updatedNumberScheduled: 3, numberAvailable: 2", UnderWay},
		{"DaemonSet", "", "desiredNumberScheduled: 3, updatedNumberScheduled: 3, numberAvailable: 3", Complete},
	} {
		var o object
		if err := yaml.Unmarshal(
			fmt.Appendf(
				nil,
				"{metadata: {generation: 2}, spec: {replicas: 2, %s}, status: {observedGeneration: 2, %s}}",
				c.spec,
				c.status,
			),
			&o,
		); err != nil {
			t.Fatal(err)
		}
		if got := rolloutOf(c.kind, o); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
		o.Meta.Generation++
		if rolloutOf(c.kind, o) != UnderWay {
			t.Errorf("%+v: a change that the controller has not seen is not under way", c)
		}
	}
}
