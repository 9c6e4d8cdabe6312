package capi

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// wholeSecret is a Secret that an RKE2 config reads by fixed keys.
type wholeSecret struct {
	reference manifest.Value
	what      string
	check     func(*clusterCheck, *secret)
}

func rke2Secrets(config *object) []wholeSecret {
	if kinds[config.kind].provider != rke2 {
		return nil
	}
	server := config.config.Get("serverConfig")
	all := []wholeSecret{
		{server.Get("externalDatastoreSecret"), "the datastore's address", (*clusterCheck).checkDatastore},
		{server.Get("secretsEncryption", "encryptionKeySecret"), "the encryption key",
			func(c *clusterCheck, s *secret) {
				c.checkEncryptionKey(s, server.Text("secretsEncryption", "provider"))
			}},
	}
	for name, registry := range config.config.Fields("privateRegistriesConfig", "configs") {
		all = append(all,
			wholeSecret{registry.Get("tls", "tlsConfigSecret"), "the TLS material of registry " + name,
				func(c *clusterCheck, s *secret) {
					// The registry may never ask for the client certificate.
					c.checkClientTLS(c.Lenient(), s, "ca.crt", certKey, keyKey)
				}},
			wholeSecret{registry.Get("authSecret"), "the login of registry " + name,
				(*clusterCheck).checkRegistryLogin},
		)
	}
	return slices.DeleteFunc(all, func(s wholeSecret) bool { return s.reference.Text("name") == "" })
}

func (c *clusterCheck) demandKey(s *secret, key string) *keycheck.Item {
	if s.data[key] == nil {
		c.Errorf(finding.SecretKeyMissing, s.place, "it has no %s, only %q, so no machine gets its bootstrap data", key,
			s.keys()).Fixf("add %s to the Secret", key)
	}
	return s.data[key]
}

func (c *clusterCheck) checkDatastore(s *secret) {
	c.checkNotEmpty(c.demandKey(s, "endpoint"))
	c.checkClientTLS(c.Checker, s, "ca.pem", "cert.pem", "key.pem")
}

// checkClientTLS checks an optional CA and an optional client pair. The CA is for the server's
// certificate, so the pair may be another's. validity reports dates and usages.
func (c *clusterCheck) checkClientTLS(validity keycheck.Checker, s *secret, ca, certificate, key string) {
	validity.Leaf(s.data[ca], c.Certificates(s.data[ca]), keycheck.Issuer{})
	if s.data[certificate] != nil || s.data[key] != nil {
		item := c.demandKey(s, certificate)
		validity.Leaf(item, c.Pair(item, c.demandKey(s, key)), keycheck.Issuer{}, x509.ExtKeyUsageClientAuth)
	}
}

func (c *clusterCheck) checkRegistryLogin(s *secret) {
	if s.data["identity-token"] == nil {
		c.demandKey(s, "username")
		c.demandKey(s, "password")
	}
}

const wrappedKey = `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
"resources": [{"resources": ["secrets"], "providers": [{%q: {"keys": [{"name": "key", "secret": %q}]}}]}]}`

// checkEncryptionKey validates the config that the provider wraps the key's bytes in.
func (c *clusterCheck) checkEncryptionKey(s *secret, provider string) {
	key := c.demandKey(s, "encryptionKey")
	if key == nil {
		return
	}
	if provider != "secretbox" {
		provider = "aescbc"
	}
	wrapped := *key
	wrapped.Data = fmt.Appendf(nil, wrappedKey, provider, base64.StdEncoding.EncodeToString(key.Data))
	for _, f := range finding.Escalate(finding.EncryptionConfig, c.Record(func() { c.EncryptionConfig(&wrapped) })) {
		f.Fixf("store the key's own bytes, not base64 of them; this makes one for a new cluster").
			Run(problem.Shell("head", "-c", "32", "/dev/urandom").To("encryptionKey"))
	}
}
