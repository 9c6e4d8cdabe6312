package refs

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// mention is free text that matches the name of some Secret.
type mention struct {
	field, name string
	evidence    inventory.Evidence
	// forPulling is set for the name of an image pull secret.
	forPulling bool
}

func (v *visitor) annotations(path string, annotations map[string]string) {
	for key, value := range annotations {
		// That one repeats the object as it once was.
		if key != corev1.LastAppliedConfigAnnotation {
			v.mention(field{path, key}, value)
		}
	}
}

// mention reads a value of unknown meaning: a name, a list of names, an embedded file, or
// any text that speaks of Secrets.
func (v *visitor) mention(at field, text string) {
	isNamespace := containsFold(at.key(), "namespace")
	isFile := strings.ContainsAny(text, "\n{[") ||
		v.object.Kind == "ConfigMap" && strings.ContainsAny(text, " \t:=$\"'")
	inWords := isFile || (speaksOfSecrets(text) || speaksOfSecrets(at.key())) && strings.ContainsFunc(text, endsWord)
	if inWords {
		v.words(at, text)
	}
	if inWords && !isNamespace {
		return
	}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if isNamespace {
			v.namespaces = append(v.namespaces, item)
		}
		if strings.Contains(item, "/") || len(v.secrets.Named(item)) > 0 && !at.holdsAnotherKindOfName() {
			v.word(at, item, inventory.WholeValue, "")
		}
	}
}

// words reads command lines and embedded files.
func (v *visitor) words(at field, texts ...string) {
	// lead is the word, such as imagePullSecrets, that the names after it belong to.
	var previous, lead string
	for _, text := range texts {
		for word := range strings.FieldsFuncSeq(text, endsWord) {
			word = strings.TrimRight(word, ".")
			if previous == "-n" || containsFold(previous, "namespace") {
				v.namespaces = append(v.namespaces, word)
			}
			// What follows $NAMESPACE in a script may be anything, so the namespace must exist.
			if !v.knownNamespaces[word] || previous != "-n" && !isNamespaceKey(previous) {
				v.word(at, word, inventory.InText, lead)
			}
			switch {
			case speaksOfSecrets(word):
				lead = word
			case word != "name" && word != "-" && previous != "name" && len(v.secrets.Named(word)) == 0:
				lead = ""
			}
			previous = word
		}
	}
}

func endsWord(r rune) bool {
	inWord := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-./_", r)
	return !inWord
}

// word reads NAME, NAMESPACE/NAME, secret/NAME, and longer paths such as k8s://NAMESPACE/NAME/KEY.
func (v *visitor) word(at field, word string, evidence inventory.Evidence, lead string) {
	var parent string
	for part := range strings.SplitSeq(word, "/") {
		if len(v.secrets.Named(part)) > 0 {
			m := mention{field: at.String(), name: part, evidence: evidence}
			// A file's name says little of each word in it.
			if context := lead + at.tail(); lead != "" ||
				speaksOfSecrets(context) && (evidence != inventory.InText || !strings.Contains(at.key(), ".")) {
				m.evidence, m.forPulling = inventory.CalledSecret, containsFold(context, "pull")
			}
			// $(NAMESPACE)/NAME arrives whole, or cut after the variable.
			followsVariable := word == parent+"/"+part && parent == strings.ToUpper(parent)
			if part == word || followsVariable || strings.EqualFold(parent, "secret") ||
				strings.EqualFold(parent, "secrets") {
				v.mentions = append(v.mentions, m)
			}
			if s := v.secrets.Get(parent, part); s != nil {
				v.record(s, m.by(v.object))
			}
		}
		if part == "secrets" && parent != "" { // .../namespaces/NAMESPACE/secrets/NAME
			v.namespaces = append(v.namespaces, parent)
		}
		parent = part
	}
}

func (m mention) by(object inventory.Object) inventory.Use {
	return inventory.Use{Object: object, Field: m.field, Evidence: m.evidence}
}

