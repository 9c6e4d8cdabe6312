// Package workload finds the workloads that hold a Secret's certificate, and rolls those
// whose Pods would never see a new one.
package workload

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/objects"
)

var (
	pods      = corev1.SchemeGroupVersion.WithResource("pods")
	resources = []schema.GroupVersionResource{
		appsv1.SchemeGroupVersion.WithResource("deployments"),
		appsv1.SchemeGroupVersion.WithResource("statefulsets"),
		appsv1.SchemeGroupVersion.WithResource("daemonsets"),
		pods,
	}
)

// Workload holds the certificate or the key of one Secret.
type Workload struct {
	Kind   string
	Object types.NamespacedName
	Uses   []Use
	// Obstacle says why a change of its template would not replace its Pods.
	Obstacle string
	// Reloader is set if Stakater's Reloader rolls it when the Secret changes.
	Reloader bool
	// RolledFor is the certificate for which it was last rolled.
	RolledFor string

	resource schema.GroupVersionResource
	secret   string
}

func (w Workload) String() string { return w.Kind + " " + w.Object.String() }

// Frozen reports whether its Pods keep the certificate that they started with.
func (w Workload) Frozen() bool {
	return slices.Contains(w.Uses, Env) || slices.Contains(w.Uses, SubPath)
}

// Permissions returns what Find needs.
func Permissions(namespace string) []kube.Permission {
	permissions := make([]kube.Permission, len(resources))
	for i, resource := range resources {
		permissions[i] = kube.Permission{Verb: "list", Resource: resource.GroupResource(), Namespace: namespace}
	}
	return permissions
}

// controller has the fields that Deployments, StatefulSets and DaemonSets share.
type controller struct {
	Spec struct {
		Template       corev1.PodTemplateSpec `json:"template"`
		Paused         bool                   `json:"paused"`
		UpdateStrategy struct {
			Type string `json:"type"`
		} `json:"updateStrategy"`
	} `json:"spec"`
}

// Find returns the Secret's workloads, counting Pods that have no controller.
func Find(ctx context.Context, clients *kube.Clients, secret *corev1.Secret) ([]Workload, error) {
	var found []Workload
	for _, resource := range resources {
		err := objects.Each(ctx, clients, resource, objects.Scope{Namespace: secret.Namespace}, func(object *unstructured.Unstructured) error {
			w := Workload{
				Kind: object.GetKind(), Object: types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()},
				resource: resource, secret: secret.Name,
			}
			err := w.read(object, secret)
			if len(w.Uses) > 0 {
				found = append(found, w)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (w *Workload) read(object *unstructured.Unstructured, secret *corev1.Secret) error {
	if w.resource == pods {
		if metav1.GetControllerOf(object) != nil {
			return nil
		}
		pod, err := objects.As[corev1.Pod](object)
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			w.Uses, w.Obstacle = uses(pod.Spec, secret.Name), "it has no controller: recreate it"
		}
		return err
	}
	c, err := objects.As[controller](object)
	w.Uses = uses(c.Spec.Template.Spec, secret.Name)
	w.RolledFor = c.Spec.Template.Annotations[w.annotation()]
	w.Reloader = reloaded(object.GetAnnotations(), secret) || reloaded(c.Spec.Template.Annotations, secret)
	switch {
	case c.Spec.Paused:
		w.Obstacle = "its rollout is paused: resume it"
	case c.Spec.UpdateStrategy.Type == "OnDelete":
		w.Obstacle = "its update strategy is OnDelete: delete its Pods"
	}
	return err
}

func reloaded(annotations map[string]string, secret *corev1.Secret) bool {
	const prefix = "reloader.stakater.com/"
	if secret.Annotations[prefix+"ignore"] == "true" {
		return false
	}
	// Reloader takes each entry of this list as a pattern.
	for pattern := range strings.SplitSeq(annotations["secret."+prefix+"reload"], ",") {
		if named, _ := regexp.MatchString("^"+strings.TrimSpace(pattern)+"$", secret.Name); named {
			return true
		}
	}
	return annotations[prefix+"auto"] == "true" || annotations["secret."+prefix+"auto"] == "true" ||
		annotations[prefix+"search"] == "true" && secret.Annotations[prefix+"match"] == "true"
}

// annotation is one for each Secret, whose name may be too long for a key.
func (w Workload) annotation() string {
	sum := sha256.Sum256([]byte(w.secret))
	return fmt.Sprintf("kubectl-secrets.io/certificate-%x", sum[:5])
}

// RollPermission returns what Roll needs.
func (w Workload) RollPermission() kube.Permission {
	return kube.Permission{Verb: "patch", Resource: w.resource.GroupResource(), Namespace: w.Object.Namespace, Name: w.Object.Name}
}

// Roll names the certificate in the Pod template. Naming it again changes nothing.
func (w Workload) Roll(ctx context.Context, clients *kube.Clients, certificate string) error {
	patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, w.annotation(), certificate)
	_, err := clients.Metadata.Resource(w.resource).Namespace(w.Object.Namespace).
		Patch(ctx, w.Object.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: objects.FieldManager})
	if err != nil {
		return fmt.Errorf("restarting %s: %w", w, err)
	}
	return nil
}
