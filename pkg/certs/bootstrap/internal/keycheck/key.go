package keycheck

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/rsa"
	"slices"

	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/client-go/util/keyutil"

	"github.com/kubectl-secrets/kubectl-secrets/internal/encryptionconfig"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// Consumer is a program that is stricter about keys than crypto/tls is.
type Consumer string

const (
	// ClusterAPI reads the first PEM block only, whatever its label.
	ClusterAPI Consumer = "Cluster API"
	// Kubeadm goes by the label, and takes only RSA and ECDSA.
	Kubeadm Consumer = "kubeadm"
	// Kops has the same rules as kubeadm.
	Kops Consumer = "kOps"
)

const (
	// crypto/rsa refuses to use a shorter key.
	leastRSABits = 1024
	soundRSABits = 2048
)

var rewriteKey = problem.Shell("openssl", "pkey", "-in", "OLD.key", "-out", "NEW.key")

// Pair checks that both items parse, that the consumers take the key, and that it belongs
// to the first certificate. key may be nil.
func (c Checker) Pair(item, key *Item, consumers ...Consumer) Certificates {
	certificates, signer := c.Certificates(item), c.Key(key, consumers...)
	if blocks := item.strictBlocks(); certificates != nil && slices.Contains(consumers, ClusterAPI) &&
		len(blocks) > 0 && !material.IsCertificate(blocks[0]) {
		c.Faultf(finding.PEMForm, item, "has another PEM block before the certificate; "+
			"%s reads only the first", ClusterAPI).
			Fixf("keep only the certificate in it").
			Run(problem.Shell("openssl", "x509", "-in", "OLD.crt", "-out", "NEW.crt"))
	}
	if certificates == nil || signer == nil || material.Matches(signer, certificates[0]) {
		return certificates
	}
	f := c.Faultf(finding.KeyMismatch, key, "(%s) is not the key of %s (%s)",
		material.DescribeKey(signer.Public()), item.Name, Describe(certificates[0]))
	f.Fixf("use the key that the certificate was issued for")
	for i, certificate := range certificates {
		if material.Matches(signer, certificate) {
			f.Fixf("the key belongs to certificate %d of %s: move that one to the top", i+1, item.Name)
		}
	}
	return certificates
}

// ServiceAccount checks the pair that signs and verifies tokens.
func (c Checker) ServiceAccount(public, key *Item) {
	publicKeys, signer := read(c, public, material.ParsePublicKeys), c.Key(key, Kubeadm)
	if publicKeys == nil || !c.tidy(public) || signer == nil {
		return
	}
	if !HasKey(publicKeys, signer.Public()) {
		c.Faultf(finding.KeyMismatch, public, "is not the public key of %s, "+
			"so every service account token would be rejected", key.Name).
			Fixf("derive it from the key").
			Run(problem.Shell("openssl", "pkey", "-in", "sa.key", "-pubout", "-out", "sa.pub"))
	}
}

// HasKey reports whether key is one of keys.
func HasKey(keys []crypto.PublicKey, key crypto.PublicKey) bool {
	return slices.ContainsFunc(keys, func(k crypto.PublicKey) bool { return material.SameKey(k, key) })
}

// Key checks that a private key parses and that the consumers take it.
func (c Checker) Key(item *Item, consumers ...Consumer) crypto.Signer {
	if item != nil && item.Redacted && !item.Unseen {
		if !bytes.Contains(item.Data, []byte(WithheldKey)) {
			c.Faultf(finding.Unparsable, item, "holds no private key").
				Fixf("put the right PEM file there")
		}
		return nil
	}
	key := read(c, item, material.ParsePrivateKey)
	if key == nil || !c.tidy(item) {
		return key
	}
	for _, consumer := range consumers {
		c.accepts(consumer, item, key)
	}
	if public, ok := key.Public().(*rsa.PublicKey); ok && public.N.BitLen() < soundRSABits {
		if public.N.BitLen() >= leastRSABits {
			c = c.Lenient()
		}
		c.Faultf(finding.KeyWeak, item, "is only %s", material.DescribeKey(public)).
			Fixf("use RSA of %d bits or more, or ECDSA", soundRSABits)
	}
	return key
}

func (c Checker) accepts(consumer Consumer, item *Item, key crypto.Signer) {
	if consumer == ClusterAPI {
		if !material.IsPrivateKey(item.strictBlocks()[0]) {
			c.Faultf(finding.PEMForm, item, "has another PEM block, such as EC PARAMETERS, before the key; "+
				"%s reads only the first",
				consumer,
			).
				Fixf("write the key alone, under its true label").
				Run(rewriteKey)
		}
		return
	}
	if _, ok := key.(ed25519.PrivateKey); ok {
		c.Faultf(finding.KeyType, item, "is an Ed25519 key; %s takes only RSA and ECDSA", consumer).
			Fixf("make a new pair with an RSA or ECDSA key")
	} else if _, err := keyutil.ParsePrivateKeyPEM(item.Data); err != nil {
		c.Errorf(finding.PEMForm, item.Place,
			"the PEM label of %s does not name the form that the key is in, and %s goes by the label",
			item.Name, consumer).
			Fixf("write the key alone, under its true label").Run(rewriteKey)
	}
}

// EncryptionConfig validates one as the API server does. It returns nil for one that is not known to be valid.
func (c Checker) EncryptionConfig(item *Item) *apiserver.EncryptionConfiguration {
	if !c.Known(item) || item.Redacted {
		return nil
	}
	config, err := encryptionconfig.Decode(item.Data)
	if err != nil {
		c.Faultf(finding.EncryptionConfig, item, "is not a valid EncryptionConfiguration: %v", err).
			Fixf("correct it, and keep every key that Secrets were stored with; this makes a new key").
			Run(problem.Shell("head", "-c", "32", "/dev/urandom").Pipe(problem.Shell("base64")))
	}
	return config
}
