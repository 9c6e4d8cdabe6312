// Package manifest reads YAML and JSON documents without a schema, keeping their lines.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
)

// File is an input that has been read.
type File struct {
	// Name is how findings refer to it.
	Name string
	Data []byte
}

// The parser quotes the name of an unknown anchor, which may be a password that starts with *.
var anchorName = regexp.MustCompile(`anchor '.*'`)

// Documents returns a file's documents, with the items of a List in its place.
func Documents(file File) ([]Value, error) {
	text, err := files.Text(file.Data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	documents, err := yamlDocuments(text)
	if err != nil {
		var isJSON bool
		documents, isJSON = jsonDocuments(text)
		if !isJSON {
			return nil, fmt.Errorf("%s: %s", file.Name, anchorName.ReplaceAllString(err.Error(), "anchor"))
		}
	}
	var flat []Value
	for _, document := range documents {
		switch {
		case strings.HasSuffix(document.Text("kind"), "List"):
			flat = append(flat, document.Items("items")...)
		case document.is(yaml.SequenceNode):
			flat = append(flat, document.Items()...)
		case document.Exists():
			flat = append(flat, document)
		}
	}
	return flat, nil
}

// Parse returns the first document of YAML text, whatever its type, or the zero Value.
func Parse(text string) Value {
	documents, _ := yamlDocuments([]byte(text))
	return pick.First(documents)
}

func yamlDocuments(text []byte) ([]Value, error) {
	var documents []Value
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, valueOf(document.Content[0]))
	}
}

// jsonDocuments reads the JSON that kubectl takes and YAML does not, such as jq's stream of objects.
func jsonDocuments(text []byte) ([]Value, bool) {
	var documents []Value
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var document any
		if err := decoder.Decode(&document); err != nil {
			return documents, errors.Is(err, io.EOF)
		}
		documents = append(documents, FromJSON(document))
	}
}
