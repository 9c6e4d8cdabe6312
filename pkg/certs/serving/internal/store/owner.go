package store

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// Owner is a controller that writes a Secret, and would undo or fight our write.
type Owner struct {
	Name string
	// Advice says how to renew through it.
	Advice problem.Advice
	// Mirror is set if it copies another Secret.
	Mirror bool
}

// Owner returns nil if no controller owns the Secret.
func (s Secret) Owner(issuance Issuance) *Owner {
	const reflector, replicator = "reflector.v1.k8s.emberstack.com/", "replicator.v1.mittwald.de/"
	const external = "reconcile.external-secrets.io/"
	mirror := func(name, source string) *Owner {
		advice := strings.TrimRight("renew the Secret that it is copied from, "+source, ", /")
		return &Owner{Name: name, Advice: problem.Advice{Text: advice}, Mirror: true}
	}
	// A copy inherits the other marks from its source, so the mirrors come first.
	switch a, controller := s.Annotations, metav1.GetControllerOf(s); {
	case a[reflector+"reflects"] != "":
		return mirror("reflector", a[reflector+"reflects"])
	case a[replicator+"replicate-from"] != "" || a[replicator+"replicated-from-version"] != "":
		return mirror("replicator", a[replicator+"replicate-from"])
	case a["kubed.appscode.com/origin"] != "":
		var origin types.NamespacedName
		_ = json.Unmarshal([]byte(a["kubed.appscode.com/origin"]), &origin) // It only improves the advice.
		return mirror("config-syncer", origin.String())
	case issuance.Certificate != "":
		renew := problem.Cmctl("renew", "-n", s.Namespace, issuance.Certificate)
		return &Owner{Name: "cert-manager", Advice: problem.Advise("renew it there", renew)}
	case s.Labels[external+"managed"] != "" || a[external+"data-hash"] != "":
		return &Owner{Name: "External Secrets", Advice: problem.Sayf("renew it where its ExternalSecret reads it")}
	case a["service.beta.openshift.io/originating-service-name"] != "":
		return &Owner{Name: "OpenShift's service CA", Advice: problem.Sayf("that CA renews it by itself")}
	case controller != nil:
		name := controller.Kind + " " + controller.Name
		return &Owner{Name: name, Advice: problem.Sayf("change the certificate through %s", name)}
	}
	return nil
}

// Deployer names a tool that applied the Secret from a manifest, or returns "".
func (s Secret) Deployer() string {
	switch {
	case s.Annotations["meta.helm.sh/release-name"] != "":
		return "Helm"
	case s.Annotations["argocd.argoproj.io/tracking-id"] != "":
		return "Argo CD"
	case s.Labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return "Flux"
	}
	return ""
}

// HandedBack returns an object's managers after our write, as they would be had the write been
// made by those who apply the object. It returns nil if we took no field from one of them.
// A server-side apply, such as Helm 4's, fails on a field that another manager has changed.
func HandedBack(before, after []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	ours := slices.IndexFunc(after, func(m metav1.ManagedFieldsEntry) bool { return m.Manager == kube.FieldManager })
	if ours < 0 {
		return nil
	}
	managers, handed := slices.Delete(slices.Clone(after), ours, ours+1), false
	for _, old := range before {
		// Helm 3 only updates, but Helm 4 takes over its fields when it starts to apply a release.
		applies := old.Operation == metav1.ManagedFieldsOperationApply || old.Manager == "helm"
		isSame := func(m metav1.ManagedFieldsEntry) bool {
			return m.Manager == old.Manager && m.Operation == old.Operation && m.Subresource == old.Subresource
		}
		i := slices.IndexFunc(managers, isSame)
		lost := i < 0 || managers[i].FieldsV1.String() != old.FieldsV1.String()
		if applies && lost && !strings.HasPrefix(old.Manager, "cert-manager") {
			old.Time = after[ours].Time
			managers, handed = append(slices.DeleteFunc(managers, isSame), old), true
		}
	}
	if !handed {
		return nil
	}
	return managers
}

// HandBack stores the result of HandedBack. The API server lets no one write do both.
func (s Secret) HandBack(ctx context.Context, clients *kube.Clients, before Secret) error {
	managers := HandedBack(before.ManagedFields, s.ManagedFields)
	if managers == nil {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		now, err := Get(ctx, clients, s.Ref())
		if err == nil && now.Digest == s.Digest {
			now.ManagedFields = managers
			options := metav1.UpdateOptions{FieldManager: kube.FieldManager}
			_, err = clients.Core.Secrets(s.Namespace).Update(ctx, now.Secret, options)
		}
		return err
	})
}
