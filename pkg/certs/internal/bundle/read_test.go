package bundle

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

const passphrase = "pässword 1"

var (
	root   = testcert.NewCA("root")
	upper  = root.Issue("upper", testcert.AsCA)
	issuer = upper.Issue("issuer", testcert.AsCA)
	leaf   = issuer.Issue("leaf")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func armour(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}

func pkcs7(certificates ...[]byte) []byte {
	signed := signedData{ContentType: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 2}}
	signed.Content.Digests = asn1.RawValue{Tag: asn1.TagSet, IsCompound: true}
	signed.Content.Content = asn1.RawValue{Tag: asn1.TagSequence, IsCompound: true}
	signed.Content.Certificates = asn1.RawValue{
		Class:      asn1.ClassContextSpecific,
		IsCompound: true,
		Bytes:      slices.Concat(certificates...),
	}
	return must(asn1.Marshal(signed))
}

type form struct {
	data               []byte
	certificates, keys int
	encrypted          bool
}

func forms() map[string]form {
	sec1 := must(x509.MarshalECPrivateKey(leaf.Key.(*ecdsa.PrivateKey)))
	encrypted := must(pkcs8.MarshalPrivateKey(leaf.Key, []byte(passphrase), nil))
	//nolint:staticcheck // The form under test.
	legacy := must(x509.EncryptPEMBlock(rand.Reader, "EC PRIVATE KEY", sec1, []byte(passphrase), x509.PEMCipherAES256))
	issuers, p7 := []*x509.Certificate{issuer.Cert}, pkcs7(issuer.Cert.Raw, leaf.Cert.Raw)
	return map[string]form{
		"PEM, all twice": {slices.Repeat(slices.Concat(leaf.KeyPEM(), leaf.CertPEM()), 2), 1, 1, false},
		"PEM after a 0":  {slices.Concat([]byte("0 s:CN=leaf\n"), leaf.CertPEM()), 1, 0, false},
		"SEC1 with parameters": {
			slices.Concat(armour("EC PARAMETERS", []byte{1}), armour("EC PRIVATE KEY", sec1)),
			0,
			1,
			false,
		},
		"DER certificates": {slices.Concat(leaf.Cert.Raw, issuer.Cert.Raw), 2, 0, false},
		"TRUSTED CERTIFICATE": {
			armour("TRUSTED CERTIFICATE", append(slices.Clone(leaf.Cert.Raw), 0x30, 0)),
			1,
			0,
			false,
		},
		"PKCS#12 in base64": {
			base64.StdEncoding.AppendEncode(nil, must(pkcs12.Modern.Encode(leaf.Key, leaf.Cert, issuers, ""))),
			2,
			1,
			false,
		},
		"DER SEC1":               {sec1, 0, 1, false},
		"DER PKCS#8":             {must(x509.MarshalPKCS8PrivateKey(leaf.Key)), 0, 1, false},
		"DER PKCS#7":             {p7, 2, 0, false},
		"PEM PKCS#7":             {armour("PKCS7", p7), 2, 0, false},
		"PKCS#7 as CERTIFICATE":  {armour("CERTIFICATE", p7), 2, 0, false},
		"DER encrypted PKCS#8":   {encrypted, 0, 1, true},
		"PEM encrypted PKCS#8":   {armour("ENCRYPTED PRIVATE KEY", encrypted), 0, 1, true},
		"PEM with Proc-Type":     {pem.EncodeToMemory(legacy), 0, 1, true},
		"PKCS#12":                {must(pkcs12.Modern.Encode(leaf.Key, leaf.Cert, issuers, passphrase)), 2, 1, true},
		"PKCS#12 with 3DES":      {must(pkcs12.LegacyDES.Encode(leaf.Key, leaf.Cert, issuers, passphrase)), 2, 1, true},
		"PKCS#12, no passphrase": {must(pkcs12.Modern.Encode(leaf.Key, leaf.Cert, issuers, "")), 2, 1, false},
	}
}

func TestAddReadsEveryForm(t *testing.T) {
	for name, f := range forms() {
		t.Run(name, func(t *testing.T) {
			var c Contents
			var given []byte
			if f.encrypted {
				given = []byte(passphrase)
				if err := c.Add(f.data, nil); !errors.Is(err, ErrNoPassphrase) {
					t.Errorf("without a passphrase: %v", err)
				}
				if err := c.Add(f.data, []byte("guess")); !errors.Is(err, ErrWrongPassphrase) {
					t.Errorf("with a wrong passphrase: %v", err)
				}
			}
			if err := c.Add(f.data, given); err != nil || len(c.Certificates) != f.certificates ||
				len(c.Keys) != f.keys {
				t.Fatalf("got %d certificates, %d keys, %v", len(c.Certificates), len(c.Keys), err)
			}
			if f.keys > 0 && !material.Matches(c.Keys[0], leaf.Cert) ||
				f.certificates > 0 && !slices.ContainsFunc(c.Certificates, leaf.Cert.Equal) {
				t.Error("it is not the leaf")
			}
		})
	}
}

func TestAddNamesWhatIsWrong(t *testing.T) {
	var unpadded struct {
		Algorithm pkix.AlgorithmIdentifier
		Data      []byte
	}
	must(asn1.Unmarshal(forms()["DER encrypted PKCS#8"].data, &unpadded))
	unpadded.Data = unpadded.Data[1:]
	for want, data := range map[string][]byte{
		"is empty":             nil,
		"or is cut short":      leaf.Cert.Raw[:200],
		"has no END line":      slices.Concat(leaf.CertPEM(), issuer.CertPEM()[:200]),
		"Java keystore":        {0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2},
		"the curve secp256k1":  armour("EC PRIVATE KEY", []byte{0x30, 0x0c, 2, 1, 1, 0xa0, 7, 6, 5, 0x2b, 0x81, 4, 0, 0x0a}),
		"cipher PBE-SHA1-3DES": armour("ENCRYPTED PRIVATE KEY", must(asn1.Marshal(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}))),
		"cipher CAMELLIA-256-CBC": pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: []byte{1},
			Headers: map[string]string{"Proc-Type": "4,ENCRYPTED", "DEK-Info": "CAMELLIA-256-CBC,00"}}),
		"signing request":         armour("CERTIFICATE REQUEST", []byte{1}),
		"not a valid X.509":       armour("CERTIFICATE", []byte{1}),
		"key that is damaged":     must(asn1.Marshal(unpadded)),
		"a key in OpenSSH's form": armour("OPENSSH PRIVATE KEY", []byte{1}),
	} {
		if err := new(Contents).Add(data, []byte(passphrase)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzAdd(f *testing.F) {
	for _, form := range forms() {
		// Mutated iteration counts would only fuzz how long key derivation takes.
		if !form.encrypted && form.certificates+form.keys < 3 {
			f.Add(form.data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var c Contents
		if err := c.Add(data, nil); err == nil && len(c.Certificates)+len(c.Keys) == 0 {
			t.Error("neither contents nor an error")
		}
	})
}
