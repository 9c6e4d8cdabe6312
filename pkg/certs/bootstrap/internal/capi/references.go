package capi

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// secretReferences returns the reference to each Secret that a config reads.
func secretReferences(config *object) []manifest.Value {
	var references []manifest.Value
	for _, file := range config.config.Items("files") {
		references = append(references, file.Get("contentFrom", "secret"))
	}
	for _, user := range config.config.Items("users") {
		references = append(references, user.Get("passwdFrom", "secret"))
	}
	for _, whole := range rke2Secrets(config) {
		references = append(references, whole.reference)
	}
	return references
}

// referenced knows that only RKE2 reads a Secret of another namespace.
func (c *cluster) referenced(config *object, reference manifest.Value) types.NamespacedName {
	name := types.NamespacedName{Namespace: c.Namespace, Name: reference.Text("name")}
	if kinds[config.kind].provider == rke2 {
		name.Namespace = namespaceOr(reference.Text("namespace"), c.Namespace)
	}
	return name
}

// lookUp returns the value that a {name, key} refers to, or nil.
func (c *clusterCheck) lookUp(config *object, reference manifest.Value, what string) *keycheck.Item {
	found, key := c.findSecret(config, reference, what), reference.Text("key")
	if found == nil {
		return nil
	}
	if found.data[key] == nil && hasVariable(key) {
		c.Unverifiedf(finding.ValueUnknown, config.at(reference),
			"%s cannot be checked: its key in Secret %s is a variable", what, found.NamespacedName)
	} else if found.data[key] == nil {
		f := c.Errorf(finding.SecretKeyMissing, config.at(reference),
			"%s comes from key %q of Secret %s, which has only %q", what, key, found.NamespacedName, found.keys()).
			Fixf("name one of those keys, or add that one to the Secret")
		if found.source == nil {
			c.addWake(f)
		}
	}
	return found.data[key]
}

// findSecret reports a Secret that it does not find.
func (c *clusterCheck) findSecret(config *object, reference manifest.Value, what string) *secret {
	if !reference.Exists() {
		return nil
	}
	name, place := c.referenced(config, reference), config.at(reference)
	if found := c.secrets[name]; found != nil {
		c.checkManifest(found)
		return found
	}
	if provider := c.creatorOf(name, config); provider != "" {
		c.Infof(finding.SecretUnseen, place, "%s comes from Secret %s, which %s creates", what, name, provider)
	} else if doubt := c.doubtReference(name); doubt != "" {
		c.Unverifiedf(finding.SecretUnseen, place, "%s comes from Secret %s, which %s", what, name, doubt).
			Fixf("check the live Cluster once it is applied")
	} else {
		f := c.Errorf(finding.SecretMissing, place,
			"%s comes from Secret %s, which is missing, so no machine gets its bootstrap data", what, name).
			Run(problem.Kubectl("create", "secret", "generic", name.Name, "-n", name.Namespace,
				"--from-file="+cmp.Or(reference.Text("key"), "KEY")+"=FILE"))
		c.addWake(f)
	}
	return nil
}

const azureSuffix = "-azure-json"

// creatorOf names the provider that is yet to create a Secret.
func (c *clusterCheck) creatorOf(name types.NamespacedName, config *object) string {
	if !config.isInput() && c.initialized() {
		return "" // It has had its chance.
	}
	if strings.HasSuffix(name.Name, azureSuffix) {
		return "the Azure provider"
	}
	if !c.initialized() && slices.ContainsFunc(c.slots(c.etcdMode(patchReach{})), func(s slot) bool {
		return s.origin == generated && c.secretName(s.suffix) == name
	}) {
		return "Cluster API"
	}
	return ""
}

func (c *clusterCheck) doubtReference(name types.NamespacedName) string {
	suffix, own := strings.CutPrefix(name.Name, c.Name+"-")
	_, isSlot := misnomers[suffix]
	switch {
	case c.producers[name] != nil:
		return c.producers[name].String() + " will create"
	case strings.HasSuffix(name.Name, azureSuffix):
		return "the Azure provider has not created yet"
	case c.local:
		return "is not in the input"
	case c.unlisted[name.Namespace]:
		return "is in a namespace whose Secrets you may not list"
	case hasVariable(name.Name):
		return "has a variable in its name"
	case c.class != nil || isTemplate(c.controlPlane):
		return "does not exist, unless a patch renames it"
	case own && isSlot && !c.initialized():
		return "is one of the cluster's own and does not exist yet"
	}
	return ""
}
