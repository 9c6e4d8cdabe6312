package capi

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
)

// slotMaterial is the material for a slot, by Secret key.
type slotMaterial map[string]*keycheck.Item

func (c *clusterCheck) checkSlot(s slot, all []slot) {
	inFiles := slotMaterial{}
	for key, path := range s.paths {
		if item := c.nodeFiles[path]; item != nil {
			inFiles[key] = item
		}
	}
	if found := c.secrets[c.secretName(s.suffix)]; found != nil {
		c.checkSecret(s, found)
		c.checkOverrides(s, found, inFiles)
	} else {
		c.checkAbsent(s, inFiles, c.hasSuppliedInFiles(all))
	}
	if len(inFiles) > 0 {
		// The files are written last, so this is what the node ends up with.
		onNode := slotMaterial{}
		maps.Copy(onNode, c.held[s.suffix])
		maps.Copy(onNode, inFiles)
		c.checkMaterial(s, onNode)
	}
}

func (c *clusterCheck) checkSecret(s slot, found *secret) {
	c.checkManifest(found)
	c.checkLabel(s, found)
	held := slotMaterial{}
	for _, key := range s.role.keys() {
		held[key] = found.data[key]
		if held[key] == nil {
			c.keyMissing(s, found, key)
		} else if s.paths[key] != "" && c.provider() == kubeadmProvider {
			c.checkPasted(held[key], "keep only the PEM blocks in it")
		}
	}
	c.held[s.suffix] = held
	certificates := c.checkMaterial(s, held)
	if key := found.data[keyKey]; s.role == trustedCA && key != nil {
		if s.origin == supplied {
			c.checkEtcdCAKey(key)
		}
		if len(key.Data) > 0 {
			c.Pair(held[certKey], key)
		}
	}
	if s.suffix == suffixCA && c.provider() == kubeadmProvider && !c.hasOwnSigningCert() {
		c.SingleCA(held[certKey], certificates)
	}
	if s.role == signingCA && certificates != nil {
		c.checkReplacement(found, certificates)
	}
	if s.role == keyPair {
		c.checkSignerReplacement(found)
	}
}

func (c *clusterCheck) keyMissing(s slot, found *secret, key string) {
	if s.role == signingCA && key == keyKey {
		c.Errorf(finding.SecretKeyMissing, found.place,
			"it has no %s, only %q; Cluster API never completes a Secret, and no machine can join without the CA's key",
			key, found.keys()).
			Fixf("add the CA's key as %s; for a new cluster, you can delete the Secret to have a CA generated", key)
		return
	}
	c.Errorf(finding.SecretKeyMissing, found.place, "it has no %s, only %q", key, found.keys()).
		Fixf("store the material under the names %s", strings.Join(s.role.keys(), " and "))
}

// checkManifest reports what the API server would refuse.
func (c *clusterCheck) checkManifest(found *secret) {
	found.read = true
	if found.source != nil {
		reportClashes(c.Checker, found.source)
	}
	for _, key := range found.notBase64 {
		c.Errorf(finding.SecretInvalid, found.data[key].Place,
			"%s is under data but is not base64, so the API server will refuse the Secret", key).
			Fixf("move it to stringData, or encode it once with base64")
	}
	if found.secretType == corev1.SecretTypeTLS && (found.data[certKey] == nil || found.data[keyKey] == nil) {
		c.Errorf(finding.SecretInvalid, found.place,
			"type %s needs both %s and %s, so the API server will refuse the Secret",
			corev1.SecretTypeTLS, certKey, keyKey).
			Fixf("use type Opaque for a certificate without its key")
	}
}

// checkMaterial returns the certificates of a CA.
func (c *clusterCheck) checkMaterial(s slot, held slotMaterial) (certificates keycheck.Certificates) {
	cert, key := held[certKey], held[keyKey]
	switch s.role {
	case signingCA:
		certificates = c.CA(cert, key, s.consumers...)
	case trustedCA:
		certificates = c.Trust(cert)
	case pinnedCA:
		certificates = c.Trust(cert)
		c.checkNotEmpty(key)
	case keyPair:
		c.ServiceAccount(cert, key)
	case etcdClient:
		c.Leaf(cert, c.Pair(cert, key), c.issuers[suffixEtcd], x509.ExtKeyUsageClientAuth)
	case token:
		c.checkNotEmpty(held[valueKey])
	case kubeconfig:
		c.checkKubeconfig(held[valueKey])
	}
	if certificates != nil && c.issuers[s.suffix].Certificates == nil {
		c.issuers[s.suffix] = keycheck.Issuer{Name: c.secretName(s.suffix).Name, Certificates: certificates}
	}
	return certificates
}

func (c *clusterCheck) checkNotEmpty(item *keycheck.Item) {
	if c.Known(item) && len(item.Data) == 0 {
		c.Faultf(finding.Empty, item, "is empty, so no machine can join").Fixf("give it a value")
	}
}

