package kubeadm

import (
	"crypto"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// fixMismatch never sends a CA's key to a node that has no use for it.
var fixMismatch = map[role]string{
	controlPlane: "find out which one the running cluster uses, and copy that pair to the other control-plane node; keep the files that you replace",
	worker:       "if this worker belongs to that cluster, copy only the certificate to it, and run this again; a worker never needs the CA's key",
	etcdHost:     "find out which CA the running etcd uses, and copy only its certificate to the node that differs; keep the file that you replace",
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
				checker.Warnf(finding.NodeMismatch, n.place(ca.Name+".key"), "%s.key is in %s but not here, so this node cannot issue or renew certificates", ca.Name, agreeing[signer]).
					Fixf("unless you keep it off this node on purpose, copy it to the node's PKI folder, with mode 600")
			}
		}
	}
	compare(checker, nodes, "sa.key", func(n *node) []crypto.PublicKey {
		if !n.hasAny("sa.key") || !n.hasAny("sa.pub") {
			return nil
		}
		trusted, _ := material.ParsePublicKeys(n.items["sa.pub"].Data) // Its faults have been reported.
		if n.items["sa.key"].Redacted {
			return trusted
		}
		key, err := material.ParsePrivateKey(n.items["sa.key"].Data)
		if err != nil {
			return nil
		}
		return append([]crypto.PublicKey{key.Public()}, trusted...)
	})
}

// compare takes the keys that a node trusts, the one that it signs with first. Two nodes agree if each
// trusts the other's, as they do midway through a rotation. It returns the largest group that agrees,
// which a worker cannot lead while there is a control-plane node to go by.
func compare(checker keycheck.Checker, nodes []*node, name string, keysOf func(*node) []crypto.PublicKey) (majority []*node) {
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
		return slices.ContainsFunc(signers, func(signer crypto.PublicKey) bool {
			return slices.ContainsFunc(keys[a], func(key crypto.PublicKey) bool { return material.SameKey(key, signer) })
		})
	}
	leaders := slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return n.role != controlPlane || keys[n] == nil })
	if len(leaders) == 0 {
		leaders = nodes
	}
	for _, n := range leaders {
		if agreeing := slices.DeleteFunc(slices.Clone(nodes), func(other *node) bool { return !trusts(n, other) || !trusts(other, n) }); len(agreeing) > len(majority) {
			majority = agreeing
		}
	}
	for _, n := range nodes {
		switch {
		case len(majority) == 0 || slices.Contains(majority, n):
		case keys[n] != nil:
			checker.Errorf(finding.NodeMismatch, n.place(name), "%s is not the one in %s, and the nodes of a cluster must share it", name, majority[0]).
				Fixf("%s", fixMismatch[n.role])
		case slices.Contains(n.generated, strings.TrimSuffix(name, path.Ext(name))):
			checker.Errorf(finding.NodeMismatch, n.place(name), "%s is in %s but not here, and one that kubeadm generates would not match", name, majority[0]).
				Fixf("copy that pair here, or join this node with --certificate-key")
		}
	}
	return majority
}
