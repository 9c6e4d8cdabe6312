package bundle

import (
	"bytes"
	"encoding/asn1"
	"errors"
	"fmt"
	"regexp"
)

var errJavaKeyStore = errors.New("is a Java keystore (JKS or JCEKS), which is not supported; " +
	"convert it with 'keytool -importkeystore -deststoretype PKCS12'")

func isJavaKeyStore(data []byte) bool {
	return bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}) ||
		bytes.HasPrefix(data, []byte{0xce, 0xce, 0xce, 0xce})
}

// algorithm is one that the libraries reject without naming it.
type algorithm struct {
	name string
	id   asn1.ObjectIdentifier
}

var (
	curves = []algorithm{
		{"secp256k1", asn1.ObjectIdentifier{1, 3, 132, 0, 10}},
		{"brainpoolP256r1", asn1.ObjectIdentifier{1, 3, 36, 3, 3, 2, 8, 1, 1, 7}},
		{"brainpoolP384r1", asn1.ObjectIdentifier{1, 3, 36, 3, 3, 2, 8, 1, 1, 11}},
		{"brainpoolP512r1", asn1.ObjectIdentifier{1, 3, 36, 3, 3, 2, 8, 1, 1, 13}},
		{"P-192", asn1.ObjectIdentifier{1, 2, 840, 10045, 3, 1, 1}},
		{"SM2", asn1.ObjectIdentifier{1, 2, 156, 10197, 1, 301}},
		{"Ed448", asn1.ObjectIdentifier{1, 3, 101, 113}},
	}
	ciphers = []algorithm{
		{"PBE-MD5-DES", asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 3}},
		{"PBE-SHA1-DES", asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 10}},
		{"PBE-SHA1-RC4-128", asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 1}},
		{"PBE-SHA1-3DES", asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}},
		{"PBE-SHA1-2DES", asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 4}},
		{"CAMELLIA-128-CBC", asn1.ObjectIdentifier{1, 2, 392, 200011, 61, 1, 1, 1, 2}},
		{"DES-CBC", asn1.ObjectIdentifier{1, 3, 14, 3, 2, 7}},
		{"RC2-CBC", asn1.ObjectIdentifier{1, 2, 840, 113549, 3, 2}},
		{"ARIA-128-CBC", asn1.ObjectIdentifier{1, 2, 410, 200046, 1, 1, 2}},
		{"ARIA-192-CBC", asn1.ObjectIdentifier{1, 2, 410, 200046, 1, 1, 7}},
		{"ARIA-256-CBC", asn1.ObjectIdentifier{1, 2, 410, 200046, 1, 1, 12}},
		{"SM4-CBC", asn1.ObjectIdentifier{1, 2, 156, 10197, 1, 104, 2}},
		{"CAMELLIA-192-CBC", asn1.ObjectIdentifier{1, 2, 392, 200011, 61, 1, 1, 1, 3}},
		{"CAMELLIA-256-CBC", asn1.ObjectIdentifier{1, 2, 392, 200011, 61, 1, 1, 1, 4}},
	}
	// pemCiphers are those of OpenSSL's older PEM form that can be read.
	pemCiphers = []string{"DES-CBC", "DES-EDE3-CBC", "AES-128-CBC", "AES-192-CBC", "AES-256-CBC"}
	cipherName = regexp.MustCompile(`^[A-Z0-9-]{1,24}$`)
)

// firstNamed returns the first of the algorithms whose identifier is in der, or "".
func firstNamed(algorithms []algorithm, der []byte) string {
	for _, a := range algorithms {
		if id, err := asn1.Marshal(a.id); err == nil && bytes.Contains(der, id) {
			return a.name
		}
	}
	return ""
}

// nameCurve replaces the failure to read der with its cause, if that is the curve.
func nameCurve(err error, der []byte) error {
	if err == nil {
		return nil
	}
	if curve := firstNamed(curves, der); curve != "" {
		return fmt.Errorf(
			"uses the curve %s, which browsers and Kubernetes do not support; "+
				"have it reissued with P-256, P-384 or RSA",
			curve,
		)
	}
	return err
}

func unsupportedCipher(name string) error {
	return fmt.Errorf("is encrypted with the cipher %s, which is not supported; convert it with 'openssl pkey -aes256'",
		name)
}
