package refs

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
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
	report := isReport(kind.Kind)
	if !report {
		v.looseDependents(object)
		v.word(field{"metadata.name"}, object.GetName(), inventory.WholeValue, "")
		for key, value := range object.GetLabels() {
			v.mention(field{"metadata.labels", key}, value)
		}
	}
	const usualDepth = 16
	at := make(field, 1, usualDepth)
	for key, value := range object.Object {
		if key == "spec" || !report && key != "metadata" && key != "apiVersion" && key != "kind" {
			at[0] = key
			v.walk(at, value)
		}
	}
}

func (v *visitor) walk(at field, value any) {
	key := at.key()
	switch value := value.(type) {
	case bool:
		v.spansNamespaces = v.spansNamespaces ||
			value && (containsFold(key, "allnamespaces") || containsFold(key, "clusterwide"))
	case string:
		v.mention(at, value)
		v.selector(at, value)
		v.namePattern(at, value)
		v.links = append(v.links, keyValue{key, value})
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
		v.selector(at, value)
		v.spansNamespaces = v.spansNamespaces || containsFold(key, "namespaceselector")
		v.walkFields(at, value)
	}
}

func (v *visitor) walkFields(at field, fields map[string]any) {
	kind, _ := fields["kind"].(string)
	keysAreNames := speaksOfSecrets(at.key())
	for key, value := range fields {
		if keysAreNames {
			v.word(at, key, inventory.WholeValue, "")
		}
		child := append(at, key) //nolint:gocritic // Each child is done with before the next takes its place.
		switch {
		case key == "name" && slices.Contains(otherKinds, kind), child.isStatusList(findingKeys):
		case child.isStatusList(inventoryKeys):
			v.inventory(child, value)
		default:
			v.walk(child, value)
		}
	}
}

// text returns the string at a path, or else nothing.
func text(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

// impliedNames are the Secrets that a controller finds from its object's name, shown as *.
var impliedNames = map[schema.GroupKind][]string{
	{Group: hypershift.ClusterAPIGroup, Kind: "Cluster"}: {
		"*-kubeconfig", "*-user-kubeconfig", "*-ca", "*-etcd", "*-sa", "*-proxy", "*-apiserver-etcd-client",
	},
	{Group: "monitoring.coreos.com", Kind: "Alertmanager"}: {"alertmanager-*"},
	{Group: "postgresql.cnpg.io", Kind: "Cluster"}: {
		"*-app",
		"*-superuser",
		"*-ca",
		"*-server",
		"*-replication",
	},
	{Group: "kafka.strimzi.io", Kind: "Kafka"}: {
		"*-cluster-ca",
		"*-cluster-ca-cert",
		"*-clients-ca",
		"*-clients-ca-cert",
	},
	{Group: "mongodbcommunity.mongodb.com", Kind: "MongoDBCommunity"}: {"agent-certs"},
	{Kind: "Node"}: {"*.node-password.k3s", "*.node-password.rke2"},
}

func (v *visitor) impliedByName(kind schema.GroupKind) {
	for _, pattern := range impliedNames[kind] {
		v.local(field{"metadata.name"}, strings.Replace(pattern, "*", v.object.Name, 1))
	}
}

func (v *visitor) nodePool(pool *unstructured.Unstructured) {
	namespace := hypershift.ControlPlaneNamespace(pool.GetNamespace(), text(pool, "spec", "clusterName"))
	v.recordedHash(pool, hypershift.CurrentHashKey, namespace, pool.GetName())
}

// machines reads a Machine, or the set or deployment that makes them.
func (v *visitor) machines(object *unstructured.Unstructured) {
	for _, path := range []field{
		{"spec", "bootstrap", "dataSecretName"},
		{"spec", "template", "spec", "bootstrap", "dataSecretName"},
	} {
		name := text(object, path...)
		v.local(path, name)
		// The operator deletes old user-data while Machines still name it, and leaves the token.
		if generation, ok := strings.CutPrefix(name, hypershift.UserDataPrefix); ok &&
			v.secrets.Get(v.object.Namespace, name) == nil {
			v.local(path, hypershift.TokenPrefix+generation)
		}
	}
	// An in-place upgrade finds its token from the MachineSet's name, which is the pool's.
	v.recordedHash(object, hypershift.CurrentHashKey, v.object.Namespace, v.object.Name)
	v.recordedHash(object, hypershift.TargetHashKey, v.object.Namespace, v.object.Name)
}

func (v *visitor) recordedHash(object *unstructured.Unstructured, key, namespace, pool string) {
	for _, name := range hypershift.Pair(pool, object.GetAnnotations()[key]) {
		v.named(field{"metadata.annotations", key}, namespace, name)
	}
}

var (
	// reportGroups serve nothing but findings about other objects, often gigabytes of them.
	reportGroups = []string{
		"wgpolicyk8s.io",
		"openreports.io",
		"reports.kyverno.io",
		"aquasecurity.github.io",
		"spdx.softwarecomposition.kubescape.io",
	}
	// Below these keys of a status, a controller lists what it judged, or what it applied.
	findingKeys   = []string{"violations", "findings", "relatedObjects"}
	inventoryKeys = []string{
		"resources",
		"inventory",
		"managedResources",
		"appliedResources",
		"resourceStatuses",
		"resourceStatus",
	}
)

// isReport is for the kinds of other groups. Their spec still counts: it may say where to send the report.
func isReport(kind string) bool {
	return strings.HasSuffix(kind, "Report") || strings.HasSuffix(kind, "Result") || strings.HasSuffix(kind, "Results")
}

func (f field) isStatusList(keys []string) bool {
	return f[0] == "status" && slices.Contains(keys, f.key())
}

// inventory notes the Secrets in a list of applied objects. Being applied is not being used.
// What is not shaped like an entry may still be a reference.
func (v *visitor) inventory(at field, value any) {
	switch value := value.(type) {
	case []any:
		for _, entry := range value {
			v.inventory(at, entry)
		}
	case map[string]any:
		if value["kind"] != nil || value["id"] != nil {
			v.inventoryEntry(value)
			return
		}
		for key, entry := range value {
			v.inventory(append(at, key), entry)
		}
	default:
		v.walk(at, value)
	}
}

func (v *visitor) inventoryEntry(entry map[string]any) {
	kind, _ := entry["kind"].(string)
	namespace, _ := entry["namespace"].(string)
	name, _ := entry["name"].(string)
	// Flux and kpt write NAMESPACE_NAME_GROUP_KIND.
	if id, _ := entry["id"].(string); strings.HasSuffix(id, "__Secret") {
		kind = "Secret"
		namespace, name, _ = strings.Cut(strings.TrimSuffix(id, "__Secret"), "_")
	}
	if kind != "Secret" {
		return
	}
	if namespace == "" {
		namespace = v.object.Namespace
	}
	for _, s := range v.lookUp(namespace, name) {
		s.AppliedBy = new(v.object)
	}
}
