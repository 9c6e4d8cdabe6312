package location

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
)

// Owner is a tool or controller that writes a copy again from a source of its own, and so
// would undo an edit.
type Owner struct {
	// Name can be the subject of a sentence: "Ansible", "the Helm release etcd-keys".
	Name string
	// Evidence is a clause about the copy: `it says "Ansible managed"`.
	Evidence string
}

var (
	comment = regexp.MustCompile(`(?m)(?:^|[ \t])#.*`)
	// "Generated with openssl" is about a key, and "managed by hand" is the opposite of rendered.
	madeByHand = regexp.MustCompile(`(?i)(managed|generated) (by|with) (hand|openssl|head|dd|kubectl[ -]secrets)\b`)
	rendered   = regexp.MustCompile(`(?i)(ansible|puppet|chef|salt|terraform)[ _-]managed` +
		`|(managed|generated|rendered|controlled|maintained|templated|deployed) (by|with|via) \w+` +
		`|(auto|automatically)[ -]?generated|@generated|file is (managed|generated|rendered)` +
		`|(do not|don't|never) (manually |hand[ -])?(edit|modify|change (this|by|manually)|change\W*$)` +
		`|(will|may) be (overwritten|reverted|replaced)|(changes|edits|modifications).{0,30} (will|may) be lost`)
	renderer = regexp.MustCompile(`(?i)\b(ansible|puppet|chef|salt|terraform|cloud-init|helm|nixos|kubespray)`)
)

// ownerInComments returns the tool that a config's comments say renders it, or nil.
func ownerInComments(data []byte) *Owner {
	text, _ := files.Text(data) // What cannot be decoded is no config either.
	comments := comment.FindAllString(string(text), -1)
	for _, line := range comments {
		words := rendered.FindString(madeByHand.ReplaceAllString(line, ""))
		if words == "" {
			continue
		}
		owner := &Owner{Name: "the tool that renders it", Evidence: fmt.Sprintf("it says %q", strings.TrimSpace(words))}
		if name := strings.ToLower(renderer.FindString(strings.Join(comments, "\n"))); name != "" {
			owner.Name = strings.ToUpper(name[:1]) + name[1:]
		}
		return owner
	}
	return nil
}

// ownerMarks are the labels and annotations that tools leave on the Secrets that they write.
// Flux's come before Helm's, because Flux installs charts.
var ownerMarks = []struct{ key, owner string }{
	{"reconcile.external-secrets.io/managed", "External Secrets"},
	{"reconcile.external-secrets.io/data-hash", "External Secrets"},
	{"sealedsecrets.bitnami.com/managed", "Sealed Secrets"},
	{"sealedsecrets.bitnami.com/patch", "Sealed Secrets"},
	{"argocd.argoproj.io/tracking-id", "Argo CD"},
	{"argocd.argoproj.io/instance", "Argo CD"},
	{"kustomize.toolkit.fluxcd.io/name", "Flux"},
	{"helm.toolkit.fluxcd.io/name", "Flux"},
	{"meta.helm.sh/release-name", "Helm"},
	{"helm.sh/hook", "Helm"},
	{"helm.sh/chart", "Helm"},
	{"kapp.k14s.io/app", "kapp"},
	{"objectset.rio.cattle.io/hash", "Rancher"},
	{"configmanagement.gke.io/managed", "Config Sync"},
	{"resources.gardener.cloud/origin", "Gardener"},
	{"reflector.v1.k8s.emberstack.com/reflects", "reflector"},
	{"replicator.v1.mittwald.de/replicate-from", "replicator"},
	{"replicator.v1.mittwald.de/replicated-from-version", "replicator"},
}

// ownerManagers are field managers of tools that may leave no mark, as Argo CD before 3.0.
var ownerManagers = map[string]string{
	"argocd-controller":    "Argo CD",
	"kustomize-controller": "Flux",
	"helm":                 "Helm",
	"Terraform":            "Terraform",
	"HashiCorp":            "Terraform",
}

// ownerOfSecret returns the controller or tool that writes a Secret, or nil.
func ownerOfSecret(secret *metav1.ObjectMeta) *Owner {
	if controller := metav1.GetControllerOf(secret); controller != nil {
		return &Owner{
			Name:     fmt.Sprintf("the %s %s", controller.Kind, controller.Name),
			Evidence: "its ownerReferences name that controller",
		}
	}
	for _, mark := range ownerMarks {
		if value := secret.Labels[mark.key]; value != "" && value != "false" {
			return &Owner{Name: mark.owner, Evidence: "it has the label " + mark.key}
		}
		if value := secret.Annotations[mark.key]; value != "" && value != "false" {
			return &Owner{Name: mark.owner, Evidence: "it has the annotation " + mark.key}
		}
	}
	const managedBy = "app.kubernetes.io/managed-by"
	if tool := secret.Labels[managedBy]; !slices.Contains([]string{"", "kubectl", "kubectl-secrets"}, tool) {
		return &Owner{Name: tool, Evidence: "it has the label " + managedBy + "=" + tool}
	}
	for _, entry := range secret.ManagedFields {
		if name, known := ownerManagers[entry.Manager]; known {
			return &Owner{Name: name, Evidence: "its managedFields name " + entry.Manager}
		}
	}
	return nil
}
