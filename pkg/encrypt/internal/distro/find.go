package distro

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/staticpod"
)

// DefaultPath is where a cluster without a config gets one, as in Kubernetes' own manual.
const DefaultPath = "/etc/kubernetes/enc/enc.yaml"

// Copy is a file on a node.
type Copy struct{ Node, Path string }

// Address is the copy as a location.
func (c Copy) Address() string { return "node://" + c.Node + c.Path }

// SSHFlags name the copies on a command line, for a user who can log in to their machines.
func SSHFlags(copies []Copy) string {
	words := []string{"--ssh-sudo"}
	for _, c := range copies {
		words = append(words, "--encryption-config", "ssh://"+c.Node+c.Path)
	}
	return shell.Join(words...)
}

// Finding is where a cluster keeps its config.
type Finding struct {
	// Supervisor is "k3s" or "rke2" where that keeps the config. The Copies are then not to be edited.
	Supervisor string
	// Copies has one for each API server. Beside an error, only SSH can reach them all.
	Copies []Copy
	// Unconfigured is set when no API server has a config. Copies are then where it would go.
	Unconfigured bool
}

// Find returns every copy of the config, or says why it cannot.
func (f Facts) Find() (Finding, error) {
	name := f.Recognise()
	if owner, managed := f.Owner(); managed && (owner.OutOfReach || len(f.Servers) == 0 && f.Unread == nil) {
		return Finding{}, owner.RefuseCluster()
	}
	switch {
	case name == K3s, name == RKE2:
		return f.findByNodeArgs(strings.ToLower(string(name)))
	case f.Unread != nil:
		failure := problem.Failf("cannot look for the encryption config: %w", f.Unread)
		if apierrors.IsForbidden(f.Unread) {
			return Finding{}, failure.Then("name each copy with --encryption-config, or bind the role for this",
				problem.Help("kubeadm"))
		}
		return Finding{}, failure
	case len(f.Servers) > 0:
		return f.findByMirrorPods()
	}
	return f.findByFlags()
}

func (f Facts) findByMirrorPods() (Finding, error) {
	for _, node := range f.ControlPlane {
		if !slices.ContainsFunc(f.Servers, func(server staticpod.Server) bool { return server.Node == node.Name }) {
			return Finding{}, problem.Refusef("the control-plane node %s shows no API server Pod, "+
				"so its copy of the config cannot be found", node.Name).
				Hintf("bring it back, or if it is gone for good, pass --ignore-apiserver %s", shell.Quote(node.Name))
		}
	}
	// A server without the flag is to get the file where the others have it.
	finding, usual := Finding{Unconfigured: true}, cmp.Or(f.PathForJoining(), DefaultPath)
	for _, server := range f.Servers {
		if server.ConfigFlag == "" {
			continue
		}
		if server.ConfigPath == "" {
			return Finding{}, problem.Refusef("the API server on %s reads %s, "+
				"which is in no folder that it mounts from the node", server.Node, server.ConfigFlag).
				Hintf("name each copy with --encryption-config")
		}
		finding.Unconfigured, usual = false, server.ConfigPath
	}
	for _, server := range f.Servers {
		found := Copy{Node: server.Node, Path: server.ConfigPath}
		if found.Path == "" {
			found.Path = usual
		}
		finding.Copies = append(finding.Copies, found)
	}
	// A mirror Pod outlives its node.
	if i := slices.IndexFunc(f.ControlPlane, silent); i >= 0 {
		name := f.ControlPlane[i].Name
		return finding, problem.Refusef("the kubelet on the control-plane node %s has stopped reporting, "+
			"so no Pod can reach its copy of the config", name).
			Hintf("bring it back, or if the node is gone for good, pass --ignore-apiserver %s", shell.Quote(name)).
			Then("a kubelet may need its own API server; if that is down for lack of the config", handOver(name, usual))
	}
	return finding, nil
}

