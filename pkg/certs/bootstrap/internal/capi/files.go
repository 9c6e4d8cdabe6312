package capi

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/kubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// longestInlineContent is the limit in the schemas of v1beta1 and v1beta2.
const longestInlineContent = 10240

func (c *clusterCheck) checkConfigs(slots []slot) {
	pkiPaths := map[string]bool{}
	for _, s := range slots {
		for _, p := range s.paths {
			pkiPaths[p] = true
		}
	}
	c.nodeFiles = map[string]*keycheck.Item{}
	for _, config := range c.configs {
		switch {
		case config == c.controlPlane:
			c.checkConfig(config, pkiPaths)
		case !config.isSpent():
			c.checkConfig(config, nil)
		}
	}
}

func (c *clusterCheck) checkConfig(config *object, pkiPaths map[string]bool) {
	seen := map[string]bool{}
	c.otherFiles[config] = map[string]*keycheck.Item{}
	for _, file := range config.config.Items("files") {
		name := file.Text("path")
		if seen[name] {
			c.Errorf(finding.FieldConflict, config.at(file), "files has %s twice, which Cluster API refuses", name).
				Fixf("remove one of the entries")
		}
		seen[name] = true
		item := c.content(config, file)
		if item == nil {
			continue
		}
		if kinds[config.kind].provider == kubeadmProvider {
			c.checkPasted(item, "encode it in base64, and set encoding to base64, or to gzip+base64 for gzip")
		}
		name = path.Clean(name)
		switch {
		case pkiPaths[name]:
			if c.decode(c.Checker, item, file, true) {
				c.nodeFiles[name] = item
			}
		case file.Text("encoding") != "" && !c.Known(item):
		case c.decode(c.strictness(name), item, file, looksLikePEM(name)):
			c.otherFiles[config][name] = item
		}
	}
	for _, whole := range rke2Secrets(config) {
		if found := c.findSecret(config, whole.reference, whole.what); found != nil {
			whole.check(c, found)
		}
	}
	for _, user := range config.config.Items("users") {
		c.exclusive(config, user, "passwd", "user "+user.Text("name"))
		what := "the password of user " + user.Text("name")
		password := c.lookUp(config, user.Get("passwdFrom", "secret"), what)
		if password != nil && password.Unknown == "" {
			c.checkUnquoted(config, user, what, asField, string(password.Data))
		}
	}
	c.checkUnquotedFields(config)
}

func (c *clusterCheck) exclusive(config *object, entry manifest.Value, field, what string) {
	if entry.Text(field) != "" && !entry.Get(field+"From").IsEmpty() {
		c.Errorf(finding.FieldConflict, config.at(entry),
			"%s has both %s and %sFrom, which Cluster API refuses", what, field, field).Fixf("remove one of the two")
	}
}

// content returns a file's bytes, still encoded, or nil if they are not at hand.
func (c *clusterCheck) content(config *object, file manifest.Value) *keycheck.Item {
	item := &keycheck.Item{Place: config.at(file), Name: file.Text("path"), Data: []byte(file.Text("content")),
		Unknown: whyUnknown(file.Text("content"))}
	c.exclusive(config, file, "content", item.Name)
	if size := utf8.RuneCount(item.Data); size > longestInlineContent && config.isInput() &&
		kinds[config.kind].provider == kubeadmProvider && !strings.Contains(config.Text("apiVersion"), "/v1alpha") {
		c.Faultf(finding.FileTooLarge, item, "has %d characters of content, "+
			"and Cluster API takes %d", size, longestInlineContent).
			Fixf("move the content to a Secret, and name that in contentFrom")
	}
	if config.config.Text("format") == "ignition" && strings.Contains(file.Text("encoding"), "gzip") {
		c.Faultf(finding.FileEncoding, item, "has encoding %s, which Ignition does not take",
			file.Text("encoding")).Fixf("use base64, or no encoding")
	}
	if from := file.Get("contentFrom"); !from.IsEmpty() {
		stored := c.lookUp(config, from.Get("secret"), item.Name)
		if !from.Get("secret").Exists() && looksLikePEM(item.Name) {
			c.Uncheckedf(item.Place, "%s comes from a ConfigMap, and those are not read", item.Name)
		}
		if stored == nil {
			return nil
		}
		item.Data, item.Unknown = stored.Data, stored.Unknown
	}
	switch {
	case file.Text("contentFormat") == "Template":
		item.Unknown = "it is a template"
	case file.Text("append") == "true":
		item.Unknown = "it is appended to what the node has"
	case hasVariable(file.Text("encoding")):
		item.Unknown = "its encoding is a variable"
	}
	return item
}

