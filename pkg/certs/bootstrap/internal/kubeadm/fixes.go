package kubeadm

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
)

const (
	fixCAFirst     = "restore it from a backup, or fix its CA first and run this again for the command that issues it"
	fixPartialCopy = "run this on the node's own " + DefaultDir + ", or copy all of " + nodeConfDir

	rotatedClientFile = "kubelet-client-current.pem"
)

var fixExternalCA = problem.Advise("have the CA issue it; this writes the keys, kubeconfigs and requests",
	problem.Shell("kubeadm", "certs", "generate-csr"))

// credential is a leaf or a kubeconfig, with what was found about it.
type credential struct {
	name     string
	findings []*finding.Finding
}

func (c credential) isOfAnotherCA() bool {
	return slices.ContainsFunc(c.findings, func(f *finding.Finding) bool {
		return f.Severity == finding.Error && keycheck.IsOfAnotherCA(f)
	})
}

// renewable are the faults that kubeadm's renewal mends. It makes a new key, and copies the subject, names and usages.
var renewable = []finding.ID{
	finding.Expired, finding.ExpiresSoon, finding.KeyMismatch, finding.KeyWeak, finding.WrongIssuer,
}

// advise replaces general fixes by kubeadm's commands. If little here was issued by the CA, the CA may be
// the stranger, and issuing from it would overwrite the last credentials that work.
func (n *node) advise(ca Authority, soundCA bool, credentials []credential) {
	vouched := slices.ContainsFunc(credentials, func(c credential) bool { return !finding.HasError(c.findings) })
	foreign := pick.Where(credentials, credential.isOfAnotherCA)
	suspect := !vouched && len(foreign) > 0 || 2*len(foreign) > len(credentials)
	for _, c := range credentials {
		mendable := pick.Where(c.findings, func(f *finding.Finding) bool {
			return f.Severity != finding.Unverified && f.ID != finding.CABundle && f.ID != finding.NotYetValid
		})
		renewMendsAll := !slices.ContainsFunc(mendable, func(f *finding.Finding) bool {
			return !slices.Contains(renewable, f.ID)
		})
		for _, f := range mendable {
			fix, then := n.issue(ca, c.name, renewMendsAll || f.ID == finding.Expired || f.ID == finding.ExpiresSoon)
			if soundCA && !fix.IsZero() {
				f.Fix, f.Then = fix, then
				if f.ID == finding.NameMissing {
					precede(f, "first see that the config lists these names, and any other that is in use, in "+
						"apiServer.certSANs or, for etcd, its serverCertSANs and peerCertSANs. Then,")
				}
			}
			if suspect {
				precede(f, ca.Name+".crt may be the wrong file, since most of the credentials here are not valid "+
					"under it. Compare it with another node's, and restore it if it differs. Only if it is right,")
			}
		}
	}
}

func precede(f *finding.Finding, text string) {
	f.Fix.Text = strings.TrimSpace(text + " " + f.Fix.Text)
}

// onTheNode says where to run a command, unless that is here.
func (n *node) onTheNode(command problem.Command) problem.Advice {
	if n.host != "" {
		return problem.Advise("on "+n.host, command)
	}
	return problem.Advice{Command: command}
}

