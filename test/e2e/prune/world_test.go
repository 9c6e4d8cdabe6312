package prune

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const (
	day = 24 * time.Hour
	// canary is in every Secret, and must be in no output.
	canary = "canary-value-7f3a9c"
)

// world is one test's namespace. In its YAML, $NS is that namespace.
type world struct {
	*testing.T
	plane      *testplane.Plane
	namespace  string
	kubeconfig string
}

func newWorld(t *testing.T) world {
	t.Helper()
	plane := sharedPlane(t)
	return world{T: t, plane: plane, namespace: harness.Namespace(t, plane), kubeconfig: plane.Kubeconfig}
}

func parallelWorld(t *testing.T) world {
	t.Helper()
	t.Parallel()
	return newWorld(t)
}

// in returns the same test's view of another namespace, which it creates.
func (w world) in(namespace string) world {
	harness.Must(w, w.plane.CreateNamespaces(w.Context(), namespace))
	w.namespace = namespace
	return w
}

func (w world) expand(text string) string { return strings.ReplaceAll(text, "$NS", w.namespace) }

func (w world) kubectl(stdin string, args ...string) {
	w.Helper()
	harness.Kubectl(w, w.plane, w.expand(stdin), append([]string{"-n", w.namespace}, args...)...)
}

func (w world) create(documents ...string) {
	w.Helper()
	w.kubectl("---\n"+strings.Join(documents, "\n---\n"), "create", "--validate=false", "-f", "-")
}

func (w world) etcdKey(name string) string { return "/registry/secrets/" + w.namespace + "/" + name }

// secret writes a Secret straight into etcd, as the API lets nobody choose its age. Each
// overlay is YAML for more of its fields.
func (w world) secret(name string, age time.Duration, overlays ...string) {
	w.Helper()
	secret := corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace:         w.namespace,
			Name:              name,
			UID:               uuid.NewUUID(),
			CreationTimestamp: metav1.NewTime(time.Now().Add(-age)),
		},
		Type: corev1.SecretTypeOpaque,
		Data: map[string][]byte{"value": []byte(canary)},
	}
	for _, overlay := range overlays {
		harness.Must(w,
			yaml.UnmarshalStrict([]byte(strings.ReplaceAll(w.expand(overlay), "$UID", string(secret.UID))), &secret))
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
	stored, err := json.Marshal(secret)
	harness.Must(w, err)
	_, err = w.plane.Etcd.Put(w.Context(), w.etcdKey(name), string(stored))
	harness.Must(w, err)
}

// stored returns the namespace's Secrets as etcd holds them, with its revision as resourceVersion.
func (w world) stored() map[string]*corev1.Secret {
	w.Helper()
	response, err := w.plane.Etcd.Get(w.Context(), w.etcdKey(""), clientv3.WithPrefix())
	harness.Must(w, err)
	secrets := map[string]*corev1.Secret{}
	for _, kv := range response.Kvs {
		secret := new(corev1.Secret)
		_, _, err := scheme.Codecs.UniversalDeserializer().Decode(kv.Value, nil, secret)
		harness.Must(w, err)
		secret.ResourceVersion = strconv.FormatInt(kv.ModRevision, 10)
		secrets[secret.Name] = secret
	}
	return secrets
}

// expect demands that run makes just these changes in etcd: "deleted" or "changed", by name.
func (w world) expect(want map[string]string, run func()) {
	w.Helper()
	before := w.stored()
	run()
	after, got := w.stored(), map[string]string{}
	for name, secret := range before {
		if after[name] == nil {
			got[name] = "deleted"
		} else if after[name].ResourceVersion != secret.ResourceVersion {
			got[name] = "changed"
		}
	}
	if !maps.Equal(got, want) {
		w.Fatalf("changes in etcd:\n got %v\nwant %v", got, want)
	}
}

func deleted(names ...string) map[string]string {
	changes := map[string]string{}
	for _, name := range names {
		changes[name] = "deleted"
	}
	return changes
}

// run runs the command on the namespace.
func (w world) run(args ...string) harness.Result {
	w.Helper()
	return harness.Run(w, w.kubeconfig, slices.Concat([]string{"prune-orphans", "-n", w.namespace}, args)...).
		Lacks(canary, base64.StdEncoding.EncodeToString([]byte(canary)))
}

// prunes demands the changes of one run, and none of a second.
func (w world) prunes(want map[string]string, args ...string) {
	w.Helper()
	args = append(args, "--yes")
	w.expect(want, func() { w.run(args...).Exits(0) })
	w.expect(nil, func() { w.run(args...).Exits(0, "Nothing to do.") })
}

type report struct {
	DryRun  bool           `json:"dryRun"`
	Summary map[string]int `json:"summary"`
	Items   []struct {
		Namespace  string `json:"namespace"`
		Name       string `json:"name"`
		Verdict    string `json:"verdict"`
		Action     string `json:"action"`
		Reason     string `json:"reason"`
		Rule       string `json:"rule"`
		Outcome    string `json:"outcome"`
		References []struct {
			Kind  string `json:"kind"`
			Name  string `json:"name"`
			Field string `json:"field"`
		} `json:"references"`
	} `json:"items"`
	Unreadable []struct {
		Resource string `json:"resource"`
		Ignored  bool   `json:"ignored"`
	} `json:"unreadable"`
}

// judges demands of a dry run that "VERDICT ACTION: REASON" holds the wanted text, by name.
func (w world) judges(want map[string]string, args ...string) {
	w.Helper()
	result := w.run(append(args, "--dry-run", "--show-all", "-o", "json")...)
	got := map[string]string{}
	for _, item := range harness.JSON[report](result).Items {
		got[item.Name] = item.Verdict + " " + item.Action + ": " + item.Reason
	}
	for name, text := range want {
		if !strings.Contains(got[name], w.expand(text)) {
			w.Errorf("%s: got %q, want %q", name, got[name], w.expand(text))
		}
	}
}

func fromNow(offset time.Duration) string { return time.Now().Add(offset).UTC().Format(time.RFC3339) }

// markedAgo is an overlay for a Secret that an earlier run marked.
func markedAgo(age time.Duration) string {
	return `metadata: {annotations: {kubectl-secrets.io/unreferenced-uid: $UID, kubectl-secrets.io/unreferenced-since: "` + fromNow(
		-age,
	) + `"}}`
}

// doomed adds Secrets that a run with --include-unreferenced deletes unless something stops it.
func (w world) doomed(names ...string) {
	w.Helper()
	for _, name := range names {
		w.secret(name, 30*day, markedAgo(7*day))
	}
}

func podUsing(secret string) string {
	return `{apiVersion: v1, kind: Pod, metadata: {name: user-of-` + secret + `}, spec: {containers: [{name: c, image: i, envFrom: [{secretRef: {name: ` + secret + `}}]}]}}`
}
