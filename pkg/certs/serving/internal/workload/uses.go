package workload

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Use is a way for a container to get a Secret.
type Use string

// The kubelet refreshes a Volume, but never the others.
const (
	Env     Use = "env"
	SubPath Use = "subPath"
	Volume  Use = "volume"
)

// uses leaves out containers that take only other keys of the Secret, such as ca.crt.
func uses(pod corev1.PodSpec, secret string) []Use {
	var found []Use
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil && source.SecretRef.Name == secret {
				found = append(found, Env)
			}
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil && from.SecretKeyRef.Name == secret && isRenewed(from.SecretKeyRef.Key) {
				found = append(found, Env)
			}
		}
		for _, mount := range container.VolumeMounts {
			for _, file := range renewedFiles(pod.Volumes, mount.Name, secret) {
				switch {
				case mount.SubPath == "" && mount.SubPathExpr == "":
					found = append(found, Volume)
				case mount.SubPathExpr != "" || isWithin(file, mount.SubPath):
					found = append(found, SubPath)
				}
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func isRenewed(key string) bool { return key == corev1.TLSCertKey || key == corev1.TLSPrivateKeyKey }

func isWithin(file, subPath string) bool {
	subPath = path.Clean(subPath)
	for file = path.Clean(file); file != subPath && file != path.Dir(file); {
		file = path.Dir(file)
	}
	return file == subPath
}

// renewedFiles returns the paths, within the named volume, of the certificate and the key.
func renewedFiles(volumes []corev1.Volume, name, secret string) []string {
	var files []string
	add := func(items []corev1.KeyToPath) {
		if len(items) == 0 {
			files = append(files, corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
		}
		for _, item := range items {
			if isRenewed(item.Key) {
				files = append(files, item.Path)
			}
		}
	}
	for _, volume := range volumes {
		switch {
		case volume.Name != name:
		case volume.Secret != nil && volume.Secret.SecretName == secret:
			add(volume.Secret.Items)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.Secret != nil && source.Secret.Name == secret {
					add(source.Secret.Items)
				}
			}
		}
	}
	return files
}
