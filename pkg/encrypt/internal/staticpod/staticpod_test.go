package staticpod

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const manifest = `apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
spec:
  containers:
  - command:
    - kube-apiserver
    # ticket 42
    - --secure-port=8443
    name: kube-apiserver
    volumeMounts:
    - mountPath: /etc/kubernetes/pki
      name: encryption-config
  volumes:
  - hostPath:
      path: /etc/kubernetes/pki
    name: encryption-config
status: {}
`

const file = "/etc/kubernetes/enc/enc.yaml"

func mirror(t *testing.T, manifest []byte) Server {
	t.Helper()
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict(manifest, &pod); err != nil {
		t.Fatalf("%v:\n%s", err, manifest)
	}
	pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
	server, _ := FromMirrorPod(&pod)
	return server
}

func TestTheConfigIsFoundThroughTheMounts(t *testing.T) {
	const volumes = `[{name: a, hostPath: {path: /srv/a}}, {name: b, hostPath: {path: /srv/b}}, {name: empty, emptyDir: {}}]`
	for _, c := range []struct {
		args, mounts, want string
		restart            bool
	}{
		{`--encryption-provider-config=/k/c.yaml`, `{name: a, mountPath: /k/}`, "/srv/a/c.yaml", true},
		{`--encryption-provider-config-automatic-reload, --encryption_provider_config, /k/c.yaml`, `{name: a, mountPath: /k}`, "/srv/a/c.yaml", false},
		{`--encryption-provider-config=/x, --encryption-provider-config=/k/e/c`, `{name: b, mountPath: /k/e}, {name: a, mountPath: /k}`, "/srv/b/c", true},
		{`--encryption-provider-config=/k/c, --encryption-provider-config-automatic-reload=false`, `{name: a, mountPath: /k, subPath: s}`, "/srv/a/s/c", true},
		{`--encryption-provider-config=/c, --encryption-provider-config-automatic-reload=true`, `{name: a, mountPath: /c}`, "/srv/a", true},
		{`--encryption-provider-config=/keys/c`, `{name: a, mountPath: /k}`, "", true},
		{`--encryption-provider-config=/k/e/c`, `{name: a, mountPath: /k}, {name: empty, mountPath: /k/e}`, "", true},
	} {
		server := mirror(
			t,
			[]byte(
				"spec: {volumes: "+volumes+", containers: [{name: kube-apiserver, args: ["+c.args+"], volumeMounts: ["+c.mounts+"]}]}",
			),
		)
		if server.ConfigPath != c.want || server.NeedsRestart() != c.restart {
			t.Errorf("%s with %s: got %+v", c.args, c.mounts, server)
		}
	}
}

func TestAnEditOnlyAddsLinesToTheManifest(t *testing.T) {
	edited, url, err := editManifest([]byte(manifest), file)
	if err != nil || url != "https://127.0.0.1:8443/readyz?verbose" {
		t.Fatal(url, err)
	}
	rest := string(edited)
	for line := range strings.Lines(manifest) {
		var found bool
		_, rest, found = strings.Cut(rest, line)
		if !found {
			t.Fatalf("%q is gone:\n%s", line, edited)
		}
	}
}

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	asJSON, _ := yaml.YAMLToJSON([]byte(manifest))
	for name, text := range map[string]string{
		"plain": manifest, "JSON": string(asJSON), "CRLF": strings.ReplaceAll(manifest, "\n", "\r\n"), "a byte-order mark": "\ufeff" + manifest,
		"empty documents": "---\n" + manifest + "---\n# end\n", "no last line end": strings.TrimSpace(manifest),
		"no mounts": "spec: {containers: [{name: other}, {name: kube-apiserver, command: [kube-apiserver], args: [--v=2]}]}",
	} {
		edited, _, err := editManifest([]byte(text), file)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if server := mirror(t, edited); server.Setup != SetupFor(file) || server.ConfigPath != file || edited[0] == '{' {
			t.Errorf("%s: got %+v from\n%s", name, server, edited)
		}
	}
}

func TestAMountThatIsThereIsUsed(t *testing.T) {
	edited, _, err := editManifest([]byte(manifest), "/etc/kubernetes/pki/enc.yaml")
	if err != nil || mirror(t, edited).ConfigPath != "/etc/kubernetes/pki/enc.yaml" ||
		strings.Count(string(edited), "mountPath") != 1 {
		t.Errorf("%v\n%s", err, edited)
	}
}

func TestManifestsThatAreLeftAlone(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "not one YAML object",
		manifest + "---\n" + manifest: "not one YAML object",
		"spec: {}":                    "no container",
		strings.Replace(manifest, "secure-port", ConfigFlag, 1):                                          "already",
		strings.Replace(manifest, "mountPath: /etc/kubernetes/pki", "mountPath: /etc/kubernetes/enc", 1): "something else",
		"spec: {containers: [{name: kube-apiserver, command: [sh, -c, exec kube-apiserver]}]}":           "one by one",
		"spec: {containers: [{name: kube-apiserver, command: &c [x]}, {name: b, command: *c}]}":          "anchors",
	} {
		if _, _, err := editManifest([]byte(text), file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q, for\n%s", err, want, text)
		}
	}
}

func TestRecordingForKubeadm(t *testing.T) {
	const v3, v4 = "apiVersion: kubeadm.k8s.io/v1beta3\n", "apiVersion: kubeadm.k8s.io/v1beta4\n"
	const asList, asMap = "  - name: encryption-provider-config\n    value: " + file, `    encryption-provider-config-automatic-reload: "true"`
	for text, want := range map[string]string{
		v4:                     asList,
		v4 + "apiServer: {}\n": asList,
		v4 + "apiServer:\n  extraArgs: [{name: encryption-provider-config, value: /old}]\n":                        asList,
		v4 + "apiServer:\n  extraVolumes: [{name: encryption-config, hostPath: /a, mountPath: /a}]\n":              "name: encryption-config-2",
		v4 + "apiServer:\n  extraArgs: [{name: encryption-provider-config, value: " + file + "}]\n":                "mountPath: /etc/kubernetes/enc\n",
		v3 + "apiServer:\n  timeoutForControlPlane: 4m0s\n":                                                        asMap,
		v3 + "apiServer:\n  extraArgs:\n    encryption-provider-config: /old\n    authorization-mode: Node,RBAC\n": asMap,
	} {
		before, _ := Unrecorded(text, SetupFor(file))
		edited, err := editConfiguration(text, SetupFor(file))
		again, _ := editConfiguration(edited, SetupFor(file))
		if before == "" || err != nil || !strings.Contains(edited, want) || strings.Contains(edited, "/old") ||
			again != edited {
			t.Errorf("%q lacked %q, and became, with %v:\n%s", text, before, err, edited)
		}
	}
	if _, err := editConfiguration(v4+"apiServer: {extraVolumes: [{hostPath: /a, mountPath: /etc/kubernetes/enc}]}",
		SetupFor(file)); err == nil {
		t.Error("two volumes got one mount path")
	}
	inPKI := SetupFor("/etc/kubernetes/pki/enc.yaml")
	if lines := configurationLines(v4, inPKI); strings.Contains(lines, "extraVolumes") {
		t.Errorf("kubeadm mounts that folder already:\n%s", lines)
	}
}
