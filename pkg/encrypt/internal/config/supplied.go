package config

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"regexp"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

var keyName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// ValidKeyName reports whether a user may give a new key this name.
func ValidKeyName(name string) bool {
	_, generated := Key{Provider: AESCBC, Name: name}.Created()
	return keyName.MatchString(name) && !generated && name != Plaintext.Name && name != "unknown"
}

// IsKeySize reports whether some provider takes a key of this length.
func IsKeySize(key []byte) bool { return len(key) == 16 || len(key) == 24 || len(key) == 32 }

// IsText reports whether every byte is printable ASCII.
func IsText(key []byte) bool {
	return !bytes.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' })
}

// DecodeKey returns a raw or base64 key as base64, and nothing for nil. Its errors never quote it.
func DecodeKey(data []byte) (string, error) {
	if data == nil {
		return "", nil
	}
	text, _ := files.Text(data) // What is not text may be a raw key.
	text = bytes.TrimSpace(text)
	decoded, err := base64.StdEncoding.DecodeString(string(text))
	switch {
	case err == nil && IsKeySize(decoded) && IsKeySize(text) && !bytes.HasSuffix(text, []byte("=")):
		return "", problem.Failf("--key-file has 32 characters, " +
			"which could be a raw key of 32 bytes or the base64 of one of 24").
			Hintf("if it is raw, give its base64, with no line end encoded in it")
	case err == nil && IsKeySize(decoded):
		return base64.StdEncoding.EncodeToString(decoded), nil
	case IsText(text) && len(text) > 0 && !bytes.Equal(text, data):
		// A line end could make up the length, and the key would not be the one in the user's vault.
		return "", problem.Failf("--key-file has a line of %d characters, which is not the base64 of a key of 16, "+
			"24 or 32 bytes", len(text)).
			Hintf("a raw key has no line end; 'head -c 32 /dev/urandom | base64' makes a key")
	case IsKeySize(data):
		return base64.StdEncoding.EncodeToString(data), nil
	}
	return "", problem.Failf("--key-file has %d bytes, and is not a key of 16, 24 or 32 bytes, "+
		"raw or in base64", len(data)).
		Hintf("'head -c 32 /dev/urandom | base64' makes one")
}

// TextSecret returns the base64 of a key of 32 random letters and digits.
func TextSecret() string {
	var text string
	for len(text) < 32 {
		random := make([]byte, 48)
		rand.Read(random)
		text = strings.NewReplacer("+", "", "/", "").Replace(base64.StdEncoding.EncodeToString(random))
	}
	return base64.StdEncoding.EncodeToString([]byte(text[:32]))
}