// handOver gives the config to a node that no Pod can reach.
func handOver(node, file string) problem.Command {
	return problem.Plugin("enable", "--ignore-apiserver", node, "--join", "ssh://"+node+file)
}

// PathForJoining is where kubeadm has a new control-plane node look for the config, if anywhere.
func (f Facts) PathForJoining() string { return staticpod.RecordedPath(f.ClusterConfiguration) }

// silent is not the same as NotReady: a node without a network plugin still runs our Pods.
func silent(node corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}

// findByNodeArgs picks the supervisor, unless the user has given the API servers a file of their own.
func (f Facts) findByNodeArgs(program string) (Finding, error) {
	var finding Finding
	var without []string
	supervised := Finding{Supervisor: program}
	for _, node := range f.ControlPlane {
		var args []string
		_ = json.Unmarshal([]byte(node.Annotations[program+".io/node-args"]),
			&args) // Without them, it has no file of the user's.
		const belowDataDir = "/server/cred/encryption-config.json"
		file := argument(args, staticpod.ConfigFlag)
		if !path.IsAbs(file) || strings.HasSuffix(file, belowDataDir) {
			without = append(without, node.Name)
			dataDir := cmp.Or(argument(args, "data-dir"), argument(args, "d"), "/var/lib/rancher/"+program)
			supervised.Copies = append(supervised.Copies, Copy{Node: node.Name, Path: path.Join(dataDir, belowDataDir)})
			continue
		}
		finding.Copies = append(finding.Copies, Copy{Node: node.Name, Path: path.Clean(file)})
	}
	switch {
	case len(finding.Copies) == 0:
		return supervised, nil
	case len(without) > 0:
		return Finding{}, problem.Refusef("%s on %s reads %s, "+
			"but on %s it does not", program, finding.Copies[0].Node, finding.Copies[0].Path, strings.Join(without, ", ")).
			Hintf("give every server the same --kube-apiserver-arg")
	}
	return finding, nil
}

// argument returns the last value of a flag, or of one that is passed on with --kube-apiserver-arg.
func argument(args []string, name string) (value string) {
	for i, arg := range args {
		if after, has := strings.CutPrefix(strings.TrimLeft(arg, "-"), name+"="); has {
			value = after
		} else if (arg == "--"+name || arg == "-"+name) && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

// findByFlags takes one server's word for all, on the machines that their Leases name.
func (f Facts) findByFlags() (Finding, error) {
	file := f.Flags[staticpod.ConfigFlag]
	if !path.IsAbs(file) || len(f.Hostnames) == 0 {
		cause := "the cluster does not show where its API servers keep the encryption config"
		if f.FlagsForbidden {
			cause += ", and you lack the permission to get /flagz, which tells from Kubernetes 1.36"
		} else if f.Flags != nil && file == "" {
			cause = "the API servers run without an encryption config, and not as static Pods that could be given one"
		}
		return Finding{}, problem.Failf("%s", cause).
			Hintf("name each copy with --encryption-config: a path on this machine, ssh://HOST/PATH, " +
				"node://NODE/PATH or secret://NAMESPACE/NAME/KEY")
	}
	var finding, onMachines Finding
	for _, host := range f.Hostnames {
		onMachines.Copies = append(onMachines.Copies, Copy{Node: host, Path: path.Clean(file)})
		for _, node := range slices.Concat(f.ControlPlane, f.ServerNodes) {
			if node.Name == host || node.Labels[corev1.LabelHostname] == host {
				finding.Copies = append(finding.Copies, Copy{Node: node.Name, Path: path.Clean(file)})
				break
			}
		}
	}
	if len(finding.Copies) < len(f.Hostnames) {
		return onMachines, problem.Refusef("the API servers read %s, but not all of them run on a Node, "+
			"where a Pod could reach it", file).
			Hintf("if they run on machines, pass %s", SSHFlags(onMachines.Copies)).
			Hintf("if they run in another cluster, " +
				"pass --encryption-config secret://NAMESPACE/NAME/KEY and --config-context")
	}
	return finding, nil
}
