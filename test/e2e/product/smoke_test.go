package product

import (
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func TestCompletesNamespaces(t *testing.T) {
	plane := harness.SharedPlane(t)
	harness.Run(t, harness.As(t, plane, "cluster-admin"), "__complete", "version", "-n", "kube-s").Exits(0, "kube-system")
}
