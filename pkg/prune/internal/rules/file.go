package rules

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-secrets/kubectl-secrets/internal/duration"
)

// UserRules are the contents of any number of rules files.
type UserRules struct {
	Rules []Rule
	Keeps []Match
}

// Add parses a rules file. An error names the line.
func (u *UserRules) Add(name string, text []byte) error {
	before := len(u.Rules) + len(u.Keeps)
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if isNull(document.Content[0]) {
			continue
		}
		if err := readMapping(document.Content[0], readers{
			"rules": section(u.addRule),
			"keep":  section(func(node *yaml.Node) error { return u.addKeep(name, node) }),
		}); err != nil {
			return err
		}
	}
	if len(u.Rules)+len(u.Keeps) == before {
		return errors.New("it has no entry under rules or keep")
	}
	return nil
}

func (u *UserRules) addKeep(file string, node *yaml.Node) error {
	m := Match{Source: fmt.Sprintf("%s line %d", file, node.Line)}
	if err := m.read(node, readers{}); err != nil {
		return err
	}
	u.Keeps = append(u.Keeps, m)
	return nil
}

func (u *UserRules) addRule(node *yaml.Node) error {
	var r userRule
	err := r.read(node, readers{
		"name": scalar(func(name string) error {
			r.name = Name(name)
			if name == "all" || name == "default" ||
				slices.ContainsFunc(slices.Concat(All, u.Rules),
					func(other Rule) bool { return other.Name == r.name }) {
				return fmt.Errorf("the name %q is taken", name)
			}
			return nil
		}),
		"olderThan": scalar(func(text string) error {
			age, err := duration.Parse(text)
			r.olderThan = &age
			if age < 0 {
				return errors.New("olderThan cannot be negative")
			}
			return err
		}),
		"overrides": list(scalar(func(name string) error {
			r.overrides = append(r.overrides, Name(name))
			if !slices.ContainsFunc(All, func(builtIn Rule) bool { return builtIn.Name == Name(name) }) {
				return fmt.Errorf("%q is not a built-in rule, such as %s", name, CertManager)
			}
			return nil
		})),
		"ownerGone": func(node *yaml.Node) error {
			r.owner = new(ownerSource)
			return r.owner.read(node)
		},
	})
	switch {
	case err != nil:
		return err
	case r.name == "":
		return errorAt(node, "the rule has no name")
	case r.olderThan == nil && r.owner == nil:
		return errorAt(node, "rule %s needs olderThan, ownerGone or both", r.name)
	}
	u.Rules = append(u.Rules, r.rule())
	return nil
}

func (m *Match) read(node *yaml.Node, fields readers) error {
	fields["names"], fields["namespaces"] = globs(&m.names), globs(&m.namespaces)
	fields["types"] = list(scalar(func(text string) error {
		m.types = append(m.types, corev1.SecretType(text))
		if strings.ContainsAny(text, "*?, ") {
			return fmt.Errorf("%q is not a Secret's type; give each one in full", text)
		}
		return nil
	}))
	fields["selector"] = scalar(func(text string) (err error) {
		m.selector, err = labels.Parse(text)
		return err
	})
	if err := readMapping(node, fields); err != nil {
		return err
	}
	if m.names == nil && m.namespaces == nil && m.types == nil && m.selector == nil {
		return errorAt(node, "the entry has no matcher: give names, namespaces, selector or types")
	}
	return nil
}

func (o *ownerSource) read(node *yaml.Node) error {
	key := func(into *string) reader {
		return scalar(func(text string) error {
			*into = text
			if len(validation.IsQualifiedName(text)) > 0 {
				return fmt.Errorf("%q is not the key of a label or an annotation", text)
			}
			return nil
		})
	}
	resource := scalar(func(text string) error {
		o.resource = strings.ToLower(text)
		return nil
	})
	if err := readMapping(node,
		readers{"resource": resource, "nameLabel": key(&o.label), "nameAnnotation": key(&o.annotation)}); err != nil {
		return err
	}
	if o.resource == "" || (o.label == "") == (o.annotation == "") {
		return errorAt(node, "ownerGone needs resource, and either nameLabel or nameAnnotation")
	}
	return nil
}

func globs(into *[]string) reader {
	return list(scalar(func(pattern string) error {
		*into = append(*into, pattern)
		if !IsGlob(pattern) {
			return fmt.Errorf("%q can match no name: write it in lower case, with *, ? and [a-z] as in a shell",
				pattern)
		}
		return nil
	}))
}

var globCharacters = regexp.MustCompile(`^(?:[a-z0-9.*?-]|\[\^?[a-z0-9.-]+\])+$`)

// IsGlob turns away regular expressions and the like, which would silently match no name.
func IsGlob(pattern string) bool {
	_, err := path.Match(pattern, "")
	return err == nil && globCharacters.MatchString(pattern)
}

// reader takes one value of a rules file. Unlike a struct's decoder, readers refuse a value
// that is left empty, which would widen a rule.
type reader func(*yaml.Node) error

// readers are a mapping's fields.
type readers map[string]reader

func errorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func dealias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func readMapping(node *yaml.Node, fields readers) error {
	known := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
	if node.Kind != yaml.MappingNode {
		return errorAt(node, "expected the fields %s", known)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		switch {
		case fields[key.Value] == nil:
			return errorAt(key, "unknown field %q; the fields here are %s", key.Value, known)
		case seen[key.Value]:
			return errorAt(key, "%s is given twice", key.Value)
		}
		seen[key.Value] = true
		if err := fields[key.Value](dealias(pair[1])); err != nil {
			return err
		}
	}
	return nil
}

func scalar(take func(string) error) reader {
	return func(node *yaml.Node) error {
		text := strings.TrimSpace(node.Value)
		switch {
		case node.Kind != yaml.ScalarNode:
			return errorAt(node, "expected one string, such as web or team=security")
		case isNull(node) || text == "":
			return errorAt(node, "the value is empty")
		}
		if err := take(text); err != nil {
			return errorAt(node, "%v", err)
		}
		return nil
	}
}

// list takes a single value for a list of one.
func list(item reader) reader {
	return func(node *yaml.Node) error {
		if node.Kind != yaml.SequenceNode {
			return item(node)
		}
		if len(node.Content) == 0 {
			return errorAt(node, "the list is empty")
		}
		for _, child := range node.Content {
			if err := item(dealias(child)); err != nil {
				return err
			}
		}
		return nil
	}
}

// section is a list that may be empty.
func section(item reader) reader {
	return func(node *yaml.Node) error {
		if isNull(node) || node.Kind == yaml.SequenceNode && len(node.Content) == 0 {
			return nil
		}
		return list(item)(node)
	}
}
