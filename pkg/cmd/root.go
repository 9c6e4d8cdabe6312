// Package cmd is the command line. It joins the commands under internal/ to cobra, and has the help.
package cmd

import (
	"context"
	"errors"
	"flag"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/kubectl-secrets/kubectl-secrets/internal/keytext"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/doctor"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/encryption"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/extract"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/fleet"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/prune"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/recovery"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/status"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/synccert"
)

// group is a heading of the help, with its commands.
type group struct {
	title    string
	commands []*cli.Command
}

func groups() []group {
	return []group{
		{"Start here", []*cli.Command{doctor.Command()}},
		{"Encryption at rest", []*cli.Command{
			status.Command(),
			encryption.RotateKeys(),
			encryption.Prepare(),
			encryption.Rotate(),
			encryption.Reencrypt(),
			encryption.Enable(),
			encryption.Disable(),
		}},
		{"Backups and recovery", []*cli.Command{
			recovery.Backup(),
			recovery.Recover(),
			extract.Command(),
			recovery.PruneBackups(),
		}},
		{"Secrets and certificates", []*cli.Command{
			prune.Command(),
			bootstrap.Command(),
			synccert.Command(),
		}},
		{"Other", []*cli.Command{versionCommand()}},
	}
}

// Run runs the command line in argv, whose first word is the program's name, and returns the exit code.
func Run(ctx context.Context, argv []string, streams genericiooptions.IOStreams) int {
	a := newApp(streams)
	args := argv[1:]
	// kubectl completes a plugin's words by running a program of this name.
	if strings.HasPrefix(filepath.Base(argv[0]), "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	if err := keytext.CheckArguments(args); err != nil {
		a.env.PrintError(err)
		return int(cli.CouldNotRun)
	}
	a.root.SetArgs(args)
	command, err := a.root.ExecuteContextC(ctx)
	a.env.EndProgress()
	code := cli.ExitCodeOf(ctx, err)
	switch {
	case code == cli.Interrupted && cli.IsOnlyInterrupt(err):
		a.env.Notef("Interrupted. It is safe to run the same command again.")
	case code == cli.Interrupted:
		a.env.Notef("Interrupted.")
		a.env.PrintError(err)
	case err == nil || errors.Is(err, code):
	case a.parsed:
		a.env.PrintError(err)
	default:
		// cobra's suggestions span lines, and hold only what the user typed.
		for line := range strings.Lines("error: " + strings.TrimSpace(err.Error())) {
			a.env.Notef("%s", strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  "))
		}
		a.env.Notef("  see '%s --help'", command.CommandPath())
	}
	return int(code)
}

type app struct {
	root     *cobra.Command
	groups   []group
	commands []*cli.Command
	env      *cli.Env
	logLevel int
	// parsed is set once cobra has accepted the command line. Errors before that are its own.
	parsed bool
}

func newApp(streams genericiooptions.IOStreams) *app {
	root := &cobra.Command{
		Use:   "kubectl-secrets",
		Short: "Rotate the encryption key, prune leaked Secrets, check key material and renew certificates",
		Example: `  # Check the cluster
  kubectl secrets doctor

  # Rotate the key
  kubectl secrets rotate-keys

  # See which leaked Secrets would go
  kubectl secrets prune-orphans -A --dry-run`,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: cli.Name},
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	a := &app{root: root, groups: groups(), env: &cli.Env{
		Console: &term.Console{
			IOStreams: streams,
		},
		Kube:    cli.NewKube(root.PersistentFlags()),
		Version: currentVersion().Version,
	}}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	root.SetUsageFunc(a.printUsage)
	root.SetHelpCommand(a.helpCommand())
	root.PersistentFlags().IntVarP(&a.logLevel, "v", "v", 0, "Log level of API requests; bodies are never logged")
	a.completeFlag(root, "context", cli.ContextNames)
	a.completeFlag(root, "namespace", cli.ObjectNames(schema.GroupResource{Resource: "namespaces"}))
	for _, group := range a.groups {
		for _, c := range group.commands {
			a.add(c)
		}
	}
	root.AddCommand(a.optionsCommand())
	return a
}

func (a *app) add(c *cli.Command) {
	selection := fleet.AddFlags(c)
	command := &cobra.Command{
		Use: c.Use, Short: c.Short, Long: c.Long, Example: c.Example,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			if err := a.start(c, args, selection.IsMany()); err != nil {
				return err
			}
			if a.env.Many {
				return selection.Run(command.Context(), a.env, c)
			}
			return cli.Run(command.Context(), a.env, c.Job)
		},
	}
	if c.TakesArgs {
		command.Args = cobra.ArbitraryArgs
	}
	if c.CompleteArgs != nil {
		command.ValidArgsFunction = a.completion(c.CompleteArgs)
	}
	c.AddTo(command.Flags())
	for _, flags := range c.Exclusive {
		command.MarkFlagsMutuallyExclusive(flags...)
	}
	for flag, completer := range c.Completers {
		a.completeFlag(command, flag, completer)
	}
	a.commands = append(a.commands, c)
	a.root.AddCommand(command)
}

// start refuses all that can be refused before a cluster is contacted.
func (a *app) start(c *cli.Command, args []string, many bool) (err error) {
	a.parsed, a.env.Many = true, many
	a.env, err = c.Start(*a.env, a.commands, args)
	if err == nil && many {
		err = fleet.CheckFlags(a.env)
	}
	if err == nil && c.Check != nil {
		err = c.Check(a.env)
	}
	if err != nil {
		return err
	}
	return setUpLogging(a.logLevel)
}

func setUpLogging(level int) error {
	// From level 8, client-go logs request and response bodies, which hold Secret values.
	const highest = 7
	if level <= 0 {
		klog.SetLogger(logr.Discard())
		return nil
	}
	flags := flag.NewFlagSet("klog", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	klog.InitFlags(flags)
	return flags.Set("v", strconv.Itoa(min(level, highest)))
}

func (a *app) completeFlag(command *cobra.Command, flag string, completer cli.Completer) {
	if err := command.RegisterFlagCompletionFunc(flag, a.completion(completer)); err != nil {
		panic(err) // The flag's name is misspelt in our own code.
	}
}

func (a *app) completion(completer cli.Completer) cobra.CompletionFunc {
	if completer == nil {
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), 3*time.Second)
		defer cancel()
		a.env.Args = args
		isOther := func(word string) bool { return !strings.HasPrefix(word, typed) }
		return slices.DeleteFunc(completer(ctx, a.env, typed), isOther), cobra.ShellCompDirectiveNoFileComp
	}
}
