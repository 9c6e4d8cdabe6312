package cmd

import (
	"context"
	"errors"
	"flag"
	"io"
	"strconv"
	"sync"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
)

// From level 8, client-go logs request and response bodies, which hold Secret values.
const maxLogLevel = 7

// app is what a command runs against: one cluster's connection and namespace, and a console.
// Nothing is loaded until a command asks, so help and offline commands need no kubeconfig.
type app struct {
	console   *term.Console
	kubeFlags *genericclioptions.ConfigFlags
	logLevel  int
	// args is the command line, without the program's name.
	args []string
	// clusterFlags are those of args that choose the cluster.
	clusterFlags []string
	command      *cobra.Command
	// target is set when the cluster is one of many.
	target *target
	// started is set once the command line has been parsed: errors before that are usage errors.
	started    bool
	stdinTaken bool
	warnings   sync.Map
}

func (a *app) addGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	a.kubeFlags.AddFlags(flags)
	flags.IntVarP(&a.logLevel, "v", "v", 0, "Log level of API requests; bodies are never logged")
	a.completeGlobalFlags(root)
}

func (a *app) setUpLogging() error {
	if a.target != nil {
		return nil // The log belongs to the process, and is set up already.
	}
	if a.logLevel <= 0 {
		klog.SetLogger(logr.Discard())
		return nil
	}
	flags := flag.NewFlagSet("klog", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	klog.InitFlags(flags)
	return flags.Set("v", strconv.Itoa(min(a.logLevel, maxLogLevel)))
}

var errNoCluster = errors.New("no cluster is configured")

// restConfig returns the connection that the kubeconfig flags describe.
func (a *app) restConfig() (*rest.Config, error) {
	loader := a.kubeFlags.ToRawKubeConfigLoader()
	config, err := loader.ClientConfig()
	// With nothing configured, client-go would fall back on an unauthenticated localhost:8080.
	if clientcmd.IsEmptyConfig(err) || err == nil && config.Host == "http://localhost:8080" && !a.hasCluster() {
		return nil, problem.Failf("%w", errNoCluster).Hintf("set KUBECONFIG, or pass --kubeconfig")
	}
	if err != nil {
		return nil, err
	}
	return a.identify(config), nil
}

func (a *app) hasCluster() bool {
	raw, err := a.kubeFlags.ToRawKubeConfigLoader().RawConfig()
	named := raw.CurrentContext + *a.kubeFlags.Context + *a.kubeFlags.ClusterName + *a.kubeFlags.APIServer
	return err == nil && named != ""
}

func (a *app) identify(config *rest.Config) *rest.Config {
	config.UserAgent = "kubectl-secrets/" + currentVersion().Version
	config.WarningHandlerWithContext = a
	return config
}

// HandleWarningHeaderWithContext shows each warning of the API server once.
func (a *app) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	if _, seen := a.warnings.LoadOrStore(text, struct{}{}); !seen {
		a.console.Warnf("%s", text)
	}
}

// namespace returns -n, or else the context's namespace.
func (a *app) namespace() (string, error) {
	namespace, _, err := a.kubeFlags.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}

func (a *app) canAsk() bool { return a.console.CanAsk() || a.target != nil && a.target.canAsk }

// confirm lets a destructive command go on: by --yes, or by the answer on a terminal.
func (a *app) confirm(ctx context.Context, yes bool, question string) error {
	if a.target != nil {
		return a.target.ask(ctx, yes, question)
	}
	if yes {
		return nil
	}
	if !a.console.CanAsk() {
		return problem.Failf("there is no terminal to ask on; nothing was changed").
			Hintf("pass --yes to go ahead, or --dry-run to see the plan")
	}
	agreed, err := a.console.Confirm(ctx, question)
	if err == nil && !agreed {
		return problem.Refusef("not confirmed; nothing was changed")
	}
	return err
}