// issue returns no fix if kubeadm cannot issue the credential here.
func (n *node) issue(ca Authority, name string, renew bool) (fix, then problem.Advice) {
	if name == kubeletConf && (n.role != controlPlane || !n.isExternal(ca) && n.kubeletHasRun()) {
		user := nodeUserPrefix + cmp.Or(n.config.nodeName(), n.knownName(), "NODE")
		return problem.Advise("on a control-plane node, make a new kubelet.conf for this node",
				problem.Shell("kubeadm", "kubeconfig", "user", "--org", nodesGroup, "--client-name", user)),
			problem.Sayf("save the output as kubelet.conf, move %s/kubelet-client-* away, and restart the kubelet. "+
				"Then point client-certificate and client-key in kubelet.conf at %[1]s/%s, which the kubelet renews",
				kubeletPKI, rotatedClientFile)
	}
	if !n.hasAny(ca.Name + ".key") {
		return fix, then
	}
	// kubeadm takes the folder from its config, so a config that names another would mend another.
	fits := n.config.node.Text("kind") == "InitConfiguration" && n.config.certificatesDir() == n.absolute
	isKubeconfig, phase := strings.HasSuffix(name, ".conf"), strings.ReplaceAll(shown(name), "/", "-")
	if renew && name != kubeletConf {
		words := []string{"kubeadm", "certs", "renew", phase}
		switch {
		case isKubeconfig && !n.own && fits:
			return n.issue(ca, name, false)
		case isKubeconfig && !n.own:
			// kubeadm renews only the kubeconfigs in /etc/kubernetes.
			return problem.Advise("on the node", problem.Shell(words...)), n.afterWriting(name, false)
		case fits:
			words = append(words, "--config", n.config.file)
		case n.absolute != DefaultDir:
			words = append(words, "--cert-dir", n.absolute)
		}
		return n.onTheNode(problem.Shell(words...)), n.afterWriting(name, true)
	}
	words, old := []string{"kubeadm", "init", "phase", "certs", phase}, []string{name + ".crt", name + ".key"}
	if isKubeconfig {
		words, old = append(words[:3], "kubeconfig", strings.TrimSuffix(phase, ".conf")), []string{name}
	}
	// Under an external CA, kubeadm's phases first verify the kubeconfigs in /etc/kubernetes, whatever the config says.
	fits = fits && (n.own || !n.isExternal(ClusterCA))
	dir := n.absolute
	switch {
	case !fits:
		// Pasted with the placeholder in it, the command must stop before it has moved a running node's files.
		fix = problem.Advise(
			"on "+cmp.Or(n.host, "the node")+", with its InitConfiguration and ClusterConfiguration in KUBEADM_CONFIG",
			problem.Shell("kubeadm", "config", "validate", "--config", "KUBEADM_CONFIG"))
		words, dir = append(words, "--config", "KUBEADM_CONFIG"), n.certificatesDir
		if isKubeconfig {
			dir = DefaultDir
		}
	case isKubeconfig && !n.own:
		words = append(words, "--config", n.config.file, "--kubeconfig-dir", path.Dir(n.absolute))
	default:
		words = append(words, "--config", n.config.file)
	}
	// kubeadm overwrites nothing, so what is there must make way. With -b, a second run keeps the original too.
	for _, file := range old {
		if n.hasAny(file) {
			fix.Command = fix.Command.And(problem.Shell("mv", "-b", path.Join(dir, file), path.Join(dir, file)+".old"))
		}
	}
	fix.Command = fix.Command.And(problem.Shell(words...))
	return fix, n.afterWriting(name, fits)
}

// kubeletHasRun reports whether the kubelet has a rotated certificate, which it prefers to one that kubeadm issues.
func (n *node) kubeletHasRun() bool {
	conf := n.items[kubeletConf]
	return n.hasAny(staticPodFiles()...) || conf != nil && bytes.Contains(conf.Data, []byte(rotatedClientFile))
}

// afterWriting says what is left to do. A command that writes to a copy of the node's folder would
// make the next check pass, and leave the node as it is.
func (n *node) afterWriting(name string, writesHere bool) problem.Advice {
	var steps []string
	if writesHere && !n.own {
		steps = append(steps, "if this folder is a copy, take the new files to the node")
	}
	switch {
	case !n.hasRun || name == adminConf || name == superAdminConf:
	case name == kubeletConf:
		steps = append(steps, "restart the kubelet")
	case !slices.Contains(staticPodFiles(), name):
		steps = append(steps, "restart the static Pod that uses it")
	}
	return problem.Advice{Text: strings.Join(steps, "; ")}
}
