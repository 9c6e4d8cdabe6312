package prune

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// packed returns a revision, given in YAML, as Helm stores it.
func (w world) packed(revision string) string {
	w.Helper()
	text, err := yaml.YAMLToJSON([]byte(w.expand(revision)))
	harness.Must(w, err)
	return w.zipped(text)
}

func (w world) zipped(text []byte) string {
	w.Helper()
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, err := writer.Write(text)
	harness.Must(w, errors.Join(err, writer.Close()))
	return base64.StdEncoding.EncodeToString(zipped.Bytes())
}

func (w world) record(release string, revision int, status, value string) (name string) {
	w.Helper()
	name = fmt.Sprintf("sh.helm.release.v1.%s.v%d", release, revision)
	w.secret(name, day, fmt.Sprintf(
		`{type: helm.sh/release.v1, metadata: {labels: {owner: helm, name: %s, status: %s}}, stringData: {release: %q}}`,
		release,
		status,
		value,
	))
	return name
}

func changed(names ...string) map[string]string {
	changes := map[string]string{}
	for _, name := range names {
		changes[name] = "changed"
	}
	return changes
}

func TestWhatAKeptHelmRevisionNamesIsInUse(t *testing.T) {
	w := parallelWorld(t)
	needed := []string{"for-rollback", "db-admin", "in-script", "in-values", "looked-up", "by-configmap"}
	w.doomed(append(needed, "for-pruned-revision", "idle")...)
	w.secret("superseded-tls", day, issuedFor("gone"))
	pruned := w.record("app", 1, "superseded", w.packed(`manifest: "secretName: for-pruned-revision"`))
	w.record("app", 2, "superseded", w.packed(`manifest: "secretName: for-rollback\n---\ntls: [superseded-tls]"`))
	template := base64.StdEncoding.EncodeToString([]byte(`{{ lookup "v1" "Secret" .Release.Namespace "looked-up" }}`))
	w.record("app", 3, "deployed", w.packed(`
hooks:
- {name: migrate, manifest: "envFrom: [{secretRef: {name: db-admin}}]"}
- {name: seed, manifest: "command: [sh, -c, 'kubectl get secret/in-script']"}
config: {auth: {existing: in-values, password: `+canary+`}}
chart: {templates: [{name: templates/seed.yaml, data: `+template+`}]}`))
	w.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: other.v1, labels: {owner: helm, name: other}},
  data: {release: "` + w.packed(`manifest: "secretName: by-configmap"`) + `"}}`)

	w.judges(map[string]string{"db-admin": "; --explain also searches Helm's records"})
	w.run("--explain=db-admin").Exits(0, "is in-use", "sh.helm.release.v1.app.v3", "Helm hook migrate")
	args := append([]string{"--helm-history=2"}, everyOption...)
	w.judges(map[string]string{"for-pruned-revision": "in-use"}, append(args, "--limit=1")...)
	want := changed(needed...) // Their marks are cleared.
	want[pruned], want["for-pruned-revision"], want["idle"] = "deleted", "deleted", "deleted"
	w.prunes(want, args...)
}

func TestAReleaseThatIsRecordedElsewhereKeepsItsSecrets(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("db-admin", "idle")
	storage := w.in(w.namespace + "-flux")
	storage.record(w.namespace, 1, "deployed",
		w.packed(`{namespace: $NS, hooks: [{manifest: "secretName: db-admin"}]}`))
	w.create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: app,
  annotations: {meta.helm.sh/release-name: $NS, meta.helm.sh/release-namespace: $NS}}}`)
	w.prunes(map[string]string{"db-admin": "changed", "idle": "deleted"}, everyOption...)
}

func TestHelmRecordsAreReadOnlyWhereSomethingWouldGo(t *testing.T) {
	w := parallelWorld(t)
	quiet := w.in(w.namespace + "-quiet")
	labelled := "metadata: {labels: {suite: " + w.namespace + "}}"
	w.secret("idle", day, labelled)
	quiet.secret("young", 0, labelled)
	for _, home := range []world{w, quiet} {
		home.record("app", 1, "deployed", w.packed("{}"))
	}
	var read []string
	watched := w.through(func(_ http.ResponseWriter, request *http.Request) bool {
		if strings.Contains(request.URL.String(), "sh.helm.release") {
			read = append(read, request.URL.Path)
		}
		return false
	})
	args := []string{"-A", "-l", "suite=" + w.namespace, "--dry-run"}
	watched.run(args...).Exits(0)
	watched.run(append(args, everyOption...)...).Exits(0, "mark 1 Secret")
	if got, want := fmt.Sprint(read), w.expand("[/api/v1/namespaces/$NS/secrets]"); got != want {
		t.Errorf("records were read at %s, want %s", got, want)
	}
}

func TestAHelmRecordThatCannotBeOpenedDeletesNothing(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("idle")
	whole := w.packed(`manifest: ` + canary)
	for value, reason := range map[string]string{
		canary:                         "not in Helm's format",
		whole[:len(whole)-12]:          "not in Helm's format",
		w.zipped(make([]byte, 30<<20)): "more than 24 MiB",
	} {
		w.record("app", 1, "deployed", value)
		w.expect(nil, func() { w.run("--include-unreferenced", "--yes").Exits(1, "sh.helm.release.v1.app.v1", reason) })
	}
}
