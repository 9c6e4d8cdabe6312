// Package workload finds the workloads that hold a Secret's certificate, and the Pods that
// may serve it, and rolls workloads whose Pods keep an old one.
package workload

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

var (
	pods      = corev1.SchemeGroupVersion.WithResource("pods")
	services  = corev1.SchemeGroupVersion.WithResource("services")
	kinds     = []string{"Deployment", "StatefulSet", "DaemonSet", "Pod"}
	resources = []schema.GroupVersionResource{
		appsv1.SchemeGroupVersion.WithResource("deployments"),
		appsv1.SchemeGroupVersion.WithResource("statefulsets"),
		appsv1.SchemeGroupVersion.WithResource("daemonsets"),
		pods,
	}
)

const noController = "it has no controller: recreate it"

// Ref names a workload.
type Ref struct {
	Kind string
	types.NamespacedName
}

func ref(kind, namespace, name string) Ref {
	return Ref{kind, types.NamespacedName{Namespace: namespace, Name: name}}
}

func (r Ref) String() string { return r.Kind + " " + r.NamespacedName.String() }

// Workload holds the certificate or the key of one Secret.
type Workload struct {
	Ref
	Uses []Use
	// Obstacle says why a change of its template would not replace its Pods.
	Obstacle string
	// Reloader is set if Stakater's Reloader rolls it when the Secret changes.
	Reloader bool
	// RolledFor is the certificate for which it was last rolled.
	RolledFor string
	Rollout   Rollout
	// OldestPod is when the first of its running Pods was made.
	OldestPod time.Time
	// HasService is set if a Service selects its Pods.
	HasService bool

	labels   map[string]string
	resource schema.GroupVersionResource
	secret   string
}

// Frozen reports whether its Pods keep the certificate that they started with.
func (w Workload) Frozen() bool { return frozen(w.Uses) }

// Permissions returns what Find needs.
func Permissions(namespace string) []kube.Permission {
	permissions := make([]kube.Permission, len(resources))
	for i, resource := range resources {
		permissions[i] = kube.Permission{Verb: "list", Resource: resource.GroupResource(), Namespace: namespace}
	}
	return permissions
}

// object has the fields that matter of a Deployment, a StatefulSet, a DaemonSet or a Pod.
type object struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		corev1.PodSpec
		Template       corev1.PodTemplateSpec `json:"template"`
		Replicas       int32                  `json:"replicas"`
		Paused         bool                   `json:"paused"`
		UpdateStrategy struct {
			Type          string `json:"type"`
			RollingUpdate struct {
				Partition int32 `json:"partition"`
			} `json:"rollingUpdate"`
		} `json:"updateStrategy"`
	} `json:"spec"`
	Status status `json:"status"`
}

