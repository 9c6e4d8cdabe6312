package staticpod

import (
	"fmt"
	"slices"
	"strings"
)

// Plan is what a run has to do to the API servers for them to use a changed config. The zero value
// leaves them all alone.
type Plan struct {
	// servers each read one of the run's copies, or are to be given one.
	servers []Server
	total   int
	// record is kubeadm's ClusterConfiguration, if the run may edit it and the manifests.
	record string
}

// NewPlan takes the paths of the run's copies by node. With a record, which is kubeadm's
// ClusterConfiguration, it gives a server without a config the copy on its node.
func NewPlan(all []Server, copies map[string][]string, record string) Plan {
	p := Plan{total: len(all), record: record}
	for _, server := range all {
		paths := copies[server.Node]
		if slices.Contains(paths, server.ConfigPath) || p.Enables() && server.ConfigFlag == "" && paths != nil {
			p.servers = append(p.servers, server)
		}
	}
	return p
}

// Enables reports whether the run may edit kubeadm's manifests and its record.
func (p Plan) Enables() bool { return p.record != "" }

// Covers reports whether the server on a node is in the plan.
func (p Plan) Covers(node string) bool {
	return slices.ContainsFunc(p.servers, func(server Server) bool { return server.Node == node })
}

// CoversAll reports whether every API server reads one of the copies, or is to be given one.
func (p Plan) CoversAll() bool { return p.total > 0 && len(p.servers) == p.total }

// Configures reports whether a manifest will be edited.
func (p Plan) Configures() bool { return p.toConfigure() != nil }

// SomeHaveTheFlag reports whether a server reads one of the copies already.
func (p Plan) SomeHaveTheFlag() bool { return len(p.toConfigure()) < len(p.servers) }

// WasEnabled reports whether a server has the flag, or seems to have lost it.
func (p Plan) WasEnabled() bool {
	return p.SomeHaveTheFlag() || p.nodesWhere(func(server Server) bool { return !server.Ready }) != nil
}

// CanReload is true throughout enable, since a node may still go back to its manifest without the config.
func (p Plan) CanReload() bool { return p.toRestart() != nil || p.Enables() && p.servers != nil }

// Records reports whether kubeadm's record will be edited.
func (p Plan) Records() bool {
	return p.Enables() && slices.ContainsFunc(p.servers, func(server Server) bool {
		missing, _ := Unrecorded(p.record, server.Setup)
		return server.ConfigFlag == "" || missing != ""
	})
}

// Restarts reports whether any API server will be restarted.
func (p Plan) Restarts() bool { return p.Configures() || p.toRestart() != nil }

// TakesTheAPIAway reports whether the only API server will be restarted.
func (p Plan) TakesTheAPIAway() bool { return p.total == 1 && p.Restarts() }

// Steps describe the plan to the user.
func (p Plan) Steps() (steps []string) {
	if nodes := p.toConfigure(); nodes != nil {
		steps = append(steps, fmt.Sprintf("add the flags and the mount to %s on %s, "+
			"which restarts the API server, one node at a time", ManifestPath, strings.Join(nodes, ", ")))
	}
	if p.Records() {
		steps = append(steps,
			"record the flags and the mount in the ConfigMap "+KubeadmConfig+", so that an upgrade keeps them")
	}
	if nodes := p.toRestart(); nodes != nil {
		return append(steps, fmt.Sprintf("restart the API server on %s after each change of the config, "+
			"one at a time", strings.Join(nodes, ", ")))
	}
	if p.servers != nil {
		steps = append(steps, "wait up to a minute after each change of the config, for the API servers to reload it")
	}
	return steps
}

func (p Plan) toConfigure() []string {
	return p.nodesWhere(func(server Server) bool { return server.ConfigFlag == "" })
}

func (p Plan) toRestart() []string {
	return p.nodesWhere(func(server Server) bool { return server.ConfigFlag != "" && server.NeedsRestart() })
}

func (p Plan) nodesWhere(matches func(Server) bool) (nodes []string) {
	for _, server := range p.servers {
		if matches(server) {
			nodes = append(nodes, server.Node)
		}
	}
	return nodes
}
