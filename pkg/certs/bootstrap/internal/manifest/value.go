package manifest

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Value is a part of a document. Asking for what is absent, or of another type, gives
// the zero Value: templates have strings where lists and maps belong.
type Value struct{ node *yaml.Node }

func valueOf(node *yaml.Node) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node.Tag == "!!null" {
		return Value{}
	}
	return Value{node}
}

// FromJSON returns the Value, without lines, of what encoding/json decoded.
func FromJSON(decoded any) Value { return valueOf(nodeOf(decoded)) }

func nodeOf(decoded any) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode}
	switch decoded := decoded.(type) {
	case nil:
		node.Tag = "!!null"
	case map[string]any:
		node.Kind = yaml.MappingNode
		for key, value := range decoded {
			node.Content = append(node.Content, nodeOf(key), nodeOf(value))
		}
	case []any:
		node.Kind = yaml.SequenceNode
		for _, item := range decoded {
			node.Content = append(node.Content, nodeOf(item))
		}
	default:
		node.Value = fmt.Sprint(decoded)
	}
	return node
}

func (v Value) is(kind yaml.Kind) bool { return v.node != nil && v.node.Kind == kind }

// Exists reports whether the value is there and not null.
func (v Value) Exists() bool { return v.node != nil }

// Line is where the value starts, or 0.
func (v Value) Line() int {
	if v.node == nil {
		return 0
	}
	return v.node.Line
}

// Get follows a path of field names.
func (v Value) Get(path ...string) Value {
	for _, name := range path {
		v = v.field(name)
	}
	return v
}

// Text returns the scalar at a path.
func (v Value) Text(path ...string) string {
	v = v.Get(path...)
	if !v.is(yaml.ScalarNode) {
		return ""
	}
	return v.node.Value
}

// Items returns the list at a path.
func (v Value) Items(path ...string) []Value {
	v = v.Get(path...)
	if !v.is(yaml.SequenceNode) {
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = valueOf(node)
	}
	return items
}

// Fields yields the map at a path, by name.
func (v Value) Fields(path ...string) iter.Seq2[string, Value] {
	fields := v.Get(path...).fields()
	return func(yield func(string, Value) bool) {
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if !yield(name, fields[name]) {
				return
			}
		}
	}
}

// IsString reports whether the value is text, and not a number or the like.
func (v Value) IsString() bool { return v.is(yaml.ScalarNode) && v.node.ShortTag() == "!!str" }

// IsEmpty reports whether the value is absent, "", [] or {}.
func (v Value) IsEmpty() bool { return v.node == nil || v.node.Value == "" && len(v.node.Content) == 0 }

// field builds no map unless there are merged keys to search.
func (v Value) field(name string) Value {
	if !v.is(yaml.MappingNode) {
		return Value{}
	}
	merges := false
	for i := len(v.node.Content) - 2; i >= 0; i -= 2 {
		if key := v.node.Content[i]; key.Tag == "!!merge" {
			merges = true
		} else if key.Value == name {
			return valueOf(v.node.Content[i+1])
		}
	}
	if !merges {
		return Value{}
	}
	return v.fields()[name]
}

func (v Value) fields() map[string]Value {
	fields := map[string]Value{}
	v.collect(fields, map[Value]bool{})
	return fields
}

// collect lets the last of two equal keys win, as kubectl does, and a map's own keys
// win over merged ones. Anchors can form a cycle, hence seen.
func (v Value) collect(fields map[string]Value, seen map[Value]bool) {
	if !v.is(yaml.MappingNode) {
		return
	}
	var merged []Value
	for i := len(v.node.Content) - 2; i >= 0; i -= 2 {
		key, value := v.node.Content[i], valueOf(v.node.Content[i+1])
		if key.Tag == "!!merge" {
			merged = append(append(merged, value), value.Items()...)
		} else if _, set := fields[key.Value]; !set {
			fields[key.Value] = value
		}
	}
	for _, source := range merged {
		if !seen[source] {
			seen[source] = true
			source.collect(fields, seen)
		}
	}
}

// Walk yields each value in the tree once, with the name of its field. Items of a list have the list's.
func (v Value) Walk() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		seen := map[Value]bool{}
		var walk func(string, Value) bool
		walk = func(name string, v Value) bool {
			if !v.Exists() || seen[v] {
				return true
			}
			seen[v] = true
			if !yield(name, v) {
				return false
			}
			for field, child := range v.Fields() {
				if !walk(field, child) {
					return false
				}
			}
			return !slices.ContainsFunc(v.Items(), func(item Value) bool { return !walk(name, item) })
		}
		walk("", v)
	}
}

// Equal reports whether two values say the same, whatever their layout.
func (v Value) Equal(other Value) bool {
	compared := map[[2]Value]bool{}
	var equal func(a, b Value) bool
	equal = func(a, b Value) bool {
		if a == b || compared[[2]Value{a, b}] {
			return true
		}
		compared[[2]Value{a, b}] = true
		return a.Text() == b.Text() && slices.EqualFunc(a.Items(), b.Items(), equal) &&
			maps.EqualFunc(a.fields(), b.fields(), equal)
	}
	return equal(v, other)
}

// TemplateLine returns the line of an unquoted {{ ... }}, or 0. YAML takes one for a map whose key is a map.
func (v Value) TemplateLine() int {
	for _, value := range v.Walk() {
		if value.is(yaml.MappingNode) && len(value.node.Content) > 0 && value.node.Content[0].Kind == yaml.MappingNode {
			return value.Line()
		}
	}
	return 0
}

// DropLines forgets where the value stands, before it goes into another file's document.
func (v Value) DropLines() {
	for _, value := range v.Walk() {
		value.node.Line = 0
	}
}
