// Package product tests what holds for every command.
package product

import (
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
