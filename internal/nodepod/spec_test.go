package nodepod

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func TestAPodGetsOnlyWhatItsStepNeeds(t *testing.T) {
	arm := &corev1.Node{
		Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{OSImage: "Ubuntu 24.04", Architecture: "arm64"}},
	}
	reading := Access{Mounts: []Mount{{Dir: "/k"}}}
	for want, spec := range map[string]corev1.PodSpec{
		"Never /usr /bin /lib /lib64 /k DAC_OVERRIDE":        podSpec(reading, nodeToolbox(&corev1.Node{}, "server"), nil, time.Hour, 0),
		"Never /usr /bin /lib processes KILL":                podSpec(Access{Processes: true}, nodeToolbox(arm, "server"), nil, time.Hour, 0),
		"IfNotPresent /k writable DAC_OVERRIDE CHOWN FOWNER": podSpec(Access{Mounts: []Mount{{"/k", Write}}}, toolbox{image: "busybox"}, nil, time.Hour, 0),
	} {
		container := spec.Containers[0]
		got := []string{string(container.ImagePullPolicy)}
		for _, mount := range container.VolumeMounts {
			got = append(got, mount.MountPath)
			if !mount.ReadOnly {
				got = append(got, "writable")
			}
		}
		if spec.HostPID {
			got = append(got, "processes")
		}
		for _, capability := range container.SecurityContext.Capabilities.Add {
			got = append(got, string(capability))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if ptr.Deref(spec.AutomountServiceAccountToken, true) ||
			ptr.Deref(container.SecurityContext.Privileged, false) ||
			spec.ActiveDeadlineSeconds == nil {
			t.Errorf("%s has a token, is privileged, or never ends", want)
		}
	}
}

func TestOutputCutShortHasNoEndMark(t *testing.T) {
	words := shellCommand(markEnd, shellCommand(`printf %s "$1"; echo "it. failed" >&2; exit 3`, "a\nb")[2:]...)
	out, err := exec.CommandContext(t.Context(), words[0], words[1:]...).Output()
	if end := endMark.FindSubmatch(
		out); err != nil || end == nil || string(end[1]) != "a\nb" || string(end[2]) != "3" ||
		string(end[3]) != "it. failed" {
		t.Fatalf("got %q, %v", out, err)
	}
	for length := range out {
		if end := endMark.FindSubmatch(out[:length]); end != nil && string(end[2]) != "3" {
			t.Errorf("%q passes for whole", out[:length])
		}
	}
}

func TestWhatAdmissionAddsIsForeignCode(t *testing.T) {
	ours, sidecar := corev1.Container{Name: "shell", Image: "server"}, corev1.Container{Name: "proxy", Image: "mesh"}
	asked := corev1.PodSpec{Containers: []corev1.Container{ours}}
	for want, admitted := range map[string]corev1.PodSpec{
		"":       asked,
		"proxy":  {Containers: []corev1.Container{ours, sidecar}},
		"mesh":   {Containers: asked.Containers, InitContainers: []corev1.Container{sidecar}},
		"mirror": {Containers: []corev1.Container{{Name: ours.Name, Image: "mirror"}}},
	} {
		if got := foreignCode(asked, admitted); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
