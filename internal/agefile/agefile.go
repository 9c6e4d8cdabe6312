// Package agefile writes and opens files that are encrypted with age.
// No error of this package quotes a key.
package agefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// Recipients are the public keys that a file is encrypted to.
type Recipients []age.Recipient

// Identities are the private keys that open a file.
type Identities []age.Identity

// ParseRecipients parses the public keys that were given with flag. No keys give nil.
func ParseRecipients(flag string, keys []string) (Recipients, error) {
	var all Recipients
	for i, key := range keys {
		recipients, err := age.ParseRecipients(strings.NewReader(trimLines(key)))
		if err != nil {
			// The parser's error may quote the text, which may be a private key.
			return nil, problem.Failf("%s number %d is not an age public key", flag, i+1).
				Then("it starts with age1; to print that of a key file", problem.Shell("age-keygen", "-y", "KEYFILE"))
		}
		all = append(all, recipients...)
	}
	if len(all) > 1 {
		// age refuses some mixes of key types; find that out before any work is done.
		if _, err := all.Encrypt(nil); err != nil {
			return nil, problem.Failf("%s: %w", flag, err)
		}
	}
	return all, nil
}

// ReadIdentities reads the key files that were given with flag. No paths give nil.
func ReadIdentities(flag string, paths []string) (Identities, error) {
	var all Identities
	for _, path := range paths {
		if strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY-") {
			return nil, problem.Failf("%s takes the path of a key file, not the key itself", flag)
		}
		data, err := files.Read(path)
		if err == nil {
			data, err = files.Text(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		identities, err := age.ParseIdentities(strings.NewReader(trimLines(string(data))))
		if err != nil {
			return nil, problem.Failf("%s %s is not an age key file", flag, path).
				Hintf("give the file that age-keygen wrote").
				Then("if it has a passphrase, open it first", problem.Shell("age", "--decrypt", "--output", "OPENED", path))
		}
		all = append(all, identities...)
	}
	return all, nil
}

func trimLines(text string) string {
	var trimmed strings.Builder
	for line := range strings.Lines(text) {
		trimmed.WriteString(strings.TrimSpace(line) + "\n")
	}
	return trimmed.String()
}

// Encrypt returns plain as an age file.
func (r Recipients) Encrypt(plain []byte) ([]byte, error) {
	var sealed bytes.Buffer
	err := r.stream(&sealed, func(w io.Writer) error {
		_, err := w.Write(plain)
		return err
	})
	return sealed.Bytes(), err
}

// Armor returns plain as an age file in text.
func (r Recipients) Armor(plain []byte) (string, error) {
	sealed, err := r.Encrypt(plain)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	armored := armor.NewWriter(&text)
	_, err = armored.Write(sealed)
	err = errors.Join(err, armored.Close())
	return text.String(), err
}

// Strings returns the public keys, sorted and each once.
func (r Recipients) Strings() []string {
	var keys []string
	for _, recipient := range r {
		keys = append(keys, fmt.Sprint(recipient))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Create encrypts what write streams into a new file that only its owner can read. The file
// is whole or absent, and one that exists is never overwritten (fs.ErrExist).
func (r Recipients) Create(path string, write func(io.Writer) error) error {
	return files.CreateWith(path, func(file io.Writer) error { return r.stream(file, write) })
}

func (r Recipients) stream(to io.Writer, write func(io.Writer) error) error {
	plain, err := age.Encrypt(to, r...)
	if err != nil {
		return err
	}
	return errors.Join(write(plain), plain.Close())
}

// IsEncrypted reports whether data starts like an age file, binary or armored.
func IsEncrypted(data []byte) bool {
	return bytes.HasPrefix(data, []byte("age-encryption.org/")) || isArmored(data)
}

func isArmored(data []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(data), []byte(armor.Header))
}

// Decrypt opens an age file, binary or armored, of at most files.MaxSize.
func (ids Identities) Decrypt(sealed []byte) ([]byte, error) {
	var from io.Reader = bytes.NewReader(sealed)
	if isArmored(sealed) {
		from = armor.NewReader(from)
	}
	plain, err := age.Decrypt(from, ids...)
	if err != nil {
		return nil, err
	}
	return files.ReadAll(plain, "the decrypted file")
}
