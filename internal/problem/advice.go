package problem

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
)

// Advice is a sentence, a command, or both. It reads "sentence: command", and is that string in JSON.
type Advice struct {
	Text    string
	Command Command
}

// Advise returns a sentence with the command that does what it says.
func Advise(text string, command Command) Advice { return Advice{Text: text, Command: command} }

// Sayf returns a sentence that names no command.
func Sayf(format string, args ...any) Advice { return Advice{Text: fmt.Sprintf(format, args...)} }

// IsZero reports whether there is no advice.
func (a Advice) IsZero() bool { return a.Text == "" && a.Command.IsZero() }

// String ends with the command, so that the rest of the line can be pasted.
func (a Advice) String() string {
	switch {
	case a.Text == "" || a.Command.IsZero():
		return a.Text + a.Command.String()
	case strings.HasSuffix(a.Text, ","):
		return a.Text + " " + a.Command.String()
	}
	return a.Text + ": " + a.Command.String()
}

// MarshalText implements encoding.TextMarshaler.
func (a Advice) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText keeps the whole line as the sentence.
func (a *Advice) UnmarshalText(text []byte) error {
	*a = Advice{Text: string(text)}
	return nil
}

// Program says which of the user's flags a call needs in order to reach the same cluster.
type Program string

// The programs that advice can call.
const (
	ProgramPlugin  Program = "kubectl secrets"
	ProgramKubectl Program = "kubectl"
	ProgramCmctl   Program = "cmctl"
	ProgramHelm    Program = "helm"
	// ProgramAgain is the command that the user has just run.
	ProgramAgain Program = "kubectl secrets ..."
	// ProgramOther is named by the first argument, and is printed as it is.
	ProgramOther Program = ""
)

// Call is one program of a command, with its arguments unquoted.
type Call struct {
	Program Program
	Args    []string
	// Withheld are flags of the user's that the call needs too, but that may hold a password.
	Withheld []string
	// Without are flags of the user's that the call must not get.
	Without []string

	operator string // The shell text that joins the call to the one before.
	closing  string // The shell text after it.
}

// Command is a line for the user's shell. Every argument is quoted, so it may hold any text.
type Command struct{ calls []Call }

func call(program Program, args []string) Command {
	return Command{calls: []Call{{Program: program, Args: args}}}
}

// Plugin calls a command of ours, for the same cluster and config.
func Plugin(command string, args ...string) Command {
	return call(ProgramPlugin, append([]string{command}, args...))
}

// Again repeats the user's command with more flags. They replace flags of the same name.
func Again(flags ...string) Command { return call(ProgramAgain, flags) }

// Help shows a page of the manual.
func Help(page string) Command { return Shell("kubectl", "secrets", "help", page) }

// Kubectl calls kubectl for the same cluster. It is not given the user's namespace.
func Kubectl(args ...string) Command { return call(ProgramKubectl, args) }

// Cmctl calls cert-manager's cmctl for the same cluster.
func Cmctl(args ...string) Command { return call(ProgramCmctl, args) }

// Helm calls helm for the same cluster.
func Helm(args ...string) Command { return call(ProgramHelm, args) }

// Shell calls any program with exactly these words.
func Shell(words ...string) Command { return call(ProgramOther, words) }

// Without keeps the user's flags of these names, such as "ca-file", out of the command.
func (c Command) Without(flags ...string) Command {
	calls := c.Calls()
	for i := range calls {
		calls[i].Without = slices.Concat(calls[i].Without, flags)
	}
	return Command{calls: calls}
}

// Pipe returns "c | next".
func (c Command) Pipe(next Command) Command { return c.join(" | ", next) }

// And returns "c && next".
func (c Command) And(next Command) Command { return c.join(" && ", next) }

// To returns "c > file".
func (c Command) To(file string) Command { return c.join(" > ", Shell(file)) }

// ToNewPrivateFile is To for Secret values: only the user can read the file, and none is overwritten.
func (c Command) ToNewPrivateFile(file string) Command {
	private := Command{calls: slices.Concat(c.calls, []Call{{operator: " >", Args: []string{file}, closing: ")"}})}
	private.calls[0].operator = "(umask 077; set -C; "
	return private
}

func (c Command) join(operator string, next Command) Command {
	calls := slices.Concat(c.calls, next.calls)
	if !c.IsZero() && !next.IsZero() {
		calls[len(c.calls)].operator = operator
	}
	return Command{calls: calls}
}

// IsZero reports whether there is no command.
func (c Command) IsZero() bool { return len(c.calls) == 0 }

// Calls returns the programs of the command, in order.
func (c Command) Calls() []Call { return slices.Clone(c.calls) }

func (c Command) String() string {
	var line strings.Builder
	var withheld []string
	for _, call := range c.calls {
		line.WriteString(
			call.operator + shell.Join(append(strings.Fields(string(call.Program)), call.Args...)...) + call.closing)
		withheld = append(withheld, call.Withheld...)
	}
	if len(withheld) > 0 {
		slices.Sort(withheld)
		line.WriteString(" # and the same " + strings.Join(slices.Compact(withheld), " and "))
	}
	return line.String()
}

// MarshalText implements encoding.TextMarshaler.
func (c Command) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// Aim adds the user's own flags to a call. Aiming a call twice must change nothing more.
type Aim func(Call) Call

// All aims every Command that value holds in exported fields, at any depth. value must be a pointer.
func (aim Aim) All(value any) { aim.walk(reflect.ValueOf(value)) }

func (aim Aim) walk(v reflect.Value) {
	switch v.Kind() { //nolint:exhaustive // The other kinds hold no Command.
	case reflect.Pointer:
		aim.walk(v.Elem())
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(aim.copyOf(v.Elem()))
		}
	case reflect.Map:
		for key, element := range v.Seq2() {
			v.SetMapIndex(key, aim.copyOf(element))
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			aim.walk(v.Index(i))
		}
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[Command]() {
			aim.command(v.Addr().Interface().(*Command)) //nolint:forcetypeassert // Its type was just compared.
			return
		}
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() || v.Type().Field(i).Anonymous {
				aim.walk(field)
			}
		}
	}
}

func (aim Aim) copyOf(v reflect.Value) reflect.Value {
	aimed := reflect.New(v.Type()).Elem()
	aimed.Set(v)
	aim.walk(aimed)
	return aimed
}

func (aim Aim) command(c *Command) {
	c.calls = c.Calls()
	for i, call := range c.calls {
		if call.Program != ProgramOther {
			c.calls[i] = aim(call)
		}
	}
}
