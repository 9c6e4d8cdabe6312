package workload

import (
	"context"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// Server is a running Pod that takes a certificate and is behind a Service.
type Server struct {
	Pod      types.NamespacedName
	UID      types.UID
	Workload Ref
	// Hosts are the names of its Services, as the API server calls them.
	Hosts []string
	// Ports are the TCP ports to which Services send connections.
	Ports []int32
	// Frozen is set if it keeps the certificate that it started with.
	Frozen bool
	// Secrets are the names of all that it takes.
	Secrets sets.Set[string]
}

// Servers returns the Servers in a namespace, or in all, by Secret. keys has the Secrets
// to look for, each with the keys that hold its certificate.
func Servers(
	ctx context.Context, clients *kube.Clients, namespace string, keys map[types.NamespacedName][]string,
) (map[types.NamespacedName][]Server, error) {
	found, fronts := map[types.NamespacedName][]Server{}, map[string][]corev1.Service{}
	running := kube.Scope{Namespace: namespace, Fields: fields.OneTermEqualSelector("status.phase", "Running")}
	err := kube.Each(ctx, clients, pods, running, func(pod *corev1.Pod) (err error) {
		taken, names := references(pod.Labels, pod.Spec), sets.New[string]()
		for _, r := range taken {
			names.Insert(r.secret)
		}
		for name := range names {
			secret := types.NamespacedName{Namespace: pod.Namespace, Name: name}
			how := uses(taken, name, keys[secret])
			if len(keys[secret]) == 0 || len(how) == 0 || pod.DeletionTimestamp != nil {
				continue
			}
			if _, listed := fronts[pod.Namespace]; !listed {
				scope := kube.Scope{Namespace: pod.Namespace}
				fronts[pod.Namespace], err = kube.List[corev1.Service](ctx, clients, services, scope)
				if err != nil {
					return err
				}
			}
			if hosts, ports := servedAt(pod, fronts[pod.Namespace]); len(ports) > 0 {
				found[secret] = append(found[secret], Server{
					Pod: types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}, UID: pod.UID,
					Workload: workloadOf(pod), Hosts: hosts, Ports: ports, Frozen: frozen(how), Secrets: names,
				})
			}
		}
		return nil
	})
	return found, err
}

func workloadOf(pod *corev1.Pod) Ref {
	kind, name := "Pod", pod.Name
	if owner := metav1.GetControllerOf(pod); owner != nil {
		kind, name = owner.Kind, owner.Name
	}
	hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	if deployment, ok := strings.CutSuffix(name, "-"+hash); ok && kind == "ReplicaSet" {
		kind, name = "Deployment", deployment
	}
	return ref(kind, pod.Namespace, name)
}

// Unrollable says what to do instead, if the workload is of no kind that can be rolled.
func (r Ref) Unrollable() string {
	if r.Kind == "Pod" {
		return "it has no controller: recreate it"
	} else if !slices.Contains(kinds, r.Kind) {
		return "sync-cert cannot restart its " + r.Kind + ": delete the Pod"
	}
	return ""
}

func selects(service corev1.Service, podLabels labels.Set) bool {
	return service.Spec.Type != corev1.ServiceTypeExternalName && len(service.Spec.Selector) > 0 &&
		labels.SelectorFromSet(service.Spec.Selector).Matches(podLabels)
}

func servedAt(pod *corev1.Pod, fronts []corev1.Service) (hosts []string, ports []int32) {
	for _, service := range fronts {
		for _, port := range service.Spec.Ports {
			if port.Protocol == corev1.ProtocolTCP && selects(service, pod.Labels) {
				hosts = append(hosts, service.Name+"."+service.Namespace+".svc")
				ports = append(ports, containerPorts(pod, port.TargetPort)...)
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(hosts), slices.Compact(ports)
}

func containerPorts(pod *corev1.Pod, target intstr.IntOrString) []int32 {
	if target.Type == intstr.Int {
		return []int32{target.IntVal}
	}
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		i := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == target.StrVal })
		if i >= 0 {
			return []int32{container.Ports[i].ContainerPort}
		}
	}
	return nil
}

// Use is a way for a container to get a Secret.
type Use string

// The kubelet refreshes a Volume, but never Env or a SubPath. With API, the server reads the Secret itself.
const (
	API     Use = "api"
	Env     Use = "env"
	SubPath Use = "subPath"
	Volume  Use = "volume"
)

// apiReaders are the servers that read a Secret of their namespace through the API, so that
// nothing in their Pods names it. The key is the Pods' label app.kubernetes.io/name.
var apiReaders = map[string]string{
	"argocd-server": "argocd-server-tls",
}

// ReadThroughAPI returns the Secret that Pods with these labels are known to read, or "".
func ReadThroughAPI(podLabels labels.Set) string {
	return apiReaders[podLabels["app.kubernetes.io/name"]]
}

// reference is a way by which a Pod gets one key of a Secret, or with no key all of them.
type reference struct {
	secret, key string
	use         Use
}

func references(podLabels labels.Set, pod corev1.PodSpec) (found []reference) {
	if secret := ReadThroughAPI(podLabels); secret != "" {
		found = append(found, reference{secret: secret, use: API})
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				found = append(found, reference{secret: source.SecretRef.Name, use: Env})
			}
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
				found = append(found, reference{from.SecretKeyRef.Name, from.SecretKeyRef.Key, Env})
			}
		}
		for _, mount := range container.VolumeMounts {
			if i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }); i >= 0 {
				found = append(found, mounted(pod.Volumes[i], mount)...)
			}
		}
	}
	return found
}

func mounted(volume corev1.Volume, mount corev1.VolumeMount) (found []reference) {
	use, subPath := SubPath, path.Join("/", mount.SubPath)[1:]
	if mount.SubPath == "" && mount.SubPathExpr == "" {
		use = Volume
	}
	add := func(secret string, items []corev1.KeyToPath) {
		if len(items) == 0 {
			found = append(found, reference{secret, subPath, use}) // Each file is named after its key.
		}
		for _, item := range items {
			if subPath == "" || strings.HasPrefix(path.Clean(item.Path)+"/", subPath+"/") {
				found = append(found, reference{secret, item.Key, use})
			}
		}
	}
	if volume.Secret != nil {
		add(volume.Secret.SecretName, volume.Secret.Items)
	}
	for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
		if source.Secret != nil {
			add(source.Secret.Name, source.Secret.Items)
		}
	}
	return found
}

// uses leaves out containers that take only other keys of the Secret, such as ca.crt.
func uses(all []reference, secret string, keys []string) []Use {
	found := sets.New[Use]()
	for _, r := range all {
		if r.secret == secret && (r.key == "" || slices.Contains(keys, r.key)) {
			found.Insert(r.use)
		}
	}
	return sets.List(found)
}

func frozen(uses []Use) bool { return slices.Contains(uses, Env) || slices.Contains(uses, SubPath) }
