package capi

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
)

// checkNamespaces asks only about those in which the lists found nothing. An empty list does not
// tell an empty namespace from a mistyped one.
func (r *run) checkNamespaces(ctx context.Context, m *management) error {
	for _, name := range m.namespaces {
		if name == metav1.NamespaceAll || m.occupied[name] || r.declaredNamespaces[name] {
			continue
		}
		place := finding.Place{Object: "Namespace " + name}
		switch _, err := m.Core.Namespaces().Get(ctx, name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err) && len(r.options.Manifests) == 0:
			return problem.Failf("there is no namespace %q", name).Hintf("name the Clusters' namespace with -n, or pass -A")
		case apierrors.IsNotFound(err):
			r.Errorf(finding.NamespaceMissing, place, "it does not exist, and the input does not create it, so no Secret was found there").
				Fixf("correct the name or --context; if it is new").Run(problem.Kubectl("create", "namespace", name))
		case apierrors.IsForbidden(err):
			r.Unverifiedf(finding.NamespaceMissing, place, "nothing was found in it, and you may not ask whether it exists").Fixf("check its spelling, or get permission to get namespaces")
		case err != nil:
			return fmt.Errorf("getting namespace %s: %w", name, err)
		}
	}
	return nil
}
