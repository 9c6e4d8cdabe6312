package supervisor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

func (n Node) dataDir() string {
	return cmp.Or(n.args.value("--data-dir", "-d"), n.program.dataDir())
}

// configPath is where the node keeps its copy of the config.
func (n Node) configPath() string {
	return path.Join(n.dataDir(), "server/cred/encryption-config.json")
}

// CheckRewrite refuses a rewrite of the supervisor's that we did not ask for. It may belong to
// the supervisor's rotate-keys, which until March 2026 saves its new key to the datastore
// only at the end.
func (n Nodes) CheckRewrite(journal lock.Journal) error {
	node, rewriting := n.rewriting()
	askedFor := journal.Stage == config.StageFinished && journal.From == node.Hash
	if !rewriting || askedFor {
		return nil
	}
	return problem.Refusef("%s is rewriting Secrets on %s, or has failed to, "+
		"and this plugin did not ask it to", node.program, node.Name).
		Hintf("do not restart any server: the new key may exist only in one file on %s, "+
			"and a restart can lose it", node.Name).
		Hintf("copy that file to a safe place now: %s", shell.Quote(node.configPath())).
		Then("wait until this shows reencrypt_finished on "+node.Name+", then run the same "+
			"command again", node.program.command("status")).
		Then("if its log shows that the rewrite failed, "+
			"save every key to the datastore from there", node.program.command("prepare", "--force"))
}

// command calls the program's own tool for encryption, on a server node.
func (p Program) command(args ...string) problem.Command {
	return problem.Shell(append([]string{string(p), "secrets-encrypt"}, args...)...)
}

// mayBeStale reports whether the Nodes look as they do once the supervisor's own rotate-keys was
// cut short. From March 2026 that has saved the new config but not its hash, so a server that
// restarts publishes the hash of the config before.
func (n Nodes) mayBeStale(current rotation.Version, journal lock.Journal) bool {
	ahead, found := n.Ahead()
	settled := current.Stage == config.StageStart || current.Stage == config.StageFinished
	return found && settled && journal.To != ahead.Hash && n.RestartOrder(ahead) == nil &&
		len(current.Layout) > 0 && len(current.Layout[0].OldKeys()) > 0
}

// checkPublished refuses if every API server has loaded one config, and the Nodes name another.
// Only then is it safe to have any one server save its keys over the datastore's.
func (n Nodes) checkPublished(survey apiservers.Survey) error {
	ahead, _ := n.Ahead()
	servers := survey.Reached()
	if !survey.Complete() || len(servers) == 0 || slices.ContainsFunc(servers, func(server apiservers.Server) bool {
		return server.Hash == "" || server.Hash == ahead.Hash || server.Hash != servers[0].Hash
	}) {
		return nil
	}
	return problem.Refusef("every API server has loaded the config %s, "+
		"but %s publishes %s", servers[0].Hash.Short(), ahead.program, ahead.Hash.Short()).
		Hintf("if its own rotation ended within the last minute, wait, and run the same command again").
		Then("otherwise that was interrupted, and no restart helps; on one server, "+
			"add a key and publish them all", ahead.program.command("prepare", "--force")).
		Then("then finish the rotation", problem.Plugin("rotate-keys"))
}

// current returns the hash of the config of the server at address, which says that it is
// at stage. It refuses unless that server has the newest config.
func (n Nodes) current(address Address, stage config.Stage) (config.Hash, error) {
	ahead, found := n.Ahead()
	order := strings.Join(n.RestartOrder(ahead), ", then ")
	switch {
	case ahead.Stage == "":
		return "", problem.Refusef("no Node has the annotation %s.io/encryption-config-hash", address.Program).
			Hintf("check that the kubeconfig and %s belong to the same cluster", address)
	case order == "" && (!found || ahead.Stage != stage):
		return "", problem.Refusef("%s is at stage %s, but node %s is at %s", address, stage, ahead.Name, ahead.Stage).
			Hintf("pass --encryption-config %s, which is node %s", ahead.address(), ahead.Name).
			Hintf("the address must be one server's own, not a load balancer's, and in the kubeconfig's cluster")
	case !found:
		return "", problem.Refusef("the servers are all at stage %s but have different configs, "+
			"and nothing shows which is the newest", ahead.Stage).
			Hintf("restart %s on all of them, one at a time, "+
				"so that each takes the datastore's config: %s", address.Program, order)
	case ahead.Stage != stage:
		return "", problem.Refusef("%s is at stage %s, but node %s is at %s", address, stage, ahead.Name, ahead.Stage).
			Hintf("restart %s on %s; or pass --encryption-config %s, "+
				"which is node %s", address.Program, order, ahead.address(), ahead.Name).
			Hintf("the address must be one server's own, not a load balancer's")
	}
	return ahead.Hash, nil
}

// checkIgnored refuses to pass over a server that the supervisor still counts: it allows a
// stage only when every control-plane Node shows one hash.
func (n Nodes) checkIgnored(ignored []string) error {
	dead, found := n.find(func(node Node) bool {
		// A server can also be ignored by its Lease's name, which only its silence ties to a Node.
		return node.Stage != "" && (slices.ContainsFunc(ignored, node.is) || len(ignored) > 0 && node.silent)
	})
	if !found {
		return nil
	}
	kubeconfig := fmt.Sprintf("/etc/rancher/%s/%[1]s.yaml", dead.program)
	return problem.Refusef("--ignore-apiserver cannot pass over %s: "+
		"%s waits at each stage for every server that has a Node", dead.Name, dead.program).
		Then("start "+dead.Name+" or, if it is gone for good, "+
			"remove it from the cluster and from etcd by running this on another server",
			problem.Shell("kubectl", "--kubeconfig", kubeconfig, "delete", "node", dead.Name)).
		Hintf("then run the same command again")
}

// checkServes refuses the address of a node that can never answer for the config.
func (n Nodes) checkServes(address Address) error {
	asked, _ := n.at(address.host())
	other, found := n.find(func(node Node) bool { return node.Stage != "" })
	if !asked.EtcdOnly || !found {
		return nil
	}
	return problem.Failf("%s is the etcd-only node %s, which cannot manage encryption", address, asked.Name).
		Hintf("pass --encryption-config %s, which is node %s", other.address(), other.Name)
}
