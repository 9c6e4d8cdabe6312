package yamledit

import (
	"bytes"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Value is a new item: a String, a List or an Object.
type Value interface {
	node() *yaml.Node
}

// String is a scalar.
type String string

// List is a sequence.
type List []Value

// Object is a mapping that keeps the order of its fields.
type Object []Field

// Field is one entry of an Object.
type Field struct {
	Name  string
	Value Value
}

func (s String) node() *yaml.Node {
	// Only Encode quotes words such as "no", which the API server's older YAML reads as booleans.
	node := new(yaml.Node)
	_ = node.Encode(string(s)) // A string always encodes.
	return node
}

func (l List) node() *yaml.Node {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range l {
		node.Content = append(node.Content, item.node())
	}
	return node
}

func (o Object) node() *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for _, field := range o {
		node.Content = append(node.Content, String(field.Name).node(), field.Value.node())
	}
	return node
}

// MarshalJSON keeps the order of the fields.
func (o Object) MarshalJSON() ([]byte, error) {
	fields := make([][]byte, len(o))
	for i, field := range o {
		value, err := json.Marshal(field.Value)
		if err != nil {
			return nil, err
		}
		fields[i] = append([]byte(`"`+field.Name+`":`), value...)
	}
	return []byte("{" + string(bytes.Join(fields, []byte(","))) + "}"), nil
}

// YAML renders a value in block style, with lists indented below their field or level with it.
func YAML(value Value, indentLists bool) string {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if !indentLists {
		encoder.CompactSeqIndent()
	}
	_ = encoder.Encode(value.node()) // Strings, lists and objects always encode.
	return text.String()
}

// JSON renders a value on one line or, given an indent, on several that start with prefix.
func JSON(value Value, prefix, indent string) string {
	text, _ := json.Marshal(value) // Strings, lists and objects always encode.
	if indent != "" {
		text, _ = json.MarshalIndent(value, prefix, indent)
	}
	return string(text)
}
