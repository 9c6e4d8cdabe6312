// Package cmd is the command line: it turns flags into options for the domain
// packages, and shows their results.
package cmd

import (
	"context"
	"path/filepath"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
)

const displayName = "kubectl secrets"

// Run runs the command line in argv, whose first word is the program's name, and
// returns the exit code.
func Run(ctx context.Context, argv []string, streams genericiooptions.IOStreams) int {
	a := &app{console: &term.Console{IOStreams: streams}, kubeFlags: genericclioptions.NewConfigFlags(true)}
	root := newRootCommand(a)
	a.args = argv[1:]
	// kubectl completes a plugin's words by running a program of this name.
	if strings.HasPrefix(filepath.Base(argv[0]), "kubectl_complete-") {
		a.args = append([]string{cobra.ShellCompRequestCmd}, a.args...)
	}
	root.SetArgs(a.args)
	command, err := root.ExecuteContextC(ctx)
	a.console.EndProgress()
	return a.exitCode(ctx, command, err)
}

var keepCommandOrder = sync.OnceFunc(func() { cobra.EnableCommandSorting = false })

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-secrets",
		Short: "Rotate the encryption key, prune leaked Secrets, check key material and renew certificates",
		Example: `  # See where key rotation stands
  kubectl secrets status

  # Rotate the key
  kubectl secrets rotate-keys

  # See which leaked Secrets would go
  kubectl secrets prune-orphans -A --dry-run`,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: displayName},
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			a.started, a.command, a.clusterFlags = true, command, clusterFlagsOf(command)
			return a.setUpLogging()
		},
	}
	root.SetIn(a.console.In)
	root.SetOut(a.console.Out)
	root.SetErr(a.console.ErrOut)
	root.SetUsageFunc(printUsage)
	root.SetHelpCommand(newHelpCommand())
	a.addGlobalFlags(root)

	root.AddGroup(
		&cobra.Group{ID: groupRotation, Title: "Encryption at rest:"},
		&cobra.Group{ID: groupChores, Title: "Secrets and certificates:"},
	)
	keepCommandOrder()
	root.AddCommand(
		newStatusCommand(a), newRotateKeysCommand(a), newPrepareCommand(a), newRotateCommand(a),
		newReencryptCommand(a), newEnableCommand(a), newDisableCommand(a), newRecoverCommand(a), newPruneBackupsCommand(a),
		newPruneOrphansCommand(a), newCheckBootstrapCommand(a), newSyncCertCommand(a),
		newVersionCommand(a), newOptionsCommand(),
	)
	for _, command := range root.Commands() {
		if many, ok := manyClustersByCommand[command.Name()]; ok {
			a.addContextsFlags(command, many)
		}
	}
	return root
}
