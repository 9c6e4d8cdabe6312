package bundle

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

var (
	ErrNoPassphrase    = errors.New("is encrypted")
	ErrWrongPassphrase = errors.New("cannot be decrypted: the passphrase is wrong")
	errDamagedKey      = errors.New("holds an encrypted key that is damaged")
)

func decryptBlock(block *pem.Block, passphrase []byte) (crypto.Signer, error) {
	if block.Type == "ENCRYPTED PRIVATE KEY" {
		return decryptPKCS8(block.Bytes, passphrase)
	}
	if cipher, _, _ := strings.Cut(block.Headers["DEK-Info"], ","); cipherName.MatchString(cipher) &&
		!slices.Contains(pemCiphers, cipher) {
		return nil, unsupportedCipher(cipher)
	}
	if len(passphrase) == 0 {
		return nil, ErrNoPassphrase
	}
	der, err := x509.DecryptPEMBlock(block, passphrase) //nolint:staticcheck // Weak, but users have such keys.
	if err != nil && !errors.Is(err, x509.IncorrectPasswordError) {
		return nil, errDamagedKey
	}
	// This format cannot always tell a wrong passphrase from a right one.
	key, err := material.ParsePrivateKeyDER(der)
	if err != nil {
		return nil, ErrWrongPassphrase
	}
	return key, nil
}

func decryptPKCS8(der, passphrase []byte) (_ crypto.Signer, err error) {
	if cipher := firstNamed(ciphers, der); cipher != "" {
		return nil, unsupportedCipher(cipher)
	}
	if len(passphrase) == 0 {
		return nil, ErrNoPassphrase
	}
	defer survive(&err)
	key, err := pkcs8.ParsePKCS8PrivateKey(der, passphrase)
	switch {
	case err != nil && err.Error() == "pkcs8: incorrect password":
		return nil, ErrWrongPassphrase
	case err != nil:
		return nil, fmt.Errorf("cannot be decrypted (%w); convert it with 'openssl pkey'", err)
	}
	return asSigner(key)
}

func (c *Contents) addPKCS12(der, passphrase []byte) (err error) {
	defer survive(&err)
	key, first, others, err := pkcs12.DecodeChain(der, string(passphrase))
	switch {
	case errors.Is(err, pkcs12.ErrIncorrectPassword) && len(passphrase) == 0:
		return ErrNoPassphrase
	case errors.Is(err, pkcs12.ErrIncorrectPassword):
		return ErrWrongPassphrase
	case err != nil:
		return fmt.Errorf("cannot be read (%w); convert it with 'openssl pkcs12 -noenc'", err)
	}
	c.addCertificates(append(others, first)...)
	return c.addKey(asSigner(key))
}

// survive is deferred around the libraries, which panic on a ciphertext or an IV of the wrong length.
func survive(err *error) {
	if recover() != nil {
		*err = errDamagedKey
	}
}

func asSigner[Key any](key Key) (crypto.Signer, error) {
	if signer, ok := any(key).(crypto.Signer); ok {
		return signer, nil
	}
	return nil, errors.New("holds a key that is not RSA, ECDSA or Ed25519")
}
