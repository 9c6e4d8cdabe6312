package capi

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/kubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
)

// programsOf returns what kubeadm will run on a machine of that config.
func (c *clusterCheck) programsOf(config *object) (programs []program.Program) {
	if kinds[config.kind].provider != kubeadmProvider {
		return nil
	}
	first, joining := config.config.Get("initConfiguration"), config.config.Get("joinConfiguration")
	if config == c.controlPlane {
		node := first
		if !joining.Get("patches").IsEmpty() {
			node = joining
		}
		programs = program.OfConfig(c.configuration(), node, c.certificatesDir())
	}
	for i := range programs {
		if slices.ContainsFunc(config.undetermined, func(patch undeterminedPatch) bool { return patch.programs }) {
			programs[i].Doubt = "a patch of the ClusterClass may add one"
		}
	}
	for _, node := range []manifest.Value{first, joining} {
		programs = append(programs,
			program.OfKubelet(program.ExtraArgs(node.Get("nodeRegistration", "kubeletExtraArgs"))))
	}
	return programs
}

// namedFiles returns the paths of the key material that flags lead to.
func (c *clusterCheck) namedFiles(config *object) map[string]bool {
	named := map[string]bool{}
	for _, p := range c.programsOf(config) {
		for _, file := range p.Files() {
			named[file.OnNode] = named[file.OnNode] || file.IsCheckedAsKeyMaterial()
		}
	}
	return named
}

func (c *clusterCheck) checkPrograms() {
	for _, config := range c.configs {
		if c.otherFiles[config] != nil && !hasVariable(c.certificatesDir()) {
			program.Check(c.Checker, machine{c, config}, c.programsOf(config)...)
		}
	}
}

// machine is the files of a node that is made from a config.
type machine struct {
	*clusterCheck
	config *object
}

func (m machine) Place(_ program.Name, flag program.Flag) finding.Place { return m.config.at(flag.At) }

func (m machine) Open(file program.File) *keycheck.Item {
	if item := m.otherFiles[m.config][file.OnNode]; item != nil {
		return item
	}
	if kubeadm.Generates(file.OnNode, m.certificatesDir()) || m.lists(file.OnNode) {
		return nil // It is made from the Secrets, or its entry has been reported.
	}
	if m.config == m.controlPlane && slices.ContainsFunc(m.slots(externalEtcd), func(s slot) bool {
		return s.paths[certKey] == file.OnNode || s.paths[keyKey] == file.OnNode
	}) {
		return nil
	}
	place := m.Place(file.Program, file.Flag)
	if shipped := m.shippedEncryptionConfig(); file.Flag.Name == program.EncryptionFlag && shipped != "" &&
		!m.mayBeMoved(shipped) {
		m.Errorf(finding.FileMissing, place,
			"%s leads to %s, but files puts the EncryptionConfiguration at %s", file.NamedBy(), file.OnNode, shipped).
			Fixf("make the flag, the volume and the entry in files name the same file")
		return nil
	}
	m.Unverifiedf(finding.FileUnseen, place,
		"%s leads to %s, which is not in files, so the image, a patch or a command must supply it",
		file.NamedBy(), file.OnNode).
		Fixf("unless one does, add it to files")
	return nil
}

func (m machine) lists(file string) bool {
	return slices.ContainsFunc(m.config.config.Items("files"), func(entry manifest.Value) bool {
		return path.Clean(entry.Text("path")) == file
	})
}

// shippedEncryptionConfig returns the path of one in files, or "".
func (m machine) shippedEncryptionConfig() string {
	others := m.otherFiles[m.config]
	for _, name := range slices.Sorted(maps.Keys(others)) {
		if isEncryptionConfig(others[name]) {
			return name
		}
	}
	return ""
}

// mayBeMoved reports whether a command, a script or a patch could make use of a file that no flag leads to.
func (m machine) mayBeMoved(file string) bool {
	mentions := func(text string) bool { return strings.Contains(text, path.Base(file)) }
	for _, field := range []string{"bootCommands", "preKubeadmCommands", "postKubeadmCommands"} {
		if slices.ContainsFunc(m.config.config.Items(field), func(command manifest.Value) bool {
			return mentions(command.Text())
		}) {
			return true
		}
	}
	for name, item := range m.otherFiles[m.config] {
		if name != file && mentions(string(item.Data)) {
			return true
		}
	}
	return slices.ContainsFunc(m.config.undetermined, func(patch undeterminedPatch) bool {
		return patch.programs || patch.files
	})
}

// checkUnusedEncryptionConfig is for one that no flag leads to. A flag that leads elsewhere has its own finding.
func (c *clusterCheck) checkUnusedEncryptionConfig(config *object, item *keycheck.Item) {
	_, flagged := program.ExtraArg(c.configuration("apiServer"), program.EncryptionFlag)
	if config == c.controlPlane && c.provider() == kubeadmProvider && !flagged &&
		!(machine{c, config}).mayBeMoved(item.Name) {
		c.Warnf(finding.FileUnused, item.Place,
			"no flag names %s, so the API server stores Secrets in plaintext", item.Name).
			Fixf("set %s in apiServer.extraArgs, and mount the file in apiServer.extraVolumes", program.EncryptionFlag)
	}
}

// checkNodeKubeconfig checks one that kubeadm finds in place, and uses instead of making its own.
func (c *clusterCheck) checkNodeKubeconfig(item *keycheck.Item) {
	ca := c.issuers[suffixCA]
	//nolint:unparam // Other callers of Kubeconfig can open the file.
	open := func(field, file string) *keycheck.Item {
		c.Uncheckedf(item.Place, "%s in %s names the file %s, which was not followed", field, item.Name, file)
		return nil
	}
	var config *keycheck.Kubeconfig
	// kubeadm refuses one that trusts another CA.
	finding.Escalate(finding.KubeconfigCA, c.Record(func() { config = c.Kubeconfig(item, ca, ca, open) }))
	if config != nil && ca.Certificates == nil {
		c.needsOwnCA(finding.KubeconfigCA, item.Place, item.Name, suffixCA)
	}
}
