// Package yamledit edits lists in YAML or JSON text by moving bytes, so that everything
// outside the edited items stays exactly as it was typed. It trusts its caller to parse
// the result and check its meaning.
package yamledit

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Path leads from the root to a list, through field names and Index steps.
type Path []step

type step struct {
	field string
	index int
}

// Field extends the path into a mapping.
func (p Path) Field(name string) Path { return append(p[:len(p):len(p)], step{field: name}) }

// Index extends the path into a list.
func (p Path) Index(i int) Path { return append(p[:len(p):len(p)], step{index: i}) }

// list is a non-empty list in one of YAML's two styles. Each method returns the whole text.
type list interface {
	append(item Value) string
	moveToFront(index int) string
	remove(index int) string
}

// Append adds an item at the end of the list, in the list's own style.
func Append(text string, path Path, item Value) (string, error) {
	return edit(text, path, func(l list) string { return l.append(item) })
}

// MoveToFront makes an item the first, along with the comment lines above it.
func MoveToFront(text string, path Path, index int) (string, error) {
	if index == 0 {
		return text, nil
	}
	return edit(text, path, func(l list) string { return l.moveToFront(index) })
}

// Remove deletes an item that is not the only one. Comment lines above it stay.
func Remove(text string, path Path, index int) (string, error) {
	return edit(text, path, func(l list) string { return l.remove(index) })
}

func edit(text string, path Path, change func(list) string) (string, error) {
	newline := "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	// Lines can change places only if the last one ends like the others.
	unterminated := !strings.HasSuffix(text, "\n")
	if unterminated {
		text += newline
	}
	l, err := find(text, newline, path)
	if err != nil {
		return "", err
	}
	text = change(l)
	if unterminated {
		text = strings.TrimSuffix(text, newline)
	}
	return text, nil
}

// jsonOnlyEscapes masks the escaped slashes and surrogates that the YAML parser rejects.
// Only positions are read from its result, and those stay the same.
var jsonOnlyEscapes = strings.NewReplacer(`\\`, `\\`, `\/`, `//`, `\ud`, `\u0`, `\uD`, `\u0`)

func find(text, newline string, path Path) (list, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(jsonOnlyEscapes.Replace(text)), &document); err != nil ||
		len(document.Content) == 0 {
		return nil, errors.New("the text is not YAML or JSON")
	}
	node := document.Content[0]
	for _, step := range path {
		node = child(node, step)
		if node == nil {
			return nil, errors.New("a list is inherited through a merge key")
		}
		if node.Kind == yaml.AliasNode {
			node = node.Alias
		}
	}
	if node.Kind != yaml.SequenceNode || len(node.Content) == 0 {
		return nil, fmt.Errorf("line %d has no list", node.Line)
	}
	lines := strings.SplitAfter(text, "\n")
	for _, item := range node.Content {
		// YAML also counts a lone CR and Unicode's separators as line breaks.
		if item.Line > len(lines) || item.Column > len([]rune(lines[item.Line-1])) {
			return nil, errors.New("it has unusual line breaks")
		}
	}
	if node.Style&yaml.FlowStyle != 0 {
		return newFlowList(text, lines, node)
	}
	return newBlockList(lines, newline, node)
}

func child(node *yaml.Node, step step) *yaml.Node {
	if step.field == "" {
		if node.Kind == yaml.SequenceNode && step.index < len(node.Content) {
			return node.Content[step.index]
		}
		return nil
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == step.field {
			return node.Content[i+1]
		}
	}
	return nil
}
