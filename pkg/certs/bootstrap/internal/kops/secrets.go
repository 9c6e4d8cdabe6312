package kops

import (
	"encoding/json"

	"github.com/kubectl-secrets/kubectl-secrets/internal/encryptionconfig"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
)

// checkSecrets checks the two secrets that have a format.
func (s *store) checkSecrets(checker keycheck.Checker) error {
	if s.relocated("secretStore", "secrets") {
		checker.Unverifiedf(finding.KopsStoreElsewhere, s.place("secrets"), "spec.secretStore keeps the secrets elsewhere, so only those in this copy were checked").
			Fix = copyAdvice(s.config.Text("spec", "secretStore"), s.place("secrets").File)
	}
	data, _, err := s.secret(checker, "dockerconfig")
	if err != nil {
		return err
	}
	if data != nil && !json.Valid(data) {
		checker.Errorf(finding.KopsSecret, s.place("secrets", "dockerconfig"), "it does not hold JSON").
			Run(s.kops("create", "secret", "dockerconfig", "-f", "config.json", "--force"))
	}
	data, exists, err := s.secret(checker, "encryptionconfig")
	if err != nil {
		return err
	}
	place, enabled := s.place("secrets", "encryptionconfig"), s.config.Text("spec", "encryptionConfig") == "true"
	fix := problem.Advise("with a FILE that keeps every key that Secrets were stored with",
		s.kops("create", "secret", "encryptionconfig", "-f", "FILE", "--force"))
	if data == nil {
		if enabled && !exists && !s.relocated("secretStore", "secrets") {
			checker.Errorf(finding.KopsSecret, place, "spec.encryptionConfig is true but there is no such secret, so kops update fails").Fix = fix
		}
		return nil
	}
	if _, err := encryptionconfig.Decode(data); err != nil {
		checker.Errorf(finding.KopsSecret, place, "it is not a valid EncryptionConfiguration: %v", err).Fix = fix
	} else if !enabled && s.config.Exists() {
		checker.Warnf(finding.KopsSecret, place, "it is not used, and Secrets are not encrypted with it: spec.encryptionConfig is not true").
			Fixf("set spec.encryptionConfig to true").Run(s.kops("edit", "cluster"))
	}
	return nil
}

// secret returns no data for one that is absent, or that it has reported.
func (s *store) secret(checker keycheck.Checker, name string) (data []byte, exists bool, err error) {
	file, err := s.read("secrets", name)
	if file == nil || err != nil {
		return nil, false, err
	}
	var stored struct{ Data []byte }
	if json.Unmarshal(file.Data, &stored) != nil || stored.Data == nil {
		checker.Errorf(finding.KopsSecret, s.place("secrets", name), `it is not in kOps's form, {"Data":"<base64>"}`).
			Run(s.kops("create", "secret", name, "-f", "FILE", "--force"))
	}
	return stored.Data, true, nil
}
