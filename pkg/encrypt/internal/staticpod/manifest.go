package staticpod

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	sigsyaml "sigs.k8s.io/yaml"
)

// ManifestPath is where kubeadm keeps the API server's static Pod.
const ManifestPath = "/etc/kubernetes/manifests/kube-apiserver.yaml"

// SetupFor mounts the folder of a node's file under the same name, and reloads it automatically.
func SetupFor(file string) Setup {
	return Setup{
		ConfigFlag:      file,
		AutomaticReload: true,
		Mount:           Mount{HostPath: path.Dir(file), MountPath: path.Dir(file)},
	}
}

func (s Setup) flags() []string {
	return []string{"--" + ConfigFlag + "=" + s.ConfigFlag, "--" + ReloadFlag + "=true"}
}

// addToManifest mounts nothing if there is no volume's name.
func addToManifest(d document, index int, flagsField string, setup Setup, volume string) {
	container := at(d.top(), yaml.SequenceNode, "spec", "containers").Content[index]
	container.Style &^= yaml.FlowStyle
	flags := at(container, yaml.SequenceNode, flagsField)
	for _, flag := range setup.flags() {
		flags.Content = append(flags.Content, scalar(flag))
	}
	if volume == "" {
		return
	}
	appendObject(at(container, yaml.SequenceNode, "volumeMounts"), field("mountPath", setup.Mount.MountPath),
		field("name", volume), readOnly())
	hostPath := object(
		slices.Concat(field("path", setup.Mount.HostPath), field("type", string(corev1.HostPathDirectoryOrCreate)))...)
	appendObject(at(d.top(), yaml.SequenceNode, "spec", "volumes"), []*yaml.Node{scalar("hostPath"), hostPath},
		field("name", volume))
}

// editManifest gives the API server the config at that path of the node. It also returns where the
// server answers.
func editManifest(manifest []byte, file string) (edited []byte, url string, err error) {
	d, err := parseDocument(manifest)
	if err != nil {
		return nil, "", err
	}
	var want, got corev1.Pod
	if err := sigsyaml.Unmarshal([]byte(d.String()), &want); err != nil {
		return nil, "", err
	}
	index := containerIndex(&want)
	if index < 0 || len(at(d.top(), yaml.SequenceNode, "spec", "containers").Content) <= index {
		return nil, "", fmt.Errorf("it has no container %s", containerName)
	}
	container := &want.Spec.Containers[index]
	if value, _ := flagValue(*container, ConfigFlag); value != "" {
		return nil, "", fmt.Errorf("it has --%s already, though the running server does not", ConfigFlag)
	}
	setup, volume := SetupFor(file), ""
	switch present := mountOf(hostMounts(&want, *container), file); {
	case present.MountPath != "" && present.MountPath != file && present.HostPath == present.MountPath:
		// The server sees the node's folder already.
	case within(present.MountPath, setup.Mount.MountPath) || setup.Mount.MountPath == "/etc":
		return nil, "", fmt.Errorf("the container needs %s for something else: keep the config in a folder of its own",
			setup.Mount.MountPath)
	default:
		var taken []string
		for _, v := range want.Spec.Volumes {
			taken = append(taken, v.Name)
		}
		volume = volumeName(taken)
		container.VolumeMounts = append(container.VolumeMounts,
			corev1.VolumeMount{Name: volume, MountPath: setup.Mount.MountPath, ReadOnly: true})
		want.Spec.Volumes = append(want.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{
				Path: setup.Mount.HostPath,
				Type: new(corev1.HostPathDirectoryOrCreate),
			},
		}})
	}
	flags, flagsField := &container.Command, "command"
	if len(container.Args) > 0 {
		flags, flagsField = &container.Args, "args"
	}
	if len(*flags) == 0 ||
		!strings.HasPrefix((*flags)[len(*flags)-1], "--") && slices.Contains(container.Command, "-c") {
		return nil, "", errors.New("it does not give the API server its flags one by one")
	}
	*flags = append(*flags, setup.flags()...)

	addToManifest(d, index, flagsField, setup, volume)
	edited = []byte(d.String())
	if err := sigsyaml.Unmarshal(edited, &got); err != nil || !equality.Semantic.DeepEqual(got, want) {
		return nil, "", errors.New("its YAML anchors keep it from being edited safely")
	}
	return edited, readyURL(*container), nil
}
