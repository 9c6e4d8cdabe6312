package location

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
)

// nodeShell is a short-lived Pod on a node. Keys travel only on its exec stream.
type nodeShell struct {
	node string
	pods *nodepod.Pods
}

func parseNode(address string, options Options) (Location, error) {
	node, file, _ := strings.Cut(address, "/")
	file = "/" + file
	switch {
	case validation.IsDNS1123Subdomain(node) != nil || path.Clean(file) != file || strings.Contains(file, "\n") || path.Dir(file) == "/":
		return nil, fmt.Errorf("node://%s is not of the form node://NODE/FOLDER/FILE", address)
	case options.BackupDir != "" && !path.IsAbs(options.BackupDir):
		return nil, errors.New("--backup-dir is a folder on each node, so its path must start with /")
	case options.NodePods == nil:
		return nil, errors.New("a node:// location cannot be used here")
	}
	return remote{
		address: "node://" + address,
		host:    node,
		path:    file,
		options: options,
		shell:   nodeShell{node, options.NodePods},
	}, nil
}

func (n nodeShell) run(
	ctx context.Context, folders []nodepod.Mount, stdin []byte, script string, args ...string,
) ([]byte, error) {
	out, err := n.pods.Exec(ctx, nodepod.Access{Node: n.node, Mounts: folders}, stdin, script, args...)
	if exit, is := errors.AsType[*nodepod.ExitError](err); is && scriptErrors[exit.Code] != nil {
		return nil, scriptErrors[exit.Code]
	}
	return out, err
}
