// Package staticpod reads, restarts and configures API servers that run as static Pods, as
// kubeadm's do.
package staticpod

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// The API server's flags, without their dashes.
const (
	ConfigFlag = "encryption-provider-config"
	ReloadFlag = "encryption-provider-config-automatic-reload"
)

const containerName = "kube-apiserver"

// Setup is how an API server is given its config.
type Setup struct {
	// ConfigFlag is the path in the container, or empty without a config.
	ConfigFlag      string
	AutomaticReload bool
	// Mount holds that path.
	Mount Mount
}

// Mount is a path of the node, and where a container sees it.
type Mount struct{ HostPath, MountPath string }

func (m Mount) onNode(file string) string {
	if m.HostPath == "" {
		return ""
	}
	return path.Join(m.HostPath, strings.TrimPrefix(file, m.MountPath))
}

// Server is an API server, as its mirror Pod shows it.
type Server struct {
	Node string
	Setup
	// ConfigPath is the path on the node, or empty if no mount leads there.
	ConfigPath string
	Ready      bool
	// URL is the server's own address, or empty if the Pod does not show it.
	URL string
	// Mounts are all of the container's.
	Mounts []Mount

	containerID   string
	shutdownDelay time.Duration
}

// NeedsRestart reports whether the server would miss a new config. A mount of the file alone goes
// on showing the file that was replaced.
func (s Server) NeedsRestart() bool {
	return !s.AutomaticReload || s.Mount.MountPath == s.ConfigFlag
}

// List returns the API servers that have a mirror Pod.
func List(ctx context.Context, core typedcorev1.CoreV1Interface) ([]Server, error) {
	pods, err := core.Pods(metav1.NamespaceSystem).
		List(ctx, metav1.ListOptions{LabelSelector: "component=" + containerName})
	if err != nil {
		return nil, fmt.Errorf("listing the API servers' Pods: %w", err)
	}
	var servers []Server
	for _, pod := range pods.Items {
		if server, is := FromMirrorPod(&pod); is {
			servers = append(servers, server)
		}
	}
	return servers, nil
}

// FromMirrorPod reads a Pod that mirrors a static one with an API server.
func FromMirrorPod(pod *corev1.Pod) (Server, bool) {
	i := containerIndex(pod)
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; !mirror || i < 0 {
		return Server{}, false
	}
	container := pod.Spec.Containers[i]
	server := Server{Node: pod.Spec.NodeName, Mounts: hostMounts(pod, container)}
	if file, _ := flagValue(container, ConfigFlag); file != "" {
		server.ConfigFlag = path.Join(container.WorkingDir, "/", file)
		if path.IsAbs(file) {
			server.ConfigFlag = path.Clean(file)
		}
		server.Mount = mountOf(server.Mounts, server.ConfigFlag)
		server.ConfigPath = server.Mount.onNode(server.ConfigFlag)
	}
	if value, given := flagValue(container, ReloadFlag); given {
		on, err := strconv.ParseBool(value)
		server.AutomaticReload = on || err != nil
	}
	if host, _ := flagValue(container, "advertise-address"); cmp.Or(host, pod.Status.PodIP) != "" {
		server.URL = "https://" + net.JoinHostPort(cmp.Or(host, pod.Status.PodIP), securePort(container))
	}
	delay, _ := flagValue(container, "shutdown-delay-duration")
	server.shutdownDelay, _ = time.ParseDuration(delay)
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == container.Name && status.State.Running != nil {
			_, server.containerID, _ = strings.Cut(status.ContainerID, "://")
			server.Ready = status.Ready
		}
	}
	return server, true
}

func containerIndex(pod *corev1.Pod) int {
	return slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == containerName })
}

// flagValue returns a flag's last value. For one without "=" that is the next word, which for a
// boolean flag is no value.
func flagValue(container corev1.Container, name string) (value string, given bool) {
	words := slices.Concat(container.Command, container.Args, []string{""})
	for i, word := range words {
		// The API server takes underscores for dashes.
		if flag, after, hasValue := strings.Cut(word, "="); strings.ReplaceAll(flag, "_", "-") == "--"+name {
			value, given = after, true
			if !hasValue {
				value = words[i+1]
			}
		}
	}
	return value, given
}

// hostMounts returns a container's mounts. One that is not from the node has no HostPath.
func hostMounts(pod *corev1.Pod, container corev1.Container) (mounts []Mount) {
	for _, mounted := range container.VolumeMounts {
		mount := Mount{MountPath: path.Clean(mounted.MountPath)}
		for _, volume := range pod.Spec.Volumes {
			if volume.Name == mounted.Name && volume.HostPath != nil && mounted.SubPathExpr == "" {
				mount.HostPath = path.Join(volume.HostPath.Path, mounted.SubPath)
			}
		}
		mounts = append(mounts, mount)
	}
	return mounts
}

// mountOf returns the innermost mount that holds a path of the container.
func mountOf(mounts []Mount, file string) (innermost Mount) {
	for _, mount := range mounts {
		if within(file, mount.MountPath) && len(mount.MountPath) >= len(innermost.MountPath) {
			innermost = mount
		}
	}
	return innermost
}

func within(file, dir string) bool {
	return file == dir || strings.HasPrefix(file, strings.TrimSuffix(dir, "/")+"/")
}

// readyURL is where the server says, on its own node, whether it is ready.
func readyURL(container corev1.Container) string {
	host := "127.0.0.1"
	if bound, _ := flagValue(container, "bind-address"); bound != "" && !net.ParseIP(bound).IsUnspecified() {
		host = bound
	}
	return "https://" + net.JoinHostPort(host, securePort(container)) + "/readyz?verbose"
}

func securePort(container corev1.Container) string {
	port, _ := flagValue(container, "secure-port")
	return cmp.Or(port, "6443")
}
