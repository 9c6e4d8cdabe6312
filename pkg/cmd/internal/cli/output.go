package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
)

// ExitCode, as an error, ends a command whose output has already said why.
type ExitCode int

// The exit codes of every command.
const (
	Done        ExitCode = 0
	Findings    ExitCode = 1
	CouldNotRun ExitCode = 2
	Interrupted ExitCode = 130
)

func (code ExitCode) Error() string { return "exit code " + strconv.Itoa(int(code)) }

var (
	// ErrFindings exits 1 and prints nothing more.
	ErrFindings error = Findings
	// ErrCannotAsk is the cause of Confirm's error off a terminal.
	ErrCannotAsk = errors.New("there is no terminal to ask on")
)

// ExitCodeOf returns the code for the way a job ended.
func ExitCodeOf(ctx context.Context, err error) ExitCode {
	code, isCode := errors.AsType[ExitCode](err)
	switch {
	case err == nil:
		return Done
	case ctx.Err() != nil:
		return Interrupted
	case isCode:
		return code
	case problem.IsRefusal(err):
		return Findings
	}
	return CouldNotRun
}

// IsOnlyInterrupt reports whether the error of an interrupted job has nothing more to tell. One
// with advice does: the job may have left something that needs mending.
func IsOnlyInterrupt(err error) bool {
	_, isCode := errors.AsType[ExitCode](err)
	return isCode || problem.AdviceOf(err) == nil
}

// Show prints a result in the chosen format.
func (e *Env) Show(result *Result) error {
	e.EndProgress()
	e.Aim(&result.Value)
	switch {
	case result.Value != nil && e.Format == JSON:
		return e.JSON(result.Value)
	case result.Value != nil && e.Format == YAML:
		return e.YAML(result.Value)
	case result.Print != nil:
		return result.Print()
	}
	return nil
}

// Finish shows the result of a job that ended with err, and returns how the command ends.
func (e *Env) Finish(result *Result, err error) error {
	if err := cmp.Or(err, e.Show(result)); err != nil || result.Close == nil {
		return err
	}
	return result.Close()
}

// ForPeople returns the console for plans and closing lines. With -o they go to stderr, because
// stdout is for the document.
func (e *Env) ForPeople() *term.Console {
	e.EndProgress()
	if e.Format == "" {
		return e.Console
	}
	streams := e.IOStreams
	streams.Out = streams.ErrOut
	return &term.Console{IOStreams: streams}
}

// Warn prints a warning, with its command aimed.
func (e *Env) Warn(advice problem.Advice) { e.Warnf("%s", e.Say(advice)) }

// Hints returns the advice of err, aimed.
func (e *Env) Hints(err error) (hints []string) {
	for _, advice := range problem.AdviceOf(err) {
		hints = append(hints, e.Say(advice))
	}
	return hints
}

// PrintError prints the cause, and then what to do about it.
func (e *Env) PrintError(err error) {
	for _, line := range problem.Lines(err) {
		if !strings.HasPrefix(line, " ") {
			line = "error: " + line
		}
		e.Notef("%s", line)
	}
	for _, hint := range e.Hints(err) {
		e.Notef("  %s", hint)
	}
}

// Next prints the closing lines: what to do next, in order. Empty advice is left out.
func (e *Env) Next(steps ...problem.Advice) {
	label := "Next"
	for _, step := range steps {
		if !step.IsZero() {
			e.Linef("%s: %s", label, e.Say(step))
			label = "Then"
		}
	}
	if label == "Next" {
		e.Linef("Nothing is left to do.")
	}
}

// PrintEach prints a line such as "Not checked: ..." for each item.
func PrintEach[T any](console *term.Console, label string, items []T) {
	for _, item := range items {
		console.Linef("%s: %v", label, item)
	}
}

// PrintSome prints a heading and the first items below it, or nothing if there are none.
func PrintSome[T any](console *term.Console, heading string, items []T) {
	const few = 20
	if len(items) > 0 {
		console.Linef("%s", heading)
	}
	for i, line := range words.Lines(items, few) {
		if i == few {
			line += ", which -o json lists"
		}
		console.Linef("  %s", line)
	}
}
