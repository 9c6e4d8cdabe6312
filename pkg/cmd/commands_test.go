package cmd

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

var update = flag.Bool("update", false, "write docs/flags.md from the commands")

func newTestApp() *app {
	return newApp(genericiooptions.IOStreams{Out: io.Discard, ErrOut: io.Discard})
}

func TestFlagsAgreeAcrossCommands(t *testing.T) {
	a, seen := newTestApp(), map[string]cli.Flag{}
	global := a.root.PersistentFlags()
	for _, c := range a.commands {
		everyday, hasOutput := 0, false
		for _, f := range c.AllFlags() {
			// cobra would let it shadow the kubeconfig flag without a word.
			if global.Lookup(f.Name) != nil || f.Shorthand != "" && global.ShorthandLookup(f.Shorthand) != nil {
				t.Errorf("--%s of %s collides with a global flag", f.Name, c.Name())
			}
			if other, ok := seen[f.Name]; ok && (other.Shorthand != f.Shorthand || other.NoOptDefVal != f.NoOptDefVal) {
				t.Errorf("--%s of %s has another shorthand elsewhere, or is a switch only there", f.Name, c.Name())
			}
			if f.Heading == cli.Everyday {
				everyday++
			}
			seen[f.Name], hasOutput = f, hasOutput || f.Name == "output"
		}
		if c.Example == "" || !hasOutput || everyday < 1 || everyday > 8 {
			t.Errorf("%s needs an example, -o, and from 1 to 8 everyday flags; it has %d", c.Name(), everyday)
		}
	}
}

func TestAnEmptyValueIsAnError(t *testing.T) {
	t.Setenv("KUBECONFIG", os.DevNull)
	for _, c := range newTestApp().commands {
		names := []string{"kubeconfig", "context", "namespace", "client-key"}
		for _, f := range c.AllFlags() {
			if strings.HasPrefix(f.Value.Type(), "string") && !f.Has(cli.MayBeEmpty) {
				names = append(names, f.Name)
			}
		}
		for _, name := range names {
			var out bytes.Buffer
			streams := genericiooptions.IOStreams{Out: &out, ErrOut: &out}
			code := Run(t.Context(), []string{"kubectl-secrets", c.Name(), "--" + name + "="}, streams)
			if code != 2 || !strings.Contains(out.String(), "--"+name+" is empty") {
				t.Errorf("%s --%s= exited %d: %s", c.Name(), name, code, &out)
			}
		}
	}
}

func TestTheFlagReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/flags.md"
	want := flagReference(newTestApp().commands)
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("docs/flags.md is out of date; run 'go test ./pkg/cmd -update' (%v)", err)
	}
}

// flagReference describes each shared flag once, and each command's everyday flags. It names the others.
func flagReference(commands []*cli.Command) string {
	const sharedFrom = 3
	meanings := map[string][]cli.Flag{}
	for _, c := range commands {
		for _, f := range c.AllFlags() {
			meanings[meaning(f)] = append(meanings[meaning(f)], f)
		}
	}
	var own, shared strings.Builder
	var headings []cli.Heading
	sharedLines := map[cli.Heading][]string{}
	for _, c := range commands {
		var described, named []string
		for _, f := range c.AllFlags() {
			switch same := meanings[meaning(f)]; {
			case len(same) >= sharedFrom && same[0].Flag == f.Flag:
				if sharedLines[f.Heading] == nil {
					headings = append(headings, f.Heading)
				}
				sharedLines[f.Heading] = append(sharedLines[f.Heading], flagLine(same...))
			case len(same) >= sharedFrom:
			case f.Heading == cli.Everyday:
				described = append(described, flagLine(f))
			default:
				named = append(named, "`--"+f.Name+"`")
			}
		}
		if named != nil {
			described = append(described, "- Less often needed: "+words.List(named)+".\n")
		}
		if described != nil {
			fmt.Fprintf(&own, "\n## %s\n\n%s", c.Name(), strings.Join(described, ""))
		}
	}
	for _, heading := range headings {
		title := "\n### " + string(heading) + "\n"
		if heading == cli.Everyday {
			title = ""
		}
		fmt.Fprintf(&shared, "%s\n%s", title, strings.Join(sharedLines[heading], ""))
	}
	return "# Flags\n\n`kubectl secrets COMMAND --help` describes every flag that a command takes. This page has the " +
		"shared flags, and then each command's own. All take kubectl's kubeconfig flags too. An empty value is an error.\n" +
		"\n## Shared flags\n" + shared.String() + own.String()
}

// meaning is a flag's name and description, without the default, which may differ between commands.
func meaning(f cli.Flag) string {
	usage, _, _ := strings.Cut(f.Usage, " (default")
	return f.Name + " " + usage
}

// flagLine gives a default only if all the flags have the same.
func flagLine(same ...cli.Flag) string {
	f := same[0]
	value, usage := pflag.UnquoteUsage(f.Flag)
	name := strings.TrimSpace("--" + f.Name + " " + value)
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	if initial := strings.Trim(f.DefValue, "[]"); !slices.Contains([]string{"", "false", "0"}, initial) {
		usage += " (default " + initial + ")"
	}
	if slices.ContainsFunc(same,
		func(other cli.Flag) bool { return other.Usage+other.DefValue != f.Usage+f.DefValue }) {
		usage, _, _ = strings.Cut(usage, " (default")
	}
	return fmt.Sprintf("- `%s`: %s.\n", name, strings.NewReplacer("*", `\*`, "$", `\$`).Replace(usage))
}
