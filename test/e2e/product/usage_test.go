package product

import (
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func TestUsage(t *testing.T) { harness.Scripts(t, "testdata", nil) }