// Find returns the workloads that take one of the Secret's keys, counting Pods that have no controller.
func Find(ctx context.Context, clients *kube.Clients, secret *corev1.Secret, keys []string) ([]Workload, error) {
	var found []Workload
	for i, resource := range resources {
		err := kube.Each(ctx, clients, resource, kube.Scope{Namespace: secret.Namespace}, func(o object) error {
			w := Workload{Ref: ref(kinds[i], o.Meta.Namespace, o.Meta.Name), resource: resource, secret: secret.Name}
			w.read(o, secret, keys)
			if len(w.Uses) > 0 {
				found = append(found, w)
			}
			// Pods are listed last.
			if resource == pods && o.Status.Phase == corev1.PodRunning {
				for j := range found {
					found[j].notePod(o.Meta)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	// A Service that cannot be seen is no reason to restart anything.
	fronts, _ := kube.List[corev1.Service](ctx, clients, services, kube.Scope{Namespace: secret.Namespace})
	for i, w := range found {
		found[i].HasService = slices.ContainsFunc(fronts, func(s corev1.Service) bool { return selects(s, w.labels) })
	}
	return found, nil
}

func (w *Workload) notePod(pod metav1.ObjectMeta) {
	isOwn := w.resource == pods && w.Name == pod.Name ||
		len(w.labels) > 0 && labels.SelectorFromSet(w.labels).Matches(labels.Set(pod.Labels))
	if isOwn && (w.OldestPod.IsZero() || pod.CreationTimestamp.Time.Before(w.OldestPod)) {
		w.OldestPod = pod.CreationTimestamp.Time
	}
}

func (w *Workload) read(o object, secret *corev1.Secret, keys []string) {
	if w.resource == pods {
		hasEnded := o.Status.Phase == corev1.PodSucceeded || o.Status.Phase == corev1.PodFailed
		if metav1.GetControllerOf(&o.Meta) == nil && !hasEnded {
			w.Uses, w.Obstacle = uses(o.Meta.Labels, o.Spec.PodSpec, secret.Name, keys), noController
		}
		return
	}
	template := o.Spec.Template
	w.Uses, w.labels = uses(template.Labels, template.Spec, secret.Name, keys), template.Labels
	w.RolledFor, _, _ = strings.Cut(template.Annotations[w.annotation()], " ")
	w.Reloader = reloaded(o.Meta.Annotations, template.Annotations, secret)
	w.Rollout = rolloutOf(w.Kind, o)
	switch {
	case o.Spec.Paused:
		w.Obstacle = "its rollout is paused: resume it"
	case o.Spec.UpdateStrategy.Type == "OnDelete":
		w.Obstacle = "its update strategy is OnDelete: delete its Pods"
	}
}

// reloaded follows Reloader, which reads the template's annotations only if the workload has
// none of its four, and takes exclusions from the workload alone.
func reloaded(own, template map[string]string, secret *corev1.Secret) bool {
	const prefix = "reloader.stakater.com/"
	const auto, typedAuto, named = prefix + "auto", "secret." + prefix + "auto", "secret." + prefix + "reload"
	list := func(text string) []string { return strings.Split(strings.ReplaceAll(text, " ", ""), ",") }
	excluded := list(own["secrets.exclude."+prefix+"reload"])
	if secret.Annotations[prefix+"ignore"] == "true" || slices.Contains(excluded, secret.Name) {
		return false
	}
	if !sets.KeySet(own).HasAny(auto, typedAuto, named, prefix+"search") {
		own = template
	}
	isOn := func(key string) bool {
		on, _ := strconv.ParseBool(own[key])
		return on
	}
	return isOn(auto) || isOn(typedAuto) ||
		own[prefix+"search"] == "true" && secret.Annotations[prefix+"match"] == "true" ||
		slices.ContainsFunc(list(own[named]), func(pattern string) bool {
			matches, _ := regexp.MatchString("^"+pattern+"$", secret.Name)
			return matches
		})
}

// annotation is one for each Secret, whose name may be too long for a key.
func (w Workload) annotation() string {
	sum := sha256.Sum256([]byte(w.secret))
	return fmt.Sprintf("kubectl-secrets.io/certificate-%x", sum[:5])
}

// RollPermission returns what Roll needs.
func (w Workload) RollPermission() kube.Permission {
	return kube.Permission{Verb: "patch", Resource: w.resource.GroupResource(), Namespace: w.Namespace, Name: w.Name}
}

// Roll names the certificate in the Pod template. If it is named there already, the time
// is added, or nothing would change.
func (w Workload) Roll(ctx context.Context, clients *kube.Clients, certificate string) error {
	if w.RolledFor == certificate {
		certificate += " " + time.Now().UTC().Format(time.RFC3339Nano)
	}
	patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, w.annotation(), certificate)
	_, err := clients.Metadata.Resource(w.resource).Namespace(w.Namespace).
		Patch(ctx, w.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return fmt.Errorf("restarting %s: %w", w, err)
	}
	return nil
}

// Rollout is how far a workload has got in replacing its Pods.
type Rollout int

const (
	Complete Rollout = iota
	UnderWay
	// Stuck is a Deployment that has passed its progress deadline.
	Stuck
)

type status struct {
	Phase              corev1.PodPhase `json:"phase"`
	ObservedGeneration int64           `json:"observedGeneration"`
	Conditions         []struct {
		Reason string `json:"reason"`
	} `json:"conditions"`

	Replicas          int32 `json:"replicas"`
	UpdatedReplicas   int32 `json:"updatedReplicas"`
	ReadyReplicas     int32 `json:"readyReplicas"`
	AvailableReplicas int32 `json:"availableReplicas"`

	DesiredNumberScheduled int32 `json:"desiredNumberScheduled"`
	UpdatedNumberScheduled int32 `json:"updatedNumberScheduled"`
	NumberAvailable        int32 `json:"numberAvailable"`
}

// rolloutOf counts Pods as 'kubectl rollout status' does.
func rolloutOf(kind string, o object) Rollout {
	s, wanted := o.Status, o.Spec.Replicas
	if s.ObservedGeneration < o.Meta.Generation {
		return UnderWay
	}
	var done bool
	switch kind {
	case "Deployment":
		done = s.UpdatedReplicas >= wanted && s.Replicas <= s.UpdatedReplicas &&
			s.AvailableReplicas >= s.UpdatedReplicas
	case "StatefulSet":
		done = s.ReadyReplicas >= wanted && s.UpdatedReplicas >= wanted-o.Spec.UpdateStrategy.RollingUpdate.Partition
	case "DaemonSet":
		done = s.UpdatedNumberScheduled >= s.DesiredNumberScheduled && s.NumberAvailable >= s.DesiredNumberScheduled
	}
	if done {
		return Complete
	}
	for _, condition := range s.Conditions {
		if condition.Reason == "ProgressDeadlineExceeded" {
			return Stuck
		}
	}
	return UnderWay
}
