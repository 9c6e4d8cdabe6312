// Package keycheck holds the checks that apply to key material wherever it is kept. Each
// reports what is wrong, and returns what it could read so that later checks still run.
package keycheck

import (
	"crypto"
	"encoding/pem"
	"fmt"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// Item is bytes that should be a certificate or a key.
type Item struct {
	finding.Place
	// Name is how a message refers to it, such as "tls.crt".
	Name string
	Data []byte
	// Unknown, if set, says why Data is not what the consumer will get.
	Unknown string
	// Redacted is set where Data has only the public parts, and WithheldKey for each private key.
	Redacted bool
	// Unseen is set for a file that exists and could not be read, which has been reported.
	Unseen bool
}

// Chain, Signer and PublicKeys are for an item whose faults are reported elsewhere.
// Each returns nil for one that is nil or does not parse.
func (item *Item) Chain() Certificates            { return quietly(item, material.ParseCertificates) }
func (item *Item) Signer() crypto.Signer          { return quietly(item, material.ParsePrivateKey) }
func (item *Item) PublicKeys() []crypto.PublicKey { return quietly(item, material.ParsePublicKeys) }

func quietly[Parsed any](item *Item, parse func([]byte) (Parsed, error)) (none Parsed) {
	if item != nil {
		if parsed, err := parse(item.Data); err == nil {
			return parsed
		}
	}
	return none
}

// WithheldKey stands for a private key that stayed on its node.
const WithheldKey = "-----BEGIN PRIVATE KEY-----\n-----END PRIVATE KEY-----"

// Checker adds findings to a list.
type Checker struct {
	*finding.List
	Now    time.Time
	Margin time.Duration

	lenient bool
}

// Lenient returns a checker whose errors are warnings, for material that may not be in use.
func (c Checker) Lenient() Checker {
	c.lenient = true
	return c
}

// Errorf reports an error, or a warning if the checker is lenient.
func (c Checker) Errorf(id finding.ID, place finding.Place, format string, args ...any) *finding.Finding {
	if c.lenient {
		return c.Warnf(id, place, format, args...)
	}
	return c.Addf(finding.Error, id, place, format, args...)
}

// Faultf reports an error in an item. The message goes on from the item's name.
func (c Checker) Faultf(id finding.ID, item *Item, format string, args ...any) *finding.Finding {
	return c.Errorf(id, item.Place, "%s %s", item.Name, fmt.Sprintf(format, args...))
}

// Warnf reports a warning.
func (c Checker) Warnf(id finding.ID, place finding.Place, format string, args ...any) *finding.Finding {
	return c.Addf(finding.Warning, id, place, format, args...)
}

// Unverifiedf reports what cannot be known.
func (c Checker) Unverifiedf(id finding.ID, place finding.Place, format string, args ...any) *finding.Finding {
	return c.Addf(finding.Unverified, id, place, format, args...)
}

// Infof reports what is worth knowing.
func (c Checker) Infof(id finding.ID, place finding.Place, format string, args ...any) *finding.Finding {
	return c.Addf(finding.Info, id, place, format, args...)
}

// Known reports whether the item can be checked. A nil one has been reported as absent.
func (c Checker) Known(item *Item) bool {
	if item != nil && item.Unknown != "" {
		c.Unverifiedf(finding.ValueUnknown, item.Place, "%s cannot be checked: %s", item.Name, item.Unknown).
			Fixf("check the live Cluster, or pipe in the manifest as clusterctl or your other tool renders it")
	}
	return item != nil && item.Unknown == "" && !item.Unseen
}

// Uncheckedf reports key material that was seen and not checked.
func (c Checker) Uncheckedf(place finding.Place, format string, args ...any) *finding.Finding {
	return c.Unverifiedf(finding.MaterialUnchecked, place, format, args...)
}

// Unreadable reports a file that does not parse, so that the others are still checked.
func (c Checker) Unreadable(file string, err error) *finding.Finding {
	f := c.Errorf(finding.InputUnreadable, finding.InFile(file), "nothing in it was checked: %v", err).
		Fixf("correct the file; if it is a template, check what it renders to instead")
	if advice := problem.AdviceOf(err); len(advice) > 0 {
		f.Fix = advice[0]
	}
	return f
}

var slips = map[material.Slip]struct {
	id  finding.ID
	fix problem.Advice
}{
	material.Empty:       {finding.Empty, problem.Sayf("put the PEM text there")},
	material.Placeholder: {finding.Placeholder, problem.Sayf("put the real PEM text in its place")},
	material.Base64: {finding.Base64Twice, problem.Sayf("take off one layer of base64: only a Secret's data " +
		"takes base64, and only once; stringData, --from-file and files take the PEM text itself")},
	material.Swapped:   {finding.Swapped, problem.Sayf("swap the two values")},
	material.Encrypted: {finding.KeyEncrypted, problem.Advise("use the decrypted key", rewriteKey)},
	material.Damaged: {finding.Unparsable, problem.Sayf("copy it again from the original; in YAML, write it as " +
		"a block after '|' so that it keeps its line breaks")},
	material.WrongContent: {finding.Unparsable, problem.Sayf("put the right PEM file there")},
	material.NotPEM:       {finding.Unparsable, problem.Sayf("use PEM; openssl converts to it from DER")},
}

// read parses an item, or reports why it cannot and returns the zero value.
func read[Parsed any](c Checker, item *Item, parse func([]byte) (Parsed, error)) (parsed Parsed) {
	if !c.Known(item) {
		return parsed
	}
	parsed, err := parse(item.Data)
	if err != nil {
		slip := slips[material.SlipOf(err)]
		c.Faultf(slip.id, item, "%v", err).Fix = slip.fix
	}
	return parsed
}

// strictBlocks returns the blocks that a consumer sees: all are Go programs that hand
// the bytes to encoding/pem as they are.
func (item *Item) strictBlocks() []*pem.Block {
	if item == nil {
		return nil
	}
	var blocks []*pem.Block
	for block, rest := pem.Decode(item.Data); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks
}

// tidy reports an item with blocks that we can read and its consumer cannot.
func (c Checker) tidy(item *Item) bool {
	all, _ := material.Blocks(item.Data)
	if len(item.strictBlocks()) >= len(all) {
		return true
	}
	c.Faultf(finding.PEMForm, item, "has a PEM block that Kubernetes will not see, because of a byte-order mark, "+
		"UTF-16, indentation or a "+
		"missing line break").
		Fixf("save it as plain ASCII, with each -----BEGIN and -----END marker at the start of a line of its own")
	return false
}
