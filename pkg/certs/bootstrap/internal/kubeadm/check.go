// Package kubeadm checks the certificates, keys and kubeconfigs of a cluster's nodes, before or after kubeadm has run.
package kubeadm

import (
	"cmp"
	"crypto"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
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
		own := slices.IndexFunc(candidates, func(n *node) bool { return n.isDescribedBy(c, len(candidates) == 1) })
		if own >= 0 {
			candidates[own].config = c
		} else if c.node.Exists() {
			checker.Uncheckedf(c.place(),
				"its %s is not known to be for a node that is checked, so only the cluster's settings were used",
				c.node.Text("kind")).
				Fixf("give each --pki-dir its own --kubeadm-config, in the same order; if you did, the folder holds " +
					"another node's files")
		}
	}
	for _, n := range nodes {
		n.config.file, n.config.cluster = cmp.Or(n.config.file, shared.file), cmp.Or(n.config.cluster, shared.cluster)
	}
}

// fixMismatch never sends a CA's key to a node that has no use for it.
var fixMismatch = map[role]string{
	controlPlane: "find out which one the running cluster uses, and copy that pair to the other control-plane node; " +
		"keep the files that you replace",
	worker: "if this worker belongs to that cluster, copy only the certificate to it, and run this again; a " +
		"worker never needs the CA's key",
	etcdHost: "find out which CA the running etcd uses, and copy only its certificate to the node that differs; " +
		"keep the file that you replace",
}

// checkShared compares each node with the one that most of the others agree with.
func checkShared(checker keycheck.Checker, nodes []*node) {
	for _, ca := range []Authority{ClusterCA, ProxyCA, EtcdCA} {
		name := ca.Name + ".crt"
		agreeing := compare(checker, nodes, name, func(n *node) (keys []crypto.PublicKey) {
			for _, certificate := range n.issuers[ca.Name].Certificates {
				keys = append(keys, certificate.PublicKey)
			}
			return keys
		})
		signer := slices.IndexFunc(agreeing, func(n *node) bool { return n.role == controlPlane && !n.isExternal(ca) })
		for _, n := range agreeing {
			if signer >= 0 && n.role == controlPlane && n.isExternal(ca) {
				checker.Warnf(finding.NodeMismatch, n.place(ca.Name+".key"),
					"%s.key is in %s but not here, so this node cannot issue or renew certificates",
					ca.Name, agreeing[signer]).
					Fixf("unless you keep it off this node on purpose, copy it to the node's PKI folder, with mode 600")
			}
		}
	}
	compare(checker, nodes, "sa.key", func(n *node) []crypto.PublicKey {
		key, trusted := n.items["sa.key"], n.items["sa.pub"].PublicKeys()
		if key != nil && key.Redacted {
			return trusted
		}
		if signer := key.Signer(); signer != nil && n.hasAny("sa.pub") {
			return append([]crypto.PublicKey{signer.Public()}, trusted...)
		}
		return nil
	})
}

// compare takes the keys that a node trusts, the one that it signs with first. Two nodes agree if each
// trusts the other's, as they do midway through a rotation. It returns the largest group that agrees,
// which a worker cannot lead while there is a control-plane node to go by.
func compare(
	checker keycheck.Checker, nodes []*node, name string, keysOf func(*node) []crypto.PublicKey,
) (majority []*node) {
	keys := map[*node][]crypto.PublicKey{}
	for _, n := range nodes {
		keys[n] = keysOf(n)
	}
	trusts := func(a, b *node) bool {
		signers := keys[b][:min(1, len(keys[b]))]
		// A worker signs nothing, and a key that stayed on its node may be that of any of its public keys.
		if b.role == worker || name == "sa.key" && b.host != "" {
			signers = keys[b]
		}
		return slices.ContainsFunc(signers, func(key crypto.PublicKey) bool { return keycheck.HasKey(keys[a], key) })
	}
	leaders := pick.Where(nodes, func(n *node) bool { return n.role == controlPlane && keys[n] != nil })
	if len(leaders) == 0 {
		leaders = nodes
	}
	for _, n := range leaders {
		agreeing := pick.Where(nodes, func(other *node) bool { return trusts(n, other) && trusts(other, n) })
		if len(agreeing) > len(majority) {
			majority = agreeing
		}
	}
	for _, n := range nodes {
		switch {
		case len(majority) == 0 || slices.Contains(majority, n):
		case keys[n] != nil:
			checker.Errorf(finding.NodeMismatch, n.place(name),
				"%s is not the one in %s, and the nodes of a cluster must share it", name, majority[0]).
				Fixf("%s", fixMismatch[n.role])
		case slices.Contains(n.generated, strings.TrimSuffix(name, path.Ext(name))):
			checker.Errorf(finding.NodeMismatch, n.place(name),
				"%s is in %s but not here, and one that kubeadm generates would not match", name, majority[0]).
				Fixf("copy that pair here, or join this node with --certificate-key")
		}
	}
	return majority
}