// decode does to the item what the node will, and reports whether that works. checker reports
// only whether the result is still base64.
func (c *clusterCheck) decode(checker keycheck.Checker, item *keycheck.Item, file manifest.Value, wantPEM bool) bool {
	if item.Unknown != "" {
		return true
	}
	encoding := file.Text("encoding")
	decoded, err := decodeFile(encoding, item.Data)
	if err != nil {
		c.Faultf(finding.FileEncoding, item, "has encoding %q, but %v", encoding, err).
			Fixf("remove encoding if the content is plain text, which a Secret's value is once decoded; otherwise " +
				"use base64, gzip or gzip+base64, to match it")
		return false
	}
	item.Data = decoded
	if _, err := material.Blocks(decoded); wantPEM && encoding == "" && material.SlipOf(err) == material.Base64 {
		checker.Faultf(finding.FileEncoding, item, "is base64 but has no encoding, so the node gets the base64 text").
			Fixf("add to the entry: encoding: base64")
		item.Data, _ = decodeFile("base64", decoded)
	}
	return true
}

func decodeFile(encoding string, data []byte) (decoded []byte, err error) {
	if !slices.Contains([]string{"", "base64", "gzip", "gzip+base64"}, encoding) {
		return nil, errors.New("there is no such encoding")
	}
	if strings.HasSuffix(encoding, "base64") {
		data, err = base64.StdEncoding.AppendDecode(nil, bytes.Join(bytes.Fields(data), nil))
		if err != nil {
			return nil, errors.New("its content is not base64")
		}
	}
	if !strings.HasPrefix(encoding, "gzip") {
		return data, nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, errors.New("its content is not gzip")
	}
	return files.ReadAll(reader, "its content")
}

// checkPasted checks bytes that the bootstrap controller indents and pastes, as they are, into a YAML block.
func (c *clusterCheck) checkPasted(item *keycheck.Item, fix string) {
	if item.Unknown != "" {
		return
	}
	// cloud-init's parser takes these two in a block, and ours does not everywhere.
	text := strings.NewReplacer("\t", "_", "\ufeff", "_", "\n", "\n      ").Replace(string(item.Data))
	if isListOfTwo("-   content: |\n      " + text + "\n-   path: next\n") {
		return
	}
	why := "its first line is indented more than a later one, or it has a control character"
	if !utf8.Valid(item.Data) {
		why = "it is not UTF-8 text"
	}
	c.Faultf(finding.BootstrapData, item, "makes the bootstrap data invalid YAML, so no machine boots: %s", why).
		Fixf("%s", fix)
}

// A value is pasted after one of these. In a list, a colon in it is still YAML.
const (
	asField = "  - field: "
	asItem  = "  - field:\n      - "
)

// checkUnquotedFields checks those that go into cloud-init's config as they are.
func (c *clusterCheck) checkUnquotedFields(config *object) {
	check := func(entries []manifest.Value, fields ...string) {
		for _, entry := range entries {
			for _, field := range fields {
				c.checkUnquoted(config, entry.Get(field), "the field "+field, asField, entry.Text(field))
				for _, item := range entry.Items(field) {
					c.checkUnquoted(config, item, "an entry of "+field, asItem, item.Text())
				}
			}
		}
	}
	check(config.config.Items("users"),
		"name", "passwd", "gecos", "groups", "homeDir", "shell", "primaryGroup", "sudo", "sshAuthorizedKeys")
	check(config.config.Items("files"), "path", "owner")
	check([]manifest.Value{config.config.Get("ntp")}, "servers")
}

