package material

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Slip is a usual reason why material cannot be read.
type Slip int

const (
	// NotPEM is anything without a PEM block that no other slip explains.
	NotPEM Slip = iota + 1
	// Empty is nothing, or only white space.
	Empty
	// Placeholder is text such as REDACTED or <your key>, alone or between PEM markers.
	Placeholder
	// Base64 is PEM under one more layer of base64 than its place takes.
	Base64
	// Damaged is a PEM block that is cut short, has lost its line breaks or does not parse.
	Damaged
	// Swapped is a private key where its certificate or public key belongs, or the reverse.
	Swapped
	// WrongContent is sound PEM of another kind, such as a signing request.
	WrongContent
	// Encrypted is a private key that needs a passphrase.
	Encrypted
)

// Error is what every parser here returns. Its text is a predicate, to follow the name
// of what was read: "tls.key" + " is empty".
type Error struct {
	Slip Slip
	text string
}

func (e *Error) Error() string { return e.text }

func slipf(slip Slip, format string, args ...any) error {
	return &Error{Slip: slip, text: fmt.Sprintf(format, args...)}
}

// SlipOf returns the slip in err's chain, or 0.
func SlipOf(err error) Slip {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Slip
	}
	return 0
}

// No key or certificate is this short, even as bare base64 of an Ed25519 key.
const shortestMaterial = 64

var placeholder = regexp.MustCompile(`(?i)\b(redacted|change[-_ ]?me|replace[-_ ]?me|placeholder|todo|snip)\b|` +
	`<[^<>]+>|\$\{.+\}|\{\{.+\}\}|\.\.\.|…|\*\*\*|x{8}`)

// diagnose explains text that has no begin marker.
func diagnose(text []byte) error {
	text = bytes.TrimSpace(text)
	switch {
	case len(text) == 0:
		return slipf(Empty, "is empty")
	case !utf8.Valid(text):
		return slipf(NotPEM, "is binary data, not PEM")
	case hidesPEM(text):
		return slipf(Base64, "is PEM that was base64-encoded once too often")
	case len(text) < shortestMaterial || placeholder.Match(text):
		return slipf(Placeholder, "is a placeholder, not key material")
	}
	return slipf(NotPEM, "is not PEM: it has no -----BEGIN line")
}

func hidesPEM(text []byte) bool {
	decoded, err := base64.StdEncoding.AppendDecode(nil, bytes.Join(bytes.Fields(text), nil))
	return err == nil && len(decoded) > 0 && (bytes.Contains(decoded, []byte(beginMarker)) || hidesPEM(decoded))
}

// diagnoseBlock explains why what follows a begin marker is not a PEM block.
func diagnoseBlock(piece []byte, number int) error {
	_, rest, _ := bytes.Cut(piece, []byte("-----"))
	body, _, ended := bytes.Cut(rest, []byte("-----END "))
	switch {
	case placeholder.Match(body):
		return slipf(Placeholder, "has a placeholder between its PEM markers")
	case !ended:
		return slipf(Damaged, "is cut short: PEM block %d has no END line", number)
	case !bytes.HasPrefix(bytes.TrimLeft(body, " \t\r"), []byte("\n")):
		return slipf(Damaged, "is PEM that has lost its line breaks")
	}
	return slipf(Damaged, "has a damaged PEM block (number %d)", number)
}

// content is what a PEM block holds, in our words: a label is input, and is not quoted.
type content string

const (
	aCertificate content = "a certificate"
	aPrivateKey  content = "a private key"
	aPublicKey   content = "a public key"
	aRequest     content = "a certificate signing request"
	anotherBlock content = "another kind of PEM block"
)

func contentOf(block *pem.Block) content {
	switch {
	case IsCertificate(block):
		return aCertificate
	case IsPrivateKey(block):
		return aPrivateKey
	case isPublicKey(block):
		return aPublicKey
	case strings.HasSuffix(block.Type, "CERTIFICATE REQUEST"):
		return aRequest
	}
	return anotherBlock
}

func wrongContent(blocks []*pem.Block, want content) error {
	// The last block, since an EC key may follow its parameters.
	found, slip := contentOf(blocks[len(blocks)-1]), WrongContent
	if found == aPrivateKey || want == aPrivateKey && (found == aCertificate || found == aPublicKey) {
		slip = Swapped
	}
	return slipf(slip, "holds %s where %s belongs", found, want)
}
