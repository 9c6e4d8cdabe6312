// Package bundle turns what certificate authorities hand out, in any format and order,
// into one key and the chain that a server should present with it.
package bundle

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// Contents are the certificates and keys of some files, each once.
type Contents struct {
	Certificates []*x509.Certificate
	Keys         []crypto.Signer
}

// Add reads PEM, DER, PKCS#7 or PKCS#12. Like those of package material, its errors are
// predicates, to follow the file's name.
func (c *Contents) Add(data, passphrase []byte) error {
	if isJavaKeyStore(data) {
		return errJavaKeyStore
	}
	// Text can start with the byte of a SEQUENCE, "0", but no PEM is one SEQUENCE to its end.
	var outer asn1.RawValue
	if rest, err := asn1.Unmarshal(data, &outer); err == nil && outer.Tag == asn1.TagSequence &&
		!bytes.Contains(rest, []byte("-----")) {
		return nameCurve(c.addDER(data, outer, passphrase), data)
	}
	blocks, err := material.Blocks(data)
	if err != nil {
		if slip := material.SlipOf(err); slip != material.NotPEM && slip != material.Placeholder {
			return err
		}
		// Azure Key Vault hands out PKCS#12 as bare base64.
		text, _ := files.Text(data)
		if der, err := base64.StdEncoding.AppendDecode(nil,
			bytes.Join(bytes.Fields(text), nil)); err == nil && len(der) > 1 && der[0] == 0x30 &&
			der[1] >= 0x80 {
			return c.Add(der, passphrase)
		}
		if material.SlipOf(err) == material.NotPEM {
			return errUnknownFormat
		}
		return err
	}
	if !slices.ContainsFunc(blocks, isUseful) {
		_, err := material.ParseCertificates(data)
		return err
	}
	for _, block := range blocks {
		if err := c.addBlock(block, passphrase); err != nil {
			return nameCurve(err, block.Bytes)
		}
	}
	return nil
}

// trustedCertificate is OpenSSL's label for a certificate that is followed by trust settings.
const trustedCertificate = "TRUSTED CERTIFICATE"

var errUnknownFormat = errors.New("is not PEM, DER, PKCS#7 or PKCS#12, or is cut short")

func isUseful(block *pem.Block) bool {
	return material.IsCertificate(block) || material.IsPrivateKey(block) || block.Type == "PKCS7" ||
		block.Type == trustedCertificate
}

func (c *Contents) addBlock(block *pem.Block, passphrase []byte) error {
	switch {
	case material.IsEncrypted(block):
		return c.addKey(decryptBlock(block, passphrase))
	case material.IsPrivateKey(block):
		return c.addKey(material.ParsePrivateKey(pem.EncodeToMemory(block)))
	case block.Type == trustedCertificate:
		var certificate asn1.RawValue
		_, _ = asn1.Unmarshal(block.Bytes, &certificate) // Nothing is no certificate either.
		return c.addCertificatesDER(certificate.FullBytes)
	case isUseful(block):
		// Microsoft's CA labels PKCS#7 as a certificate.
		return c.addCertificatesDER(block.Bytes)
	}
	return nil
}

// addDER tells the formats apart by their first field.
func (c *Contents) addDER(data []byte, outer asn1.RawValue, passphrase []byte) error {
	var first, second asn1.RawValue
	rest, err := asn1.Unmarshal(outer.Bytes, &first)
	if err == nil {
		_, err = asn1.Unmarshal(rest, &second)
	}
	switch {
	case err != nil:
		return errUnknownFormat
	case first.Tag == asn1.TagInteger && bytes.Equal(first.Bytes, []byte{3}):
		return c.addPKCS12(outer.FullBytes, passphrase)
	case first.Tag == asn1.TagInteger:
		return c.addKey(material.ParsePrivateKeyDER(outer.FullBytes))
	case second.Tag == asn1.TagOctetString:
		return c.addKey(decryptPKCS8(outer.FullBytes, passphrase))
	}
	return c.addCertificatesDER(data)
}

// signedData is PKCS#7 as far as its certificates.
type signedData struct {
	ContentType asn1.ObjectIdentifier
	Content     struct {
		Version          int
		Digests, Content asn1.RawValue
		Certificates     asn1.RawValue `asn1:"tag:0"`
	} `asn1:"explicit,tag:0"`
}

func (c *Contents) addCertificatesDER(der []byte) error {
	var pkcs7 signedData
	if _, err := asn1.Unmarshal(der, &pkcs7); err == nil {
		der = pkcs7.Content.Certificates.Bytes
	}
	certificates, err := x509.ParseCertificates(der)
	switch {
	case err != nil && err.Error() == "x509: negative serial number":
		return errors.New("holds a certificate with a negative serial number, which many clients reject")
	case err != nil || len(certificates) == 0:
		// The library's message can quote the input, which may be a key.
		return errors.New("holds something that is not a valid X.509 certificate")
	}
	c.addCertificates(certificates...)
	return nil
}

func (c *Contents) addCertificates(certificates ...*x509.Certificate) {
	for _, certificate := range certificates {
		// Past the limit, one more is enough for Assemble to refuse.
		if len(c.Certificates) <= maxCertificates && !slices.ContainsFunc(c.Certificates, certificate.Equal) {
			c.Certificates = append(c.Certificates, certificate)
		}
	}
}

func (c *Contents) addKey(key crypto.Signer, err error) error {
	if err == nil &&
		!slices.ContainsFunc(c.Keys,
			func(other crypto.Signer) bool { return material.SameKey(key.Public(), other.Public()) }) {
		c.Keys = append(c.Keys, key)
	}
	return err
}
