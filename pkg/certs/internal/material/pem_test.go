package material

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func labelled(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func TestUntidyPEMReadsLikeCleanPEM(t *testing.T) {
	ca := testcert.NewCA("ca")
	leaf := ca.Issue("leaf")
	first, second := string(leaf.CertPEM()), string(ca.CertPEM())
	for name, text := range map[string]string{
		"clean":         first + second,
		"CRLF":          strings.ReplaceAll(first+second, "\n", "\r\n"),
		"BOM on each":   "\ufeff" + strings.TrimSpace(first) + "\ufeff" + second,
		"text around":   "Bag Attributes\n" + first + "subject=CN=ca\n" + second + "bye",
		"indented":      strings.ReplaceAll("\n"+first+second, "\n", "\n    "),
		"run together":  strings.TrimSpace(first) + second,
		"key in middle": first + string(leaf.KeyPEM()) + second,
	} {
		certificates, err := ParseCertificates([]byte(text))
		if err != nil || string(EncodeCertificates(certificates...)) != first+second {
			t.Errorf("%s: got %d certificates, %v", name, len(certificates), err)
		}
	}
}

func TestEveryKeyFormMatchesItsCertificate(t *testing.T) {
	rsaKey, _ := rsa.GenerateKey(rand.Reader, 2048)
	_, edKey, _ := ed25519.GenerateKey(rand.Reader)
	withRSA, withEd := testcert.NewCA("rsa", testcert.WithKey(rsaKey)), testcert.NewCA("ed", testcert.WithKey(edKey))
	withEC, other := testcert.NewCA("ec"), testcert.NewCA("other")
	sec1, _ := x509.MarshalECPrivateKey(withEC.Key.(*ecdsa.PrivateKey))
	for _, c := range []struct {
		pair       *testcert.Pair
		text, kind string
	}{
		{withRSA, labelled("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey)), "RSA 2048"},
		{withRSA, string(withRSA.KeyPEM()), "RSA 2048"},
		{withEC, labelled("EC PARAMETERS", []byte{6, 0}) + labelled("EC PRIVATE KEY", sec1), "ECDSA P-256"},
		{withEd, string(withEd.CertPEM()) + string(withEd.KeyPEM()), "Ed25519"},
	} {
		key, err := ParsePrivateKey([]byte(c.text))
		if err != nil {
			t.Fatalf("%s: %v", c.kind, err)
		}
		if !Matches(key, c.pair.Cert) || Matches(key, other.Cert) || DescribeKey(key.Public()) != c.kind {
			t.Errorf("%s: read as %s, or matched to the wrong certificate", c.kind, DescribeKey(key.Public()))
		}
		if canonical, _ := EncodePrivateKey(key); !bytes.Equal(canonical, c.pair.KeyPEM()) {
			t.Errorf("%s: not encoded as PKCS#8", c.kind)
		}
		public, err := ParsePublicKeys(append(c.pair.PublicKeyPEM(), c.pair.CertPEM()...))
		if err != nil || len(public) != 2 || !SameKey(public[0], key.Public()) || !SameKey(public[1], key.Public()) {
			t.Errorf("%s: public keys differ: %v", c.kind, err)
		}
	}
}

func TestSlipsAreNamedWithoutQuotingTheInput(t *testing.T) {
	pair := testcert.NewCA("ca")
	cert, key := string(pair.CertPEM()), string(pair.KeyPEM())
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	keyLine := strings.Split(key, "\n")[2]
	for name, c := range map[string]struct {
		text string
		want Slip
	}{
		"empty":            {" \n", Empty},
		"word":             {"REDACTED", Placeholder},
		"between markers":  {"-----BEGIN RSA PRIVATE KEY-----\n<snip>\n-----END RSA PRIVATE KEY-----\n", Placeholder},
		"base64":           {encode(key), Base64},
		"base64 twice":     {encode(encode(key)), Base64},
		"certificate":      {cert, Swapped},
		"request":          {labelled("CERTIFICATE REQUEST", []byte(keyLine)), WrongContent},
		"encrypted PKCS#8": {labelled("ENCRYPTED PRIVATE KEY", []byte(keyLine)), Encrypted},
		"encrypted legacy": {strings.Replace(key, "\n", "\nProc-Type: 4,ENCRYPTED\n\n", 1), Encrypted},
		"cut short":        {key[:len(key)-30], Damaged},
		"one line":         {strings.ReplaceAll(key, "\n", " "), Damaged},
		"line missing":     {strings.Replace(key, keyLine+"\n", "", 1), Damaged},
		"no markers":       {keyLine + keyLine, NotPEM},
		"DER":              {string(pair.Cert.Raw), NotPEM},
	} {
		_, err := ParsePrivateKey([]byte(c.text))
		if SlipOf(err) != c.want || strings.Contains(err.Error(), keyLine[:8]) {
			t.Errorf("%s: got slip %d (%v), want %d", name, SlipOf(err), err, c.want)
		}
	}
	if _, err := ParseCertificates([]byte(key)); SlipOf(err) != Swapped {
		t.Errorf("a key as a certificate: %v", err)
	}
	if _, err := ParseCertificates([]byte(cert + cert[:200])); SlipOf(err) != Damaged {
		t.Errorf("a bundle that is cut short: %v", err)
	}
}

func TestValidityAt(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	certificate := &x509.Certificate{NotBefore: start, NotAfter: start.Add(10 * time.Hour)}
	for hour, want := range map[int]Validity{-1: NotYetValid, 0: Valid, 8: Valid, 9: Expiring, 10: Expiring, 11: Expired} {
		if got := ValidityAt(certificate, start.Add(time.Duration(hour)*time.Hour), 2*time.Hour); got != want {
			t.Errorf("hour %d: got %d, want %d", hour, got, want)
		}
	}
}

func TestAReissueKeepsOnlyTheSPKIHash(t *testing.T) {
	old := testcert.NewCA("ca")
	reissued := testcert.NewCA("ca", testcert.WithKey(old.Key))
	if SPKIHash(old.Cert) != SPKIHash(reissued.Cert) || Fingerprint(old.Cert) == Fingerprint(reissued.Cert) {
		t.Error("want the same SPKI hash and another fingerprint")
	}
}

func FuzzPEM(f *testing.F) {
	pair := testcert.NewCA("ca")
	f.Add(append(pair.CertPEM(), pair.KeyPEM()...))
	f.Add(pair.PublicKeyPEM())
	f.Fuzz(func(t *testing.T, data []byte) {
		_, certErr := ParseCertificates(data)
		_, keyErr := ParsePrivateKey(data)
		_, publicErr := ParsePublicKeys(data)
		for _, err := range []error{certErr, keyErr, publicErr} {
			if err != nil && SlipOf(err) == 0 {
				t.Fatalf("an error without a slip: %v", err)
			}
		}
	})
}
