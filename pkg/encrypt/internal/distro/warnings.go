package distro

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/staticpod"
)

// Warnings name what will cost a kubeadm cluster its Secrets later, though all may be well now.
func (f Facts) Warnings() (warnings []problem.Advice) {
	first := slices.IndexFunc(f.Servers, func(server staticpod.Server) bool { return server.ConfigPath != "" })
	if first < 0 || f.ClusterConfiguration == "" {
		return nil
	}
	configured := f.Servers[first]
	if missing, err := staticpod.Unrecorded(f.ClusterConfiguration, configured.Setup); err == nil && missing != "" {
		warning := problem.Sayf(
			"an upgrade by kubeadm would drop %s from the API servers, which then could not read what is "+
				"encrypted, unless a patch of yours adds it. The ConfigMap kubeadm-config lacks it. "+
				"Add it to your own kubeadm "+
				"config file, from which the phase upload-config overwrites that ConfigMap, and ",
			missing,
		)
		if owner, managed := f.Owner(); managed {
			warning.Text += "add it through " + string(owner.Name) + ", which writes it too"
		} else {
			warning = problem.Advise(warning.Text+"record it there", problem.Plugin("enable"))
		}
		warnings = append(warnings, warning)
	}
	warn := func(mend problem.Command, format string, args ...any) {
		warnings = append(warnings, problem.Advise(fmt.Sprintf(format, args...), mend))
	}
	const mayLackFile = "If the node lacks %s, which kubeadm does not copy to one that joins"
	for _, server := range f.Servers {
		switch {
		case server.ConfigFlag == "":
			warn(
				problem.Plugin("enable"),
				"The API server on %s runs without the encryption config, which %s has at %s. "+
					"It cannot read what the others encrypt. To give it --%s",
				server.Node,
				configured.Node,
				configured.ConfigPath,
				staticpod.ConfigFlag,
			)
		case !server.Ready && server.ConfigPath != "":
			warn(problem.Plugin("enable"), "The API server on %s is not ready. "+mayLackFile, server.Node,
				server.ConfigPath)
		}
	}
	for _, node := range f.ControlPlane {
		if !slices.ContainsFunc(f.Servers, func(server staticpod.Server) bool { return server.Node == node.Name }) {
			warn(handOver(node.Name, configured.ConfigPath),
				"The control-plane node %s shows no API server. "+mayLackFile, node.Name, configured.ConfigPath)
		}
	}
	return warnings
}

// KMSWarnings are for a config with a KMS provider, whose socket the servers reach through a mount of its own.
func (f Facts) KMSWarnings() []problem.Advice {
	for _, server := range f.Servers {
		if dirs := staticpod.OtherUnrecordedMounts(f.ClusterConfiguration, server); dirs != nil &&
			f.ClusterConfiguration != "" {
			return []problem.Advice{
				problem.Sayf(
					"an upgrade by kubeadm would drop the mount of %s from the API servers, "+
						"unless a patch of yours adds it. "+
						"If the KMS plugin's socket is there, "+
						"add it to apiServer.extraVolumes in the ConfigMap kubeadm-config.",
					strings.Join(dirs, ", "),
				),
			}
		}
	}
	return nil
}

// LostFlag is the advice for API servers that run without a config, but may have had one.
func (f Facts) LostFlag() problem.Advice {
	const lately = "if the API servers had a config until lately, as before an upgrade, "
	configured := func(server staticpod.Server) bool { return server.ConfigFlag != "" }
	if f.ClusterConfiguration != "" && slices.ContainsFunc(f.Servers, configured) {
		return problem.Advise("give each API server its --"+staticpod.ConfigFlag+" back", problem.Plugin("enable"))
	}
	if f.ClusterConfiguration != "" {
		return problem.Advise(lately+"give them --"+staticpod.ConfigFlag+" back. If that file is not at "+
			cmp.Or(f.PathForJoining(),
				DefaultPath)+", add --encryption-config node://NODE/PATH for each node", problem.Plugin("enable"))
	}
	return problem.Advise(lately+"do not turn encryption on anew: put --"+staticpod.ConfigFlag+
		" and its mount back in their manifests; see", problem.Help("recovery"))
}

// SomeLackTheFlag reports whether a static Pod's API server runs without a config.
func (f Facts) SomeLackTheFlag() bool {
	return slices.ContainsFunc(f.Servers, func(server staticpod.Server) bool { return server.ConfigFlag == "" })
}

// MayHaveLostFlag is for a cluster where no server has a config. A server that meets encrypted objects is never ready.
func (f Facts) MayHaveLostFlag() bool {
	return strings.Contains(f.ClusterConfiguration, staticpod.ConfigFlag) ||
		slices.ContainsFunc(f.Servers, func(server staticpod.Server) bool { return !server.Ready })
}
