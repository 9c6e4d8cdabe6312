package refs

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Form is how much of a kind's objects must be fetched.
type Form int

const (
	// Skipped kinds report on other objects, and use none.
	Skipped Form = iota
	// Metadata is enough for built-in kinds with no field that can name a Secret.
	Metadata
	// Typed kinds are decoded into their k8s.io/api type.
	Typed
	// Unstructured kinds are searched for any string.
	Unstructured
)

// forms has, by group, the kinds that FormOf cannot tell from the scheme.
var forms = map[string]map[Form][]string{
	"": {
		Typed: {
			"Pod",
			"PodTemplate",
			"ReplicationController",
			"ServiceAccount",
			"ConfigMap",
			"PersistentVolume",
			"PersistentVolumeClaim",
		},
		Skipped: {"Event", "ComponentStatus", "Secret"}, // NewFinder has read the Secrets.
	},
	"apps": {
		Typed: {"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision"},
	},
	"batch":                     {Typed: {"Job", "CronJob"}},
	"networking.k8s.io":         {Typed: {"Ingress", "IngressClass"}},
	"rbac.authorization.k8s.io": {Typed: {"Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"}},
	"storage.k8s.io":            {Typed: {"StorageClass", "VolumeAttachment"}, Unstructured: {"VolumeAttributesClass"}},
	"resource.k8s.io":           {Unstructured: {"DeviceClass", "ResourceClaim", "ResourceClaimTemplate"}},
	admissionGroup: {Unstructured: {
		"ValidatingAdmissionPolicy",
		"ValidatingAdmissionPolicyBinding",
		"MutatingAdmissionPolicy",
		"MutatingAdmissionPolicyBinding",
	}},
	"apiextensions.k8s.io":   {Metadata: {"CustomResourceDefinition"}},
	"apiregistration.k8s.io": {Metadata: {"APIService"}},
	"events.k8s.io":          {Skipped: {"Event"}},
	// Its list verb answers with a Status.
	"project.openshift.io": {Skipped: {"ProjectRequest"}},
}

// OnlyReports reports whether the group serves only measurements or findings. Such groups
// are often down, and that must not make every Secret unknown.
func OnlyReports(group string) bool {
	return slices.Contains(reportGroups, group) || group == "metrics.k8s.io" || group == "custom.metrics.k8s.io" ||
		group == "external.metrics.k8s.io"
}

// FormOf returns the form in which Read wants objects of a kind.
func FormOf(kind schema.GroupVersionKind) Form {
	if OnlyReports(kind.Group) {
		return Skipped
	}
	known := (kind.Version == "v1" || kind.Version == "v2") && scheme.Scheme.Recognizes(kind)
	for form, kinds := range forms[kind.Group] {
		if slices.Contains(kinds, kind.Kind) && (known || form != Typed) {
			return form
		}
	}
	if known {
		return Metadata
	}
	return Unstructured
}
