// Package kubeadm checks the certificates, keys and kubeconfigs of a cluster's nodes, before or after kubeadm has run.
package kubeadm

import (
	"cmp"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// Check reports on each node's PKI folder, and on what the nodes must share. There may be no
// config, one for all the nodes, or one for each.
func Check(checker keycheck.Checker, dirs []string, configFiles []manifest.File) error {
	if len(configFiles) > 1 && len(configFiles) != len(dirs) {
		return problem.Failf("there are %d kubeadm configs for %d PKI folders", len(configFiles), len(dirs)).
			Hintf("give one config for all the folders, or one for each, in the same order")
	}
	configs := make([]config, len(configFiles))
	var cluster manifest.Value
	for i, file := range configFiles {
		var err error
		if configs[i], err = readConfig(file); err != nil {
			checker.Unreadable(file.Name, err)
		}
		cluster = cmp.Or(cluster, configs[i].cluster)
	}
	nodes := make([]*node, len(dirs))
	for i, dir := range dirs {
		own := config{cluster: cluster}
		if len(configs) == len(dirs) && configs[i].cluster.Exists() {
			own = configs[i]
		}
		f, err := readFolder(dir, own.certificatesDir())
		if err != nil {
			return err
		}
		nodes[i] = newNode(checker, f)
	}
	configure(checker, nodes, configs)
	return checkNodes(checker, nodes)
}

func checkNodes(checker keycheck.Checker, nodes []*node) error {
	for _, n := range nodes {
		n.Again(n.Record(n.check), n.checkPrograms)
		if err := n.checkFiles(); err != nil {
			return err
		}
	}
	checkShared(checker, nodes)
	return nil
}

// configure gives every node the cluster's settings, and a node's settings only to that node.
func configure(checker keycheck.Checker, nodes []*node, configs []config) {
	var shared config
	for i, c := range configs {
		if c.file == "" {
			continue // It could not be read.
		}
		if !shared.cluster.Exists() {
			shared = c
		}
		candidates := nodes
		if len(configs) == len(nodes) {
			candidates = nodes[i : i+1]
		}
		if own := slices.IndexFunc(candidates, func(n *node) bool { return n.isDescribedBy(c, len(candidates) == 1) }); own >= 0 {
			candidates[own].config = c
		} else if c.node.Exists() {
			checker.Uncheckedf(c.place(), "its %s is not known to be for a node that is checked, so only the cluster's settings were used", c.node.Text("kind")).
				Fixf("give each --pki-dir its own --kubeadm-config, in the same order; if you did, the folder holds another node's files")
		}
	}
	for _, n := range nodes {
		n.config.file, n.config.cluster = cmp.Or(n.config.file, shared.file), cmp.Or(n.config.cluster, shared.cluster)
	}
}
