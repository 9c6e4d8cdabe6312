package capi

import (
	"bytes"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/kubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

var (
	// pemMarker matches PEM, and base64 of it as in a kubeconfig.
	pemMarker      = regexp.MustCompile(`-----BEGIN [A-Z ]*(CERTIFICATE|PRIVATE KEY)-----|LS0tLS1CRUdJTi`)
	encryptionKind = regexp.MustCompile(`kind\W{1,4}EncryptionConfig`)
)

func holdsMaterial(data []byte) bool { return pemMarker.Match(data) || encryptionKind.Match(data) }

// isEncryptionConfig is false for a script that writes one.
func isEncryptionConfig(item *keycheck.Item) bool {
	if !encryptionKind.Match(item.Data) {
		return false
	}
	documents, err := manifest.Documents(manifest.File{Data: item.Data})
	if err != nil {
		return slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(item.Name))
	}
	return slices.ContainsFunc(documents, func(d manifest.Value) bool { return strings.HasPrefix(d.Text("kind"), "EncryptionConfig") })
}

func isCertificateFile(name string) bool {
	return slices.Contains([]string{".crt", ".cert"}, path.Ext(name))
}

func looksLikePEM(name string) bool {
	return isCertificateFile(name) || slices.Contains([]string{".pem", ".key", ".pub"}, path.Ext(name))
}

