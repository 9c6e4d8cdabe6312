package helm

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
)

// Revision is the part of a record that can name a Secret.
type Revision struct {
	Namespace string   `json:"namespace"`
	Manifest  Manifest `json:"manifest"`
	Hooks     []struct {
		Name     string   `json:"name"`
		Manifest Manifest `json:"manifest"`
	} `json:"hooks"`
	// Config has the values that the user gave.
	Config map[string]any `json:"config"`
	Chart  struct {
		Values    map[string]any `json:"values"`
		Templates []struct {
			Name   string `json:"name"`
			Lookup Lookup `json:"data"`
		} `json:"templates"`
	} `json:"chart"`
}

// Manifest is a JSON string that still lies in the Opener's buffer, since it may be many MiB.
type Manifest struct{ escaped []byte }

// UnmarshalJSON copies nothing.
func (m *Manifest) UnmarshalJSON(quoted []byte) error {
	m.escaped = bytes.Trim(quoted, `"`)
	return nil
}

// Documents yields its YAML documents.
func (m Manifest) Documents() iter.Seq[string] {
	return func(yield func(string) bool) {
		for piece := range bytes.SplitSeq(m.escaped, []byte(`\n---`)) {
			// Only the last escape can have been cut in two, so the piece is valid without it.
			var document string
			_ = json.Unmarshal(slices.Concat([]byte(`"`), bytes.TrimRight(piece, `\`), []byte(`"`)), &document)
			if !yield(document) {
				return
			}
		}
	}
}

// Lookup is the text of a template that reads from the cluster, and empty for any other.
type Lookup string

// UnmarshalText takes base64.
func (l *Lookup) UnmarshalText(encoded []byte) error {
	template, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if bytes.Contains(template, []byte("lookup")) {
		*l = Lookup(template)
	}
	return err
}

// A record holds at most 1 MiB, and real charts shrink about tenfold.
const maxRevisionSize = 24 << 20

// These quote nothing, as a record holds passwords.
var (
	errFormat   = errors.New("it is not in Helm's format")
	errTooLarge = errors.New("it unpacks to more than 24 MiB")
)

// Opener unpacks one record after another into the same buffer.
type Opener struct{ unpacked bytes.Buffer }

// Open decodes a record's value: base64 of gzipped JSON. The result is valid until the next call.
func (o *Opener) Open(value []byte) (*Revision, error) {
	text, err := base64.StdEncoding.AppendDecode(nil, value)
	if err != nil {
		return nil, errFormat
	}
	// Helm, too, reads a record that is not compressed.
	if unzipped, err := gzip.NewReader(bytes.NewReader(text)); err == nil {
		// A gzip file ends with its unpacked size.
		size := min(binary.LittleEndian.Uint32(text[len(text)-4:]), maxRevisionSize)
		o.unpacked.Reset()
		o.unpacked.Grow(int(size) + 2*bytes.MinRead)
		if _, err := o.unpacked.ReadFrom(io.LimitReader(unzipped, maxRevisionSize+1)); err != nil {
			return nil, errFormat
		}
		text = o.unpacked.Bytes()
	}
	if len(text) > maxRevisionSize {
		return nil, errTooLarge
	}
	var revision Revision
	if json.Unmarshal(text, &revision) != nil {
		return nil, errFormat
	}
	return &revision, nil
}
