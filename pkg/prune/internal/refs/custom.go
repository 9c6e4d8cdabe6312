package refs

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
)

const snapshotGroup = "snapshot.storage.k8s.io"

// custom reads an object whose schema is unknown, so any of its strings may be a name.
func (v *visitor) custom(kind schema.GroupKind, object *unstructured.Unstructured) {
	switch {
	case kind.Group == admissionGroup:
		v.admission(object)
		return
	case kind.Group == hypershift.Group && kind.Kind == "NodePool":
		v.nodePool(object)
	case kind.Group == hypershift.ClusterAPIGroup:
		v.machines(object)
	case kind.Group == snapshotGroup && kind.Kind == "VolumeSnapshot":
		v.volumeSnapshot(object)
	case kind.Group == snapshotGroup && kind.Kind == "VolumeSnapshotClass":
		parameters, _, _ := unstructured.NestedStringMap(object.Object, "parameters")
		v.driverParameters("parameters", parameters)
	}
	v.word(field{"metadata.name"}, object.GetName())
	for key, value := range object.GetLabels() {
		v.mention(field{"metadata.labels", key}, value)
	}
	const usualDepth = 16
	at := make(field, 1, usualDepth)
	for key, value := range object.Object {
		if key != "metadata" && key != "apiVersion" && key != "kind" {
			at[0] = key
			v.walk(at, value)
		}
	}
}

func (v *visitor) walk(at field, value any) {
	key := at[len(at)-1]
	switch value := value.(type) {
	case string:
		v.mention(at, value)
		// Istio looks for these beside the gateway's Pods, which may be anywhere.
		if key == "credentialName" || key == "credentialNames" || key == "caCertCredentialName" {
			v.named(at, anyNamespace, value)
			v.named(at, anyNamespace, value+"-cacert")
		}
	case []any:
		isCommandLine := key == "command" || strings.HasSuffix(strings.ToLower(key), "args")
		var commandLine []string
		for _, item := range value {
			if word, ok := item.(string); ok && isCommandLine {
				commandLine = append(commandLine, word)
			} else {
				v.walk(at, item)
			}
		}
		v.words(at, commandLine...)
	case map[string]any:
		isSelector := value["matchLabels"] != nil || value["matchExpressions"] != nil
		if isSelector && slices.ContainsFunc(at, speaksOfSecrets) && !containsFold(key, "namespace") {
			v.selected(at, v.object.Namespace, labelSelector(value))
		}
		keysAreNames := speaksOfSecrets(key)
		for child, item := range value {
			if keysAreNames {
				v.word(at, child)
			}
			v.walk(append(at, child), item)
		}
	}
}

func speaksOfSecrets(key string) bool { return containsFold(key, "secret") }

// labelSelector selects everything when it cannot tell what was meant.
func labelSelector(content map[string]any) labels.Selector {
	var written metav1.LabelSelector
	if runtime.DefaultUnstructuredConverter.FromUnstructured(content, &written) == nil {
		if selector, err := metav1.LabelSelectorAsSelector(&written); err == nil {
			return selector
		}
	}
	return labels.Everything()
}

// text returns the string at a path, or else nothing.
func text(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}