func (c *clusterCheck) checkUnquoted(config *object, at manifest.Value, what, before, text string) {
	isCloudInit := kinds[config.kind].provider == kubeadmProvider &&
		cmp.Or(config.config.Text("format"), "cloud-config") == "cloud-config"
	if text != "" && isCloudInit && whyUnknown(text) == "" && !isListOfTwo(before+text+"\n  - name: next\n") {
		c.Errorf(finding.BootstrapData, config.at(at),
			"%s makes the bootstrap data invalid YAML, so no machine boots: it is pasted in without quotes", what).
			Fixf("keep it on one line, and put quotes into the value itself")
	}
}

func isListOfTwo(text string) bool { return len(manifest.Parse(text).Items()) == 2 }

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
	return slices.ContainsFunc(documents, func(d manifest.Value) bool {
		return strings.HasPrefix(d.Text("kind"), "EncryptionConfig")
	})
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
		if keyName := keyFileOf(name); others[keyName] != nil && (c.inPKI(name) || !named[name]) &&
			(isCertificateFile(name) || bytes.Contains(item.Data, []byte("BEGIN CERTIFICATE-"))) {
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
				c.Uncheckedf(config.at(part),
					"%s holds key material, which is checked only in files and Secrets", field)
			}
		}
	}
}

// isAStranger reports whether the key's folder has leaf certificates without a key, and it fits none of them.
func isAStranger(item *keycheck.Item, files map[string]*keycheck.Item, paired map[string]bool) (stranger bool) {
	key := item.Signer()
	if key == nil {
		return false
	}
	for name, other := range files {
		chain := other.Chain()
		if chain == nil || paired[name] || path.Dir(name) != path.Dir(item.Name) {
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
	return strings.HasPrefix(name, c.certificatesDir()+"/") ||
		strings.HasPrefix(name, "/var/lib/rancher/") && strings.Contains(name, "/server/tls/")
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
	// Whatever reads the files, it cannot use a pair that does not match.
	finding.Escalate(finding.KeyMismatch, c.Record(func() { chain = checker.Pair(certificate, key) }))
	if chain == nil {
		return
	}
	for suffix, ca := range map[string]kubeadm.Authority{suffixCA: kubeadm.ClusterCA, suffixProxy: kubeadm.ProxyCA,
		suffixEtcd: kubeadm.EtcdCA} {
		for _, leaf := range ca.Leaves {
			if config == c.controlPlane &&
				path.Clean(certificate.Name) == path.Join(c.certificatesDir(), leaf.Name+".crt") {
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

func (c *clusterCheck) checkKubeadmLeaf(
	certificate, key *keycheck.Item, chain keycheck.Certificates, leaf kubeadm.Leaf, suffix string,
) {
	c.Leaf(certificate, chain, c.issuers[suffix], leaf.Usages...)
	if c.issuers[suffix].Certificates == nil {
		c.needsOwnCA(finding.WrongIssuer, certificate.Place, certificate.Name, suffix)
	}
	if key == nil {
		c.Warnf(finding.FileMissing, certificate.Place,
			"files has %s without its key, and kubeadm does not complete half a pair", certificate.Name).
			Fixf("add %s.key to files, or remove the certificate to have kubeadm issue both", leaf.Name)
	}
}

// needsOwnCA reports something that was made for a CA which is not at hand. It cannot fit one that is yet to be
// generated.
func (c *clusterCheck) needsOwnCA(id finding.ID, place finding.Place, what, suffix string) {
	name := c.secretName(suffix).Name
	if !c.local && c.Name != unnamed && !hasVariable(c.Name) && slices.Contains(c.generated, name) {
		c.Errorf(id, place, "%s cannot match the CA that Cluster API will generate, since %s does not exist", what,
			name).Fixf("create %s from the CA that it was made for", name)
		return
	}
	c.Uncheckedf(place, "%s was not compared with the CA, since no usable %s is at hand", what, name).
		Fixf("add that Secret to the input, or check against the management cluster")
}
