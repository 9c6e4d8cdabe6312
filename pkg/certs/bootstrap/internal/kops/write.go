package kops

import (
	"cmp"
	"crypto/x509"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// checkWrite reports whether writing the planned CA leaves the cluster as it is.
func (c comparison) checkWrite(r resource, planned, inState *x509.Certificate, place finding.Place) (harmless bool) {
	const rotate = "declare the current CA, or none, with an empty secrets block and a fresh plan; to change it, use the keypair rotation of kOps"
	harmless = c.keepsRotation(place)
	switch current := cmp.Or(c.storedCA(), inState); {
	case current != nil && !material.SameKey(current.PublicKey, planned.PublicKey):
		c.Errorf(finding.KopsReplacement, place, "the apply replaces the CA (%s) by another (%s) with no overlap, so old and new nodes will not trust each other", keycheck.Describe(current), keycheck.Describe(planned)).Fixf(rotate)
	case current == nil && c.live != nil && !c.live.uses(planned):
		c.Errorf(finding.KopsReplacement, place, "the apply stores another CA (%s) than the live cluster's (%s)", keycheck.Describe(planned), c.live).Fixf(rotate)
	case current != nil && !current.Equal(planned):
		c.Warnf(finding.KopsReissued, place, "the apply replaces the CA's certificate (%s) by another with the same key (%s), and nodes will be rolled", keycheck.Describe(current), keycheck.Describe(planned)).
			Fixf("if that is not the aim, declare the stored certificate")
	case inState != nil && (r.after.Text(certAttribute) != r.before.Text(certAttribute) || r.after.Text(keyAttribute) != r.before.Text(keyAttribute)) && inState.Equal(planned):
		c.Warnf(finding.KopsReformatted, place, "the declared CA is the stored one in other PEM text, so every plan shows a change and sets off kops_cluster_updater").
			Fixf("declare the certificate alone, and the key as kOps writes it").
			Run(problem.Shell("openssl", "pkey", "-traditional", "-in", "ca.key"))
	default:
		return harmless
	}
	return false
}

// checkUnknownWrite reports what is certain of a write whose certificate or key is not known.
func (c comparison) checkUnknownWrite(r resource, inState *x509.Certificate, place finding.Place) {
	c.Unverifiedf(finding.ValueUnknown, place, "the CA that the apply stores is not known until then, so it may replace the cluster's").Fixf(fixUnknown)
	if text := r.after.Text(certAttribute); text == "" {
		c.keepsRotation(place)
	} else if planned := c.CA(&keycheck.Item{Place: place, Name: certAttribute, Data: []byte(text)}, nil); planned != nil && !planned[0].Equal(inState) {
		c.checkWrite(r, planned[0], inState, place)
	} else {
		c.keepsRotation(place)
	}
}

func (c comparison) keepsRotation(place finding.Place) bool {
	trusted := 0
	if c.stored != nil {
		trusted = len(c.stored.trusted())
	} else if c.live != nil {
		trusted = len(c.live.published)
	}
	if trusted <= 1 {
		return true
	}
	c.Errorf(finding.KopsRotationFlattened, place, "the apply writes a keyset of one pair over the %d that are trusted, and so cuts a rotation short", trusted).
		Fixf("finish the rotation with kops first, and then plan again")
	return false
}
