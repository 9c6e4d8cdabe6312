package cli

import (
	"context"
	"io"
	"os"
	"slices"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
)

// Env is what a job runs against: one cluster, a console, and the command line as it was given.
type Env struct {
	*term.Console
	Kube    Kube
	Version string

	Args   []string
	Format Format
	Yes    bool
	// Many is set with --contexts.
	Many bool
	// Ask, if it is set, takes the place of a question on the terminal.
	Ask func(ctx context.Context, question string) error

	command    *Command
	commands   []*Command
	given      []givenFlag
	loader     clientcmd.ClientConfig
	stdinTaken bool
}

type givenFlag struct {
	Flag
	values []string
}

// Given returns the first of these flags that the user gave, as "--name", or else "".
func (e *Env) Given(names ...string) string {
	for _, name := range names {
		if slices.ContainsFunc(e.given, func(f givenFlag) bool { return f.Name == name }) {
			return "--" + name
		}
	}
	return ""
}

// Has reports whether the user gave any of these flags.
func (e *Env) Has(names ...string) bool { return e.Given(names...) != "" }

// Value returns what the user gave for a flag, such as "context" or "namespace", or else "".
func (e *Env) Value(name string) string {
	for _, flag := range e.given {
		if flag.Name == name && len(flag.values) > 0 {
			return flag.values[0]
		}
	}
	return ""
}

// GivenFlags returns all flags that the user gave.
func (e *Env) GivenFlags() (flags []Flag) {
	for _, given := range e.given {
		flags = append(flags, given.Flag)
	}
	return flags
}

// Imply makes advice carry a flag as if the user had given it.
func (e *Env) Imply(name, value string) {
	for _, flag := range slices.Concat(e.Kube.flags(), e.command.AllFlags()) {
		if flag.Name == name {
			e.given = append(slices.Clip(e.given), givenFlag{flag, []string{value}})
		}
	}
}

// Confirm lets a job go on: by --yes, or by the answer on a terminal.
func (e *Env) Confirm(ctx context.Context, question string) error {
	switch {
	case e.Yes:
		return nil
	case e.Ask != nil:
		return e.Ask(ctx, question)
	case !e.CanAsk():
		return problem.Failf("%w; nothing was changed", ErrCannotAsk).
			Hintf("pass --yes to go ahead, or --dry-run to see the plan")
	}
	agreed, err := e.Console.Confirm(ctx, question)
	if err == nil && !agreed {
		return problem.Refusef("not confirmed; nothing was changed")
	}
	return err
}

// Open opens the file that a flag names, where "-" is standard input.
func (e *Env) Open(path string) (name string, content io.ReadCloser, err error) {
	if path != "-" {
		content, err = os.Open(path)
		return path, content, err
	}
	if e.stdinTaken {
		return "<stdin>", nil, problem.Failf("standard input is named twice, but only one file can come from stdin")
	}
	e.stdinTaken = true
	return "<stdin>", io.NopCloser(e.In), nil
}

// Read is Open for a file that is held whole. An interrupt ends the wait for a terminal or a pipe.
func (e *Env) Read(ctx context.Context, path string) (name string, data []byte, err error) {
	type result struct {
		name string
		data []byte
		err  error
	}
	done := make(chan result, 1)
	go func() {
		name, content, err := e.Open(path)
		if err != nil {
			done <- result{name, nil, err}
			return
		}
		defer content.Close()
		data, err := files.ReadAll(content, name)
		done <- result{name, data, err}
	}()
	select {
	case <-ctx.Done():
		return path, nil, ctx.Err()
	case r := <-done:
		return r.name, r.data, r.err
	}
}
