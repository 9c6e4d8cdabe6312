package staticpod

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
)

// document is YAML or JSON to add to. It keeps comments, order and quotes, and is written as kubeadm
// writes YAML.
type document struct{ root *yaml.Node }

func parseDocument(text []byte) (document, error) {
	var found []*yaml.Node
	// Left in, a CR ends up in comments and adds lines there.
	for decoder := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))); ; {
		node := new(yaml.Node)
		if err := decoder.Decode(node); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return document{}, err
		}
		if node.Content[0].Tag != "!!null" {
			found = append(found, node)
		}
	}
	if len(found) != 1 || found[0].Content[0].Kind != yaml.MappingNode {
		return document{}, errors.New("it is not one YAML object")
	}
	return document{found[0]}, files.CheckAliases(found[0])
}

// at returns the node below these fields, and makes those that are missing. The last gets that kind.
func at(node *yaml.Node, kind yaml.Kind, fields ...string) *yaml.Node {
	for depth, field := range fields {
		child := fieldOf(node, field)
		if child == nil {
			child = &yaml.Node{Tag: "!!null"}
			node.Content = append(node.Content, scalar(field), child)
		}
		if child.Tag == "!!null" {
			*child = yaml.Node{Kind: yaml.MappingNode}
			if depth == len(fields)-1 {
				child.Kind = kind
			}
		}
		// kubeadm writes an empty object as {}, which would keep all that is added on one line.
		child.Style &^= yaml.FlowStyle
		node = child
	}
	return node
}

func fieldOf(mapping *yaml.Node, name string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func scalar(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// object takes field names and their values in turn.
func object(fields ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: fields}
}

func field(name, value string) []*yaml.Node { return []*yaml.Node{scalar(name), scalar(value)} }

func readOnly() []*yaml.Node {
	return []*yaml.Node{scalar("readOnly"), {Kind: yaml.ScalarNode, Value: "true"}}
}

func appendObject(list *yaml.Node, fields ...[]*yaml.Node) {
	list.Content = append(list.Content, object(slices.Concat(fields...)...))
}

func (d document) top() *yaml.Node { return d.root.Content[0] }

func (d document) String() string {
	// Text that starts with a brace is read as JSON.
	d.top().Style &^= yaml.FlowStyle
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	_ = encoder.Encode(d.root) // Callers parse the result and check its meaning.
	return text.String()
}

// volumeName returns a name for the config's volume that is not yet taken.
func volumeName(taken []string) string {
	name := "encryption-config"
	for i := 2; slices.Contains(taken, name); i++ {
		name = fmt.Sprintf("encryption-config-%d", i)
	}
	return name
}
