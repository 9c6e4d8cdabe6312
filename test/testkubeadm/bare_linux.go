package testkubeadm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// StartBare returns nodes that run only containerd, for another distribution to be put on. The
// folder programs is on their PATH. The cluster has no clients, and the caller must Stop it.
func StartBare(ctx context.Context, nodes int, programs string) (*Cluster, error) {
	if err := checkMachine(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "kubectl-secrets-nodes-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		Dir:        dir,
		Kubeconfig: filepath.Join(dir, "kubeconfig"),
		options:    Options{Nodes: nodes},
		programs:   programs,
	}
	err = c.startNetwork(ctx)
	if err == nil {
		err = c.startNodes(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}
