package refs

import (
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/helm"
)

// ReadRevision finds what a rollback to a Helm revision, its hooks or the next upgrade may need. It goes by
// words, since a hook's script or a template's lookup names a Secret in no field.
func (f *Finder) ReadRevision(record helm.Record, revision *helm.Revision) {
	read := func(look func(*visitor)) {
		v := f.visit(record.Object)
		v.namespaces = []string{revision.Namespace}
		look(v)
		v.resolve()
	}
	// A namespace that one object gives says nothing of the others.
	documents := func(at field, manifest helm.Manifest) {
		for document := range manifest.Documents() {
			read(func(v *visitor) { v.words(at, document) })
		}
	}
	documents(field{"Helm manifest"}, revision.Manifest)
	for _, hook := range revision.Hooks {
		documents(field{"Helm hook " + hook.Name}, hook.Manifest)
	}
	read(func(v *visitor) {
		v.walk(field{"Helm values"}, revision.Config)
		v.walk(field{"Helm chart's values"}, revision.Chart.Values)
	})
	for _, template := range revision.Chart.Templates {
		read(func(v *visitor) { v.words(field{"Helm " + template.Name}, string(template.Lookup)) })
	}
	f.sortExplained()
}