// checkLabel knows the two reads that go only through the controllers' cache, which
// holds labelled Secrets alone.
func (c *clusterCheck) checkLabel(s slot, found *secret) {
	value, labelled := found.labels[clusterNameLabel]
	if value == c.Name || hasVariable(value) {
		return
	}
	config := c.secrets[c.secretName(suffixKubeconfig)]
	var f *finding.Finding
	switch {
	case labelled:
		f = c.Warnf(finding.SecretLabel, found.place,
			"its label %s is %q, not the cluster's name", clusterNameLabel, value)
	case s.role == kubeconfig:
		f = c.Errorf(finding.SecretLabel, found.place,
			"it lacks the label %s, so Cluster API 1.5 and later never see it", clusterNameLabel)
	case s.suffix == suffixCA && strings.HasPrefix(c.controlPlaneKind, kindKCP) &&
		(config == nil || config.labels[clusterNameLabel] == ""):
		f = c.Errorf(finding.SecretLabel, found.place,
			"it lacks the label %s, so Cluster API 1.5 and later wait for it forever, without an error",
			clusterNameLabel)
	case s.origin == supplied:
		f = c.Infof(finding.SecretLabel, found.place,
			"it lacks the label %s; it works without, and Cluster API's guide to external etcd sets none",
			clusterNameLabel)
	default:
		f = c.Warnf(finding.SecretLabel, found.place,
			"it lacks the label %s, which Cluster API asks for on all of a cluster's Secrets", clusterNameLabel)
	}
	if found.place.File != "" {
		f.Fixf("add to metadata.labels: %s: %s", clusterNameLabel, c.Name)
	} else {
		f.Run(c.labelCommand(s, "--overwrite"))
	}
}

func (c *clusterCheck) labelCommand(s slot, flags ...string) problem.Command {
	args := []string{"label", "secret", c.secretName(s.suffix).Name, "-n", c.Namespace, clusterNameLabel + "=" + c.Name}
	return problem.Kubectl(append(args, flags...)...)
}

func (c *cluster) hasOwnSigningCert() bool {
	_, set := program.ExtraArg(c.configuration("controllerManager"), "cluster-signing-cert-file")
	return set
}

func (c *clusterCheck) checkOverrides(s slot, found *secret, inFiles slotMaterial) {
	for _, key := range slices.Sorted(maps.Keys(inFiles)) {
		file, stored := inFiles[key], found.data[key]
		if stored == nil || file.Unknown+stored.Unknown != "" ||
			slices.Equal(canonical(key, file).Data, canonical(key, stored).Data) {
			continue
		}
		f := c.Warnf(finding.FileOverridesSecret, file.Place,
			"%s differs from %s of Secret %s: the node gets the file, and the controllers use the Secret",
			file.Name, key, found.Name).
			Fixf("remove the entry from files; Cluster API writes that path from the Secret")
		// The controllers log in to the API server and to etcd by these CAs, but never use the front proxy's.
		if key != certKey || s.role != signingCA || s.suffix == suffixProxy ||
			!lacksCAOf(file.Chain(), stored.Chain()) {
			continue
		}
		f.Severity = finding.Error
		f.Message = fmt.Sprintf("%s is another CA than the one in Secret %s: the nodes get the file, so they and "+
			"the controllers never trust each other", file.Name, found.Name)
		f.Fixf("if no machine is running yet, remove the CA's entries from files. If the nodes run on the file's "+
			"CA, put that pair in %s", found.Name)
		if s.suffix == suffixCA {
			f.Fix.Text += ", and delete " + c.secretName(suffixKubeconfig).Name + " to have it made again"
		}
		c.addWake(f)
	}
}

// lacksCAOf is false where either cannot be read, which has a finding of its own.
func lacksCAOf(bundle, other keycheck.Certificates) bool {
	return bundle != nil && other != nil && !bundle.HasKeyOf(other[0])
}

func (c *clusterCheck) checkReplacement(found *secret, certificates keycheck.Certificates) {
	if found.replaces == nil || !c.initialized() {
		return
	}
	if live := found.replaces.data[certKey].Chain(); lacksCAOf(certificates, live) {
		c.Errorf(finding.CAReplacement, found.place,
			"applying it would replace the CA of a running cluster (%s) by another (%s)",
			keycheck.Describe(live[0]), keycheck.Describe(certificates[0])).
			Fixf("leave this Secret out, or keep the current CA in %s while you rotate", certKey)
	}
}

// checkSignerReplacement lets a rotation through, in which each side already trusts the other's key.
func (c *clusterCheck) checkSignerReplacement(found *secret) {
	if found.replaces != nil && c.initialized() &&
		(rejectsTokensOf(found, found.replaces) || rejectsTokensOf(found.replaces, found)) {
		c.Errorf(finding.CAReplacement, found.place,
			"applying it would replace the service account key of a running cluster, so new and old API servers "+
				"would reject each other's tokens").
			Fixf("leave this Secret out; to rotate, first add the new public key to %s and roll the control plane",
				certKey)
	}
}

// rejectsTokensOf is false where the material cannot be read, which has a finding of its own.
func rejectsTokensOf(verifier, signer *secret) bool {
	trusted, key := verifier.data[certKey].PublicKeys(), signer.data[keyKey].Signer()
	return trusted != nil && key != nil && !keycheck.HasKey(trusted, key.Public())
}
