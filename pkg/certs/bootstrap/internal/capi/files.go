package capi

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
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
			c.Errorf(finding.FieldConflict, config.at(file), "files has %s twice, which Cluster API refuses", name).Fixf("remove one of the entries")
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
		password := c.lookUp(config, user.Get("passwdFrom", "secret"), "the password of user "+user.Text("name"))
		c.checkPastedUser(config, user, password)
	}
}

func (c *clusterCheck) exclusive(config *object, entry manifest.Value, field, what string) {
	if entry.Text(field) != "" && !entry.Get(field+"From").IsEmpty() {
		c.Errorf(finding.FieldConflict, config.at(entry), "%s has both %s and %sFrom, which Cluster API refuses", what, field, field).Fixf("remove one of the two")
	}
}

// content returns a file's bytes, still encoded, or nil if they are not at hand.
func (c *clusterCheck) content(config *object, file manifest.Value) *keycheck.Item {
	item := &keycheck.Item{Place: config.at(file), Name: file.Text("path"), Data: []byte(file.Text("content")), Unknown: whyUnknown(file.Text("content"))}
	c.exclusive(config, file, "content", item.Name)
	if size := utf8.RuneCount(item.Data); size > longestInlineContent && config.isInput() &&
		kinds[config.kind].provider == kubeadmProvider && !strings.Contains(config.Text("apiVersion"), "/v1alpha") {
		c.Errorf(finding.FileTooLarge, item.Place, "%s has %d characters of content, and Cluster API takes %d", item.Name, size, longestInlineContent).
			Fixf("move the content to a Secret, and name that in contentFrom")
	}
	if config.config.Text("format") == "ignition" && strings.Contains(file.Text("encoding"), "gzip") {
		c.Errorf(finding.FileEncoding, item.Place, "%s has encoding %s, which Ignition does not take", item.Name, file.Text("encoding")).Fixf("use base64, or no encoding")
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
		c.Errorf(finding.FileEncoding, item.Place, "%s has encoding %q, but %v", item.Name, encoding, err).
			Fixf("remove encoding if the content is plain text, which a Secret's value is once decoded; otherwise use base64, gzip or gzip+base64, to match it")
		return false
	}
	item.Data = decoded
	if _, err := material.Blocks(decoded); wantPEM && encoding == "" && material.SlipOf(err) == material.Base64 {
		checker.Errorf(finding.FileEncoding, item.Place, "%s is base64 but has no encoding, so the node gets the base64 text", item.Name).Fixf("add to the entry: encoding: base64")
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
	c.Errorf(finding.BootstrapData, item.Place, "%s makes the bootstrap data invalid YAML, so no machine boots: %s", item.Name, why).
		Fixf("%s", fix)
}

// checkPastedUser checks the fields that go into cloud-init's config without quotes.
func (c *clusterCheck) checkPastedUser(config *object, user manifest.Value, password *keycheck.Item) {
	if kinds[config.kind].provider != kubeadmProvider || cmp.Or(config.config.Text("format"), "cloud-config") != "cloud-config" {
		return
	}
	for _, field := range []string{"name", "passwd", "gecos", "groups", "homeDir", "shell", "primaryGroup", "sudo"} {
		text := user.Text(field)
		if field == "passwd" && password != nil && password.Unknown == "" {
			text = string(password.Data)
		}
		if whyUnknown(text) == "" && !isListOfTwo("  - field: "+text+"\n  - name: next\n") {
			c.Errorf(finding.BootstrapData, config.at(user), "%s of user %s makes the bootstrap data invalid YAML, so no machine boots: it is pasted in without quotes", field, user.Text("name")).
				Fixf("keep it on one line, and put quotes into the value itself")
		}
	}
}

func isListOfTwo(text string) bool { return len(manifest.Parse(text).Items()) == 2 }
