package cmd

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

// clusterFlagNames say which cluster is meant, and as whom. None holds a credential.
var clusterFlagNames = []string{
	"kubeconfig", "context", "cluster", "server", "user", "as", "as-group", "as-uid", "as-user-extra",
	"certificate-authority", "client-certificate", "client-key", "insecure-skip-tls-verify", "tls-server-name",
}

// carriedFlags also say where the cluster's config is.
var carriedFlags = append(slices.Clone(clusterFlagNames),
	"encryption-config", "node-image", "node-namespace", "ssh-sudo", "config-context", "supervisor-token-file",
	"apiserver", "ignore-apiserver", "backup-dir", "backup-recipient", "identity", "from", "key-file", "key-name", "allow-managed-config",
	"etcd-endpoints", "etcd-cacert", "etcd-cert", "etcd-key", "etcd-prefix",
)

// withheldFlags are needed too, but may hold a password.
var withheldFlags = []string{"token", "proxy-url", "reload-command", "read-command", "write-command"}

// commandLine is the next command, for the same cluster and config.
func commandLine(command *cobra.Command, next encrypt.Command, more ...string) string {
	target, _, _ := command.Root().Find([]string{string(next)})
	words, withheld := []string{string(next)}, []string{}
	command.Flags().Visit(func(given *pflag.Flag) {
		switch values, repeated := given.Value.(pflag.SliceValue); {
		case target.Flag(given.Name) == nil:
		case slices.Contains(withheldFlags, given.Name):
			withheld = append(withheld, "--"+given.Name)
		case !slices.Contains(carriedFlags, given.Name):
		case repeated:
			for _, value := range values.GetSlice() {
				words = append(words, "--"+given.Name, value)
			}
		case given.NoOptDefVal == "":
			words = append(words, "--"+given.Name, given.Value.String())
		case given.Value.String() == given.NoOptDefVal:
			words = append(words, "--"+given.Name)
		}
	})
	line := displayName + " " + shell.Join(append(words, more...)...)
	// Every other step finds the config by itself.
	if !command.Flags().Changed("encryption-config") && next == encrypt.CommandReencrypt {
		line += " --encryption-config " + encrypt.Auto
	}
	if len(withheld) > 0 {
		line += " # and the same " + strings.Join(withheld, " and ")
	}
	return line
}

// clusterFlagsOf returns the flags with which kubectl, or the plugin, reaches the same cluster.
func clusterFlagsOf(command *cobra.Command) []string {
	return givenFlags(command, func(name, _ string) bool { return slices.Contains(clusterFlagNames, name) })
}

// givenFlags returns those of the user's flags that are wanted, as --NAME=VALUE, once for each value.
func givenFlags(command *cobra.Command, wanted func(name, value string) bool) (words []string) {
	command.Flags().Visit(func(given *pflag.Flag) {
		values := []string{given.Value.String()}
		if repeated, ok := given.Value.(pflag.SliceValue); ok {
			values = repeated.GetSlice()
		}
		for _, value := range values {
			if wanted(given.Name, value) {
				words = append(words, "--"+given.Name+"="+value)
			}
		}
	})
	return words
}

var quotedCommand = regexp.MustCompile(`'(kubectl|cmctl) [^']*'`)

// aim adds the cluster's flags to each command that advice quotes, which would otherwise go to the current context.
func aim(advice string, clusterFlags []string) string {
	return quotedCommand.ReplaceAllStringFunc(advice, func(quoted string) string {
		if len(clusterFlags) == 0 || strings.HasPrefix(quoted, "'kubectl secrets help ") || strings.HasPrefix(quoted, "'kubectl config ") {
			return quoted
		}
		return strings.TrimSuffix(quoted, "'") + " " + shell.Join(clusterFlags...) + "'"
	})
}

// hints are those of err, aimed at the cluster of this run.
func (a *app) hints(err error) (hints []string) {
	advice := problem.AdviceOf(err)
	problem.Aim(a.aimCall).All(&advice)
	for _, hint := range advice {
		hints = append(hints, aim(hint.String(), a.clusterFlags))
	}
	return hints
}

func (a *app) aimCall(call problem.Call) problem.Call {
	flags := a.clusterFlags
	if call.Program == problem.ProgramAgain {
		call.Program, call.Args = problem.ProgramPlugin, slices.Concat([]string{a.command.Name()}, a.command.Flags().Args(), call.Args)
	}
	if call.Program == problem.ProgramPlugin {
		target, _, _ := a.command.Root().Find(call.Args[:1])
		flags = givenFlags(a.command, func(name, _ string) bool { return slices.Contains(carriedFlags, name) && target.Flag(name) != nil })
	}
	for _, flag := range flags {
		if !slices.Contains(call.Args, flag) {
			call.Args = append(slices.Clone(call.Args), flag)
		}
	}
	return call
}
