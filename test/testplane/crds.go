package testplane

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"
)

// AwaitCRDs returns once every CustomResourceDefinition is served.
func (p *Plane) AwaitCRDs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	// kubectl fails at once on one that is too new to have conditions.
	for {
		out, err := exec.CommandContext(ctx, p.Kubectl(), "--kubeconfig", p.Kubeconfig, "--cache-dir", filepath.Join(p.Dir, "cache"),
			"wait", "--for=condition=Established", "crd", "--all").CombinedOutput()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	}
}
