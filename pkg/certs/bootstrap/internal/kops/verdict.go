package kops

import (
	"cmp"
	"crypto/x509"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// The provider reads the stored primary into its state on every refresh, and on every
// update replaces the whole keyset by the one pair in its secrets block. It has no way
// to delete a CA.

const (
	fixUnknown       = "apply what produces it first, with -target, and plan again"
	emptyBlockCaveat = "With that block, each later update rewrites the keyset to one pair, which breaks a staged rotation, so apply nothing during one"
)

func (c comparison) checkResource(r resource, place finding.Place) {
	if r.does("delete") {
		c.Errorf(finding.KopsDestroyed, place, "the plan destroys cluster %s, and its CA with it", r.name).
			Fixf("unless that is the aim, undo the change that forces it, such as one of name, and set lifecycle { prevent_destroy = true }")
		return
	}
	if r.undecided {
		c.Unverifiedf(finding.ValueUnknown, place, "the plan does not yet know this cluster's name or settings, so what it does to the CA is not known").Fixf(fixUnknown)
		return
	}
	var inState *x509.Certificate
	if r.after.Text(certAttribute) == "" || r.after.Text(certAttribute) == r.before.Text(certAttribute) {
		inState = c.checkPair(r.before, place)
	} else if certificates, err := material.ParseCertificates([]byte(r.before.Text(certAttribute))); err == nil {
		inState = certificates[0] // It is on its way out, so its faults do not matter.
	}
	agrees := c.compareState(inState, place)
	if !r.planned() {
		if agrees && inState != nil {
			c.Unverifiedf(finding.KopsOriginUnknown, place, "a state cannot show whether its CA (%s) is declared or generated, nor what the next plan does to it", keycheck.Describe(inState)).
				Fixf("check a plan").Run(problem.Shell("terraform", "plan", "-out=tfplan").
				And(problem.Shell("terraform", "show", "-json", "tfplan")).Pipe(problem.Again("--terraform=-")))
		}
		return
	}
	c.checkRemovals(r, place)
	planned := inState
	switch {
	case r.declares(certAttribute) != r.declares(keyAttribute):
		c.Errorf(finding.KopsIncomplete, place, "only one of %s and %s is declared; the provider fails, or pairs it with the other half from its state", certAttribute, keyAttribute).
			Fixf("declare both, or neither")
		return
	case r.awaitsApply(certAttribute) || r.awaitsApply(keyAttribute):
		c.checkUnknownWrite(r, inState, place)
		return
	case r.after.Text(certAttribute) == "":
		planned = nil
	case r.after.Text(certAttribute) != r.before.Text(certAttribute) || r.after.Text(keyAttribute) != r.before.Text(keyAttribute):
		planned = c.checkPair(r.after, place)
		if planned == nil {
			return
		}
	}
	if planned != nil && (r.does("create") || r.does("update")) {
		agrees = c.checkWrite(r, planned, inState, place) && agrees
	}
	if agrees {
		c.reportOrigin(r, cmp.Or(planned, inState), place)
	}
}

func (c comparison) checkPair(secrets manifest.Value, place finding.Place) *x509.Certificate {
	if secrets.Text(certAttribute) == "" {
		return nil
	}
	item := func(attribute string) *keycheck.Item {
		return &keycheck.Item{Place: place, Name: attribute, Data: []byte(secrets.Text(attribute))}
	}
	ca := cmp.Or(c.CA(item(certAttribute), item(keyAttribute), keycheck.Kops)...)
	checkUsages(c.Checker, item(certAttribute), ca)
	return ca
}

// compareState reports whether the CA in Terraform's state is the one in use.
func (c comparison) compareState(inState *x509.Certificate, place finding.Place) bool {
	switch stored := c.storedCA(); {
	case inState == nil:
	case stored != nil && !stored.Equal(inState):
		c.Warnf(finding.KopsStaleState, place, "Terraform's state has another CA (%s) than the store's primary (%s)", keycheck.Describe(inState), keycheck.Describe(stored)).
			Fixf("copy the store again if the copy is old; otherwise refresh the state before you plan again").
			Run(problem.Shell("terraform", "apply", "-refresh-only"))
		return false
	case c.live == nil || c.live.uses(inState):
	case stored == nil:
		c.Errorf(finding.KopsDrifted, place, "the live cluster's CA (%s) is not the one in Terraform's state (%s)", c.live, keycheck.Describe(inState)).
			Fixf("make sure that --context names this cluster, and add --kops-state to tell a rotation from a replaced CA")
		return false
	default:
		return false // The store's own comparison has said so.
	}
	return true
}

func (c comparison) checkRemovals(r resource, place finding.Place) {
	if !r.does("update") {
		return
	}
	if r.before.Text(certAttribute) != "" && !r.after.Exists() && !r.isUnknown(certAttribute) {
		c.Warnf(finding.KopsPhantomRemoval, place, "with no secrets block, every plan shows the CA being removed. The CA is safe, as the provider cannot delete it, but each apply raises revision and sets off kops_cluster_updater").
			Fixf("add an empty block. " + emptyBlockCaveat + ". The block is: secrets {}")
	}
	if r.isUnknown(dockerAttribute) && r.unknown.Text() != "true" {
		c.Unverifiedf(finding.ValueUnknown, place, "%s is not known until apply; if it is empty, the stored one is deleted", dockerAttribute).Fixf(fixUnknown)
	}
	if r.before.Text(dockerAttribute) != "" && r.after.Text(dockerAttribute) == "" && !r.isUnknown(dockerAttribute) {
		c.Errorf(finding.KopsDockerConfigRemoval, place, "the apply deletes the store's dockerconfig, so new nodes lose their registry credentials").
			Fixf("declare it: secrets { %s = file(\"config.json\") }", dockerAttribute)
	}
}

func (c comparison) reportOrigin(r resource, ca *x509.Certificate, place finding.Place) {
	sides := []string{"Terraform's state"}
	if c.storedCA() != nil {
		sides = append(sides, "the store")
	}
	if c.live != nil {
		sides = append(sides, "the live cluster")
	}
	switch in := strings.Join(sides, " and "); {
	case ca == nil && r.before.Text(certAttribute) != "":
	case ca == nil && c.storedCA() != nil:
		c.Infof(finding.KopsGenerated, place, "no CA is declared, so the stored one (%s) stays", keycheck.Describe(c.storedCA()))
	case ca == nil:
		f := c.Infof(finding.WillBeGenerated, place, "no CA is declared, so kOps generates one; its private key will be in Terraform's state")
		if !r.after.Exists() {
			f.Fixf("add an empty block now, or every later plan will show that CA being removed. " + emptyBlockCaveat + ". The block is: secrets {}")
		}
	case r.before.Text(certAttribute) == "":
		c.Infof(finding.KopsManaged, place, "Terraform declares the CA (%s), and will store it", keycheck.Describe(ca))
	case r.declares(certAttribute):
		c.Infof(finding.KopsManaged, place, "Terraform declares the CA (%s); it is the one in %s", keycheck.Describe(ca), in)
	case r.after.Exists() && !r.configured.Exists():
		c.Unverifiedf(finding.KopsOriginUnknown, place, "the plan keeps the CA (%s), but does not show whether it is declared, as with a dynamic block", keycheck.Describe(ca))
	default:
		c.Infof(finding.KopsGenerated, place, "the CA (%s) is kOps's own, not declared; it is the one in %s. Its private key is in that state, so guard it", keycheck.Describe(ca), in)
	}
}
