package nodepod

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Access is what a script may touch on a node.
type Access struct {
	Node   string
	Mounts []Mount
	// Processes shows it the node's processes, and lets it signal them.
	Processes bool
}

// Mount is a folder of the node, which the script sees under the same name.
type Mount struct {
	Dir  string
	Mode Mode
}

// Mode says what a script may do to a folder.
type Mode int

// Each mode includes those before it. Only Create makes a folder that is missing.
const (
	Read Mode = iota
	Write
	Create
)

func (a Access) key() string { return fmt.Sprintf("%#v", a) }

// toolbox is where a Pod gets its shell.
type toolbox struct {
	image string
	// nodeDirs are mounted over the image, of which nothing then runs.
	nodeDirs []string
}

// nodeToolbox borrows an image that the node has, and runs the node's own programs in it.
func nodeToolbox(node *corev1.Node, image string) toolbox {
	dirs, info := []string{"/usr", "/bin", "/lib"}, node.Status.NodeInfo
	// Where there is no /lib64, the container runtime would create it on the node.
	multiarch := slices.ContainsFunc([]string{"Debian", "Ubuntu", "Raspbian", "Armbian"}, func(name string) bool {
		return strings.Contains(info.OSImage, name)
	})
	loaderInLib := multiarch && info.Architecture != "amd64" && info.Architecture != "ppc64le"
	if !loaderInLib && !strings.Contains(info.OSImage, "Alpine") {
		dirs = append(dirs, "/lib64")
	}
	return toolbox{image: image, nodeDirs: dirs}
}

// podSpec describes a Pod that ends within lifetime, and that gets grace to finish when it is deleted.
func podSpec(access Access, tools toolbox, command []string, lifetime, grace time.Duration) corev1.PodSpec {
	container := corev1.Container{
		Name:                     "shell",
		Image:                    tools.image,
		ImagePullPolicy:          corev1.PullIfNotPresent,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		// A request of nothing fits on a full node, and keeps a LimitRange from adding one.
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{
				corev1.ResourceCPU:    resource.Quantity{},
				corev1.ResourceMemory: resource.Quantity{},
			},
		},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)),
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: access.capabilities()},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			// SELinux keeps every other type of container away from the node's files.
			SELinuxOptions: &corev1.SELinuxOptions{Type: "spc_t"},
		},
	}
	for _, word := range command {
		// The kubelet expands $(NAME), and turns $$ into $.
		container.Command = append(container.Command, strings.ReplaceAll(word, "$", "$$"))
	}
	if tools.nodeDirs != nil {
		container.ImagePullPolicy = corev1.PullNever
		container.Env = []corev1.EnvVar{{Name: "PATH", Value: "/usr/bin:/bin"}}
	}
	var volumes []corev1.Volume
	mount := func(dir string, kind corev1.HostPathType, readOnly bool) {
		name := fmt.Sprintf("node-%d", len(volumes))
		volumes = append(
			volumes,
			corev1.Volume{
				Name:         name,
				VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir, Type: &kind}},
			},
		)
		container.VolumeMounts = append(container.VolumeMounts,
			corev1.VolumeMount{Name: name, MountPath: dir, ReadOnly: readOnly})
	}
	for _, dir := range tools.nodeDirs {
		mount(dir, corev1.HostPathUnset, true)
	}
	for _, m := range access.Mounts {
		kind := corev1.HostPathDirectory
		if m.Mode == Create {
			kind = corev1.HostPathDirectoryOrCreate
		}
		mount(m.Dir, kind, m.Mode == Read)
	}
	return corev1.PodSpec{
		// It needs neither the scheduler nor a network plugin.
		NodeName:                      access.Node,
		HostNetwork:                   true,
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		HostPID:                       access.Processes,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		RestartPolicy:                 corev1.RestartPolicyNever,
		ActiveDeadlineSeconds:         new(int64(lifetime.Seconds())),
		TerminationGracePeriodSeconds: new(int64(grace.Seconds())),
		Containers:                    []corev1.Container{container},
		Volumes:                       volumes,
	}
}

// capabilities are those that root needs where a file or a process belongs to another user.
func (a Access) capabilities() (needed []corev1.Capability) {
	if len(a.Mounts) > 0 {
		needed = append(needed, "DAC_OVERRIDE")
	}
	if slices.ContainsFunc(a.Mounts, func(m Mount) bool { return m.Mode != Read }) {
		needed = append(needed, "CHOWN", "FOWNER")
	}
	if a.Processes {
		needed = append(needed, "KILL")
	}
	return needed
}

// foreignCode names what admission added to a Pod that would run beside the keys.
func foreignCode(asked, admitted corev1.PodSpec) string {
	for _, container := range slices.Concat(admitted.InitContainers, admitted.Containers) {
		if ours := asked.Containers[0]; container.Name != ours.Name || container.Image != ours.Image {
			return fmt.Sprintf("the container %s, with the image %s", container.Name, container.Image)
		}
	}
	return ""
}
