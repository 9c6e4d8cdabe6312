package cmd

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
)

var update = flag.Bool("update", false, "write docs/flags.md from the commands")

func newTestRoot() *cobra.Command {
	streams := genericiooptions.IOStreams{Out: io.Discard, ErrOut: io.Discard}
	return newRootCommand(&app{console: &term.Console{IOStreams: streams}, kubeFlags: genericclioptions.NewConfigFlags(true)})
}

func TestFlagsAgreeAcrossCommands(t *testing.T) {
	root, seen := newTestRoot(), map[string]*pflag.Flag{}
	for _, command := range root.Commands() {
		flags := ownFlags(command)
		if command.Example == "" || flags.Lookup("output") == nil && command.Name() != "options" {
			t.Errorf("%s lacks an example or -o", command.Name())
		}
		flags.VisitAll(func(f *pflag.Flag) {
			// cobra would let it shadow the kubeconfig flag without a word.
			if root.PersistentFlags().Lookup(f.Name) != nil || f.Shorthand != "" && root.PersistentFlags().ShorthandLookup(f.Shorthand) != nil {
				t.Errorf("--%s of %s collides with a global flag", f.Name, command.Name())
			}
			if other := seen[f.Name]; other != nil && (other.Shorthand != f.Shorthand || other.NoOptDefVal != f.NoOptDefVal) {
				t.Errorf("--%s of %s has another shorthand elsewhere, or is a switch only there", f.Name, command.Name())
			}
			seen[f.Name] = f
		})
	}
}

func TestTheFlagReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/flags.md"
	want := flagReference(newTestRoot())
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("docs/flags.md is out of date; run 'go test ./pkg/cmd -update' (%v)", err)
	}
}

func flagReference(root *cobra.Command) string {
	var page strings.Builder
	page.WriteString("# Flags\n\nGenerated from the commands by `go test ./pkg/cmd -update`. " +
		"Every command also takes kubectl's kubeconfig flags and `-v`, which `kubectl secrets options` lists.\n")
	for _, command := range root.Commands() {
		if !ownFlags(command).HasFlags() {
			continue
		}
		fmt.Fprintf(&page, "\n## %s\n\n%s.\n\n```\n%s\n```\n\n| flag | default | meaning |\n|---|---|---|\n", command.Name(), command.Short, command.UseLine())
		ownFlags(command).VisitAll(func(f *pflag.Flag) {
			value, usage := pflag.UnquoteUsage(f)
			name := strings.TrimSpace("--" + f.Name + " " + value)
			if f.Shorthand != "" {
				name = "-" + f.Shorthand + ", " + name
			}
			defaultValue := strings.Trim(f.DefValue, "[]")
			if defaultValue == "false" || defaultValue == "0" || defaultValue == "0s" {
				defaultValue = ""
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", name, defaultValue, strings.NewReplacer("|", `\|`, "*", `\*`, "$", `\$`).Replace(usage))
		})
	}
	return page.String()
}
