package capi

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

func (c *clusterCheck) checkKubeconfig(item *keycheck.Item) {
	var serverCA, clientCA keycheck.Issuer
	switch c.provider() {
	case kubeadmProvider:
		serverCA, clientCA = c.issuers[suffixCA], c.issuers[suffixCA]
	case k3s, rke2:
		serverCA, clientCA = c.issuers[suffixCA], c.issuers[suffixClientCA]
	}
	//nolint:unparam // Other callers of Kubeconfig can open the file.
	refuse := func(field, file string) *keycheck.Item {
		c.Errorf(finding.KubeconfigInvalid, item.Place,
			"%s in %s names the local file %s, which the controllers do not have", field, item.Name, file).
			Fixf("embed the files").Run(keycheck.Flatten)
		return nil
	}
	var config *keycheck.Kubeconfig
	findings := c.Record(func() { config = c.Kubeconfig(item, serverCA, clientCA, refuse) })
	found := c.secrets[c.secretName(suffixKubeconfig)]
	foreign := pick.Where(findings, keycheck.IsOfAnotherCA)
	if c.initialized() && foreign != nil && config.Trusted != nil {
		for _, f := range foreign {
			f.Fixf("%s", c.fixForAnotherCA(found))
		}
		return
	}
	if config == nil || !strings.HasPrefix(c.controlPlaneKind, kindKCP) {
		return
	}
	if name := c.secretName(suffixCA).Name; slices.Contains(c.generated, name) {
		f := c.Warnf(finding.KubeconfigCA, item.Place,
			"there is a kubeconfig but no %s, so it will not match the CA that gets generated", name).
			Fixf("supply the CA that it was made from; only for a cluster that has never run, you can delete the " +
				"kubeconfig Secret")
		if !c.local && config.Client != nil {
			f.Severity = finding.Error
		}
	}
	if found.secretType != managedSecretType && !found.controlled {
		c.Infof(finding.KubeconfigNotRenewed, found.place, "its type is %s, not %s, so Cluster API will never renew it",
			cmp.Or(found.secretType, corev1.SecretTypeOpaque), managedSecretType)
		return
	}
	remake := problem.Kubectl("delete", "secret", found.Name, "-n", found.Namespace)
	for _, f := range foreign {
		if found.source == nil {
			f.Fixf("if this kubeconfig reaches a running cluster, keep it, and restore %s. "+
				"Only if the cluster has never run, have a new one generated", serverCA.Name).Run(remake)
		}
	}
	f := c.checkRenewal(config, found)
	if f == nil {
		return
	}
	f.Fixf("create it again as type Opaque, and renew it yourself")
	// Deleting it is safe only where Cluster API can make the next one from the same CA.
	hasSigner := serverCA.Certificates != nil && c.held[suffixCA][keyKey] != nil
	if hasSigner && found.source == nil && foreign == nil {
		f.Fixf("to keep it, create it again as type Opaque. Otherwise save a copy, and have a new one generated").
			Run(remake)
	}
}

// renewalAhead is how long before its expiry KubeadmControlPlane renews a kubeconfig.
const renewalAhead = 365 * 24 * time.Hour / 2

// checkRenewal follows KubeadmControlPlane, which tries it before all work on machines, and stops if it fails.
func (c *clusterCheck) checkRenewal(config *keycheck.Kubeconfig, found *secret) *finding.Finding {
	const halts = "so KubeadmControlPlane fails on it, and creates or replaces no machine"
	var due time.Time
	for _, name := range slices.Sorted(maps.Keys(config.AuthInfos)) {
		chain, err := material.ParseCertificates(config.AuthInfos[name].ClientCertificateData)
		if err != nil {
			return c.Errorf(finding.KubeconfigNotRenewed, found.place,
				"its user %q has no embedded client certificate, %s", name, halts)
		}
		if at := chain[0].NotAfter.Add(-renewalAhead); due.IsZero() || at.Before(due) {
			due = at
		}
	}
	switch {
	case config.Clusters[c.Name] != nil || hasVariable(c.Name):
		return nil
	case due.Before(c.Now):
		return c.Errorf(finding.KubeconfigNotRenewed, found.place,
			"it is due for renewal and has no cluster entry named %q, %s", c.Name, halts)
	}
	return c.Warnf(finding.KubeconfigNotRenewed, found.place,
		"it has no cluster entry named %q, so KubeadmControlPlane will stop work when it is due for renewal, on %s",
		c.Name, due.Format(time.DateOnly))
}

// fixForAnotherCA is for a running cluster, whose nodes still have the CA that its kubeconfig was made from.
func (c *cluster) fixForAnotherCA(kubeconfig *secret) string {
	if kubeconfig.replaces != nil {
		return "leave this Secret out of the input: it would overwrite the running cluster's kubeconfig"
	}
	return "keep this kubeconfig: it may be the last credential that works. If it still reaches the cluster, the CA " +
		"was replaced, so restore " + c.secretName(suffixCA).Name + " from a backup or a control-plane node"
}
