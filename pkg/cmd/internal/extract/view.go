package extract

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

// rowsAtOnce bounds the memory of the encoders, which hold many copies of what they are given.
const rowsAtOnce = 500

// manifests prints Secrets as they come: as YAML documents, or as one List in JSON.
type manifests struct {
	env   *cli.Env
	begun bool
}

func (m *manifests) add(secret *corev1.Secret) error {
	m.env.EndProgress()
	before, encode := "---\n", m.env.YAML
	if m.env.Format == cli.JSON {
		before, encode = ",", m.env.JSON
		if !m.begun {
			before = `{"apiVersion": "v1", "kind": "List", "items": [` + "\n"
		}
	}
	m.begun = true
	if _, err := io.WriteString(m.env.Out, before); err != nil {
		return err
	}
	return encode(secret)
}

func (m *manifests) close() (err error) {
	if m.begun && m.env.Format == cli.JSON {
		_, err = io.WriteString(m.env.Out, "]}\n")
	}
	return err
}

func printListing(env *cli.Env, result *encrypt.Extraction, namespace string) error {
	var err error
	switch {
	case env.Format != "":
		err = printDocument(env, result)
	case len(result.Secrets) > 0:
		err = printTable(env, result.Secrets)
	case result.Error != "":
	case namespace == "":
		env.Linef("The snapshot has no Secret.")
	default:
		env.Linef("The snapshot has no Secret in the namespace %s; -A looks in all of them.", namespace)
	}
	for _, open := range result.NotChecked {
		env.Notef("Not checked: %s", open)
	}
	return err
}

// printDocument prints the result with an empty list, and puts the Secrets in its place piece by piece.
func printDocument(env *cli.Env, result *encrypt.Extraction) error {
	render := func(value any) (string, error) {
		var text bytes.Buffer
		console := &term.Console{}
		console.Out = &text
		encode := console.YAML
		if env.Format == cli.JSON {
			encode = console.JSON
		}
		err := encode(value)
		return text.String(), err
	}
	outline := *result
	outline.Secrets = []*encrypt.ExtractedSecret{}
	pending, err := render(outline)
	if err != nil || len(result.Secrets) == 0 {
		_, writeErr := io.WriteString(env.Out, pending)
		return cmp.Or(err, writeErr)
	}
	empty, opening, between, closing := "\nsecrets: []\n", "\nsecrets:\n", "", ""
	if env.Format == cli.JSON {
		empty, opening, between, closing = "\n  \"secrets\": []", "\n  \"secrets\": [", ",", "\n  ]"
	}
	pending, after, _ := strings.Cut(pending, empty)
	pending += opening
	for chunk := range slices.Chunk(result.Secrets, rowsAtOnce) {
		items, err := render(chunk)
		if err != nil {
			return err
		}
		if env.Format == cli.JSON {
			items = strings.ReplaceAll(strings.TrimSuffix(items[1:], "\n]\n"), "\n", "\n  ")
		}
		if _, err := io.WriteString(env.Out, pending+items); err != nil {
			return err
		}
		pending = between
	}
	_, err = io.WriteString(env.Out, closing+after)
	return err
}

var header = []string{"NAMESPACE", "NAME", "TYPE", "KEY", "STATE"}

func cells(s *encrypt.ExtractedSecret) []string {
	state := string(s.State)
	if s.Deleted {
		state += ", deleted"
	}
	return []string{s.Namespace, s.Name, cmp.Or(string(s.Type), "-"), s.Key, state}
}

// printTable pads the cells, so that the pieces of a long table line up.
func printTable(env *cli.Env, secrets []*encrypt.ExtractedSecret) error {
	widths := make([]int, len(header))
	pad := func(row []string) []string {
		for i, cell := range row {
			widths[i] = max(widths[i], len(cell))
			row[i] = fmt.Sprintf("%-*s", widths[i], cell)
		}
		return row
	}
	pad(slices.Clone(header))
	for _, secret := range secrets {
		pad(cells(secret))
	}
	rows := [][]string{pad(slices.Clone(header))}
	for chunk := range slices.Chunk(secrets, rowsAtOnce) {
		for _, secret := range chunk {
			rows = append(rows, pad(cells(secret)))
		}
		if err := env.Table(rows[0], rows[1:]); err != nil {
			return err
		}
		rows = nil
	}
	return nil
}
