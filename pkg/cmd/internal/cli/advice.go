package cli

import (
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// helmFlags are helm's names for kubectl's flags. It has none for the others.
var helmFlags = map[string]string{
	"kubeconfig": "kubeconfig", "context": "kube-context", "server": "kube-apiserver", "as": "kube-as-user",
	"as-group": "kube-as-group", "certificate-authority": "kube-ca-file", "tls-server-name": "kube-tls-server-name",
	"insecure-skip-tls-verify": "kube-insecure-skip-tls-verify",
}

// Say returns advice as a line whose command addresses the same cluster and config as this run.
func (e *Env) Say(advice problem.Advice) string {
	e.Aim(&advice)
	return advice.String()
}

// Aim does the same for all advice that the pointer value leads to.
func (e *Env) Aim(value any) { problem.Aim(e.aim).All(value) }

func (e *Env) aim(call problem.Call) problem.Call {
	again := call.Program == problem.ProgramAgain
	if again {
		call.Program, call.Args = problem.ProgramPlugin, slices.Concat([]string{e.command.Name()}, e.Args, call.Args)
	}
	var added []string
	for _, flag := range e.given {
		name := flag.Name
		if call.Program == problem.ProgramHelm {
			name = helmFlags[name]
		}
		switch {
		case slices.Contains(call.Without, flag.Name), hasFlag(call.Args, name, flag.Shorthand):
		case flag.Has(ChoosesClusters), !again && !e.carries(call, flag.Flag):
		case flag.Has(Withheld), name == "", slices.ContainsFunc(flag.values, isPipe):
			call.Withheld = append(slices.Clip(call.Withheld), "--"+flag.Name)
		default:
			added = append(added, flag.words(name)...)
		}
	}
	end := slices.Index(call.Args, "--")
	if end < 0 {
		end = len(call.Args)
	}
	call.Args = slices.Concat(call.Args[:end], added, call.Args[end:])
	return call
}

func (e *Env) carries(call problem.Call, flag Flag) bool {
	if !flag.Has(Carried | Withheld) {
		return false
	}
	if e.Kube.set.Lookup(flag.Name) != nil {
		return true
	}
	return call.Program == problem.ProgramPlugin && slices.ContainsFunc(e.commands, func(c *Command) bool {
		return c.Name() == call.Args[0] &&
			slices.ContainsFunc(c.AllFlags(),
				func(f Flag) bool { return f.Name == flag.Name && f.Has(Carried|Withheld) })
	})
}

func hasFlag(args []string, name, shorthand string) bool {
	return name != "" && slices.ContainsFunc(args, func(arg string) bool {
		arg, _, _ = strings.Cut(arg, "=")
		return arg == "--"+name || shorthand != "" && arg == "-"+shorthand
	})
}

// isPipe reports a file that cannot be read again: standard input, or a shell's <(command).
func isPipe(path string) bool {
	return path == "-" || path == "/dev/stdin" ||
		strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/self/fd/")
}

func (f givenFlag) words(name string) (words []string) {
	for _, value := range f.values {
		switch f.NoOptDefVal {
		case "":
			words = append(words, "--"+name, value)
		case value:
			words = append(words, "--"+name)
		default:
			words = append(words, "--"+name+"="+value)
		}
	}
	return words
}
