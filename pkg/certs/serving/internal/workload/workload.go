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

	"k8s.io/utils/ptr"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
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
	Resource schema.GroupVersionResource
	Uses     []Use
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

	labels map[string]string
	secret string
}

// Frozen reports whether its Pods keep the certificate that they started with.
func (w Workload) Frozen() bool { return frozen(w.Uses) }

// Permissions returns what Find needs.
func Permissions(namespace string) (needs []kube.Permission) {
	for _, resource := range resources {
		needs = append(needs, kube.Permission{Verb: "list", Resource: resource.GroupResource(), Namespace: namespace})
	}
	return needs
}

// object has the fields that matter of a Deployment, a StatefulSet, a DaemonSet or a Pod.
type object struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		corev1.PodSpec
		Template       corev1.PodTemplateSpec           `json:"template"`
		Replicas       int32                            `json:"replicas"`
		Paused         bool                             `json:"paused"`
		UpdateStrategy appsv1.StatefulSetUpdateStrategy `json:"updateStrategy"`
	} `json:"spec"`
	Status struct {
		appsv1.DeploymentStatus
		Phase                  corev1.PodPhase `json:"phase"`
		DesiredNumberScheduled int32           `json:"desiredNumberScheduled"`
		UpdatedNumberScheduled int32           `json:"updatedNumberScheduled"`
		NumberAvailable        int32           `json:"numberAvailable"`
	} `json:"status"`
}

// Find returns the workloads that take the certificate or its key, counting Pods that have no
// controller. A run renews no other key of the Secret, so a restart for one would bring nothing.
func Find(ctx context.Context, clients *kube.Clients, secret store.Secret) (found []Workload, _ error) {
	for i, resource := range resources {
		err := kube.Each(ctx, clients, resource, kube.Scope{Namespace: secret.Namespace}, func(o object) error {
			w := Workload{Ref: ref(kinds[i], o.Meta.Namespace, o.Meta.Name), Resource: resource, secret: secret.Name}
			if w.read(o, secret.Secret, []string{secret.CertKey, secret.KeyKey}); len(w.Uses) > 0 {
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
	isOwn := w.Resource == pods && w.Name == pod.Name ||
		len(w.labels) > 0 && labels.SelectorFromSet(w.labels).Matches(labels.Set(pod.Labels))
	if isOwn && (w.OldestPod.IsZero() || pod.CreationTimestamp.Time.Before(w.OldestPod)) {
		w.OldestPod = pod.CreationTimestamp.Time
	}
}

func (w *Workload) read(o object, secret *corev1.Secret, keys []string) {
	if w.Resource == pods {
		hasEnded := o.Status.Phase == corev1.PodSucceeded || o.Status.Phase == corev1.PodFailed
		if metav1.GetControllerOf(&o.Meta) == nil && !hasEnded {
			w.Uses, w.Obstacle = uses(references(o.Meta.Labels, o.Spec.PodSpec), secret.Name, keys), w.Unrollable()
		}
		return
	}
	template := o.Spec.Template
	w.Uses, w.labels = uses(references(template.Labels, template.Spec), secret.Name, keys), template.Labels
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

// Roll names the certificate in the Pod template. If it is named there already, the time
// is added, or nothing would change.
func (w Workload) Roll(ctx context.Context, clients *kube.Clients, certificate string) error {
	if w.RolledFor == certificate {
		certificate += " " + time.Now().UTC().Format(time.RFC3339Nano)
	}
	patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, w.annotation(), certificate)
	_, err := clients.Metadata.Resource(w.Resource).Namespace(w.Namespace).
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

// rolloutOf counts Pods as 'kubectl rollout status' does.
func rolloutOf(kind string, o object) Rollout {
	s, wanted := o.Status, o.Spec.Replicas
	held := ptr.Deref(o.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition
	isPastDeadline := func(c appsv1.DeploymentCondition) bool { return c.Reason == "ProgressDeadlineExceeded" }
	switch {
	case s.ObservedGeneration < o.Meta.Generation:
		return UnderWay
	case kind == "Deployment" && s.UpdatedReplicas >= max(wanted, s.Replicas) &&
		s.AvailableReplicas >= s.UpdatedReplicas,
		kind == "StatefulSet" && s.ReadyReplicas >= wanted && s.UpdatedReplicas >= wanted-ptr.Deref(held, 0),
		kind == "DaemonSet" && min(s.UpdatedNumberScheduled, s.NumberAvailable) >= s.DesiredNumberScheduled:
		return Complete
	case slices.ContainsFunc(s.Conditions, isPastDeadline):
		return Stuck
	}
	return UnderWay
}
