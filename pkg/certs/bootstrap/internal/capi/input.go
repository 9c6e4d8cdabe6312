package capi

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/encryptionconfig"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// readInput reports the files that it cannot read, and goes on with the others.
func readInput(checker keycheck.Checker, o Options) *inventory {
	inv := &inventory{
		byRef:              map[ref]*object{},
		secrets:            map[types.NamespacedName]*secret{},
		producers:          map[types.NamespacedName]*object{},
		declaredNamespaces: map[string]bool{},
		unlisted:           map[string]bool{},
	}
	for _, file := range o.Manifests {
		if o.ClusterName != "" {
			file.Data = bytes.ReplaceAll(file.Data, []byte("${CLUSTER_NAME}"), []byte(o.ClusterName))
		}
		documents, err := readDocuments(file)
		if err != nil {
			checker.Unreadable(file.Name, err)
			inv.unreadable = cmp.Or(inv.unreadable, err)
		}
		for _, document := range documents {
			inv.add(document, file.Name, o.Namespace)
			reportPassedOver(checker, document, file.Name)
		}
	}
	for _, input := range inv.objects {
		reportClashes(checker, input)
	}
	return inv
}

func readDocuments(file manifest.File) ([]manifest.Value, error) {
	documents, err := manifest.Documents(file)
	for _, document := range documents {
		if misspelt(document) {
			return nil, fmt.Errorf("%s:%d: Cluster API has no kind %q", file.Name, document.Line(),
				document.Text("kind"))
		}
		if info, known := kinds[document.Text("kind")]; known && info.group == groupOf(document) &&
			document.TemplateLine() > 0 {
			return nil, fmt.Errorf("%s:%d: {{ ... }} is not filled in", file.Name, document.TemplateLine())
		}
	}
	return documents, err
}

// reportPassedOver names the documents that bear on a cluster's keys, and that we do not act on.
func reportPassedOver(checker keycheck.Checker, document manifest.Value, file string) {
	place := finding.Place{Object: file, File: file, Line: document.Line()}
	switch kind := document.Text("kind"); {
	case changesManifests(document, file):
		checker.Unverifiedf(finding.KustomizationNotBuilt, place,
			"this kustomization changes or adds manifests, and -f reads only the files as they are").
			Fixf("to check what it builds, pass -k %s in place of -f", shell.Quote(filepath.Dir(file)))
	case groupOf(document) == "kubeadm.k8s.io":
		checker.Uncheckedf(place, "this %s is for kubeadm itself, not for Cluster API", kind).
			Fixf("check it with its node: --pki-dir FOLDER --kubeadm-config %s", shell.Quote(file))
	case kind == encryptionconfig.Kind:
		checker.Uncheckedf(place,
			"this %s is in neither a files entry nor a Secret, so nothing says that a cluster gets it", kind)
	}
}

// changesManifests reports a kustomization whose output is other than the files beside it.
func changesManifests(document manifest.Value, file string) bool {
	has := func(fields ...string) bool {
		return slices.ContainsFunc(fields, func(field string) bool { return !document.Get(field).IsEmpty() })
	}
	patches := has("patches", "patchesStrategicMerge", "patchesJson6902", "components", "replacements", "transformers")
	if groupOf(document) != "kustomize.config.k8s.io" && !strings.HasPrefix(filepath.Base(file), "kustomization.") {
		return patches && document.Text("kind") == ""
	}
	return patches || has("namespace", "namePrefix", "nameSuffix", "helmCharts") ||
		slices.ContainsFunc(append(document.Items("resources"), document.Items("bases")...),
			func(resource manifest.Value) bool {
				return strings.Contains(strings.TrimPrefix(resource.Text(), "./"), "/") ||
					filepath.Ext(resource.Text()) == ""
			})
}

// reportClashes is an error because the input does not say which of the objects is meant, and only the first is
// checked.
func reportClashes(checker keycheck.Checker, o *object) {
	for _, other := range o.clashes {
		checker.Errorf(finding.ObjectClash, other.place(),
			"it differs from the one of the same name at %s:%d, and was not checked", o.file, o.Line()).
			Fixf("check each cluster's files in a run of their own; if this is a kustomize patch, pass its folder " +
				"with -k")
	}
}

// checkUnreadSecrets looks at the input's Secrets that no cluster reads.
func (r *run) checkUnreadSecrets(sorted []*secret) {
	for _, s := range sorted {
		if s.read || s.source == nil {
			continue
		}
		for _, source := range append([]*object{s.source}, s.source.clashes...) {
			unread := secretFromManifest(source)
			for _, key := range unread.keys() {
				if item := unread.data[key]; isEncryptionConfig(item) {
					r.EncryptionConfig(item)
				} else if holdsMaterial(item.Data) {
					r.Uncheckedf(unread.place,
						"it holds key material that no cluster in the input reads, so that was not checked")
				}
			}
		}
	}
}

var plainKind = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)

// misspelt reports an object that would be passed over for a slip in its kind.
func misspelt(document manifest.Value) bool {
	kind := document.Text("kind")
	if _, known := kinds[kind]; known || kind == "" || hasVariable(kind) {
		return false
	}
	for name, info := range kinds {
		if info.group == groupOf(document) &&
			(!plainKind.MatchString(kind) || strings.EqualFold(kind, name) || oneTypoApart(kind, name)) {
			return true
		}
	}
	return false
}
