package cmd

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

// parse returns the Env that a command line would run with.
func parse(t *testing.T, args ...string) (*cli.Env, error) {
	t.Helper()
	a := newTestApp()
	command, flags, err := a.root.Find(args)
	if err != nil {
		return nil, err
	}
	if err := command.ParseFlags(flags); err != nil {
		return nil, err
	}
	if err := command.ValidateArgs(command.Flags().Args()); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(a.commands, func(c *cli.Command) bool { return c.Name() == command.Name() })
	if i < 0 {
		return nil, fmt.Errorf("%q is no command", args)
	}
	return a.commands[i].Start(*a.env, a.commands, command.Flags().Args())
}

func mustParse(t *testing.T, args ...string) *cli.Env {
	t.Helper()
	env, err := parse(t, args...)
	if err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	return env
}

// paste has a real shell split a command of the plugin into its arguments.
func paste(t *testing.T, line string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `kubectl() { shift; printf '%s\0' "$@"; }; `+line).Output()
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
}

func TestAdviceMeansWhatTheUserMeant(t *testing.T) {
	for _, c := range []struct {
		given  string
		advice problem.Command
		want   string
	}{
		{
			"reencrypt -n shop --keep-old-keys --qps 50 --yes -o json --encryption-config a --encryption-config b",
			problem.Plugin("reencrypt"),
			"kubectl secrets reencrypt --encryption-config a --encryption-config b --qps 50 --keep-old-keys",
		},
		{
			"prepare --provider secretbox --wait=false --assume-loaded --dry-run --token t0ken --reload-command s3cret",
			problem.Plugin("rotate"),
			"kubectl secrets rotate --wait=false # and the same --reload-command and --token",
		},
		{"status --context a --encryption-config x", problem.Plugin("enable", "--context=b"), "kubectl secrets enable --context=b --encryption-config x"},
		{"status --context a --encryption-config x", problem.Plugin("prune-orphans"), "kubectl secrets prune-orphans --context a"},
		{"status --context a -n shop", problem.Kubectl("exec", "p", "--", "ls").Pipe(problem.Shell("wc")), "kubectl exec p --context a -- ls | wc"},
		{"status --context a", problem.Cmctl("renew", "web"), "cmctl renew web --context a"},
		{"status --context a --user b", problem.Helm("list"), "helm list --kube-context a # and the same --user"},
		{"status --context a", problem.Help("recovery"), "kubectl secrets help recovery"},
		{"sync-cert web --ca-file /dev/fd/63", problem.Plugin("sync-cert", "web"), "kubectl secrets sync-cert web # and the same --ca-file"},
		{"sync-cert web --ca-file ca", problem.Plugin("sync-cert", "web").Without("ca-file"), "kubectl secrets sync-cert web"},
		{"prune-orphans a -n x --dry-run", problem.Again("-n", "y"), "kubectl secrets prune-orphans a -n y --dry-run"},
	} {
		env, advice := mustParse(t, strings.Fields(c.given)...), problem.Advice{Command: c.advice}
		env.Aim(&advice) // Say aims it a second time.
		if got := env.Say(advice); got != c.want {
			t.Errorf("after %q\n got %s\nwant %s", c.given, got, c.want)
		}
	}
}

// eachNode visits the syntax of all product code.
func eachNode(t *testing.T, visit func(place string, node ast.Node)) {
	t.Helper()
	files := token.NewFileSet()
	for _, dir := range []string{"../../pkg", "../../internal"} {
		err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for node := range ast.Preorder(file) {
				visit(files.Position(node.Pos()).String(), node)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func literal(node ast.Node) (string, bool) {
	if text, ok := node.(*ast.BasicLit); ok && text.Kind == token.STRING {
		value, err := strconv.Unquote(text.Value)
		return value, err == nil
	}
	return "", false
}

// A command inside a sentence would miss the user's cluster.
func TestNoSentenceQuotesACommand(t *testing.T) {
	quotesCommand := regexp.MustCompile("['`](kubectl|cmctl|helm) [a-z]")
	eachNode(t, func(place string, node ast.Node) {
		if text, _ := literal(node); quotesCommand.MatchString(text) {
			t.Errorf("%s: make a problem.Command of %q", place, text)
		}
	})
}

// pluginCall returns the words of a call of problem.Plugin. What is computed stands as "1".
func pluginCall(node ast.Node) (args []string) {
	call, ok := node.(*ast.CallExpr)
	if !ok {
		return nil
	}
	if function, ok := call.Fun.(*ast.SelectorExpr); !ok || function.Sel.Name != "Plugin" {
		return nil
	}
	for i, arg := range call.Args {
		if sum, ok := arg.(*ast.BinaryExpr); ok {
			if flag, ok := literal(sum.X); ok {
				args = append(args, flag+"1")
				continue
			}
		}
		switch word, isLiteral := literal(arg); {
		case isLiteral:
			args = append(args, word)
		case i == 0:
			return nil
		case i < len(call.Args)-1 || !call.Ellipsis.IsValid():
			args = append(args, "1")
		}
	}
	return args
}

func TestEveryAdvisedCommandParsesAndAddressesTheSameClusterAndConfig(t *testing.T) {
	same := map[string]string{
		"kubeconfig":        "/it's here/config",
		"context":           "prod $(id)",
		"as":                "-admin",
		"encryption-config": "ssh://cp1/a b",
	}
	given := []string{"status"}
	for name, value := range same {
		given = append(given, "--"+name, value)
	}
	env, commands, found := mustParse(t, given...), newTestApp().root, 0
	check := func(place string, args []string) {
		line := env.Say(problem.Advice{Command: problem.Plugin(args[0], args[1:]...)})
		pasted, err := parse(t, paste(t, line)...)
		if err != nil {
			t.Errorf("%s: %s: %v", place, line, err)
			return
		}
		command, _, _ := commands.Find(args[:1])
		for name, want := range same {
			overridden := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--"+name) })
			if command.Flag(name) != nil && !overridden && pasted.Value(name) != want {
				t.Errorf("%s: %s has --%s %q", place, line, name, pasted.Value(name))
			}
		}
	}
	// A rotation's next step is computed, and may be any command.
	for _, c := range newTestApp().commands {
		check("a computed command", []string{c.Name()})
	}
	eachNode(t, func(place string, node ast.Node) {
		if args := pluginCall(node); args != nil {
			found++
			check(place, args)
		}
	})
	if found == 0 {
		t.Error("no advice was found")
	}
}
