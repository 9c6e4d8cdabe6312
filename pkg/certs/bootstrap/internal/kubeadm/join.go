package kubeadm

import (
	"cmp"
	"crypto/x509"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

var (
	tokenForm = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	hashForm  = regexp.MustCompile(`^(?i)sha256:[0-9a-f]{64}$`)
	// An AES-256 key, with which kubeadm passes the CAs to joining control-plane nodes.
	certificateKeyForm = regexp.MustCompile(`^(?i)[0-9a-f]{64}$`)

	joinCommand        = problem.Shell("kubeadm", "token", "create", "--print-join-command")
	uploadCertificates = problem.Shell("kubeadm", "init", "phase", "upload-certs", "--upload-certs")
)

// ItemOf returns a value of a config, with its place.
type ItemOf func(name string, value manifest.Value) *keycheck.Item

// CheckJoin checks the tokens, the certificate key and the CA hashes of an InitConfiguration or a JoinConfiguration.
// It reports whether there are well-formed hashes that it had no CA to compare with.
func CheckJoin(checker keycheck.Checker, config manifest.Value, ca keycheck.Issuer, itemOf ItemOf) (uncompared bool) {
	discovery := config.Get("discovery")
	tokens := []manifest.Value{discovery.Get("bootstrapToken", "token"), discovery.Get("tlsBootstrapToken")}
	for _, entry := range config.Items("bootstrapTokens") {
		tokens = append(tokens, entry.Get("token"))
	}
	for _, token := range tokens {
		if item := itemOf("the bootstrap token", token); token.Text() != "" && checker.Known(item) &&
			!tokenForm.Match(item.Data) {
			checker.Errorf(finding.JoinInvalid, item.Place,
				"the bootstrap token is not six and sixteen lower-case letters or digits around a dot, so kubeadm "+
					"refuses it").
				Fixf("under Cluster API, leave it out to have one made; otherwise make one on a control-plane node").
				Run(joinCommand)
		}
	}
	key := cmp.Or(config.Get("controlPlane"), config).Get("certificateKey")
	if item := itemOf("certificateKey", key); key.Text() != "" && checker.Known(item) &&
		!certificateKeyForm.Match(item.Data) {
		checker.Errorf(finding.JoinInvalid, item.Place, "certificateKey is not 64 hex digits, so kubeadm refuses it").
			Fixf("use the one that this prints on a control-plane node").Run(uploadCertificates)
	}
	hashes := discovery.Get("bootstrapToken", "caCertHashes")
	matched, malformed := false, false
	for _, hash := range hashes.Items() {
		known := checker.Known(itemOf("an entry of caCertHashes", hash))
		malformed = malformed || known && !hashForm.MatchString(hash.Text())
		matched = matched || !known || slices.ContainsFunc(ca.Certificates, func(certificate *x509.Certificate) bool {
			return strings.EqualFold(hash.Text(), material.SPKIHash(certificate))
		})
	}
	switch place := itemOf("caCertHashes", hashes).Place; {
	case len(hashes.Items()) == 0:
	case ca.Certificates != nil && !matched:
		checker.Errorf(finding.CAHashMismatch, place,
			"no entry of caCertHashes is the hash of %s, so nodes will refuse to join", ca.Name).
			Fixf("set it to %s; under Cluster API, leave it out to have it filled in",
				material.SPKIHash(ca.Certificates[0]))
	case malformed:
		checker.Errorf(finding.JoinInvalid, place,
			"an entry of caCertHashes is not sha256: and 64 hex digits, so kubeadm refuses it").
			Fixf("under Cluster API, leave it out to have it filled in; otherwise use the one that this prints").
			Run(joinCommand)
	default:
		return !matched
	}
	return false
}

// DoubtJoin reports the secrets in a JoinConfiguration that only the running cluster can vouch for.
func DoubtJoin(checker keycheck.Checker, config manifest.Value, itemOf ItemOf) {
	discovery := config.Get("discovery")
	for _, token := range []manifest.Value{discovery.Get("bootstrapToken", "token"),
		discovery.Get("tlsBootstrapToken")} {
		if tokenForm.MatchString(token.Text()) {
			checker.Unverifiedf(finding.JoinUnverified, itemOf("", token).Place,
				"the bootstrap token is well-formed, but only the cluster can tell whether it is known and has not "+
					"expired").
				Fixf("look for it on a control-plane node").Run(problem.Shell("kubeadm", "token", "list"))
		}
	}
	if key := config.Get("controlPlane", "certificateKey"); certificateKeyForm.MatchString(key.Text()) {
		checker.Unverifiedf(finding.JoinUnverified, itemOf("", key).Place,
			"certificateKey is well-formed, but what it opens is deleted two hours after the upload").
			Fixf("if in doubt, get a new one on a control-plane node").Run(uploadCertificates)
	}
}
