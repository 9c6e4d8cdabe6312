package capi

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
)

func (c *clusterCheck) checkAbsent(s slot, inFiles slotMaterial, etcdInFiles bool) {
	name := c.secretName(s.suffix)
	running := !c.local && c.initialized()
	if s.origin == optional {
		c.checkNearMisses(s)
		return
	}
	place := c.wantedAt(s)
	if producer := c.producerOf(s); producer != "" && !running {
		c.Unverifiedf(finding.SecretUnseen, place, "%s does not exist yet; %s will create it", name.Name, producer).
			Fixf("check the live Cluster once it is applied")
		c.checkCertificateRequest(s, c.producers[name])
		return
	}
	c.checkNearMisses(s)
	if s.origin == generated && !c.initialized() && len(inFiles) == 0 {
		c.generated = append(c.generated, name.Name)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(inFiles)) {
		c.Infof(finding.FileNotConsulted, inFiles[key].Place,
			"%s is in files, which Cluster API does not consult: it reads only Secret %s",
			inFiles[key].Name, name.Name).
			Fixf("create the Secret, and afterwards remove the entry").
			Run(problem.Again("--emit-secrets").Pipe(createFromInput))
	}
	missing := finding.Finding{ID: finding.SecretMissing, Severity: finding.Error, Place: place,
		Fix: problem.Advice{Command: c.createCommand(s)}}
	switch doubt := c.doubtAbsence(s); {
	case doubt != "":
		missing.ID, missing.Severity = finding.SecretUnseen, finding.Unverified
		missing.Message = name.Name + " must exist, and was not checked: " + doubt
	case s.role == kubeconfig:
		c.Warnf(finding.SecretMissing, place, "%s is missing, so the controllers cannot reach the cluster", name.Name).
			Fixf("the control plane's controller makes it again from the CA; if it does not, fix the other findings " +
				"and see its log")
		return
	case s.origin == supplied && etcdInFiles:
		missing.Message = "Cluster API does not consult files, where this manifest has its etcd material. It reads " +
			"only Secret " + name.Name +
			", which is missing, and creates no machine until that holds " + s.contents()
	case s.origin == supplied:
		missing.Message = name.Name +
			" is missing: with external etcd, Cluster API creates no machine until it holds " + s.contents()
	case running:
		missing.Message = name.Name +
			" is missing from a cluster that has already run: machines cannot join, and the controllers may " +
			"generate a new one that no node trusts"
		missing.Fix.Text = "restore it from a backup or a control-plane node, never a new one"
		if c.object != nil && c.object.Text("spec", "paused") == "true" {
			missing.Fix.Text = "keep the Cluster paused, and " + missing.Fix.Text
		}
	default:
		missing.Message = name.Name +
			" is missing, so Cluster API will generate other material than the nodes get from files"
		if c.local {
			missing.Severity, missing.Message = finding.Warning, name.Name+" is not in the input; unless it exists, "+
				"Cluster API will generate other material than the nodes get from files"
		}
	}
	c.addWake(&missing)
	c.offer(s, inFiles, missing)
}

func (c *clusterCheck) hasSuppliedInFiles(slots []slot) bool {
	return slices.ContainsFunc(slots, func(s slot) bool {
		return s.origin == supplied && (c.nodeFiles[s.paths[certKey]] != nil || c.nodeFiles[s.paths[keyKey]] != nil)
	})
}

// checkCertificateRequest checks what cert-manager is asked to put in a CA's Secret.
func (c *clusterCheck) checkCertificateRequest(s slot, producer *object) {
	if producer == nil || producer.kind != "Certificate" || s.role != signingCA {
		return
	}
	if isCA := producer.Text("spec", "isCA"); isCA != "true" && !hasVariable(isCA) {
		c.Errorf(finding.NotCA, producer.place(), "it makes %s, which must be a CA, and does not ask for one",
			c.secretName(s.suffix).Name).Fixf("set spec.isCA to true")
	}
	if s.suffix == suffixCA && c.provider() == kubeadmProvider &&
		!producer.Get("spec", "secretTemplate", "labels", clusterNameLabel).Exists() {
		c.Warnf(finding.SecretLabel, producer.place(),
			"it does not give %s the label %s, without which Cluster API waits for that Secret forever",
			c.secretName(s.suffix).Name, clusterNameLabel).
			Fixf("add to spec.secretTemplate.labels: %s: %s", clusterNameLabel, c.Name)
	}
	if producer.Text("spec", "privateKey", "algorithm") == "Ed25519" && slices.Contains(s.consumers, keycheck.Kubeadm) {
		c.Errorf(finding.KeyType, producer.place(), "it asks for an Ed25519 key; kubeadm takes only RSA and ECDSA").
			Fixf("set spec.privateKey.algorithm to RSA or ECDSA")
	}
}

// wantedAt names the absent Secret, at the line that calls for it.
func (c *clusterCheck) wantedAt(s slot) finding.Place {
	place := c.place()
	if s.origin == supplied {
		place = c.controlPlane.at(c.configuration("etcd", "external"))
	}
	place.Object = ref{kindSecret, c.Namespace, c.secretName(s.suffix).Name}.String()
	return place
}

func (c *clusterCheck) producerOf(s slot) string {
	if producer := c.producers[c.secretName(s.suffix)]; producer != nil {
		return producer.String()
	}
	if s.origin == supplied && c.managedEtcd() {
		return "the controller of managedExternalEtcdRef"
	}
	return ""
}

func (c *cluster) managedEtcd() bool {
	return c.object != nil && !c.object.Get("spec", "managedExternalEtcdRef").IsEmpty()
}

// doubtAbsence says why a Secret that we did not find may exist all the same.
func (c *clusterCheck) doubtAbsence(s slot) string {
	switch {
	case c.Name == unnamed && (!c.local || isTemplate(c.controlPlane) ||
		c.lookalikes.suffixes[types.NamespacedName{Namespace: c.Namespace, Name: s.suffix}]):
		return "the cluster's name is not known"
	case !c.local && hasVariable(c.Name):
		return "its name has a variable"
	case c.local && s.origin == generated && c.initialized():
		return "it is not in the input"
	}
	return ""
}

func (s slot) contents() string {
	if s.role == trustedCA {
		return "etcd's CA certificate as " + certKey
	}
	return "the API server's client pair as " + certKey + " and " + keyKey
}

// kubeadmNames are those under which a user has the files, where kubeadm's differ from the Secret's.
var kubeadmNames = map[string]string{
	"etcd.crt": "etcd-ca.crt", "etcd.key": "etcd-ca.key", "sa.crt": "sa.pub",
	"proxy.crt": "front-proxy-ca.crt", "proxy.key": "front-proxy-ca.key",
}

// createCommand names local files, never the node's paths: run on a node of the management
// cluster, those would pick up that cluster's own keys.
func (c *clusterCheck) createCommand(s slot) problem.Command {
	words := []string{"create", "secret", "generic", c.secretName(s.suffix).Name, "-n", c.Namespace}
	for _, key := range s.role.keys() {
		file := s.suffix + path.Ext(key)
		words = append(words, "--from-file="+key+"="+cmp.Or(kubeadmNames[file], file))
	}
	return problem.Kubectl(words...).And(c.labelCommand(s))
}
