package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
)

// kubeFlagTraits are those of kubectl's flags, which cli-runtime defines. One that is not for many
// clusters names one, or would send its credential, its proxy or its lack of TLS checks to all.
var kubeFlagTraits = map[string]Trait{
	"kubeconfig": Carried | ManyClusters, "context": Carried, "cluster": Carried, "server": Carried, "user": Carried,
	"as": Carried | ManyClusters, "as-group": Carried | ManyClusters, "as-uid": Carried | ManyClusters,
	"as-user-extra": Carried | ManyClusters, "request-timeout": Carried | ManyClusters,
	"certificate-authority": Carried, "client-certificate": Carried, "client-key": Carried,
	"insecure-skip-tls-verify": Carried, "tls-server-name": Carried, "token": Withheld, "proxy-url": Withheld,
	"namespace": ManyClusters, "disable-compression": ManyClusters, "cache-dir": ManyClusters | MayBeEmpty,
}

// Kube is the kubeconfig, with the flags that override it. Nothing is loaded until a job asks,
// so help and offline commands need no kubeconfig.
type Kube struct {
	values *genericclioptions.ConfigFlags
	set    *pflag.FlagSet
}

// NewKube defines kubectl's flags in parser.
func NewKube(parser *pflag.FlagSet) Kube {
	k := Kube{genericclioptions.NewConfigFlags(true), pflag.NewFlagSet("", pflag.ContinueOnError)}
	k.values.AddFlags(k.set)
	parser.AddFlagSet(k.set)
	return k
}

func (k Kube) flags() (all []Flag) {
	k.set.VisitAll(func(flag *pflag.Flag) { all = append(all, Flag{Flag: flag, traits: kubeFlagTraits[flag.Name]}) })
	return all
}

// Contexts returns the names in the kubeconfig, sorted.
func (k Kube) Contexts() ([]string, error) {
	kubeconfig, err := k.values.ToRawKubeConfigLoader().RawConfig()
	return slices.Sorted(maps.Keys(kubeconfig.Contexts)), err
}

// context returns one context of the kubeconfig, which is parsed only once.
func (k Kube) context(name string, overrides *clientcmd.ConfigOverrides) (clientcmd.ClientConfig, error) {
	loader := k.values.ToRawKubeConfigLoader()
	kubeconfig, err := loader.RawConfig()
	return clientcmd.NewNonInteractiveClientConfig(kubeconfig, name, overrides, loader.ConfigAccess()), err
}

// ForContext returns the Env of one of many clusters. It prints for people, on console.
func (e *Env) ForContext(name string, console *term.Console) (_ *Env, err error) {
	flags, overrides := e.Kube.values, &clientcmd.ConfigOverrides{}
	overrides.Timeout, overrides.Context.Namespace = *flags.Timeout, *flags.Namespace
	overrides.ClusterInfo.DisableCompression = *flags.DisableCompression
	user := &overrides.AuthInfo
	user.Impersonate, user.ImpersonateUID = *flags.Impersonate, *flags.ImpersonateUID
	user.ImpersonateGroups, user.ImpersonateUserExtra = *flags.ImpersonateGroup, map[string][]string{}
	for _, extra := range *flags.ImpersonateUserExtra {
		if key, value, ok := strings.Cut(extra, "="); ok {
			user.ImpersonateUserExtra[key] = append(user.ImpersonateUserExtra[key], value)
		}
	}
	one := *e
	one.Console, one.Format = console, ""
	one.Imply("context", name)
	one.loader, err = e.Kube.context(name, overrides)
	return &one, err
}

func (e *Env) kubeconfig() clientcmd.ClientConfig {
	if e.loader != nil {
		return e.loader
	}
	return e.Kube.values.ToRawKubeConfigLoader()
}

// ErrNoCluster is the cause of Cluster's error when there is no kubeconfig.
var ErrNoCluster = errors.New("no cluster is configured")

// Cluster returns the connection to the job's cluster.
func (e *Env) Cluster() (*rest.Config, error) {
	config, err := e.kubeconfig().ClientConfig()
	// With nothing configured, client-go would fall back on an unauthenticated localhost:8080.
	if clientcmd.IsEmptyConfig(err) || err == nil && config.Host == "http://localhost:8080" && !e.namesCluster() {
		return nil, problem.Failf("%w", ErrNoCluster).Hintf("set KUBECONFIG, or pass --kubeconfig")
	}
	return e.identify(config, err)
}

// OtherCluster returns the connection of another context. Of kubectl's flags only --kubeconfig applies.
func (e *Env) OtherCluster(context string) (*rest.Config, error) {
	loader, err := e.Kube.context(context, &clientcmd.ConfigOverrides{})
	if err != nil {
		return nil, err
	}
	return e.identify(loader.ClientConfig())
}

func (e *Env) namesCluster() bool {
	kubeconfig, err := e.kubeconfig().RawConfig()
	return err == nil && (kubeconfig.CurrentContext != "" || e.Given("context", "cluster", "server") != "")
}

// Entries names the cluster and user entries of a context that ForContext was given.
func (e *Env) Entries() [2]string {
	kubeconfig, _ := e.kubeconfig().RawConfig() // ForContext has loaded it.
	entry := kubeconfig.Contexts[e.Value("context")]
	return [2]string{entry.Cluster, entry.AuthInfo}
}

func (e *Env) identify(config *rest.Config, err error) (*rest.Config, error) {
	if err != nil {
		return nil, err
	}
	config.UserAgent = "kubectl-secrets/" + e.Version
	config.WarningHandlerWithContext = &serverWarnings{console: e.Console}
	return config, nil
}

// serverWarnings shows each warning of the API server once.
type serverWarnings struct {
	console *term.Console
	seen    sync.Map
}

func (w *serverWarnings) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	if _, seen := w.seen.LoadOrStore(text, struct{}{}); !seen {
		w.console.Warnf("%s", text)
	}
}

// Namespace returns -n, or else the context's namespace.
func (e *Env) Namespace() (string, error) {
	namespace, _, err := e.kubeconfig().Namespace()
	return namespace, err
}