// checkOtherFiles checks a config's decoded files that no Secret of the cluster stands for.
func (c *clusterCheck) checkOtherFiles(config *object) {
	others := c.otherFiles[config]
	paired, named := map[string]bool{}, c.namedFiles(config)
	for _, name := range slices.Sorted(maps.Keys(others)) {
		item := others[name]
		if keyName := keyFileOf(name); others[keyName] != nil && (c.inPKI(name) || !named[name]) && (isCertificateFile(name) || bytes.Contains(item.Data, []byte("BEGIN CERTIFICATE-"))) {
			paired[name], paired[keyName] = true, true
			c.checkPairInFiles(config, item, others[keyName])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		item := others[name]
		isPEM := looksLikePEM(name) || bytes.HasPrefix(bytes.TrimSpace(item.Data), []byte("-----BEGIN "))
		switch {
		case paired[name]:
		case named[name] && !c.inPKI(name): // It is checked as what its flag takes.
		case isEncryptionConfig(item):
			if c.EncryptionConfig(item) != nil && !named[name] {
				c.checkUnusedEncryptionConfig(config, item)
			}
		case config == c.controlPlane && kubeadm.IsKubeconfig(name) && c.provider() == kubeadmProvider:
			c.checkNodeKubeconfig(item)
		case isCertificateFile(name) || isPEM && bytes.Contains(item.Data, []byte("BEGIN CERTIFICATE-")):
			c.checkPairInFiles(config, item, nil)
		case isPEM && privateKeyMarker.Match(item.Data) || path.Ext(name) == ".key" && c.inPKI(name):
			c.strictness(name).Key(item)
			if isAStranger(item, others, paired) {
				c.Uncheckedf(item.Place, "%s is the key of none of the certificates in its folder", name)
			}
		case (holdsMaterial(item.Data) || path.Ext(name) == ".key" || path.Ext(name) == ".pem") && c.Known(item):
			c.Uncheckedf(item.Place, "%s holds key material in a form that is not checked", name)
		}
	}
	for field, value := range config.config.Fields() {
		for _, part := range value.Walk() {
			if field != "files" && holdsMaterial([]byte(part.Text())) {
				c.Uncheckedf(config.at(part), "%s holds key material, which is checked only in files and Secrets", field)
			}
		}
	}
}

// isAStranger reports whether the key's folder has leaf certificates without a key, and it fits none of them.
func isAStranger(item *keycheck.Item, files map[string]*keycheck.Item, paired map[string]bool) (stranger bool) {
	key, err := material.ParsePrivateKey(item.Data)
	if err != nil {
		return false
	}
	for name, other := range files {
		if paired[name] || path.Dir(name) != path.Dir(item.Name) {
			continue
		}
		chain, _ := material.ParseCertificates(other.Data) // Other files have no chain.
		if len(chain) == 0 {
			continue
		}
		if material.Matches(key, chain[0]) {
			return false
		}
		stranger = stranger || !chain[0].IsCA
	}
	return stranger
}

var privateKeyMarker = regexp.MustCompile(`BEGIN (RSA |EC |ENCRYPTED )?PRIVATE KEY-`)

// keyFileOf knows openssl's naming, NAME.key, and cfssl's, NAME-key.pem.
func keyFileOf(certificate string) string {
	switch stem := strings.TrimSuffix(certificate, path.Ext(certificate)); {
	case isCertificateFile(certificate):
		return stem + ".key"
	case path.Ext(certificate) == ".pem":
		return stem + "-key.pem"
	}
	return ""
}

func (c *cluster) inPKI(name string) bool {
	return strings.HasPrefix(name, c.certificatesDir()+"/") || strings.HasPrefix(name, "/var/lib/rancher/") && strings.Contains(name, "/server/tls/")
}

// strictness is lenient outside the PKI folder, since we do not know what reads a file there.
func (c *clusterCheck) strictness(name string) keycheck.Checker {
	if c.inPKI(path.Clean(name)) {
		return c.Checker
	}
	return c.Lenient()
}

// checkPairInFiles takes a certificate with its key, with its key inside, or alone.
func (c *clusterCheck) checkPairInFiles(config *object, certificate, key *keycheck.Item) {
	if key == nil && privateKeyMarker.Match(certificate.Data) {
		key = certificate
	}
	checker := c.strictness(certificate.Name)
	var chain keycheck.Certificates
	for _, f := range c.Record(func() { chain = checker.Pair(certificate, key) }) {
		if f.ID == finding.KeyMismatch {
			f.Severity = finding.Error // Nothing can use such a pair.
		}
	}
	if chain == nil {
		return
	}
	for suffix, ca := range map[string]kubeadm.Authority{suffixCA: kubeadm.ClusterCA, suffixProxy: kubeadm.ProxyCA, suffixEtcd: kubeadm.EtcdCA} {
		for _, leaf := range ca.Leaves {
			if config == c.controlPlane && path.Clean(certificate.Name) == path.Join(c.certificatesDir(), leaf.Name+".crt") {
				c.checkKubeadmLeaf(certificate, key, chain, leaf, suffix)
				return
			}
		}
	}
	if key == nil && len(chain) > 1 {
		checker = checker.Lenient() // A bundle carries leftovers.
	}
	checker.Leaf(certificate, chain, keycheck.Issuer{})
}

func (c *clusterCheck) checkKubeadmLeaf(certificate, key *keycheck.Item, chain keycheck.Certificates, leaf kubeadm.Leaf, suffix string) {
	c.Leaf(certificate, chain, c.issuers[suffix], leaf.Usages...)
	if c.issuers[suffix].Certificates == nil {
		c.needsOwnCA(finding.WrongIssuer, certificate.Place, certificate.Name, suffix)
	}
	if key == nil {
		c.Warnf(finding.FileMissing, certificate.Place, "files has %s without its key, and kubeadm does not complete half a pair", certificate.Name).
			Fixf("add %s.key to files, or remove the certificate to have kubeadm issue both", leaf.Name)
	}
}

// needsOwnCA reports something that was made for a CA which is not at hand. It cannot fit one that is yet to be generated.
func (c *clusterCheck) needsOwnCA(id finding.ID, place finding.Place, what, suffix string) {
	name := c.secretName(suffix).Name
	if !c.local && c.Name != unnamed && !hasVariable(c.Name) && slices.Contains(c.generated, name) {
		c.Errorf(id, place, "%s cannot match the CA that Cluster API will generate, since %s does not exist", what, name).Fixf("create %s from the CA that it was made for", name)
		return
	}
	c.Uncheckedf(place, "%s was not compared with the CA, since no usable %s is at hand", what, name).Fixf("add that Secret to the input, or check against the management cluster")
}