// resolve records the mentions and selectors in the object's namespace and in those that it
// names. Those of a cluster-scoped object hold in every namespace.
func (v *visitor) resolve() {
	v.namespaces = slices.DeleteFunc(v.namespaces, func(namespace string) bool { return !v.knownNamespaces[namespace] })
	v.namespaces = append(v.namespaces, v.object.Namespace)
	slices.Sort(v.namespaces)
	v.namespaces = slices.Compact(v.namespaces)
	for _, namespace := range v.namespaces {
		v.recordMentions(namespace, v.mentions)
	}
	v.resolveSelectors()
}

func (v *visitor) recordMentions(namespace string, mentions []mention) {
	for _, m := range mentions {
		for _, s := range v.lookUp(namespace, m.name) {
			v.record(s, m.by(v.object))
		}
	}
}

func speaksOfSecrets(text string) bool { return containsFold(text, "secret") }

func containsFold(text, lowerCase string) bool {
	return len(text) >= len(lowerCase) && strings.Contains(strings.ToLower(text), lowerCase)
}

// field is a path in parts, which are joined only when it turns out to name a Secret.
type field []string

func (f field) String() string { return strings.Join(f, ".") }

func (f field) key() string { return f[len(f)-1] }

// tail is the part of the path that says what a value is: its key or, for "name", the one above.
func (f field) tail() string {
	if f.key() == "name" && len(f) > 1 {
		return f[len(f)-2]
	}
	return f.key()
}

var (
	namespaceKey       = regexp.MustCompile(`(?i)namespace(s|[-_]?names?)?$|^kubernetes\.io/metadata\.name$`)
	secretNamespaceKey = regexp.MustCompile(`(?i)secrets?[-_.]?(ref|store)?[-_.]?namespaces?$`)
	// A bare "serviceAccount" is left out: it often names the Secret with a cloud account's key.
	otherNameKey = regexp.MustCompile(
		`(?i)^(service[-_]?account|service|node|claim|container|host|config[-_]?map)[-_]?name$` +
			`|^(storage|ingress|priority|runtime|gateway)[-_]?class([-_]?name)?$` +
			`|^(configMap(s|Ref|KeyRef)?|(init)?Containers|ports|volumeMounts|issuerRef|serviceAccountRef|backendRefs|parentRefs|image)$` +
			`|^meta\.helm\.sh/release-name$|^app\.kubernetes\.io/instance$`,
	)

	// applicationKeys are the labels that say which program an object belongs to.
	applicationKeys = []string{
		"app",
		"k8s-app",
		"app.kubernetes.io/name",
		"app.kubernetes.io/component",
		"app.kubernetes.io/part-of",
		"app.kubernetes.io/managed-by",
	}
	// otherKinds is a closed list, since an unknown "kind" may be a kind of credential.
	otherKinds = []string{
		"ConfigMap",
		"Service",
		"ServiceAccount",
		"Namespace",
		"Node",
		"Pod",
		"PersistentVolume",
		"PersistentVolumeClaim",
		"Deployment",
		"StatefulSet",
		"DaemonSet",
		"ReplicaSet",
		"Job",
		"CronJob",
		"Ingress",
		"Role",
		"ClusterRole",
		"StorageClass",
		"Gateway",
		"Issuer",
		"ClusterIssuer",
	}
)

func isNamespaceKey(key string) bool {
	return namespaceKey.MatchString(key) && (!speaksOfSecrets(key) || secretNamespaceKey.MatchString(key))
}

// holdsAnotherKindOfName reports whether a value here is plainly not the name of a Secret.
func (f field) holdsAnotherKindOfName() bool {
	if isNamespaceKey(f.tail()) || slices.Contains(f, "namespaceSelector") {
		return true
	}
	return !slices.ContainsFunc(f, speaksOfSecrets) &&
		(otherNameKey.MatchString(f.tail()) || slices.Contains(applicationKeys, f.key()))
}
