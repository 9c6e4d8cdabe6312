// Package judge holds the checks that apply to key material wherever it is kept. Each
// reports what is wrong, and returns what it could read so that later checks still run.
package judge

import (
	"encoding/pem"
	"time"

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
}

// Judge adds findings to a list.
type Judge struct {
	*finding.List
	Now    time.Time
	Margin time.Duration

	lenient bool
}

// Lenient returns a judge whose errors are warnings, for material that may not be in use.
func (j Judge) Lenient() Judge {
	j.lenient = true
	return j
}

// Errorf reports an error, or a warning if the judge is lenient.
func (j Judge) Errorf(id finding.ID, place finding.Place, format string, args ...any) *finding.Finding {
	if j.lenient {
		return j.Warnf(id, place, format, args...)
	}
	return j.Addf(finding.Error, id, place, format, args...)
}

// Warnf reports a warning.
func (j Judge) Warnf(id finding.ID, place finding.Place, format string, args ...any) *finding.Finding {
	return j.Addf(finding.Warning, id, place, format, args...)
}

// Unverifiedf reports what cannot be known.
func (j Judge) Unverifiedf(id finding.ID, place finding.Place, format string, args ...any) *finding.Finding {
	return j.Addf(finding.Unverified, id, place, format, args...)
}

// Infof reports what is worth knowing.
func (j Judge) Infof(id finding.ID, place finding.Place, format string, args ...any) *finding.Finding {
	return j.Addf(finding.Info, id, place, format, args...)
}

// Known reports whether the item can be judged. A nil one has been reported as absent.
func (j Judge) Known(item *Item) bool {
	if item != nil && item.Unknown != "" {
		j.Unverifiedf(finding.ValueUnknown, item.Place, "%s cannot be checked: %s", item.Name, item.Unknown).
			Fixf("check the rendered manifest, as in 'clusterctl generate cluster ... | kubectl secrets check-bootstrap -f -', or the live Cluster")
	}
	return item != nil && item.Unknown == ""
}

var slips = map[material.Slip]struct {
	id  finding.ID
	fix string
}{
	material.Empty:        {finding.Empty, "put the PEM text there"},
	material.Placeholder:  {finding.Placeholder, "put the real PEM text in its place"},
	material.Base64:       {finding.Base64Twice, "take off one layer of base64: only a Secret's data takes base64, and only once; stringData, --from-file and files take the PEM text itself"},
	material.Swapped:      {finding.Swapped, "swap the two values"},
	material.Encrypted:    {finding.KeyEncrypted, "use the decrypted key: openssl pkey -in ENCRYPTED.key -out PLAIN.key"},
	material.Damaged:      {finding.Unparsable, "copy it again from the original; in YAML, write it as a block after '|' so that it keeps its line breaks"},
	material.WrongContent: {finding.Unparsable, "put the right PEM file there"},
	material.NotPEM:       {finding.Unparsable, "use PEM; 'openssl x509 -inform der' and 'openssl pkey -inform der' convert from DER"},
}

// read parses an item, or reports why it cannot and returns the zero value.
func read[Parsed any](j Judge, item *Item, parse func([]byte) (Parsed, error)) (parsed Parsed) {
	if !j.Known(item) {
		return parsed
	}
	parsed, err := parse(item.Data)
	if err != nil {
		slip := slips[material.SlipOf(err)]
		j.Errorf(slip.id, item.Place, "%s %v", item.Name, err).Fixf("%s", slip.fix)
	}
	return parsed
}

// strictBlocks returns the blocks that a consumer sees: all are Go programs that hand
// the bytes to encoding/pem as they are.
func strictBlocks(data []byte) []*pem.Block {
	var blocks []*pem.Block
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks
}

// tidy reports an item with blocks that we can read and its consumer cannot.
func (j Judge) tidy(item *Item) bool {
	all, _ := material.Blocks(item.Data)
	if len(strictBlocks(item.Data)) >= len(all) {
		return true
	}
	j.Errorf(finding.PEMForm, item.Place, "%s has a PEM block that Kubernetes will not see, because of a byte-order mark, UTF-16, indentation or a missing line break", item.Name).
		Fixf("save it as plain ASCII, with each -----BEGIN and -----END marker at the start of a line of its own")
	return false
}
